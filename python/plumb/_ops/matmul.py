"""The dense product. Shapes, types and devices are the shim's business: an eager call must stay cheap."""

from typing import Any

from plumb._base.call import Call
from plumb._base.framework import framework_of
from plumb._base.options import Options, product_options
from plumb._base.quantized import Quantized, storage_of
from plumb._ops.product import Activation, Array, ArrayT, Plan, default_beta, explain_product, run_products


def matmul(
    a: Quantized | ArrayT,
    b: Quantized | ArrayT,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float | Array = 1.0,
    beta: float | Array | None = None,
    c: Array | None = None,
    out: ArrayT | None = None,
    out_dtype: Any = None,
    workspace: Array | None = None,
    pdl: bool = True,
    batch_invariant: bool = False,
    sm_limit: int | None = None,
    tf32: bool = False,
) -> ArrayT:
    """Computes `activation(alpha * (a @ b) + beta * c + bias)` on the current stream of the arrays' device.

    The arrays are all torch, all CuPy or all NumPy, with any strides and alignment. Sums are kept in FP32.

    Args:
        a: BF16, FP16 or FP32, or a `Quantized`. With `b`, it follows the shape rules of `torch.matmul`.
        b: Of `a`'s type. If either is a `Quantized`, with its scales along K, so is the other or it has 16 bits.
        bias: One value for each column, `[..., 1, N]` or `[N]`, or for each row, `[..., M, 1]`. `a`'s type or FP32.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        alpha: A number within FP32's range, or an array of one element, which a GPU reads in stream order.
        beta: Likewise. By default it is 1 if there is a `c`. If it is 0, `c` is not read.
        c: Broadcasts to the result; `a`'s type or FP32. It may be `out` itself.
        out: Receives the result, and fixes its type.
        out_dtype: The result's type: `a`'s, which is the default, or FP32. With a `Quantized` it is BF16, FP16 or
            FP32: by default the other operand's type, or BF16 if both are quantised.
        workspace: Scratch bytes, of any length. By default they come from the framework's allocator.
        pdl: Use programmatic dependent launch where the GPU has it.
        batch_invariant: Make a row's bits depend on that row and `b` alone.
        sm_limit: Occupy at most this many multiprocessors.
        tf32: Allow FP32 inputs to be rounded to TF32.

    Returns:
        `out`, or a new contiguous array of `a`'s kind.

    Raises:
        TypeError, ValueError: The message names the argument. Nothing was launched or written.
        RuntimeError: The GPU, driver or build cannot run the call.
    """
    framework = framework_of(type(a.data if isinstance(a, Quantized) else a))
    options = product_options(activation, pdl, batch_invariant, sm_limit, tf32)
    if beta is None:
        beta = 0.0 if c is None else 1.0  # As default_beta(), whose call would show in the host's time.
    result: ArrayT = framework.plain_product(a, b, out, out_dtype, (workspace, bias, c, alpha, beta), (), options)
    if result is None:
        call = Call(a, b, bias, c, alpha, beta, out, workspace, None, None, None, out_dtype, Options(*options), False)
        result = framework.products([call], run_products)[0]
    return result


def explain(
    a: Quantized | ArrayT,
    b: Quantized | ArrayT,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float | Array = 1.0,
    beta: float | Array | None = None,
    c: Array | None = None,
    out: ArrayT | None = None,
    out_dtype: Any = None,
    workspace: Array | None = None,
    pdl: bool = True,
    batch_invariant: bool = False,
    sm_limit: int | None = None,
    tf32: bool = False,
) -> Plan:
    """Says what `matmul` would run for the same arguments, and why. Nothing is launched or written."""
    options = Options(*product_options(activation, pdl, batch_invariant, sm_limit, tf32))
    call = Call(a, b, bias, c, alpha, default_beta(beta, c), out, workspace, out_dtype=out_dtype, options=options)
    return explain_product(framework_of(type(storage_of(a))), call)
