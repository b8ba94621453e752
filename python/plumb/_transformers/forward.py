"""Runs transformers' experts on Plumb. Importing this registers the implementation "plumb"."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized
from transformers import activations
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, use_experts_implementation

from plumb._base.quantized import Quantized
from plumb._nn.experts import QuantizedExperts, stack_in
from plumb._ops.grouped import grouped_mm
from plumb._ops.moe import moe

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


class _Adapter(NamedTuple):
    """It adds `scaling * x @ first[e] @ second[e]`."""

    first: Tensor
    second: Tensor
    scaling: float


class _Projection(NamedTuple):
    weights: Any
    """`[E, outputs, inputs]`."""
    bias: Tensor | None
    adapter: _Adapter | None = None

    def of_first(self, count: int) -> "_Projection":
        """For so many of its experts."""
        lora = self.adapter and _Adapter(self.adapter.first[:count], self.adapter.second[:count], self.adapter.scaling)
        return _Projection(self.weights[:count], None if self.bias is None else self.bias[:count], lora)

    def of_groups(self, rows: Tensor, offs: Tensor) -> Tensor:
        y: Tensor = grouped_mm(rows, self.weights.mT, offs, bias=self.bias)
        if self.adapter is None:
            return y
        first, second, scaling = self.adapter
        return y.add(grouped_mm(grouped_mm(rows, first, offs), second, offs), alpha=scaling)


def _has_inputs_first(experts: Any) -> bool:
    return bool(experts.inputs_first if hasattr(experts, "inputs_first") else experts.is_transposed)


def projection_of(module: Any, name: str) -> _Projection:
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    if (stack := stack_in(module, name)) is not None:
        if not is_parametrized(module, name):
            return _Projection(stack.quantized_weight, bias)
        lora, *others = module.parametrizations[name]
        # peft's own sum of the weights and the adapter would be kept for the backward pass, in 16 bits.
        if type(lora).__name__ == "_LoraFactorsProxy" and not others:
            factors = (lora.lhs, lora.rhs) if _has_inputs_first(module) else (lora.rhs.mT, lora.lhs.mT)
            return _Projection(stack.quantized_weight, bias, _Adapter(*factors, lora.scaling))
    weights = getattr(module, name)
    if weights.element_size() == 1:
        return _Projection(_quantized(weights, getattr(module, f"{name}_scale_inv"), module.block_size), bias)
    return _Projection(weights.mT if _has_inputs_first(module) else weights, bias)


def in_16_bits(module: Any, x: Tensor) -> AbstractContextManager[Any]:
    """As in a quantised linear layer, an FP32 input is rounded to BF16."""
    wide = isinstance(module, QuantizedExperts) and x.dtype == torch.float32
    cast = wide and not torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, torch.bfloat16) if cast else nullcontext()


def unfused(
    module: Any,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    up: _Projection,
    down: _Projection,
    activate: Callable[[Tensor], Tensor],
) -> Tensor:
    """Two grouped products round `activate`, and then the module's norm."""
    experts, (tokens, top_k) = up.weights.shape[0], ids.shape
    routed = (ids >= 0) & (ids < experts)
    keys, slots = torch.where(routed, ids, experts).flatten().sort(stable=True)
    offs = torch.searchsorted(keys, torch.arange(experts, dtype=keys.dtype, device=keys.device), right=True)
    rows = down.of_groups(activate(up.of_groups(x[slots // top_k], offs)), offs)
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
    up, down = (
        projection_of(module, "gate_up_proj" if module.has_gate else "up_proj"),
        projection_of(module, "down_proj"),
    )
    adapted = up.adapter is not None or down.adapter is not None
    options = None if adapted or _has_norm(module) else _gate_options(module)
    inputs = (hidden_states, top_k_index, top_k_weights)
    with in_16_bits(module, hidden_states):
        if options is None:
            y = unfused(module, *inputs, up, down, module._apply_gate if module.has_gate else module.act_fn)
        else:
            y = moe(*inputs, up.weights, down.weights, gate_up_bias=up.bias, down_bias=down.bias, **options)
    return y.to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register("plumb", _experts_forward)
ALL_FP8_EXPERTS_FUNCTIONS.register("plumb", _experts_forward)
