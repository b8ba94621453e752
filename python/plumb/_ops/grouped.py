"""The grouped product. As with the dense one, shapes, types and devices are the shim's business."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from plumb._base.call import Call
from plumb._base.formats import FORMATS, type_name
from plumb._base.framework import Framework, framework_of
from plumb._base.native import load_function
from plumb._base.options import Options, product_options
from plumb._base.quantized import Quantized, storage_of
from plumb._ops.product import (
    GROUP_NAMES,
    NAMES,
    Activation,
    Array,
    OperandT,
    Plan,
    default_beta,
    explain_product,
    product_arrays,
    query_plan,
    run_products,
)
from plumb._ops.quantize import Recipe, allocate, run_quantize

Optionals = Array | Sequence[Array | None] | None
Scalars = float | Array | Sequence[float | Array]

_LISTS = (list, tuple)


def grouped_mm(
    a: Quantized | OperandT,
    b: Quantized | OperandT,
    offs: Array | None = None,
    *,
    counts: Array | None = None,
    bias: Optionals = None,
    activation: Activation | None = None,
    alpha: Scalars = 1.0,
    beta: Scalars | None = None,
    c: Optionals = None,
    out: OperandT | None = None,
    out_dtype: Any = None,
    status: Array | None = None,
    workspace: Array | None = None,
    pdl: bool = True,
    batch_invariant: bool = False,
    sm_limit: int | None = None,
    tf32: bool = False,
) -> OperandT:
    """Computes G products in one call, whose sizes the host never reads. Other arguments are as in `matmul`.

    With `s:e` running from `offs[g - 1]` (or 0) to `offs[g]`, group g is:

        a          b          result
        [M, K]     [G, K, N]  y[s:e] = a[s:e] @ b[g], and rows past the last offset are beta * c, or zero
        [M, K]     [K, N]     y[g] = a[:, s:e] @ b[s:e]
        [G, M, K]  [K, N]     y[:, s:e] = a[g] @ b[:, s:e], and likewise for columns past the last offset
        [G, M, K]  [G, K, N]  y[g] = a[g] @ b[g], without `offs`
        list       list       y[g] = a[g] @ b[g], for matrices of any shapes

    Args:
        offs: Where each group ends: G contiguous int32 or int64 values on the operands' device. Without
            `status`, one that is out of order or range raises ValueError on the CPU, and a GPU fills the result with
            NaN. So do offsets of K other than those that an operand was quantised with.
        counts: Like `offs`, for 3-D `a` and `b`: only the first `counts[g]` rows of group g are computed. The others
            are zero in a new result, and left alone in `out`, which spares the time to clear them.
        bias: `[G, N]`, or `[N]` for all groups, or `[G, M, 1]`.
        status: One int32. With it, bad offsets or counts are clamped. It becomes the sum of 1 if any was, and 4 if an
            operand was quantised with other offsets.
        workspace: Must hold `explain_grouped(...).workspace_bytes`. By default it comes from the framework.

    If `a` and `b` are lists, so is `out`, and `bias`, `c`, `alpha` and `beta` may be lists too.

    Returns:
        `out`, or a new contiguous array of `a`'s kind, or a list of them.
    """
    options = product_options(activation, pdl, batch_invariant, sm_limit, tf32)
    if isinstance(a, _LISTS):
        calls = _split(
            Call(a, b, bias, c, alpha, beta, out, workspace, offs, counts, status, out_dtype, Options(*options))
        )
        if not calls and status is not None:
            framework_of(type(status), "status").clear(status)
        results = _list_framework(calls).products(calls, _run_list) if calls else []
        return results if out is None else out  # type: ignore[return-value]
    framework = framework_of(type(a.data if isinstance(a, Quantized) else a))
    if beta is None:
        beta = 0.0 if c is None else 1.0
    result: OperandT
    if (offs is not None) if counts is None else (out is not None):  # With counts, a new result must be cleared.
        terms = (workspace, bias, c, alpha, beta)
        result = framework.plain_product(a, b, out, out_dtype, terms, (offs, counts, status), options)
        if result is not None:
            return result
    call = Call(a, b, bias, c, alpha, beta, out, workspace, offs, counts, status, out_dtype, Options(*options), True)
    result = framework.products([call], run_products)[0]
    return result


def explain_grouped(
    a: Quantized | OperandT,
    b: Quantized | OperandT,
    offs: Array | None = None,
    *,
    counts: Array | None = None,
    bias: Optionals = None,
    activation: Activation | None = None,
    alpha: Scalars = 1.0,
    beta: Scalars | None = None,
    c: Optionals = None,
    out: OperandT | None = None,
    out_dtype: Any = None,
    status: Array | None = None,
    workspace: Array | None = None,
    pdl: bool = True,
    batch_invariant: bool = False,
    sm_limit: int | None = None,
    tf32: bool = False,
) -> Plan:
    """Says what `grouped_mm` would run for the same arguments, and its workspace. Nothing is launched or written."""
    options = Options(*product_options(activation, pdl, batch_invariant, sm_limit, tf32))
    call = Call(a, b, bias, c, alpha, beta, out, workspace, offs, counts, status, out_dtype, options, True)
    if not isinstance(a, _LISTS):
        return explain_product(framework_of(type(storage_of(a))), call._replace(beta=default_beta(beta, c)))
    calls = _split(call)
    if not calls:
        return Plan("cpu", "none", "there are no groups", 0, 0)
    framework = _list_framework(calls)
    calls = [framework.as_planned(call) for call in calls]
    arrays = _list_arrays(framework, calls, lambda _, x, recipe: allocate(framework, x, x.shape, recipe))
    return query_plan(framework, "explain_list", _list_names(len(calls)), arrays, options)


def _split(call: Call) -> list[Call]:
    """A dense call for each group of a list."""
    if call.offs is not None or call.counts is not None:
        raise ValueError(f"{'counts' if call.offs is None else 'offs'} must be None, since a is a list")
    count = len(call.a)
    columns = []
    for name, value in zip(Call._fields[:7], call[:7], strict=True):
        if isinstance(value, _LISTS):
            if len(value) != count:
                raise ValueError(f"{name} has {len(value)} entries and a has {count}; each group needs one")
            if name == "out" and any(entry is None for entry in value):
                raise TypeError("out holds None; it must hold an array for each group")
            columns.append(value)
        elif name == "b" or (name == "out" and value is not None):
            raise TypeError(f"{name} must be a list, as a is")
        else:
            columns.append([value] * count)
    shared = call[7:-1]
    return [
        Call(a, b, bias, c, alpha, default_beta(beta, c), out, *shared)
        for a, b, bias, c, alpha, beta, out in zip(*columns, strict=True)
    ]


def _list_framework(calls: list[Call]) -> Framework:
    return framework_of(type(storage_of(calls[0].a)), "a[0]")


def _run_list(framework: Framework, calls: list[Call]) -> list[Any]:
    arrays = _list_arrays(framework, calls, run_quantize)
    results = list(arrays[: -len(GROUP_NAMES) : len(NAMES)])
    names, first = _list_names(len(calls)), calls[0]
    framework.launch(load_function("list"), names, arrays, first.options, results, first.out is not None)
    return results


def _list_arrays(framework: Framework, calls: list[Call], quantize: Callable[..., Quantized]) -> tuple[Any, ...]:
    """The arguments in the order of _list_names()."""
    arrays: list[Any] = []
    for index, call in enumerate(calls):
        try:
            framework.checked("a", storage_of(call.a))
            out, _, a, b, *rest = product_arrays(framework, call)
            # The library takes a quantised list only if both sides are FP8.
            if recipe := _recipe_beside(a, b):
                a = quantize(framework, a, recipe)
            elif recipe := _recipe_beside(b, a):
                b = quantize(framework, b.T, recipe).mT
            arrays += (out, None, a, b, *rest)
        except (TypeError, ValueError) as error:
            raise type(error)(f"group {index}: {error}") from None
    arrays[1] = calls[0].workspace
    return (*arrays, None, None, calls[0].status)


def _recipe_beside(operand: Any, other: Any) -> Recipe | None:
    """How a 16-bit matrix is quantised to meet an FP8 one."""
    if not isinstance(other, Quantized) or isinstance(operand, Quantized):
        return None
    if type_name(operand.dtype) not in ("bfloat16", "float16") or operand.ndim != 2:
        return None
    partner = FORMATS[other.format].partner
    return None if partner is None else Recipe(partner)


@lru_cache(maxsize=64)
def _list_names(count: int) -> tuple[str, ...]:
    products = (name if name == "workspace" else f"{name}[{index}]" for index in range(count) for name in NAMES)
    return (*products, *GROUP_NAMES)
