"""The quantisation methods that vLLM calls once a layer's weights are loaded."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from vllm import envs
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase
from vllm.model_executor.layers.linear import LinearMethodBase

import plumb._torch.operators  # noqa: F401  A model from vLLM's cache of compiled code calls them.
from plumb._base.quantized import Quantized, assemble, parts_of
from plumb._ops.matmul import matmul
from plumb._ops.moe import moe
from plumb._ops.quantize import pack
from plumb._vllm.schemes import operands_of


class _Weight:
    """An operand among a layer's parameters, which vLLM may move or offload."""

    def __init__(self, layer: Any, name: str, operand: Quantized) -> None:
        self.format, self.names = operand.format, (name, f"{name}_plumb_scales", f"{name}_plumb_modifier")
        for key, part in zip(self.names, parts_of(pack(operand))[:3], strict=True):
            if part is not None and part.element_size() == 1:  # vLLM would cast an input to the type of FP8 codes.
                part = part.view(torch.uint8)
            layer.register_parameter(key, None if part is None else Parameter(part, requires_grad=False))

    def of(self, layer: Any) -> Quantized:
        return assemble(self.format, "row_major", False, *[getattr(layer, name) for name in self.names])


def _take(layer: Any, prefix: str, scheme: str, widths: list[int]) -> list[_Weight]:
    """Deletes vLLM's parameters, so that code which expects them in some kernel's layout fails, and is not wrong."""
    operands = operands_of(layer, prefix, scheme, widths)
    if any(operand.scales.float().isnan().any() for operand in operands):  # ModelOpt's are NaN until they are loaded.
        where = getattr(layer, "prefix", None) or layer.layer_name
        raise ValueError(f"{where} has scales that are NaN or missing from the checkpoint")
    for name, _ in list(layer.named_parameters(recurse=False)):
        if name.startswith(tuple(prefix + start for start in ("weight", "qweight", "qzeros", "scales", "input_"))):
            delattr(layer, name)
    names = [f"{prefix}weight", *(f"{prefix}weight{number}" for number in range(1, len(operands)))]
    return [_Weight(layer, name, operand) for name, operand in zip(names, operands, strict=True)]


class _Loaded:
    def create_weights(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("Plumb takes over only layers that vLLM has made")

    def process_weights_after_loading(self, layer: Any) -> None:
        raise NotImplementedError("Plumb's plug-in cannot reload weights; restart vLLM, or unset PLUMB_VLLM")


class PlumbLinearMethod(_Loaded, LinearMethodBase):
    def __init__(self, layer: Any, scheme: str) -> None:
        self.widths = layer.output_partition_sizes
        self.pieces = _take(layer, "", scheme, self.widths)
        self.batch_invariant = envs.VLLM_BATCH_INVARIANT

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        biases = [bias] * len(self.pieces) if bias is None or len(self.pieces) == 1 else bias.split(self.widths)
        results: list[Tensor] = [
            matmul(x, piece.of(layer).mT, bias=own, batch_invariant=self.batch_invariant)
            for piece, own in zip(self.pieces, biases, strict=True)
        ]
        return results[0] if len(results) == 1 else torch.cat(results, -1)


def gate_options(config: Any) -> dict[str, Any] | None:
    """What makes `moe` compute the activation of a FusedMoEConfig, if anything does."""
    name, limit = config.activation.value, config.swiglu_limit
    alpha, offset = 1.0 if config.swiglu_alpha is None else config.swiglu_alpha, config.swiglu_beta or 0.0
    if name == "swigluoai_uninterleave" or (name, alpha, offset) == ("silu", 1, 0):
        return {"alpha": alpha, "limit": limit, "up_offset": offset}
    if name == "swigluoai" and config.swiglu_alpha is config.swiglu_beta is limit is None:
        return {"gate_order": "interleaved", "alpha": 1.702, "limit": 7.0, "up_offset": 1.0}
    return {"activation": "geglu_tanh"} if (name, alpha, offset, limit) == ("gelu_tanh", 1, 0, None) else None


class PlumbExpertsMethod(_Loaded, FusedMoEMethodBase):
    def __init__(self, layer: Any, scheme: str) -> None:
        super().__init__(layer.moe_config)
        self.options = {**(gate_options(self.moe) or {}), "batch_invariant": envs.VLLM_BATCH_INVARIANT}
        self.weights: list[_Weight] = []
        if scheme != "unquantized":
            self.weights += _take(layer, "w13_", scheme, [self.moe.intermediate_size_per_partition] * 2)
            self.weights += _take(layer, "w2_", scheme, [self.moe.hidden_dim])

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Any,
    ) -> Tensor:
        """vLLM runs the shared experts itself, and adds up the ranks' results."""
        gate_up, down = [weight.of(layer) for weight in self.weights] or (layer.w13_weight, layer.w2_weight)
        if layer.expert_map is not None:  # It gives -1 for another rank's expert. An id of -1 is padding.
            topk_ids = torch.where(topk_ids < 0, -1, layer.expert_map[topk_ids])
        gate_up_bias, down_bias = getattr(layer, "w13_bias", None), getattr(layer, "w2_bias", None)
        y: Tensor = moe(
            x, topk_ids, topk_weights, gate_up, down, gate_up_bias=gate_up_bias, down_bias=down_bias, **self.options
        )
        return y
