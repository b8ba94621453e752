"""Builds and loads a whole model with vLLM's own classes and loader, as one rank of several would."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from vllm import config as configs
from vllm.distributed import parallel_state
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models import ModelRegistry, gpt_oss, llama, qwen3_moe

for model in (llama.LlamaForCausalLM, qwen3_moe.Qwen3MoeForCausalLM, gpt_oss.GptOssForCausalLM):
    ModelRegistry.register_model(model.__name__, model)  # Or vLLM would inspect it in another process.


def group(rank=0, size=1):
    """Its all-reduce leaves each rank with its own share, which the tests add up."""
    ends = {"is_first_rank": True, "is_last_rank": True}
    return SimpleNamespace(
        rank_in_group=rank,
        world_size=size,
        all_reduce=lambda x: x,
        device_group=SimpleNamespace(size=lambda: size, rank=lambda: rank),
        **ends,
    )


def top_k_softmax(weights, ids, _indices, logits, renormalize, *_others, **_options):
    """In place of the router's binary kernel."""
    values, chosen = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(values / values.sum(-1, keepdim=True) if renormalize else values)
    ids.copy_(chosen)


@contextmanager
def loaded(folder, device, rank=0, ranks=1, expert_parallel=False, dtype="bfloat16"):
    """The model's one decoder layer."""
    groups = {"_TP": group(rank, ranks), "_EP": group(rank, ranks)} | {
        name: group() for name in ("_PP", "_DP", "_PCP", "_DCP")
    }
    config = configs.VllmConfig(
        model_config=configs.ModelConfig(
            str(folder), skip_tokenizer_init=True, dtype=dtype, max_model_len=16, enforce_eager=True
        ),
        compilation_config=configs.CompilationConfig(custom_ops=["none"]),
        device_config=configs.DeviceConfig(device),
        load_config=configs.LoadConfig(use_tqdm_on_load=False),
        parallel_config=configs.ParallelConfig(
            tensor_parallel_size=ranks, enable_expert_parallel=expert_parallel, distributed_executor_backend="mp"
        ),
    )
    with (
        patch.multiple(parallel_state, **groups),
        patch("vllm._custom_ops.topk_softmax", top_k_softmax),
        patch("torch.accelerator.empty_cache"),
        patch("gc.collect"),
        configs.set_current_vllm_config(config),
    ):
        model = get_model(vllm_config=config)
        with set_forward_context(None, config), torch.inference_mode():
            yield model.model.layers[0]
