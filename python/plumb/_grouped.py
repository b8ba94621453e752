"""The grouped product. As with the dense one, shapes, types and devices are the shim's business."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from plumb._framework import Framework, framework_of
from plumb._native import grouped_shape, load_function
from plumb._product import NAMES, Activation, Array, Plan, product_arrays, query_plan

OperandT = TypeVar("OperandT", bound=Array | list[Any])
Optionals = Array | Sequence[Array | None] | None
Scalars = float | Array | Sequence[float | Array]

_GROUP_NAMES = ("offs", "counts", "status")
_NAMES = NAMES + _GROUP_NAMES
_LISTS = (list, tuple)


def grouped_mm(
    a: OperandT,
    b: OperandT,
    offs: Array | None = None,
    *,
    counts: Array | None = None,
    bias: Optionals = None,
    activation: Activation | None = None,
    alpha: Scalars = 1.0,
    beta: Scalars = 0.0,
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
        [M, K]     [G, K, N]  y[s:e] = a[s:e] @ b[g], and rows past the last offset are zero
        [M, K]     [K, N]     y[g] = a[:, s:e] @ b[s:e]
        [G, M, K]  [K, N]     y[:, s:e] = a[g] @ b[:, s:e], and columns past the last offset are zero
        [G, M, K]  [G, K, N]  y[g] = a[g] @ b[g], without `offs`
        list       list       y[g] = a[g] @ b[g], for matrices of any shapes

    Args:
        offs: Where each group ends: G contiguous int32 or int64 values on the operands' device.
        counts: Like `offs`, for 3-D `a` and `b`: only the first `counts[g]` rows of group g are computed. The others
            are zero in a new result, and left alone in `out`, which spares the time to clear them.
        bias: `[G, N]`, or `[N]` for all groups, or `[G, M, 1]`.
        status: One int32. It becomes 1 if an offset or a count was out of order or range and was clamped, else 0.
        workspace: Must hold `explain_grouped(...).workspace_bytes`. By default it comes from the framework.

    If `a` and `b` are lists, so is `out`, and `bias`, `c`, `alpha` and `beta` may be lists too.

    Returns:
        `out`, or a new contiguous array of `a`'s kind, or a list of them.
    """
    options = (activation, pdl, batch_invariant, sm_limit, tf32)
    result: Any
    if isinstance(a, _LISTS):
        groups = _split(a, b, offs, counts, bias, c, alpha, beta, out)
        if not groups:
            if status is not None:
                framework_of(type(status), "status").clear(status)
            return [] if out is None else out  # type: ignore[return-value]
        framework = _list_framework(a[0])
        arrays = _list_arrays(framework, groups, out_dtype, workspace, status)
        result = list(arrays[: -len(_GROUP_NAMES) : len(NAMES)]) if out is None else out
        result = framework.launch(load_function("list"), _list_names(len(a)), arrays, options, result, out is not None)
    else:
        framework = framework_of(type(a))
        plain = counts is out is c is out_dtype is status is workspace is None and type(alpha) is type(beta) is float
        if plain and offs is not None:
            result = framework.plain_product(a, b, offs, bias, (alpha, beta, offs, None, None, *options))
            if result is not None:
                return result  # type: ignore[no-any-return]
        arrays = _arrays(framework, a, b, offs, counts, bias, c, alpha, beta, out, out_dtype, workspace, status)
        if counts is not None and out is None:
            framework.clear(arrays[0])
        result = framework.launch(load_function("grouped"), _NAMES, arrays, options, arrays[0], out is not None)
        if offs is counts is None and status is not None:  # A plain batch is a dense product, which has no status.
            framework.clear(status)
    return result  # type: ignore[no-any-return]


def explain_grouped(
    a: OperandT,
    b: OperandT,
    offs: Array | None = None,
    *,
    counts: Array | None = None,
    bias: Optionals = None,
    activation: Activation | None = None,
    alpha: Scalars = 1.0,
    beta: Scalars = 0.0,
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
    options = (activation, pdl, batch_invariant, sm_limit, tf32)
    if isinstance(a, _LISTS):
        groups = _split(a, b, offs, counts, bias, c, alpha, beta, out)
        if not groups:
            return Plan("cpu", "none", "there are no groups", 0, 0)
        framework = _list_framework(a[0])
        arrays = _list_arrays(framework, groups, out_dtype, workspace, status)
        return query_plan(framework, "explain_list", _list_names(len(a)), arrays, options)
    framework = framework_of(type(a))
    arrays = _arrays(framework, a, b, offs, counts, bias, c, alpha, beta, out, out_dtype, workspace, status)
    return query_plan(framework, "explain_grouped", _NAMES, arrays, options)


def _arrays(
    framework: Framework,
    a: Any,
    b: Any,
    offs: Any,
    counts: Any,
    bias: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    out: Any,
    out_dtype: Any,
    workspace: Any,
    status: Any,
) -> tuple[Any, ...]:
    """The arguments in the order of _NAMES."""
    sizes = (
        None if offs is None else framework.checked("offs", offs).shape,
        None if counts is None else framework.checked("counts", counts).shape,
    )
    product = product_arrays(framework, a, b, bias, c, alpha, beta, out, out_dtype, workspace, grouped_shape, sizes)
    return (*product, offs, counts, status)


def _list_framework(first: Any) -> Framework:
    kind: type = type(first)
    return framework_of(kind, "a[0]")


def _split(
    a: Sequence[Any], b: Any, offs: Any, counts: Any, bias: Any, c: Any, alpha: Any, beta: Any, out: Any
) -> list[tuple[Any, ...]]:
    """Each group's a, b, bias, c, alpha, beta and out."""
    if offs is not None or counts is not None:
        raise ValueError(f"{'counts' if offs is None else 'offs'} must be None, since a is a list")
    columns = [a]
    for name, value in {"b": b, "bias": bias, "c": c, "alpha": alpha, "beta": beta, "out": out}.items():
        if isinstance(value, _LISTS):
            if len(value) != len(a):
                raise ValueError(f"{name} has {len(value)} entries and a has {len(a)}; each group needs one")
            if name == "out" and any(entry is None for entry in value):
                raise TypeError("out holds None; it must hold an array for each group")
            columns.append(value)
        elif name == "b" or (name == "out" and value is not None):
            raise TypeError(f"{name} must be a list, as a is")
        else:
            columns.append([value] * len(a))
    return list(zip(*columns, strict=True))


def _list_arrays(
    framework: Framework, groups: list[tuple[Any, ...]], out_dtype: Any, workspace: Any, status: Any
) -> tuple[Any, ...]:
    """The arguments in the order of _list_names()."""
    arrays: list[Any] = []
    for index, (a, b, bias, c, alpha, beta, out) in enumerate(groups):
        try:
            framework.checked("a", a)
            arrays += product_arrays(framework, a, b, bias, c, alpha, beta, out, out_dtype, None)
        except (TypeError, ValueError) as error:
            raise type(error)(f"group {index}: {error}") from None
    arrays[1] = workspace
    return (*arrays, None, None, status)


@lru_cache(maxsize=64)
def _list_names(count: int) -> tuple[str, ...]:
    products = (name if name == "workspace" else f"{name}[{index}]" for index in range(count) for name in NAMES)
    return (*products, *_GROUP_NAMES)
