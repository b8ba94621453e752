"""Which of vLLM's quantisation methods Plumb runs, and how their parameters lie once they are loaded."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.quantization.utils import quant_utils

from plumb._base.formats import INT4_GROUPS
from plumb._base.quantized import Quantized

_SCHEMES = {
    "Fp8LinearMethod": "fp8",
    "Fp8MoEMethod": "fp8",
    "CompressedTensorsW8A8Fp8": "fp8",
    "CompressedTensorsW8A8Fp8MoEMethod": "fp8",
    "ModelOptFp8MoEMethod": "fp8",
    "CompressedTensorsW4A4Fp4": "nvfp4",
    "CompressedTensorsW4A4Nvfp4MoEMethod": "nvfp4",
    "ModelOptNvFp4FusedMoE": "nvfp4",
    "CompressedTensorsW4A4Mxfp4": "mxfp4",
    "CompressedTensorsW4A4Mxfp4MoEMethod": "mxfp4",
    "PackedMxfp4MoEMethod": "mxfp4",
    "GptOssMxfp4MoEMethod": "mxfp4",
    "CompressedTensorsWNA16": "int4",
    "CompressedTensorsWNA16MoEMethod": "int4",
    "AutoGPTQLinearMethod": "gptq",
    "AutoGPTQMoEMethod": "gptq",
    "AutoAWQLinearMethod": "awq",
    "AutoAWQMarlinLinearMethod": "awq",
    "AutoAWQMoEMethod": "awq",
    "UnquantizedFusedMoEMethod": "unquantized",
}
"""By the exact class, since a subclass may compute anything."""
_MODELOPT_FP8 = (quant_utils.kFp8StaticTensorSym, quant_utils.kFp8StaticChannelSym, quant_utils.kFp8Static128BlockSym)
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


def scheme_of(method: Any, layer: Any) -> str | None:
    """None if Plumb would not compute what the checkpoint asks for."""
    if type(method).__name__ == "CompressedTensorsLinearMethod":
        method = layer.scheme
    scheme = _SCHEMES.get(type(method).__name__)
    if type(method).__name__ == "ModelOptLinearMethod":
        scheme = _modelopt_scheme(method)
    if scheme == "fp8":
        block = getattr(method, "moe_block_shape", None) or getattr(method, "weight_block_size", None)
        fits = block is None or tuple(block) == (128, 128)
    elif scheme in ("int4", "gptq", "awq"):
        settings = method if scheme == "int4" else method.quant_config
        fits = settings.quant_type.size_bits == 4 and settings.group_size in (*INT4_GROUPS, -1)
    else:
        fits = True
    return scheme if fits and layer.params_dtype in (torch.bfloat16, torch.float16) else None


def _modelopt_scheme(method: Any) -> str | None:
    if method.spec.weight == quant_utils.kNvfp4Static and method.ctx.group_size == 16:
        return "nvfp4"
    return "fp8" if method.spec.weight in _MODELOPT_FP8 and method.spec.activation is not None else None


def operands_of(layer: Any, prefix: str, scheme: str, widths: list[int]) -> list[Quantized]:
    """The weight `[..., N, K]`, which stacks layers of these widths. It is in pieces if no one operand can hold it."""
    parts = {
        name.removeprefix(prefix): part.detach().as_subclass(Tensor)
        for name, part in layer.named_parameters(recurse=False)
        if name.startswith(prefix)
    }
    if scheme in ("gptq", "awq"):
        return [_transposed_int4(parts, scheme)]
    codes = parts["weight_packed" if "weight_packed" in parts else "weight"]
    scales = parts["weight_scale_inv" if "weight_scale_inv" in parts else "weight_scale"]
    if scheme == "fp8":
        return [_fp8(codes, scales, widths, getattr(layer, "weight_block_size", None) is not None)]
    if scheme == "mxfp4":
        return [Quantized("mxfp4", codes, scales)]
    if scheme == "int4":
        packed = parts.get("weight_zero_point")
        zeros = None if packed is None else _nibbles(packed.mT).mT[..., : sum(widths), :]
        return [Quantized("int4", codes.view(torch.uint8), scales, zero_points=zeros)]
    factors = parts["weight_scale_2"] if "weight_scale_2" in parts else 1 / parts["weight_global_scale"]
    return _nvfp4(codes, scales, factors.reshape(*codes.shape[:-2], -1), widths)


def _fp8(codes: Tensor, scales: Tensor, widths: list[int], in_blocks: bool) -> Quantized:
    if in_blocks:
        return Quantized("fp8_128x128", codes, scales.reshape(*codes.shape[:-2], -1, -(-codes.shape[-1] // 128)))
    scales = scales.reshape(*codes.shape[:-2], -1)
    if scales.shape[-1] == len(widths):  # Each stacked layer keeps its own scale, so no code is rounded again.
        scales = scales.repeat_interleave(torch.tensor(widths, device=scales.device), -1)
    return Quantized("fp8_row", codes, scales)


def _nvfp4(codes: Tensor, scales: Tensor, factors: Tensor, widths: list[int]) -> list[Quantized]:
    if (factors == factors[..., :1]).all():
        return [Quantized("nvfp4", codes, scales, factors[..., 0].contiguous())]
    if widths == widths[:1] * 2:
        return [Quantized("nvfp4", codes, scales, factors)]
    pieces = zip(codes.split(widths), scales.split(widths), factors, strict=True)
    return [Quantized("nvfp4", *piece) for piece in pieces]


def _transposed_int4(parts: dict[str, Tensor], scheme: str) -> Quantized:
    if scheme == "gptq":  # vLLM takes only symmetric ones.
        return Quantized("int4", parts["qweight"].mT.contiguous().view(torch.uint8), parts["scales"].mT)
    codes, zeros = (
        _nibbles(parts[name]).unflatten(-1, (-1, 8))[..., _AWQ_PLACES].flatten(-2).mT for name in ("qweight", "qzeros")
    )
    return Quantized("int4", codes[..., ::2] | codes[..., 1::2] << 4, parts["scales"].mT, zero_points=zeros)


def _nibbles(words: Tensor) -> Tensor:
    """Eight for each int32 of the last dimension, the lowest first."""
    pairs = words.flatten().view(torch.uint8).view(*words.shape[:-1], -1)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
