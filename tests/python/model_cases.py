"""Tiny transformers models, and ways to compare them."""

import re
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from plumb.nn import QuantizedWeight
from plumb.transformers import from_pretrained

CHECKPOINTS = Path(__file__).parent / "checkpoints"
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
KINDS = {
    "llama": {},
    "qwen2": {},  # It has biases.
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 128},
    "qwen2_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    | {"shared_expert_intermediate_size": 64},
    "mixtral": EXPERTS,
    "gpt_oss": EXPERTS,
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 128},
    "gpt2": {},
    "falcon": {"head_dim": None, "bias": True},
    "jetmoe": EXPERTS | {"kv_channels": 32, "head_dim": None, "num_attention_heads": None},
    "aria_text": {"moe_num_experts": 4, "moe_topk": 2},
    "longcat_flash": {"n_routed_experts": 4, "zero_expert_num": 2, "moe_topk": 3, "expert_ffn_hidden_size": 64}
    | {"num_layers": 1, "num_hidden_layers": 2, "ffn_hidden_size": 128, "q_lora_rank": 64, "kv_lora_rank": 64},
}
SIZES = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 40, "head_dim": 64}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TOKENS = torch.tensor([[3, 4, 5, 6, 7, 1], [7, 5, 3, 1, 6, 4]])


def tiny(kind, device="cpu", dtype=torch.bfloat16, **settings):
    torch.manual_seed(0)
    given = {name: value for name, value in (SIZES | HEADS | KINDS[kind]).items() if value is not None}
    config = AutoConfig.for_model(kind, **given | settings)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 or name.endswith("bias"):  # Each has a size of its own, so that a misplaced scale shows.
            parameter.data.normal_(std=0.03 + 0.05 * torch.rand(()).item())
    return model.to(device).eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits.float().cpu()


def error(actual, expected):
    """That of the median token, since one whose experts are nearly tied may go to others."""
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()


def tolerance(formats):
    """Beside FP8 the activations are quantised too."""
    return 0.1 if any("fp8" in format for format in formats) else 0.02


def quantized_weights(model):
    return {key: value._operand() for key, value in model.state_dict().items() if isinstance(value, QuantizedWeight)}


def formats_of(model):
    return {weight.format for weight in quantized_weights(model).values()}


def values_of(model):
    return {key: value.clone().cpu() for key, value in model.state_dict().items()}


def assert_same_model(actual, expected):
    assert quantized_weights(actual).keys() == quantized_weights(expected).keys()
    torch.testing.assert_close(values_of(actual), values_of(expected), rtol=0, atol=0)
    for key, weight in quantized_weights(expected).items():
        own = quantized_weights(actual)[key]
        assert torch.equal(own.data.view(torch.uint8), weight.data.view(torch.uint8)), key
        assert torch.equal(own.dequantize(torch.float32), weight.dequantize(torch.float32)), key


def assert_reloads(model, folder):
    """On a GPU, experts that come back with a scale for each row may take another kernel."""
    reloaded = from_pretrained(folder, device_map=model.device)
    assert_same_model(reloaded, model)
    if model.device.type == "cpu" or formats_of(reloaded) == formats_of(model):
        assert torch.equal(logits(reloaded), logits(model))
    assert error(logits(reloaded), logits(model)) < tolerance(formats_of(model))


def plain_model(config, state, dtype=torch.bfloat16):
    """transformers' own model with these values, in which a layer may also be each expert's own."""
    model = AutoModelForCausalLM.from_config(config.from_dict(config.to_dict()), dtype=dtype).eval()
    assert model.config._experts_implementation != "plumb"
    state = {key.replace("block_sparse_moe", "mlp"): value for key, value in state.items()}
    for usual, numbered in (("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")):
        state = {key.replace(f".{numbered}.", f".{usual}."): value for key, value in state.items()}
    for key, like in model.state_dict().items():
        if key in state or not (found := re.fullmatch(r"(.*experts)\.(gate_up|down)_proj(_bias)?", key)):
            continue
        name = "{}.{}.{}_proj." + ("bias" if found[3] else "weight")
        parts = [
            torch.stack([state.pop(name.format(found[1], expert, layer)) for expert in range(len(like))])
            for layer in found[2].split("_")
        ]
        joined = torch.stack(parts, 2).flatten(1, 2) if config.model_type == "gpt_oss" else torch.cat(parts, 1)
        state[key] = joined.mT if joined.ndim == 3 and config.model_type in ("gpt_oss", "llama4_text") else joined
    missing = model.load_state_dict(state, strict=False).missing_keys
    assert set(missing) <= model.all_tied_weights_keys.keys()
    return model


@contextmanager
def never_dequantised():
    with patch.object(QuantizedWeight, "_matrix", side_effect=AssertionError("a weight was dequantised")):
        yield
