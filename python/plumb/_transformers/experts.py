"""Checkpoints have a layer for each expert's gate, up and down. Models have stacks, with gate and up in one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from plumb._base.formats import FORMATS
from plumb._base.quantized import Quantized, assemble
from plumb._transformers.slots import Slot

LAYERS = {
    "gate_up_proj": ("gate_proj", "up_proj"),
    "up_proj": ("up_proj",),
    "down_proj": ("down_proj",),
    "weight": ("linear",),  # Of a module that is one projection.
}
NUMBERED = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
"""The same layers in Mixtral and its relatives."""


def is_interleaved(slot: Slot) -> bool:
    return slot.attribute == "gate_up_proj" and not getattr(slot.module, "is_concatenated", True)


def split_rows(slot: Slot, stack: Tensor) -> Sequence[Tensor]:
    """`[E, rows, ...]` for each of the slot's layers."""
    return (stack[:, ::2], stack[:, 1::2]) if is_interleaved(slot) else stack.chunk(len(LAYERS[slot.attribute]), 1)


def interleaved_rows(halves: Tensor) -> Tensor:
    return torch.stack(halves.chunk(2, 1), 2).flatten(1, 2)


def split(slot: Slot, stack: Quantized) -> list[Quantized]:
    """A stack for each of the slot's layers."""
    if slot.attribute != "gate_up_proj":
        return [stack]
    if stack.format == "fp8_128x128" and (is_interleaved(slot) or stack.shape[1] % 256):
        stack = _with_scales_by_rows(stack)
    codes = split_rows(slot, stack.data)
    scales = [stack.scales] * 2 if stack.format == "fp8_tensor" else split_rows(slot, stack.scales)
    modifiers: Sequence[Tensor | None] = [stack.global_scale] * 2
    if stack.zero_points is not None:
        modifiers = split_rows(slot, stack.zero_points)
    elif stack.global_scale is not None and stack.global_scale.ndim == 2:
        modifiers = stack.global_scale.unbind(1)
    return [assemble(stack.format, "row_major", False, *parts) for parts in zip(codes, scales, modifiers, strict=True)]


def interleaved(halves: Quantized) -> Quantized:
    """Gate and up must share any global scale."""
    halves = _with_scales_by_rows(halves) if halves.format == "fp8_128x128" else halves
    modifier = halves.global_scale if halves.zero_points is None else interleaved_rows(halves.zero_points)
    parts = interleaved_rows(halves.data), interleaved_rows(halves.scales), modifier
    return assemble(halves.format, "row_major", False, *parts)


def _with_scales_by_rows(stack: Quantized) -> Quantized:
    scales = stack.scales.repeat_interleave(FORMATS[stack.format].rows, 1)[:, : stack.shape[1]]
    return Quantized("fp8_1x128", stack.data, scales)
