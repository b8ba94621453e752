"""The result of a product whose tensors have no memory, and perhaps only symbolic shapes."""

from typing import Any

import torch
from torch import Tensor

from plumb._base.call import Call, result_dtype
from plumb._base.formats import VALUE_TYPES, require_type
from plumb._base.quantized import Quantized, storage_of
from plumb._torch.memory import MEMORY
from plumb._torch.private import check_value


def fake_product(call: Call) -> Tensor:
    """Checks only what decides the result. The rest is checked when the product runs."""
    first: Tensor = storage_of(call.a)
    for name in ("b", "bias", "c", "offs", "counts"):
        other = storage_of(getattr(call, name))
        if other is not None and other.device != first.device:
            raise ValueError(f"{name} is on {other.device} and a is on {first.device}; they must agree")
    if not isinstance(call.a, Quantized) and not isinstance(call.b, Quantized):
        require_type("a", call.a.dtype, VALUE_TYPES)
        if call.b.dtype != call.a.dtype:
            raise TypeError(f"b is {call.b.dtype}; it must be a's type, {call.a.dtype}")
    a, b = tuple(call.a.shape), tuple(call.b.shape)

    def require(condition: Any, rule: str) -> None:
        check_value(condition, lambda: f"a has shape {list(a)} and b has shape {list(b)}; {rule}")

    if call.grouped:
        require(len(a) in (2, 3) and len(b) in (2, 3), "each must have 2 or 3 dimensions")
        require((call.offs is None) == (len(a) == len(b) == 3), "offs is needed if, and only if, one has 2 dimensions")
    require(len(a) > 0 and len(b) > 0, "each needs at least 1 dimension")
    require(a[-1] == b[-min(len(b), 2)], "their inner dimensions must be equal")
    if call.offs is None:
        batch = tuple(torch.broadcast_shapes(a[:-2], b[:-2]))
    else:
        batch = tuple(call.offs.shape) if len(a) == len(b) else ()
    return first.new_empty((*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ())), dtype=result_dtype(MEMORY, call))
