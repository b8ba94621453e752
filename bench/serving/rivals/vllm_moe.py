"""vLLM's Triton kernel for experts, in the steps of its `TritonExperts`."""

import json
import math
import re
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.formats import BLOCK_K, E4M3, Format
from bench.model import Rival
from bench.serving.layer import Batch
from bench.serving.problems import Model
from bench.serving.rivals import vllm_files, vllm_parts

BLOCK = BLOCK_K["fp8_128x128"]


def tuned_tiles(model: Model, tokens: int, fp8: bool) -> Any:
    """From vLLM's Hopper table that is nearest in I, and then in E, at as many tokens for each expert."""
    suffix = ",dtype=fp8_w8a8,block_shape=[128,128].json" if fp8 else ".json"
    pattern = rf"E=(\d+),N=(\d+),device_name=({'|'.join(vllm_files.TUNED_DEVICES)}){re.escape(suffix)}"
    folder = vllm_parts.path(vllm_files.TUNED_TILES)

    def distance(match: re.Match[str]) -> tuple[float, ...]:
        ratios = (int(match[2]) / model.intermediate, int(match[1]) / model.experts)
        return (*(abs(math.log(ratio)) for ratio in ratios), vllm_files.TUNED_DEVICES.index(match[3]))

    nearest = min(filter(None, (re.fullmatch(pattern, file.name) for file in sorted(folder.iterdir()))), key=distance)
    table = json.loads((folder / nearest[0]).read_text())
    like = tokens * int(nearest[1]) // model.experts if tokens > 1 else 1
    return table[min(filter(str.isdigit, table), key=lambda rows: abs(int(rows) - like))]


def experts(batch: Batch, form: Format | None, tuned: bool) -> Rival:
    vllm, ops = vllm_parts.functions(), vllm_parts.operators()
    model, tokens, fp8 = batch.model, batch.tokens, form is not None
    k, hidden, inner, slots = model.top_k, model.hidden, model.intermediate, tokens * model.top_k
    block = [BLOCK, BLOCK] if fp8 else None
    if tuned:
        tiles = tuned_tiles(model, tokens, fp8)
    else:
        tiles = vllm.get_default_config(tokens, model.experts, inner, hidden, k, "fp8_w8a8" if fp8 else None, block)
    codes = [one.data.contiguous() if fp8 else one for one in batch.experts.stored(form)]
    scales = [one.scales.contiguous() if fp8 else None for one in batch.experts.stored(form)]
    new = partial(torch.empty, device=batch.device, dtype=torch.bfloat16)

    def sort(ids: Tensor) -> Any:
        if 4 * slots <= model.experts:  # Each block then takes one slot, unsorted.
            padded = torch.full((1,), slots * tiles["BLOCK_SIZE_M"], dtype=torch.int32, device=batch.device)
            return None, ids.view(-1), padded
        return vllm.moe_align_block_size(ids, tiles["BLOCK_SIZE_M"], model.experts)

    def product(number: int, order: Any, a: Tensor, a_scales: Tensor | None, out: Tensor) -> None:
        vllm.invoke_fused_moe_triton_kernel(
            *(a, codes[number], out, a_scales, scales[number], batch.weights, *order),
            mul_routed_weight=number == 1,
            top_k=1 if number else k,
            config=tiles,
            compute_type=vllm.tl.bfloat16,
            use_fp8_w8a8=fp8,
            use_int8_w8a8=False,
            use_int8_w8a16=False,
            use_int4_w4a16=False,
            per_channel_quant=False,
            block_shape=block,
            B_bias=batch.experts.biases[number],
        )

    def layer(ids: Tensor) -> Tensor:
        x, x_scales, h_scales = batch.x, None, None
        z, h = new(tokens, k, 2 * inner), new(slots, inner, dtype=E4M3 if fp8 else torch.bfloat16)
        shares, y = new(tokens, k, hidden), new(tokens, hidden)
        if fp8:
            x, x_scales = new(tokens, hidden, dtype=E4M3), new(tokens, hidden // BLOCK, dtype=torch.float32)
            h_scales = new(slots, inner // BLOCK, dtype=torch.float32)
            ops._C.per_token_group_fp8_quant(batch.x, x, x_scales, BLOCK, 1e-10, -448.0, 448.0, False, False, False)
        order = sort(ids)
        product(0, order, x, x_scales, z)
        if fp8:
            ops._C.silu_and_mul_per_block_quant(h, z.view(slots, -1), h_scales, BLOCK, None, False)
        else:
            (ops._C.swigluoai_and_mul if model.oss_gate else ops._C.silu_and_mul)(h, z.view(slots, -1))
        product(1, order, h, h_scales, shares)
        ops._moe_C.moe_sum(shares, y)
        return y

    return batch.rival(layer, form, fp8)


def top_k(logits: Tensor, k: int) -> Tensor:
    weights = logits.new_empty(len(logits), k, dtype=torch.float32)
    ids, sources = (torch.empty_like(weights, dtype=torch.int32) for _ in range(2))
    vllm_parts.operators()._moe_C.topk_softmax(weights, ids, sources, logits, True, None, None)
    return ids
