"""The models, with random weights. Nothing is downloaded."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import plumb.transformers
from bench.decode.results import STOCK
from plumb._transformers.quantizing import finish

PLAIN = "bf16"

_QWEN3 = {"vocab_size": 151936, "num_attention_heads": 32, "head_dim": 128, "tie_word_embeddings": False}
_TINY = {"vocab_size": 256, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
_EXPERTS = {"model_type": "qwen3_moe", "norm_topk_prob": True}
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3-8b": _QWEN3
    | {"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "num_key_value_heads": 8}
    | {"intermediate_size": 12288},
    "qwen3-30b": _QWEN3
    | _EXPERTS
    | {"num_hidden_layers": 48, "hidden_size": 2048, "num_key_value_heads": 4}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    "tiny": _TINY | {"model_type": "qwen3", "num_hidden_layers": 3, "intermediate_size": 256},
    "tiny-experts": _TINY
    | _EXPERTS
    | {"num_hidden_layers": 3, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
}


def build(name: str, format: Any, depth: int | None, device: str) -> Any:
    """Every format starts from the same weights."""
    torch.manual_seed(0)
    fewer: dict[str, Any] = {"num_hidden_layers": depth} if depth else {}
    config = AutoConfig.for_model(**CONFIGS[name] | fewer)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    # With small embeddings, attention makes all tokens alike, and a batch would go to the same few experts.
    model.get_input_embeddings().weight.data.normal_()
    if format == PLAIN:
        finish(model)
    elif format != STOCK:
        plumb.transformers.quantize(model, format)
    return model


def weight_bytes(model: Any) -> int:
    storages = [tensor.untyped_storage() for tensor in (*model.parameters(), *model.buffers())]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
