"""A matrix in FP8, straight and transposed, from shared reads.

A product needs scales along the dimension that it sums over, so training quantises each matrix in both forms.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plumb._base.formats import VALUE_TYPES, Format, require_type
from plumb._base.native import Shape, load_function
from plumb._base.quantized import Quantized, assemble
from plumb._ops.quantize import Recipe, allocate
from plumb._torch.library import define
from plumb._torch.memory import MEMORY, empty_beside
from plumb._torch.modes import needs_dispatcher

_NAMES = ("the result", "workspace", "x", "the transposed result")


class Forms(NamedTuple):
    """Each is a Quantized, or None."""

    straight: Any
    transposed: Any


def quantize_forms(x: Tensor, format: Format, straight: bool, transposed: bool) -> Forms:
    """`quantize` of a matrix and of its transpose, for those that are wanted. It records no gradient."""
    require_type("x", x.dtype, VALUE_TYPES)
    if not (straight or transposed):
        return Forms(None, None)
    if not needs_dispatcher([x]):
        return _run(x, format, straight, transposed)
    parts = _operator(x, format, straight, transposed)
    first, last = (assemble(format, "row_major", False, *pair) for pair in (parts[:2], parts[-2:]))
    return Forms(first if straight else None, last if transposed else None)


@lru_cache(maxsize=1024)
def _layouts(format: str, rows: int, k: int) -> list[tuple[Shape, Shape, torch.dtype]]:
    """Of codes and scales. Working them out takes longer than the launch."""
    model = allocate(MEMORY, torch.empty(0, device="meta"), (rows, k), Recipe(format))
    return [(tuple(part.shape), part.stride(), part.dtype) for part in (model.data, model.scales)]


def _empty(x: Tensor, format: str, rows: int, k: int) -> Quantized:
    codes, scales = _layouts(format, rows, k)
    return assemble(format, "row_major", False, empty_beside(x, *codes), empty_beside(x, *scales))


def _run(x: Tensor, format: str, straight: bool, transposed: bool) -> Forms:
    rows, k = x.shape
    forms = Forms(_empty(x, format, rows, k) if straight else None, _empty(x, format, k, rows) if transposed else None)
    arrays = (forms.straight, None, x, forms.transposed)
    MEMORY.launch(load_function("quantize_forms"), _NAMES, arrays, (), None, False)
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
