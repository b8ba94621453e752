"""Quantised operands whose products are exact, and their values as a decoder apart from Plumb's sees them."""

import ml_dtypes
import numpy as np
import torch

import plumb

e4m3 = ml_dtypes.float8_e4m3fn
WHOLE = 1 << 30
BLOCKS = {
    "fp8_tensor": (WHOLE, WHOLE),
    "fp8_row": (1, WHOLE),
    "fp8_1x128": (1, 128),
    "fp8_128x128": (128, 128),
    "nvfp4": (1, 16),
    "mxfp4": (1, 32),
    "mxfp8": (1, 32),
}
FP8, FP4, BLOCK_SCALED = list(BLOCKS)[:4], list(BLOCKS)[4:6], list(BLOCKS)[4:]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def to_numpy(array):
    if not isinstance(array, torch.Tensor):
        return array
    name = str(array.dtype).removeprefix("torch.")
    bits = array.view(getattr(torch, f"int{8 * array.element_size()}")).cpu().numpy()
    return bits.view(getattr(ml_dtypes, name, name))


def decode(format, data, scales, global_scale=None):
    if format in FP4:
        codes = E2M1[np.stack([data & 15, data >> 4], axis=-1)].reshape(*data.shape[:-1], 2 * data.shape[-1])
    else:
        codes = data.astype(np.float64)
    rows, cols = (np.arange(extent) // block for extent, block in zip(codes.shape[-2:], BLOCKS[format], strict=True))
    values = codes * scales.astype(np.float64)[..., rows[:, None], cols]
    return values if global_scale is None else values * global_scale[..., None, None]


def tiled(scales, padding):
    *batch, rows, cols = scales.shape
    r, c = np.ogrid[:rows, :cols]
    tiles = -(-cols // 4)
    result = np.full((*batch, -(-rows // 128) * tiles * 512), padding, np.uint8)
    result[..., 512 * (r // 128 * tiles + c // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + c % 4] = scales
    return result


def operand(xp, rng, format, shape, layout="row_major"):
    """A Quantized of bytes, as a checkpoint would hold it, and its values."""
    *batch, rows, k = shape
    counts = [1 if block == WHOLE else -(-n // block) for n, block in zip((rows, k), BLOCKS[format], strict=True)]
    scales = (2.0 ** rng.integers(-1, 2, (*batch, *counts))).astype(np.float32)
    if format in FP4:
        data = rng.integers(0, 256, (*batch, rows, k // 2), np.uint8)
    else:
        data = rng.integers(-2, 3, shape).astype(np.float32).astype(e4m3)
    if format in FP8:
        return plumb.Quantized(format, xp.put(data.view(np.uint8)), xp.put(scales)), decode(format, data, scales)
    scales = scales.astype(e4m3 if format == "nvfp4" else ml_dtypes.float8_e8m0fnu)
    global_scale = np.array(2.0 ** rng.integers(-1, 2, batch), np.float32) if format == "nvfp4" else None
    stored = tiled(scales.view(np.uint8), padding=0xFF) if layout == "128x4" else scales.view(np.uint8)
    parts = (None if part is None else xp.put(part) for part in (data.view(np.uint8), stored, global_scale))
    return plumb.Quantized(format, *parts, scale_layout=layout), decode(format, data, scales, global_scale)
