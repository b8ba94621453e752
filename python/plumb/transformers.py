"""Importing this module lets a transformers model take `experts_implementation="plumb"`, FP8 checkpoints included."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, use_experts_implementation

from plumb._base.quantized import Quantized
from plumb._ops.grouped import grouped_mm
from plumb._ops.moe import moe

__all__: list[str] = []

_BLOCK = 128
_ACTIVATIONS: dict[Any, str] = {
    nn.SiLU: "swiglu",
    activations.SiLUActivation: "swiglu",
    activations.GELUTanh: "geglu_tanh",
    activations.NewGELUActivation: "geglu_tanh",
}
# Releases of transformers add options to experts and settings to gates. None of those may be passed over in silence.
_KNOWN_SETTINGS = ("act_fn", "alpha", "limit", "swiglu_alpha", "swiglu_limit")
_KNOWN_OPTIONS = (
    "experts_interface",
    "is_concatenated",
    "is_transposed",
    "has_bias",
    "has_gate",
    "has_post_expert_norm",
)
_UNKNOWN_OPTIONS = {
    name: default
    for name, default in (use_experts_implementation.__kwdefaults__ or {}).items()
    if name not in _KNOWN_OPTIONS
}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gate_owner(experts: Any) -> str:
    """The class that defines the gate function, or else that function's name. Empty if it is not transformers' own."""
    function = experts._apply_gate
    own = function.__module__.startswith("transformers.")
    return str(function.__qualname__).removesuffix("._apply_gate") if own else ""


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _names_in_gate(experts: Any) -> tuple[str, ...]:
    return tuple(experts._apply_gate.__code__.co_names)


def _gate_has_unknown_setting(module: Any) -> bool:
    settings = module.__dict__
    return any(name not in _KNOWN_SETTINGS and settings.get(name) for name in _names_in_gate(type(module)))


def _has_norm(module: Any) -> bool:
    return bool(module.__dict__.get("has_post_expert_norm"))


def _gate_options(module: Any) -> dict[str, Any] | None:
    """What makes `moe` compute the module's gate, if that is one of transformers' own that it can compute."""
    owner = _gate_owner(type(module)) if module.has_gate and "_apply_gate" not in module.__dict__ else ""
    if not owner or _gate_has_unknown_setting(module):
        return None

    def with_own_activation(limit: float | None) -> dict[str, Any] | None:
        activation = _ACTIVATIONS.get(type(module.act_fn))
        return None if activation is None else {"activation": activation, "limit": limit}

    if owner == "_default_apply_gate":
        return with_own_activation(None)
    if owner in ("GptOssExperts", "OpenAIPrivacyFilterExperts"):
        order = "interleaved" if owner == "GptOssExperts" else "gate_first"
        return {"gate_order": order, "alpha": module.alpha, "limit": module.limit, "up_offset": 1.0}
    if owner == "MiniMaxM3VLExperts":
        return {"alpha": module.swiglu_alpha, "limit": module.swiglu_limit, "up_offset": 1.0}
    if owner == "FP8Experts" and module.swiglu_alpha is not None:
        return {"alpha": module.swiglu_alpha, "limit": module.limit, "up_offset": 1.0}
    if owner in ("DeepseekV4Experts", "FP8Experts"):
        return with_own_activation(module.limit)
    if owner in ("HYV4Experts", "HYV4VLExperts", "Glm5NextTextExperts"):
        return {"limit": module.swiglu_limit}
    return None


def _quantized(codes: Tensor, scales: Tensor, block: Any) -> Quantized:
    """`block` is the rows and columns of one scale, or None if a matrix, or each half of gate_up, has one."""
    if codes.dtype == torch.int8:
        return Quantized("mxfp4", codes.view(torch.uint8), scales)
    if scales.element_size() == 1 and block is not None and tuple(block) == (1, 32):
        return Quantized("mxfp8", codes, scales)
    if scales.dtype == torch.uint8:  # Exponents, as some checkpoints store E8M0.
        scales = scales.view(torch.float8_e8m0fnu)
    if scales.dtype not in (torch.float32, torch.bfloat16):
        scales = scales.float()
    _, rows, depth = codes.shape
    height, width = block or (rows // scales.shape[1], depth)
    parts = 1 if scales.shape[1] == -(-rows // height) else 2  # Blocks may start again where up follows gate.
    if scales.shape[1] != parts * -(-rows // parts // height):
        raise ValueError(f"scales of shape {list(scales.shape)} do not fit {rows} rows in blocks of {height}")
    if (parts, height, width) == (1, _BLOCK, _BLOCK):
        return Quantized("fp8_128x128", codes, scales)
    scales = scales.unflatten(1, (parts, -1)).repeat_interleave(height, 2)[:, :, : rows // parts].flatten(1, 2)
    if width >= depth:
        return Quantized("fp8_row", codes, scales)
    if width % _BLOCK != 0:
        raise ValueError(f"weight_block_size is {block}; for Plumb its second number must be a multiple of {_BLOCK}")
    return Quantized("fp8_1x128", codes, scales.repeat_interleave(width // _BLOCK, 2)[..., : -(-depth // _BLOCK)])


def _projection(module: Any, name: str) -> tuple[Any, Tensor | None]:
    """The weights as `[E, outputs, inputs]`, and the bias."""
    weights = getattr(module, name)
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    if weights.element_size() == 1:
        return _quantized(weights, getattr(module, f"{name}_scale_inv"), module.block_size), bias
    return weights.mT if module.is_transposed else weights, bias


def _unfused(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Two grouped products round the module's own gate function, and then its norm."""
    up, up_bias = _projection(module, "gate_up_proj" if module.has_gate else "up_proj")
    down, down_bias = _projection(module, "down_proj")
    experts, (tokens, top_k) = up.shape[0], ids.shape
    routed = (ids >= 0) & (ids < experts)
    keys, slots = torch.where(routed, ids, experts).flatten().sort(stable=True)
    offs = torch.searchsorted(keys, torch.arange(experts, dtype=keys.dtype, device=keys.device), right=True)
    inner = grouped_mm(x[slots // top_k], up.mT, offs, bias=up_bias)
    inner = module._apply_gate(inner) if module.has_gate else module.act_fn(inner)
    rows: Tensor = grouped_mm(inner, down.mT, offs, bias=down_bias)
    if _has_norm(module) and hasattr(module, "_apply_post_expert_norm"):
        rows = module._apply_post_expert_norm(rows, keys.clamp(max=experts - 1))
    elif _has_norm(module):  # Before transformers 5.26, all experts share one norm.
        rows = module.post_expert_norm(rows)
    shares = rows[slots.argsort()].view(tokens, top_k, rows.shape[-1])
    return (shares * torch.where(routed, weights, 0)[..., None]).sum(1)


def _experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    for name, default in _UNKNOWN_OPTIONS.items():
        if getattr(module, name, default) != default:
            raise NotImplementedError(
                f"{type(module).__name__} sets {name}, which Plumb does not know; use another experts_implementation"
            )
    options = None if _has_norm(module) else _gate_options(module)
    if options is None:
        return _unfused(module, hidden_states, top_k_index, top_k_weights).to(hidden_states.dtype)
    gate_up, gate_up_bias = _projection(module, "gate_up_proj")
    down, down_bias = _projection(module, "down_proj")
    y: Tensor = moe(
        hidden_states,
        top_k_index,
        top_k_weights,
        gate_up,
        down,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        **options,
    )
    return y.to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register("plumb", _experts_forward)
ALL_FP8_EXPERTS_FUNCTIONS.register("plumb", _experts_forward)
