"""A matrix in FP8, straight and transposed, from shared reads.

A product needs scales along the dimension that it sums over, so training quantises each matrix in both forms.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plumb._base.formats import FORMATS, VALUE_TYPES, Format, require_type
from plumb._base.native import Function, Shape, load_function
from plumb._base.options import Options
from plumb._base.quantized import assemble
from plumb._ops.matmul import matmul
from plumb._ops.quantize import Recipe, allocate
from plumb._torch.library import define
from plumb._torch.memory import MEMORY, empty_beside
from plumb._torch.modes import needs_dispatcher

_NAMES = ("the result", "workspace", "x", "its scales", "the transposed result", "its scales")
_OPTIONS = Options()
_quantize_forms = load_function("quantize_forms")
_product_of_forms = load_function("product_of_forms")
_product_in_fp8 = load_function("product_in_fp8")


class Form(NamedTuple):
    """What a Quantized would hold, in a form that is quicker for the shim to read."""

    data: Tensor
    scales: Tensor
    format: str


def quantize_forms(x: Tensor, format: Format, straight: bool, transposed: bool) -> tuple[Any, Any]:
    """The Form of a matrix and that of its transpose, or None for one that is not wanted. It records no gradient."""
    require_type("x", x.dtype, VALUE_TYPES)
    if not (straight or transposed):
        return None, None
    if not needs_dispatcher([x]):
        return _run(x, format, straight, transposed)
    parts = _operator(x, format, straight, transposed)
    first, last = Form(parts[0], parts[1], format), Form(parts[-2], parts[-1], format)
    return first if straight else None, last if transposed else None


def multiply_forms(a: Form, b: Form, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    """`a @ b.T + bias`. It records no gradient."""
    if bias is None and not needs_dispatcher([a.data, b.data]):
        result = _empty_matrix(a.data, a.data.shape[0], b.data.shape[0], dtype)
        operands = (a.data, a.scales, FORMATS[a.format].code, b.data, b.scales, FORMATS[b.format].code)
        if _has_run(_product_of_forms, result, *operands):
            return result
    left = assemble(a.format, "row_major", False, a.data, a.scales)
    right = assemble(b.format, "row_major", True, b.data, b.scales)
    # Under dynamic=True, Dynamo makes a default alpha symbolic, and fails when a second autograd.Function meets it.
    product: Tensor = matmul(left, right, bias=bias, alpha=1.0, out_dtype=dtype)
    return product


def multiply_in_fp8(
    x: Tensor,
    weight: Tensor,
    turned: bool,
    formats: tuple[Format, Format],
    dtype: torch.dtype,
    bias: Tensor | None,
    keeps: bool,
) -> tuple[Tensor, Any]:
    """`x @ weight.T + bias`, or `x @ weight + bias` if `turned`; and, if it `keeps` that, the Form of `x.T`.

    An eager call is one call of the shim, since a layer of 4096 x 4096 takes a GPU less time than three take the host.
    """
    plain = not needs_dispatcher([x, weight] if bias is None else [x, weight, bias])
    plain_bias = bias is None or (
        plain and bias.ndim == 1 and bias.dtype in (dtype, torch.float32) and not bias.is_neg()
    )
    if plain and plain_bias and not (x.is_neg() or weight.is_neg()):
        rows, k = x.shape
        kept = _empty(x, formats[0], k, rows) if keeps else None
        result = _empty_matrix(x, rows, weight.shape[turned], dtype)
        operands = (x, FORMATS[formats[0]].code, weight, FORMATS[formats[1]].code, turned, bias)
        if _has_run(_product_in_fp8, result, *operands, *(kept[:2] if kept else (None, None))):
            return result, kept
    straight, kept = quantize_forms(x, formats[0], True, keeps)
    of_rows, of_columns = quantize_forms(weight, formats[1], not turned, turned)
    return multiply_forms(straight, of_columns if turned else of_rows, dtype, bias), kept


def _has_run(function: Function, *values: Any) -> bool:
    """If not, the general path runs the call or explains its fault."""
    try:
        return bool(function(None, *values, *_OPTIONS))
    except (RuntimeError, BufferError, ValueError):
        return False


def _empty_matrix(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    return empty_beside(like, (rows, columns), (columns or 1, 1), dtype)


@lru_cache(maxsize=1024)
def _layouts(format: str, rows: int, k: int) -> list[tuple[Shape, Shape, torch.dtype]]:
    """Of codes and scales. Working them out takes longer than the launch."""
    model = allocate(MEMORY, torch.empty(0, device="meta"), (rows, k), Recipe(format))
    return [(tuple(part.shape), part.stride(), part.dtype) for part in (model.data, model.scales)]


def _empty(x: Tensor, format: str, rows: int, k: int) -> Form:
    codes, scales = _layouts(format, rows, k)
    return Form(empty_beside(x, *codes), empty_beside(x, *scales), format)


def _run(x: Tensor, format: str, straight: bool, transposed: bool) -> tuple[Form | None, Form | None]:
    rows, k = x.shape
    forms = (_empty(x, format, rows, k) if straight else None, _empty(x, format, k, rows) if transposed else None)
    first, last = forms[0] or (None, None), forms[1] or (None, None)
    arrays = (first[0], None, x, first[1], last[0], last[1])
    MEMORY.launch(_quantize_forms, _NAMES, arrays, (FORMATS[format].code,), None, False)
    return forms


def _parts(forms: Any) -> list[Tensor]:
    return [part for form in forms if form is not None for part in (form.data, form.scales)]


def _fake(x: Tensor, format: str, *wanted: bool) -> list[Tensor]:
    shapes = [shape for shape, wants in zip((x.shape, x.shape[::-1]), wanted, strict=True) if wants]
    return _parts([allocate(MEMORY, x, shape, Recipe(format)) for shape in shapes])


_operator = define(
    "quantize_forms(Tensor x, str format, bool straight, bool transposed) -> Tensor[]",
    lambda *given: _parts(_run(*given)),
    _fake,
)
