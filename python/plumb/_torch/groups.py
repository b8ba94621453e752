"""Which rows belong to which group, worked out on the device as the kernels do."""

from typing import Any

import torch
from torch import Tensor

from plumb._base.call import Call
from plumb._base.quantized import Quantized, assemble, modifier_of

_SIZES_CLAMPED, _OFFSETS_DIFFER = 1, 4  # The bits of a status word.


def bounds(offs: Tensor) -> Tensor:
    """The G + 1 edges of the groups."""
    return torch.cat([offs.new_zeros(1), offs])


def live_rows(counts: Tensor, rows: int) -> Tensor:
    """`[..., rows, 1]`: whether a row lies before its count."""
    return (torch.arange(rows, device=counts.device) < counts[..., None])[..., None]


def clamping_extent(call: Call) -> Any:
    """What offsets or counts are clamped to. None unless the call has those and a status."""
    if call.status is None or call.offs is call.counts is None or call.a.ndim < 2 or call.b.ndim < 2:
        return None
    if call.b.ndim == 3:
        return call.a.shape[-2]
    return call.b.shape[-1 if call.a.ndim == 3 else 0]


def clamped(call: Call, extent: Any) -> Call:
    """A call that needs no status to compute what this one does with it."""
    return call._replace(
        a=_without_offsets(call.a),
        b=_without_offsets(call.b),
        offs=None if call.offs is None else call.offs.clamp(0, extent).cummax(0).values,
        counts=None if call.counts is None else call.counts.clamp(0, extent),
    )


def _without_offsets(x: Any) -> Any:
    if not isinstance(x, Quantized):
        return x
    return assemble(x.format, x.scale_layout, x.transposed, x.data, x.scales, modifier_of(x))


def status_word(given: Call, used: Call) -> Tensor:
    """What the library would report for a call, where `used` is the clamped one."""
    changed = given.counts != used.counts if given.offs is None else given.offs != used.offs
    word: Tensor = changed.any() * _SIZES_CLAMPED
    for side, x in enumerate(given[:2] if given.a.ndim == given.b.ndim == 2 else ()):
        if isinstance(x, Quantized) and x.offs is not None and x.transposed == (side == 1):
            differ = (x.offs != given.offs).any() if x.offs.shape == given.offs.shape else True
            word = word | differ * _OFFSETS_DIFFER
    return word
