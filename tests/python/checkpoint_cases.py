"""Small checkpoints that are written by each producer's rules."""

import json
import re
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import plumb

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


def load(parent, tensors, config=None, header=None, files=None, **options):
    """A tensor that is None is left out. `files` and the values of `header` are written as JSON."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items() if tensor is not None}
    save_file(tensors, folder / "m.safetensors", header and {key: json.dumps(value) for key, value in header.items()})
    for name, content in ((files or {}) | ({"config.json": config} if config else {})).items():
        (folder / name).write_text(json.dumps(content))
    return plumb.load_quantized(folder / "m.safetensors", **options)


def refused(message):
    """` ... ` stands for any text."""
    return pytest.raises(ValueError, match=".*".join(map(re.escape, message.split(" ... "))))


def fp4(shape, block, lowest_scale):
    codes = torch.randint(16, shape)
    scales = torch.randint(lowest_scale, lowest_scale + 8, (*shape[:-1], shape[-1] // block)).byte()
    factors = scales.view(E4M3).float() if block == 16 else 2 ** (scales - 127.0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), scales, E2M1[codes] * factors.repeat_interleave(block, -1)


# Each producer gives a layer's tensors, and the values that they stand for.
def modelopt(name="fc", rows=6, g=0.25):
    codes, scales, values = fp4((rows, 64), 16, 0x38)
    parts = {"weight": codes, "weight_scale": scales.view(E4M3), "weight_scale_2": torch.tensor(g)}
    return named(name, parts | {"input_scale": torch.tensor(2 * g)}), values * g


def compressed_nvfp4(name="fc", rows=6, g=0.25):
    codes, scales, values = fp4((rows, 64), 16, 0x38)
    parts = {"weight_packed": codes, "weight_scale": scales.view(E4M3), "weight_global_scale": torch.tensor([1 / g])}
    return named(name, parts | {"input_global_scale": torch.tensor([0.5 / g])}), values * g


def compressed_mxfp4(name="fc", rows=6, g=None):
    codes, scales, values = fp4((rows, 64), 32, 123)
    return named(name, {"weight_packed": codes, "weight_scale": scales}), values


def gpt_oss(separator="_"):
    codes, scales, values = fp4((3, 6, 96), 32, 123)
    return {f"fc{separator}blocks": codes.view(3, 6, 3, 16), f"fc{separator}scales": scales}, values


def unpacked_mxfp4(code_type, suffix, scale_type):
    codes, scales, values = fp4((6, 64), 32, 123)
    return named("fc", {"weight": codes.view(code_type), suffix: scales.view(scale_type)}), values


def modelopt_fused(transposed):
    codes, scales, values = fp4((3, 32, 64), 16, 0x38)
    codes, scales = (part.mT.contiguous() if transposed else part for part in (codes, scales))
    return {"fc": codes, "fc_weight_scale": scales.view(E4M3), "fc_weight_scale_2": torch.tensor(0.5)}, values / 2


def modelopt_block_fp8():
    tensors, values = block_fp8(suffix="weight_scale")
    return tensors | {"fc.weight_scale": tensors["fc.weight_scale"].view(2, 1, 2, 1)}, values


def block_fp8(name="fc", rows=130, g=None, dtype=torch.float32, suffix="weight_scale_inv", height=128):
    codes, scales = torch.randn(rows, 200).to(E4M3), torch.rand(-(-rows // height), 2).to(dtype)
    factors = scales.float().repeat_interleave(height, 0).repeat_interleave(128, 1)[:rows, :200]
    return named(name, {"weight": codes, suffix: scales}), codes.float() * factors


def coarse_fp8(name="fc", rows=6, g=0.25, per_row=False, suffix="weight_scale"):
    codes, scales = torch.randn(rows, 200).to(E4M3), torch.rand(rows, 1) if per_row else torch.tensor(g)
    return named(name, {"weight": codes, suffix: scales}), codes.float() * scales


def named(layer, parts):
    return {f"{layer}.{part}": tensor for part, tensor in parts.items()}


def values_of(weight):
    return weight.dequantize(torch.float32).cpu()
