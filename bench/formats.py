"""Quantising and decoding in plain PyTorch, so that neither a product's inputs nor its reference rest on Plumb."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from plumb import Quantized

Format = Literal["fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4", "mxfp8", "int4"]
Operand = Tensor | Quantized

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
E4M3 = torch.float8_e4m3fn
# The elements along K that share a scale. In the other formats a whole row does.
BLOCK_K: dict[Format, int] = {"fp8_1x128": 128, "fp8_128x128": 128, "nvfp4": 16, "mxfp4": 32, "mxfp8": 32, "int4": 128}
# For each element, scales included.
BYTES: dict[Format | None, float] = {
    None: 2,
    "fp8_tensor": 1,
    "fp8_row": 1,
    "fp8_1x128": 1 + 4 / 128,
    "fp8_128x128": 1 + 4 / 128**2,
    "nvfp4": 1 / 2 + 1 / 16,
    "mxfp4": 1 / 2 + 1 / 32,
    "mxfp8": 1 + 1 / 32,
    "int4": 1 / 2 + 2 / 128,
}


def _blocks(values: Tensor, form: Format) -> Tensor:
    """[..., blocks of rows, rows in one, blocks of K, K in one], padded with zeros."""
    rows, k = values.shape[-2:]
    height = {"fp8_tensor": rows, "fp8_128x128": 128}.get(form, 1)
    width = BLOCK_K.get(form, k)
    if form == "int4" and k % width:
        width = k
    if rows % height or k % width:
        values = functional.pad(values, (0, -k % width, 0, -rows % height))
    return torch.unflatten(torch.unflatten(values, -1, (-1, width)), -3, (-1, height))


def _matrix(blocks: Tensor, rows: int, k: int) -> Tensor:
    return blocks.flatten(-2).flatten(-3, -2)[..., :rows, :k]


def _over(values: Tensor, divisor: float) -> Tensor:
    """On a GPU, `values / divisor` would multiply by the reciprocal."""
    return values / values.new_tensor(divisor)


def _e2m1_bytes(values: Tensor) -> Tensor:
    # A tie goes to the even code, so the midpoints above odd codes are lowered by one step.
    midpoints = values.new_tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    midpoints[1::2] = midpoints[1::2].nextafter(values.new_zeros(()))
    codes = torch.bucketize(values.abs().contiguous(), midpoints, out_int32=True).byte() + 8 * values.signbit().byte()
    return paired(codes)


def paired(codes: Tensor) -> Tensor:
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).contiguous()


def unpaired(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def encode(values: Tensor, form: Format) -> Quantized:
    """Finite values [..., rows, K], none of whose blocks is all zero. Weights come out as checkpoints store them."""
    rows, k = values.shape[-2:]
    blocks = _blocks(values, form)
    amax = blocks.abs().amax((-3, -1)).float()

    def over_blocks(divisors: Tensor) -> Tensor:
        return _matrix(blocks / divisors[..., None, :, None], rows, k)

    if form == "nvfp4":
        whole = _over(amax.amax((-2, -1), keepdim=True), 6 * 448)
        scales = (amax / (6 * whole)).clamp(max=448).to(E4M3).contiguous()
        return Quantized(form, _e2m1_bytes(over_blocks(scales.float() * whole)), scales, whole[..., 0, 0])
    if form in ("mxfp4", "mxfp8"):
        significand, exponent = torch.frexp(_over(amax, 6 if form == "mxfp4" else 448))
        scales = (exponent + 127 - (significand == 0.5).int()).byte().contiguous()
        scaled = over_blocks(_powers_of_two(scales))
        return Quantized(form, _e2m1_bytes(scaled) if form == "mxfp4" else scaled.to(E4M3).contiguous(), scales)
    if form == "int4":
        # With four bits in a scale, 16 hold every weight, and the reference need not know how they are rounded.
        significand, exponent = torch.frexp(_over(amax, 7))
        scales = torch.ldexp((16 * significand).ceil() / 16, exponent)
        codes = (over_blocks(scales).round() + 8).byte()
        return Quantized(form, paired(codes), scales.to(values.dtype).contiguous())
    scales = _over(amax, 448)
    codes = over_blocks(scales).to(E4M3).contiguous()
    # Plumb and cuBLASLt both want an activation's scales with the rows contiguous.
    return Quantized(form, codes, scales.mT.contiguous().mT if form == "fp8_1x128" else scales.contiguous())


def _powers_of_two(scales: Tensor) -> Tensor:
    return (scales.view(torch.uint8).int() << 23).view(torch.float32)


def decode(operand: Operand) -> Tensor:
    """A quantised operand's values in FP32. A tensor is returned as it is."""
    if isinstance(operand, Tensor):
        return operand
    data, scales = operand.data, operand.scales
    if operand.format in ("nvfp4", "mxfp4", "int4"):
        meanings = range(-8, 8) if operand.format == "int4" else [*E2M1, *(-value for value in E2M1)]
        table = torch.tensor(meanings, dtype=torch.float32, device=data.device)
        codes = table[unpaired(data).int()]
    else:
        codes = data.float()
    blocks = _blocks(codes, operand.format)
    factors = _powers_of_two(scales) if operand.format in ("mxfp4", "mxfp8") else scales.float()
    blocks *= factors.reshape(*blocks.shape[:-3], 1, -1, 1)
    values = _matrix(blocks, *codes.shape[-2:])
    if operand.global_scale is not None:
        values *= operand.global_scale.reshape(*codes.shape[:-2], 1, 1)
    return values.mT if operand.transposed else values


def store(values: Tensor, form: Format | None) -> Operand:
    return values if form is None else encode(values, form)
