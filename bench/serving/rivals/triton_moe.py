"""The layer of experts in `triton_kernels`, with the gate, the gather and the scatter inside its two products."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.formats import Format
from bench.model import Rival
from bench.serving.layer import OSS_ALPHA, OSS_LIMIT, Batch, Experts
from bench.serving.race import normal
from bench.serving.rivals import vllm_parts


def _converted(weights: Experts, form: Format | None) -> list[tuple[Any, Any]]:
    """Each product's weights in the library's layout, and their `PrecisionConfig`."""
    from triton_kernels.matmul_ogs import PrecisionConfig
    from triton_kernels.tensor import FP4, convert_layout, wrap_torch_tensor
    from triton_kernels.tensor_details import layout

    converted = []
    for number, stored in enumerate(weights.stored(form)):
        parts = [stored] if form is None else [stored.data.view(torch.uint8), stored.scales.view(torch.uint8)]
        if number == 0 and not weights.model.oss_gate:  # Gate and up must be interleaved.
            parts = [torch.stack(part.chunk(2, 1), 2).flatten(1, 2) for part in parts]
        if form is None:
            converted.append((parts[0].mT, PrecisionConfig()))
            continue
        kind, options = layout.make_default_matmul_mxfp4_w_layout(mx_axis=1)
        codes = convert_layout(wrap_torch_tensor(parts[0].contiguous().mT, dtype=FP4), kind, **options)
        kind, options = layout.make_default_matmul_mxfp4_w_scale_layout(mx_axis=1, num_warps=8)
        padded = functional.pad(parts[1], (0, -parts[1].shape[-1] % 4)).contiguous()
        scales = convert_layout(wrap_torch_tensor(padded.mT), kind, **options)
        converted.append((codes, PrecisionConfig(weight_scale=scales)))
    return converted


def experts(batch: Batch, form: Format | None) -> Rival:
    """Its routing is given the ids, but reads the logits and takes their softmax."""
    vllm_parts.import_triton_kernels()
    from triton_kernels.matmul_ogs import FnSpecs, FusedActivation, matmul_ogs
    from triton_kernels.matmul_ogs_details.opt_flags import update_opt_flags_constraints
    from triton_kernels.routing import routing
    from triton_kernels.swiglu import swiglu_fn

    from bench.serving.rivals.swiglu import plain_swiglu

    update_opt_flags_constraints({"split_k": 1})  # As vLLM does on Hopper.
    (gate_up, first), (down, second) = batch.experts.prepared(_converted, form)
    biases = [None if bias is None else bias.float() for bias in batch.experts.biases]
    if batch.model.oss_gate:
        gate = FusedActivation(FnSpecs("swiglu", swiglu_fn, ("alpha", "limit")), (OSS_ALPHA, OSS_LIMIT), 2)
    else:
        gate = FusedActivation(FnSpecs("plain", plain_swiglu, ()), (), 2)

    def layer(choice: tuple[Tensor, Tensor]) -> Tensor:
        logits, ids = choice
        data, gather, scatter = routing(logits, batch.model.top_k, expt_indx=ids)
        h = matmul_ogs(
            batch.x, gate_up, biases[0], data, gather_indx=gather, precision_config=first, fused_activation=gate
        )
        y: Tensor = matmul_ogs(
            h, down, biases[1], data, scatter_indx=scatter, precision_config=second, gammas=data.gate_scal
        )
        return y

    others = normal(batch.tokens, batch.model.experts, device=batch.device)
    return batch.rival(layer, form, False, [(others.scatter(1, ids.long(), batch.logits), ids) for ids in batch.ids])
