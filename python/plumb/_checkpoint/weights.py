"""Reads layers into Plumb's formats. A layout may change on the way, and a value never does."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from plumb._base.formats import DEFAULT_ZERO_POINT, FORMATS, Format, Shape
from plumb._checkpoint import int4
from plumb._checkpoint.claims import Block
from plumb._checkpoint.layers import Layer, block_of_format, grid, one_for_each
from plumb._checkpoint.schemes import FLOATS, INPUT_SCALES, RECIPROCALS


class Weight(NamedTuple):
    """Quantized's arguments."""

    format: Format
    codes: Any
    scales: Any
    modifier: Any
    """The global scale, or INT4's zero points."""


def read_weight(layer: Layer, device: Any, form: Format | None = None) -> Weight:
    """`form` may have smaller blocks than the layer's own format."""
    if layer.format == "int4":
        return _read_int4(layer, device, int4.held_group(layer.shape[-1], [layer.block[1]]))
    form = form or layer.format
    scales = _repeated(_scales(layer), layer.shape, layer.block, block_of_format(form)).to(device)
    global_scale = _global_scale(layer)
    return Weight(form, _codes(layer, device), scales, None if global_scale is None else global_scale.to(device))


def _read_int4(layer: Layer, device: Any, group: int | None) -> Weight:
    scales = int4.read_scales(layer.parts, layer.scheme)
    zero_points = int4.read_zero_points(layer.parts, layer.scheme, tuple(scales.shape), layer.zero_offset)
    scales, zero_points = (
        None if part is None else _repeated(part, layer.shape, layer.block, (1, group)).to(device)
        for part in (scales, zero_points)
    )
    return Weight("int4", int4.read_codes(layer.parts, layer.scheme, layer.shape, device), scales, zero_points)


def read_stacked(table: Sequence[Sequence[Layer]]) -> Weight:
    """A matrix for each row of the table, which has that row's layers one after another."""
    import torch

    if table[0][0].format == "int4":
        return _stacked_int4([layer for layers in table for layer in layers], len(table))
    forms, codes, scales, wholes = zip(*map(_read_joined, table), strict=True)
    whole = None
    if wholes[0] is not None:  # Some experts may have one for each half.
        shape = max(one.shape for one in wholes)
        whole = torch.stack([one.expand(shape) for one in wholes])
    return Weight(forms[0], torch.stack(codes), torch.stack(scales), whole)


def _stacked_int4(layers: Sequence[Layer], matrices: int) -> Weight:
    import torch

    def stacked(parts: Sequence[Any]) -> Any:
        return torch.cat(list(parts)).unflatten(0, (matrices, -1))

    group = int4.held_group(layers[0].shape[-1], [layer.block[1] for layer in layers])
    _, codes, scales, zero_points = zip(*(_read_int4(layer, "cpu", group) for layer in layers), strict=True)
    if all(own is None for own in zero_points):
        return Weight("int4", stacked(codes), stacked(scales), None)
    filled = [
        torch.full_like(like, DEFAULT_ZERO_POINT, dtype=torch.uint8) if own is None else own
        for own, like in zip(zero_points, scales, strict=True)
    ]
    return Weight("int4", stacked(codes), stacked(scales), stacked(filled))


def _read_joined(layers: Sequence[Layer]) -> Weight:
    """The layers' rows, one after another."""
    import torch

    form = layers[0].format
    if form == "fp8_tensor" and len(layers) > 1:  # Where one scale would span two layers, each row gets its own.
        form = "fp8_row"
    elif form == "fp8_128x128" and any(layer.shape[0] % 128 for layer in layers[:-1]):
        form = "fp8_1x128"
    _, codes, scales, wholes = zip(*(read_weight(layer, "cpu", form) for layer in layers), strict=True)
    return Weight(form, torch.cat(codes), torch.cat(scales), _joined_global_scale(layers, wholes))


def _joined_global_scale(layers: Sequence[Layer], wholes: Sequence[Any]) -> Any:
    import torch

    for layer, whole in zip(layers[1:], wholes[1:], strict=True):
        if whole is None or torch.equal(whole, wholes[0]):
            continue
        if len(layers) == 2 and layer.shape == layers[0].shape:
            return torch.stack(list(wholes))
        raise ValueError(
            f"'{layers[0].codes.name}' and '{layer.codes.name}' cannot be joined: their global scales are "
            f"{wholes[0].item():.9g} and {whole.item():.9g}, and only a matrix's two halves may differ in that. "
            "Stack each by itself"
        )
    return wholes[0]


