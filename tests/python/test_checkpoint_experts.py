"""Experts that share a tensor come back as [E, N, K], whichever way they are stored."""

import pytest
import torch
from checkpoint_cases import E4M3, fp4, load, refused, values_of


def packed(name, n, k, n_last, block=(None, None), suffix="_scale_inv"):
    torch.manual_seed(n + k)
    rows, depth = block[0] or n, block[1] or k
    codes, scales = torch.randn(2, n, k).to(E4M3), torch.rand(2, -(-n // rows), -(-k // depth))
    values = codes.float() * scales.repeat_interleave(rows, 1).repeat_interleave(depth, 2)[:, :n, :k]
    codes, scales = (part.mT if n_last else part for part in (codes, scales))
    return {f"experts.{name}": codes, f"experts.{name}{suffix}": scales}, values


@pytest.mark.parametrize("block", [(None, None), (1, None), (1, 128), (128, 128)], ids=str)
@pytest.mark.parametrize("n_last", [False, True])
@pytest.mark.parametrize(("hidden", "inner"), [(256, 256), (256, 128), (144, 272)])
def test_the_two_projections_show_the_order_even_if_one_is_square(tmp_path, device, hidden, inner, n_last, block):
    gate_up, gate_up_values = packed("gate_up_proj", 2 * inner, hidden, n_last, block)
    down, down_values = packed("down_proj", hidden, inner, n_last, block)
    weights = load(tmp_path, gate_up | down, {"model_type": "qwen3_vl_moe"}, device=device)
    assert torch.equal(values_of(weights["experts.gate_up_proj"]), gate_up_values)
    assert torch.equal(values_of(weights["experts.down_proj"]), down_values)
    assert weights["experts.down_proj"].data.is_contiguous()


@pytest.mark.parametrize(
    ("name", "n", "k", "n_last", "config", "others"),
    [
        ("down_proj", 32, 32, True, {"model_type": "gpt_oss"}, {}),
        ("down_proj", 32, 32, True, {"model_type": "llama4", "text_config": {"model_type": "llama4_text"}}, {}),
        ("down_proj", 32, 32, False, {"model_type": "qwen3_moe"}, {}),
        ("down_proj", 32, 48, False, {"model_type": "gpt_oss", "hidden_size": 32}, {}),
        ("down_proj", 32, 48, True, {"model_type": "new", "text_config": {"hidden_size": 32}}, {}),
        ("gate_up_proj", 96, 32, True, {"hidden_size": 32}, {}),
        ("up_proj", 48, 16, False, {"hidden_size": 48, "moe_latent_size": 16}, {}),
        ("down_proj", 32, 48, True, None, {"experts.down_proj_bias": torch.ones(2, 32)}),
        ("down_proj", 32, 32, True, None, {"experts.gate_up_proj": torch.ones(2, 32, 64)}),
    ],
)
def test_other_signs_of_the_order(tmp_path, name, n, k, n_last, config, others):
    tensors, values = packed(name, n, k, n_last, suffix="_weight_scale")
    assert torch.equal(values_of(load(tmp_path, tensors | others, config)[f"experts.{name}"]), values)


@pytest.mark.parametrize(("model_type", "n_last"), [("aria", True), ("jetmoe", False), (None, False)])
def test_experts_that_are_a_modules_weight(tmp_path, model_type, n_last):
    tensors, values = packed("fc1.weight", 32, 32, n_last, suffix="_scale")
    assert torch.equal(values_of(load(tmp_path, tensors, {"model_type": model_type})["experts.fc1"]), values)


@pytest.mark.parametrize("config", [None, {"model_type": "qwen3_vl_moe", "hidden_size": 32}])
def test_an_order_that_nothing_shows_is_not_guessed(tmp_path, config):
    with refused("nothing shows whether its experts have N or K last"):
        load(tmp_path, packed("down_proj", 32, 32, True)[0], config)["experts.down_proj"]


@pytest.mark.parametrize("scales", [(2, 32, 1), (2, 32)])
def test_fp8_scales_that_may_run_along_k_are_refused(tmp_path, scales):
    tensors = packed("down_proj", 32, 32, True)[0] | {"experts.down_proj_scale_inv": torch.rand(scales)}
    with refused("'experts.down_proj_scale_inv' ... [2, 1, 32]"):
        load(tmp_path, tensors, {"model_type": "gpt_oss"})["experts.down_proj"]


def test_fp4_blocks_that_run_along_n_are_refused(tmp_path):
    codes, scales, _ = fp4((2, 32, 64), 16, 0x38)
    tensors = {"w2": codes, "w2_weight_scale": scales.view(E4M3), "w2_weight_scale_2": torch.ones(())}
    with refused("N last ... run along N"):
        load(tmp_path, tensors, {"hidden_size": 64})["w2"]


@pytest.mark.parametrize("stray", ["pre_quant_scale", "R4_input.weight", "down_proj_zero_point", "down_proj.r.weight"])
def test_an_unknown_tensor_among_packed_experts_is_refused(tmp_path, stray):
    tensors = packed("down_proj", 32, 32, True)[0] | {f"experts.{stray}": torch.ones(32)}
    with refused(f"'experts.{stray}' ... no part of"):
        load(tmp_path, tensors, {"model_type": "gpt_oss"})["experts.down_proj"]
