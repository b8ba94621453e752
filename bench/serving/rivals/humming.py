"""Humming, with the tiles that its own heuristics choose."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.formats import Format
from bench.model import Rival
from bench.serving.dense import INT4_GROUP, Matrix, Rows
from bench.serving.layer import OSS_ALPHA, OSS_LIMIT, Batch, Experts
from bench.serving.rivals import vllm_parts
from plumb import Quantized

WEIGHTS: dict[Format, Mapping[str, Any]] = {
    "nvfp4": {"dtype": "float4e2m1", "group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "int4": {"dtype": "uint4", "group_size": INT4_GROUP},
    "fp8_128x128": {"dtype": "float8e4m3", "group_size": 128, "group_size_n": 128},
}
INPUTS: dict[Format | None, Mapping[str, Any]] = {
    "fp8_row": {"dtype": "float8e4m3", "group_size": 0},
    "fp8_1x128": {"dtype": "float8e4m3", "group_size": 128},
}
SWIGLU = {"activation_type": "binary_split", "activation_impl": "__fdividef(a, 1.f + __expf(-a)) * b"}
_GATE, _UP = f"fminf(a, {OSS_LIMIT}f)", f"fmaxf(fminf(b, {OSS_LIMIT}f), -{OSS_LIMIT}f)"
OSS_GATE = {
    "activation_type": "binary_interleaved",
    "activation_impl": f"__fdividef({_GATE}, 1.f + __expf(-{OSS_ALPHA}f * {_GATE})) * ({_UP} + 1.f)",
}


def _layer(stored: Quantized, form: Format, inputs: Format | None, bias: Tensor | None = None) -> Any:
    from humming.layer import HummingLayer

    layer = HummingLayer(
        shape_n=stored.shape[-2],
        shape_k=stored.shape[-1],
        weight_config=dict(WEIGHTS[form]),
        input_config=dict(INPUTS[inputs]) if inputs else None,
        num_experts=stored.shape[0] if stored.ndim == 3 else None,
        has_bias=bias is not None,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
    )
    parts = {"weight": stored.data, "weight_scale": stored.scales, "weight_scale_2": stored.global_scale, "bias": bias}
    for name, part in parts.items():
        if part is not None:
            slot = getattr(layer, name)
            copy = (part.view(torch.uint8) if part.itemsize == 1 else part).flatten().clone()
            setattr(layer, name, torch.nn.Parameter(copy.view(slot.dtype).view(slot.shape), requires_grad=False))
    layer.transform()
    return layer


def _dense_layers(matrix: Matrix, form: Format, inputs: Format | None) -> list[Any]:
    return [_layer(matrix.quantized(form), form, inputs) for _ in matrix.copies()]


def dense(rows: Rows, form: Format, inputs: Format | None = None) -> Rival:
    from humming.tune import get_heuristics_config

    layers = rows.matrix.prepared(_dense_layers, form, inputs)
    tiles = get_heuristics_config(layers[0].humming_config, len(rows.x))
    return rows.rival([partial(layer, tuning_config=tiles) for layer in layers], form, inputs is not None)


def _expert_layers(weights: Experts, form: Format, inputs: Format | None) -> list[Any]:
    return [_layer(one, form, inputs, bias) for one, bias in zip(weights.stored(form), weights.biases, strict=True)]


def experts(batch: Batch, form: Format, inputs: Format | None = None) -> Rival:
    """The steps of vLLM's `HummingIndexedExperts`."""
    from humming.forward import may_process_input
    from humming.tune import get_heuristics_config

    vllm, model, slots = vllm_parts.functions(), batch.model, batch.tokens * batch.model.top_k
    layers = batch.experts.prepared(_expert_layers, form, inputs)
    tiles = [get_heuristics_config(one.humming_config, slots, gemm_type="indexed") for one in layers]
    heights = [one["block_shape"][0] for one in tiles]
    gates: tuple[dict[str, str], ...] = ({}, OSS_GATE if model.oss_gate else SWIGLU)

    def layer(ids: Tensor) -> Tensor:
        orders = {height: vllm.moe_align_block_size(ids, height, model.experts) for height in set(heights)}
        x = batch.x
        for number, product in enumerate(layers):
            x, group_scales, row_scales = may_process_input(product.humming_config, x, **gates[number])
            x = product(
                x,
                input_scale=group_scales if inputs == "fp8_1x128" else row_scales,
                top_k=1 if number else model.top_k,
                valid_shape_m=slots,
                compute_config={"gemm_type": "indexed"},
                tuning_config=tiles[number],
                **dict(zip(("sorted_ids", "expert_ids", "num_tokens_padded"), orders[heights[number]], strict=True)),
            )
        y: Tensor = vllm.moe_fused_mul_sum(x.view(batch.tokens, model.top_k, -1), batch.weights)
        return y

    return batch.rival(layer, form, inputs is not None)
