"""LoRA through peft on quantised models."""

import pytest
import torch
from model_cases import (
    CHECKPOINTS,
    TOKENS,
    assert_same_model,
    error,
    formats_of,
    logits,
    plain_model,
    quantized_weights,
    tiny,
    values_of,
)
from peft import LoraConfig, PeftModel, get_peft_model, prepare_model_for_kbit_training

from plumb.transformers import from_pretrained, quantize

OF_EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
KINDS = ["llama", "qwen3_moe", "gpt_oss", "llama4_text"]


def lora(kind, **options):
    if kind == "llama":
        return LoraConfig(r=4, target_modules="all-linear", **options)
    return LoraConfig(r=4, target_modules=["q_proj", "o_proj"], target_parameters=OF_EXPERTS, **options)


def adapted(model, kind):
    model = get_peft_model(model, lora(kind))
    generator = torch.Generator().manual_seed(0)
    for parameter in trained(model).values():
        parameter.data.copy_(0.08 * torch.randn(parameter.shape, generator=generator))
    return model


def trained(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def loss_of(model):
    tokens = TOKENS.to(model.device)
    return model(tokens, labels=tokens).loss


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_those_of_the_values_which_are_not_kept(kind, device):
    model = quantize(tiny(kind, device), "nvfp4")
    plain, model = adapted(plain_model(model.config, values_of(model)), kind), adapted(model, kind)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        loss = loss_of(model)
    assert max(x.numel() for x in kept if x.element_size() > 1) < 128 * 128
    loss.backward()
    loss_of(plain).backward()
    assert trained(model).keys() == trained(plain).keys()
    assert any("experts" in name for name in trained(model)) == (kind != "llama")
    for name, parameter in trained(plain).items():
        assert (trained(model)[name].grad.cpu() - parameter.grad).norm() < 0.06 * parameter.grad.norm(), name


@pytest.mark.parametrize(("kind", "format"), [("llama", "int4"), ("qwen3_moe", "nvfp4"), ("gpt_oss", "fp8_row")])
def test_an_adapter_trains_and_loads_again(kind, format, device, tmp_path):
    quantize(tiny(kind), format).save_pretrained(tmp_path / "base")

    def base():
        return from_pretrained(tmp_path / "base", device_map=device)

    model = get_peft_model(base(), lora(kind))
    optimizer, first = torch.optim.Adam(trained(model).values(), 1e-2), loss_of(model).item()
    for _ in range(5):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    assert loss_of(model) < 0.8 * first
    model.save_pretrained(tmp_path / "adapter")
    assert torch.equal(logits(PeftModel.from_pretrained(base(), tmp_path / "adapter")), logits(model))
    loaded = base()
    loaded.load_adapter(tmp_path / "adapter")
    assert error(logits(loaded), logits(model)) < 0.05 < error(logits(base()), logits(model))
    loaded.save_pretrained(tmp_path / "again")
    assert not (tmp_path / "again" / "model.safetensors").exists()
    assert_same_model(model.unload(), base())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("safe", [False, True])
def test_a_merged_model_is_the_quantised_sum(kind, safe, device, tmp_path):
    model = quantize(tiny(kind, device), "fp8_row")
    before = values_of(model)
    plain = adapted(plain_model(model.config, before), kind).merge_and_unload()
    merged = adapted(model, kind).merge_and_unload(safe_merge=safe)
    assert formats_of(merged) == {"fp8_row"}
    for key in quantized_weights(merged):
        change, found = (values_of(one)[key].float() - before[key] for one in (plain, merged))
        assert (found - change).norm() <= 0.2 * change.norm(), key
    merged.save_pretrained(tmp_path)
    assert_same_model(from_pretrained(tmp_path, device_map=device), merged)


@pytest.mark.parametrize("name", ["ct_nvfp4", "ct_gpt_oss_mxfp4"])
def test_an_adapter_of_the_plain_model_fits_the_quantised_one(name, tmp_path):
    model = from_pretrained(CHECKPOINTS / name)
    plain = adapted(plain_model(model.config, values_of(model)), "experts")
    plain.save_pretrained(tmp_path)
    model.load_adapter(tmp_path)
    assert error(logits(model), logits(plain)) < 0.02


def test_experts_whose_halves_have_their_own_global_scales_merge():
    model = from_pretrained(CHECKPOINTS / "ct_nvfp4")
    key = "model.layers.0.mlp.experts.gate_up_proj"
    weight = quantized_weights(model)[key]
    halves = torch.stack([weight.global_scale, 2 * weight.global_scale], -1)
    model.model.layers[0].mlp.experts.stack_of("gate_up_proj").weight_scale_2 = halves
    plain = adapted(plain_model(model.config, values_of(model)), "qwen3_moe").merge_and_unload()
    merged = adapted(model, "qwen3_moe").merge_and_unload()
    assert error(values_of(merged)[key].float(), values_of(plain)[key].float()) < 0.15


def test_pefts_preparation_with_checkpointing_trains_through_frozen_experts(device):
    model = prepare_model_for_kbit_training(quantize(tiny("gpt_oss", device), "mxfp4"))
    model.gradient_checkpointing_enable()
    plain = adapted(plain_model(model.config, values_of(model)), "gpt_oss")
    model = adapted(model, "gpt_oss").train()
    loss_of(model).backward()
    loss_of(plain).backward()
    for name, parameter in trained(plain).items():
        assert (trained(model)[name].grad.cpu() - parameter.grad).norm() < 0.06 * parameter.grad.norm(), name
