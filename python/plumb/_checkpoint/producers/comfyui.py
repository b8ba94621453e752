"""ComfyUI's settings, which are in a file's header or in a tensor beside each weight."""

from typing import Any

from plumb._checkpoint.claims import ANY, Claim, Known, understood

_COMFY_FORMATS = {"nvfp4": "nvfp4", "float8_e4m3fn": "fp8", "float8_e5m2": "fp8", "fp8": "fp8"}
_COMFY: Known = {
    "format": tuple(_COMFY_FORMATS),
    "group_size": (16,),
    **dict.fromkeys(("full_precision_matrix_mult", "num_experts", "orig_dtype"), ANY),
}


def comfy_claim(settings: Any, source: str) -> Claim:
    """For one layer's entry in the header, or its `comfy_quant`."""
    settings = understood({"format": settings} if isinstance(settings, str) else settings, _COMFY, source)
    if "format" not in settings:
        raise ValueError(f"{source} names no format")
    return Claim(source, (_COMFY_FORMATS[settings["format"]],))


def comfy_layers(header: Any, source: str) -> dict[str, Any]:
    layers: dict[str, Any] = understood(header, {"format_version": ("1.0",), "layers": dict}, source).get("layers", {})
    return layers
