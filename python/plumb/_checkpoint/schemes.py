"""How each producer stores a quantised weight."""

from typing import Literal, NamedTuple

from plumb._checkpoint.parts import Parts

Nvfp4Layout = Literal["modelopt", "modelopt_swizzled", "comfyui"]
Packing = Literal["gptq", "awq", "compressed-tensors"]
"""Whose way of putting eight INT4 codes in an int32."""

FLOATS = ("F32", "BF16", "F16")
FP8 = ("F8_E4M3", "F8_E5M2")
EXPONENTS = ("U8", "F8_E8M0")


class Part(NamedTuple):
    name: str
    dtypes: tuple[str, ...]


class Scheme(NamedTuple):
    name: str
    family: str
    """A format, or "fp8" for any with 8-bit codes."""
    codes: Part
    scales: Part
    global_scale: str | None = None
    layout: Nvfp4Layout | None = None
    """Tells apart the schemes that have the same tensors."""
    swizzled: bool = False
    """The scales lie in 128x4 tiles."""
    high_first: bool = False
    """A byte's first code is in its high half."""
    in_blocks: bool = False
    """The codes are [..., N, K / 32, 16]."""
    packing: Packing | None = None
    zero_points: str | None = None
    group_index: str | None = None
    """The tensor that gives each input channel's group."""


_BYTES, _PACKED, _FP8 = Part("weight", ("U8",)), Part("weight_packed", ("U8",)), Part("weight", FP8)
_E4M3, _E8M0 = Part("weight_scale", ("F8_E4M3",)), Part("weight_scale", EXPONENTS)
_E4M3_OR_BYTES, _FP8_SCALES = Part("weight_scale", ("F8_E4M3", "U8")), (*FLOATS, *EXPONENTS)
_SIGNED_BYTES = Part("weight", ("U8", "I8"))
_QWEIGHT = Part("qweight", ("I32",)), Part("scales", FLOATS)

SCHEMES = (
    Scheme("ModelOpt's or Quark's NVFP4", "nvfp4", _BYTES, _E4M3, "weight_scale_2", "modelopt"),
    Scheme("ModelOpt's swizzled NVFP4", "nvfp4", _BYTES, _E4M3, "weight_scale_2", "modelopt_swizzled", swizzled=True),
    Scheme("ComfyUI's NVFP4", "nvfp4", _BYTES, _E4M3_OR_BYTES, "weight_scale_2", "comfyui", True, high_first=True),
    Scheme("ModelOpt's or Quark's MXFP4", "mxfp4", _SIGNED_BYTES, _E8M0),
    Scheme("compressed-tensors' NVFP4", "nvfp4", _PACKED, _E4M3, "weight_global_scale"),
    Scheme("compressed-tensors' MXFP4", "mxfp4", _PACKED, _E8M0),
    Scheme("gpt-oss's MXFP4", "mxfp4", Part("blocks", ("U8",)), Part("scales", EXPONENTS), in_blocks=True),
    Scheme("DeepSeek-V4's MXFP4", "mxfp4", _SIGNED_BYTES, Part("scale", EXPONENTS)),
    Scheme("transformers' MXFP4", "mxfp4", _SIGNED_BYTES, Part("weight_scale_inv", EXPONENTS)),
    Scheme("FP8", "fp8", _FP8, Part("weight_scale_inv", _FP8_SCALES)),
    Scheme("FP8", "fp8", _FP8, Part("weight_scale", _FP8_SCALES)),
    Scheme("DeepSeek-V4's FP8", "fp8", _FP8, Part("scale", _FP8_SCALES)),
    Scheme("GPTQ's INT4", "int4", *_QWEIGHT, packing="gptq", zero_points="qzeros", group_index="g_idx"),
    Scheme("AWQ's INT4", "int4", *_QWEIGHT, packing="awq", zero_points="qzeros", group_index="g_idx"),
    Scheme(
        "compressed-tensors' INT4",
        "int4",
        Part("weight_packed", ("I32",)),
        Part("weight_scale", FLOATS),
        packing="compressed-tensors",
        zero_points="weight_zero_point",
        group_index="weight_g_idx",
    ),
)

INPUT_SCALES = ("input_scale", "input_scale_2", "activation_scale", "input_global_scale")
RECIPROCALS = ("weight_global_scale", "input_global_scale")

# Tensors that leave a weight's meaning alone. They serve its input, its output, the KV cache or a router.
HARMLESS = frozenset(
    {*INPUT_SCALES, "input_zero_point", "input_scale_ub", "bias", "output_scale", "output_zero_point"}
    | {"q_scale", "k_scale", "v_scale", "kv_scale", "k_bias", "v_bias", "e_score_correction_bias"}
)
# Tensors that Plumb knows, and cannot apply.
REFUSED = {
    "pre_quant_scale": "AWQ's or SmoothQuant's scale of the input channels",
    "weight_g_idx": "a reordering of the input channels",
}


def closest_scheme(parts: Parts, layout: Nvfp4Layout = "modelopt") -> Scheme:
    """The scheme that the names and types fit, or else the one that gives the most useful complaint."""

    def fit(scheme: Scheme) -> tuple[int, ...]:
        codes, scales = parts.get(scheme.codes.name), parts.get(scheme.scales.name)
        return (
            codes is not None,
            codes is not None and codes.dtype in scheme.codes.dtypes,
            scheme.global_scale in parts,
            scales is not None,
            scales is not None and scales.dtype in scheme.scales.dtypes,
            # Only AWQ packs along N.
            codes is not None
            and scales is not None
            and scheme.packing == "awq"
            and codes.shape[1:] != scales.shape[1:],
        )

    return max((scheme for scheme in SCHEMES if scheme.layout in (None, layout)), key=fit)


def foreign_format(parts: Parts) -> str | None:
    """The name of a format that Plumb does not have, if the tensors show one."""
    codes = parts.get("weight") or parts.get("weight_packed")
    scales = parts.get("weight_scale") or parts.get("weight_scale_inv") or parts.get("scale")
    if "weight.absmax" in parts or "SCB" in parts:
        return "bitsandbytes' format"
    if codes and codes.dtype == "U32":
        return "MLX's format"
    if not (codes and scales):
        return None
    if codes.dtype in ("I8", "U8") and scales.dtype in FLOATS and "weight_scale_2" not in parts:
        return "bytes of integers (INT8, or ModelOpt's INT4)"
    return None
