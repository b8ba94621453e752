"""The dense product. Shapes, types and devices are the shim's business: an eager call must stay cheap."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Protocol, TypeVar

from plumb._framework import Framework, framework_of
from plumb._native import load_function, matmul_shape


class Array(Protocol):
    """A torch, CuPy or NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...


ArrayT = TypeVar("ArrayT", bound=Array)
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]

_NAMES = ("out", "workspace", "a", "b", "bias", "c", "alpha", "beta")


@dataclass(frozen=True)
class Plan:
    """What `matmul` would run. The wording of `kernel` and `reason` is for people, and may change."""

    backend: str
    """Either "cuda" or "cpu"."""
    kernel: str
    reason: str
    workspace_bytes: int
    """What the fastest plan needs; or, given a workspace, how much of it is used."""
    calls: int
    """More than 1 if the batch dimensions do not collapse into one. `kernel` and `reason` are the first call's."""


def matmul(
    a: ArrayT,
    b: ArrayT,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float | Array = 1.0,
    beta: float | Array = 0.0,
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
        a: BF16, FP16 or FP32. With `b`, it follows the shape rules of `torch.matmul`.
        b: Of `a`'s type.
        bias: One value for each column, `[..., 1, N]` or `[N]`, or for each row, `[..., M, 1]`. `a`'s type or FP32.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        alpha: A number, or an array of one element, which a GPU reads in stream order.
        beta: Likewise. If it is 0, `c` is not read.
        c: Broadcasts to the result; `a`'s type or FP32. It may be `out` itself.
        out: Receives the result, and fixes its type.
        out_dtype: The result's type: `a`'s, which is the default, or FP32.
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
    framework = framework_of(type(a))
    result: ArrayT
    if out is c is out_dtype is workspace is None and type(alpha) is type(beta) is float:
        result = framework.plain_matmul(a, b, bias, (alpha, beta, activation, pdl, batch_invariant, sm_limit, tf32))
        if result is not None:
            return result
    arrays = _arrays(framework, a, b, bias, c, alpha, beta, out, out_dtype, workspace)
    options = (activation, pdl, batch_invariant, sm_limit, tf32)
    result = framework.launch(load_function("matmul"), _NAMES, arrays, options, out is not None)
    return result


def explain(
    a: ArrayT,
    b: ArrayT,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float | Array = 1.0,
    beta: float | Array = 0.0,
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
    framework = framework_of(type(a))
    arrays = _arrays(framework, a, b, bias, c, alpha, beta, out, out_dtype, workspace)
    options = (activation, pdl, batch_invariant, sm_limit, tf32)
    backend, kernel, reason, workspace_bytes, calls = framework.query(load_function("explain"), _NAMES, arrays, options)
    return Plan(str(backend), str(kernel), str(reason), workspace_bytes, calls)


def _arrays(
    framework: Framework,
    a: Any,
    b: Any,
    bias: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    out: Any,
    out_dtype: Any,
    workspace: Any,
) -> tuple[Any, ...]:
    """The arguments in the order of _NAMES, with an output allocated if none was given."""
    if not isinstance(b, framework.array_type):
        raise framework.wrong_kind("b", b)
    if out_dtype is not None:
        out_dtype = _as_dtype(framework, out_dtype)
    if out is None:
        out = framework.empty(a, matmul_shape(a.shape, b.shape), out_dtype)
    elif not isinstance(out, framework.array_type):
        raise framework.wrong_kind("out", out)
    elif out_dtype is not None and out_dtype != out.dtype:
        raise TypeError(f"out_dtype is {out_dtype} and out is {out.dtype}; they must agree")
    if type(alpha) is not float:
        alpha = _as_scalar(framework, "alpha", alpha)
    if type(beta) is not float:
        beta = _as_scalar(framework, "beta", beta)
    return (out, workspace, a, b, bias, c, alpha, beta)


def _as_dtype(framework: Framework, given: Any) -> Any:
    dtype = framework.as_dtype(given)
    if dtype is None:
        raise TypeError(f"out_dtype is {given!r}; it must be a type such as {framework.dtype_example}")
    return dtype


def _as_scalar(framework: Framework, name: str, value: Any) -> Any:
    if isinstance(value, framework.array_type):
        return value
    if isinstance(value, int | Real):
        return float(value)
    raise TypeError(f"{name} is {value!r}; it must be a real number, or an array of a's kind with one element")