def read_input_scale(layer: Layer) -> Any:
    """The largest, or None."""
    found = [part for part in INPUT_SCALES if part in layer.parts]
    if len(found) > 1:
        raise ValueError(f"the input scale is ambiguous: {' and '.join(repr(layer.parts[one].name) for one in found)}")
    if found and (zero := layer.parts.get("input_zero_point")) and zero.read().float().any():
        raise ValueError(f"{zero}, and Plumb's inputs have no zero point")
    return _multipliers(layer, found[0]).max() if found else None


def _codes(layer: Layer, device: Any) -> Any:
    import torch

    codes = layer.codes.read().to(device)
    if layer.n_last:
        codes = codes.view(torch.uint8).mT.contiguous().view(codes.dtype)
    if layer.scheme.family == "fp8":
        return codes
    codes = codes.view(torch.uint8).reshape(*layer.shape[:-1], layer.shape[-1] // 2)
    return codes << 4 | codes >> 4 if layer.scheme.high_first else codes


def _scales(layer: Layer) -> Any:
    """One for each stored block, as [..., rows, columns]."""
    import torch

    scales = layer.scales.read()
    *batch, rows, cols = shape = grid(layer.shape, layer.block)
    if layer.scheme.swizzled:
        high, wide = scales.shape[-2:]
        tiles = scales.reshape(*batch, high // 128, wide // 4, 32, 4, 4)
        scales = tiles.swapaxes(-4, -2).reshape(*batch, high, wide)[..., :rows, :cols]
    elif layer.n_last and scales.ndim == len(shape):
        scales = scales.mT
    scales = scales.flatten().expand(prod(shape)).reshape(shape).contiguous()  # One value may serve all matrices.
    if not FORMATS[layer.format].block_scaled:
        scales = scales if scales.dtype == torch.bfloat16 else scales.float()
        unusable = ~scales.isfinite()
    elif layer.scheme.family == "nvfp4":
        scales, unusable = scales.view(torch.float8_e4m3fn), scales.view(torch.uint8) | 0x80 == 0xFF
    else:
        scales = scales.view(torch.uint8)
        unusable = scales == 0xFF
    if unusable.any():
        raise ValueError(f"{layer.scales}, and {int(unusable.sum())} of its scales are NaN or infinite")
    return scales


def _repeated(scales: Any, shape: Shape, stored: Block, wanted: Block) -> Any:
    import torch

    for dim, outer, inner in zip((-2, -1), stored, wanted, strict=True):
        if inner and outer != inner:
            scales = scales.index_select(dim, torch.arange(0, shape[dim], inner) // (outer or max(shape[dim], 1)))
    return scales


def _global_scale(layer: Layer) -> Any:
    if not (part := layer.scheme.global_scale):
        return None
    batch = layer.shape[:-2]
    if batch and layer.parts[part].shape == (*batch, 2):  # Gate's and up's.
        halves = _multipliers(layer, part, (*batch, 2))
        gate, up = halves.unbind(-1)
        return gate.contiguous() if gate.equal(up) else halves
    whole = _multipliers(layer, part)
    return whole.reshape(() if whole.numel() == 1 else batch)


def _multipliers(layer: Layer, part: str, batch: Shape | None = None) -> Any:
    stored, batch = layer.parts[part], batch or layer.shape[:-2]
    wide = part in RECIPROCALS and stored.dtype == "F64"  # Not every FP32 number is the reciprocal of another.
    if not (wide or stored.dtype in FLOATS) or not one_for_each(stored.shape, batch):
        each = f", or one for each of {list(batch)}" if batch else ""
        raise ValueError(f"{stored}; it must be one {' or '.join(FLOATS)} value{each}")
    value = stored.read().double()
    multiplier = (value.reciprocal() if part in RECIPROCALS else value).float()
    if not (usable := multiplier.isfinite() & (multiplier > 0)).all():
        raise ValueError(f"{stored} and holds {value[~usable][0].item():g}; it must be positive and finite")
    return multiplier
