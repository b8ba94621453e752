"""Weights as compressed-tensors stores and describes them. No value changes on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

from plumb._base.formats import FORMATS
from plumb._base.quantized import Quantized

_FLOAT8, _FLOAT4 = {"type": "float", "num_bits": 8}, {"type": "float", "num_bits": 4}
_BY_32 = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
_BY_128 = {"strategy": "group", "group_size": 128}
_NVFP4 = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
# For each format: its name there, its weights, and the activations that Plumb's products make beside it.
_SCHEMES: dict[str, tuple[str, dict[str, Any], dict[str, Any] | None]] = {
    "fp8_tensor": ("float-quantized", _FLOAT8 | {"strategy": "tensor"}, _FLOAT8 | {"strategy": "token"}),
    "fp8_row": ("float-quantized", _FLOAT8 | {"strategy": "channel"}, _FLOAT8 | {"strategy": "token"}),
    "fp8_1x128": ("float-quantized", _FLOAT8 | {"strategy": "block", "block_structure": [1, 128]}, _FLOAT8 | _BY_128),
    "fp8_128x128": (
        "float-quantized",
        _FLOAT8 | {"strategy": "block", "block_structure": [128, 128]},
        _FLOAT8 | _BY_128,
    ),
    "mxfp8": ("mxfp8-quantized", _FLOAT8 | _BY_32, _FLOAT8 | _BY_32),
    "nvfp4": ("nvfp4-pack-quantized", _FLOAT4 | _NVFP4, None),
    "mxfp4": ("mxfp4-pack-quantized", _FLOAT4 | _BY_32, None),
    "int4": ("pack-quantized", {"type": "int", "num_bits": 4}, None),
}


def scheme_of(weight: Quantized) -> dict[str, Any]:
    """An entry of `config_groups`, without its targets."""
    storage, weights, activations = _SCHEMES[weight.format]
    weights = weights | {"symmetric": weight.zero_points is None, "dynamic": False}
    if weight.format == "int4":
        whole_row = weight.group_size == weight.shape[-1]
        weights |= {"strategy": "channel"} if whole_row else {"strategy": "group", "group_size": weight.group_size}
    activations = activations and activations | {"symmetric": True, "dynamic": True}
    return {"format": storage, "weights": weights, "input_activations": activations}


def config_of(schemes: Mapping[str, dict[str, Any]], ignored: Sequence[str]) -> dict[str, Any]:
    """The `quantization_config` in which each target has its scheme."""
    distinct = list({repr(scheme): scheme for scheme in schemes.values()}.values())
    groups = [{"targets": [name for name in schemes if schemes[name] == scheme], **scheme} for scheme in distinct]
    if len(groups) == 1:  # Servers rename and fuse layers, and know this form best.
        groups[0]["targets"] = ["Linear"]
    storages = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": storages.pop() if len(storages) == 1 else "mixed-precision",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": list(ignored),
    }


def tensors_of(weight: Quantized) -> dict[str, Any]:
    """Copies on the CPU of one matrix's parts, by their names within its layer."""
    import torch

    def copy(part: Any, bytes_are: Any = torch.uint8) -> Any:
        own = part.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return own.view(bytes_are) if own.dtype == torch.uint8 else own

    if weight.scale_layout != "row_major":
        raise ValueError("its scales are in tiles; assign the layer plumb.pack() of its weight")
    if FORMATS[weight.format].bits == 8:
        scales = copy(weight.scales)
        scales = scales.reshape(1) if weight.format == "fp8_tensor" else scales
        return {"weight": copy(weight.data, torch.float8_e4m3fn), "weight_scale": scales}
    codes = copy(weight.data).view(torch.uint8)
    if weight.format == "int4":
        words = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % 4)).view(torch.int32)
        tensors = {"weight_packed": words, "weight_shape": torch.tensor(weight.shape)}
        if weight.zero_points is not None:
            tensors["weight_zero_point"] = _packed_rows(copy(weight.zero_points))
        return tensors | {"weight_scale": copy(weight.scales)}
    if weight.format == "mxfp4":
        if weight.global_scale is not None:
            raise ValueError("it has a global scale, and compressed-tensors' MXFP4 has none")
        return {"weight_packed": codes, "weight_scale": copy(weight.scales)}
    whole = torch.ones(1) if weight.global_scale is None else copy(weight.global_scale).flatten().unique()
    if len(whole) > 1:
        raise ValueError("it has two global scales, and compressed-tensors has one for a layer")
    # The file holds the reciprocal. Where FP32 has none that leads back, FP64 has.
    exact = whole if whole.reciprocal().reciprocal().equal(whole) else whole.double()
    scales = copy(weight.scales, torch.float8_e4m3fn)
    return {"weight_packed": codes, "weight_scale": scales, "weight_global_scale": exact.reciprocal()}


def _packed_rows(zero_points: Any) -> Any:
    """Eight rows to an int32."""
    import torch

    if zero_points.max() > 15:
        raise ValueError(f"it has the zero point {int(zero_points.max())}, and compressed-tensors' have 4 bits")
    columns = torch.nn.functional.pad(zero_points.T, (0, -len(zero_points) % 8))
    pairs = (columns[:, ::2] | columns[:, 1::2] << 4).flatten()
    return pairs.view(torch.int32).view(len(columns), -1).T.contiguous()
