"""swap_linears on whole models, and beside the libraries that wrap them."""

import copy
import warnings

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import plumb.nn
from plumb._torch.framework import recorded_linear

SIZES = {"vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
CHANGES = {
    "llama": {"intermediate_size": 64},
    "gpt2": {"n_positions": 8, "bos_token_id": 0, "eos_token_id": 0},
    "mamba": {"time_step_rank": 32},
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "num_key_value_heads": 2},
}
TOKENS = torch.arange(8)[None]
# Beside a plain model with the same values. A layer rounds its input: to FP8 beside FP8, and to BF16 beside FP4.
INPUT_ROUNDING = {"fp8_row": 0.05, "nvfp4": 0.01}


def build(name, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES | CHANGES[name] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.fixture
def products(monkeypatch):
    """One entry for each product that a layer gives to Plumb."""
    calls = []

    def counted(*operands, **options):
        calls.append(operands)
        return plumb.matmul(*operands, **options)

    def counted_if_recorded(*arguments):
        if (result := recorded_linear(*arguments)) is not None:
            calls.append(arguments)
        return result

    monkeypatch.setattr("plumb._nn.layer.matmul", counted)
    monkeypatch.setattr("plumb._nn.layer.recorded_linear", counted_if_recorded)
    return calls


def test_a_router_that_reads_its_classifiers_weight():
    torch.manual_seed(0)
    classifier, x = nn.Linear(64, 8, bias=False), torch.randn(4, 64)
    expected = classifier(x)
    plumb.nn.swap_linears(classifier, format="fp8_row")
    assert error(functional.linear(x, classifier.weight.float()), expected) < 0.05


def test_pytorchs_encoder_runs_its_quantised_layers_on_plumb(device, products):
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 2, 128, batch_first=True), 2).eval().to(device)
    x, padding = torch.randn(2, 8, 64, device=device), torch.tensor([[False] * 8, [False] * 5 + [True] * 3]).to(device)
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        found = plumb.nn.swap_linears(model, format="fp8_row")(x, src_key_padding_mask=padding)
    assert error(found[~padding], expected[~padding]) < 0.05
    assert len(products) == 4


@pytest.mark.parametrize("format", ["fp8_row", "nvfp4"])
def test_t5_casts_activations_to_the_weights_type(format):
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=64, d_model=64, d_kv=32, d_ff=64, num_layers=1, num_heads=2)
    model = transformers.T5EncoderModel(config).eval()
    plain = copy.deepcopy(model)
    plain.load_state_dict(plumb.nn.swap_linears(model, format=format).state_dict())
    assert error(model(TOKENS)[0], plain(TOKENS)[0]) < INPUT_ROUNDING[format]


@pytest.mark.parametrize("format", ["fp8_row", "nvfp4"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "mamba"])
def test_a_saved_model_is_loaded_with_the_same_values(tmp_path, device, name, format):
    model, tokens = build(name).to(device), TOKENS.to(device)
    original = model(tokens).logits
    found = plumb.nn.swap_linears(model, format=format)(tokens).logits
    assert 0 < error(found, original) < (0.1 if format == "fp8_row" else 0.3)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert error(loaded(tokens).logits, found) < INPUT_ROUNDING[format]


def test_conv1d_trains_as_before(products):
    original = build("gpt2")
    model = plumb.nn.swap_linears(copy.deepcopy(original))
    found, expected = (
        [loss := m(TOKENS, labels=TOKENS).loss, *torch.autograd.grad(loss, list(m.parameters()))]
        for m in (model, original)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert len(products) == 5


def test_a_quantised_conv1d_keeps_its_orientation(tmp_path):
    torch.manual_seed(0)
    layer, x = plumb.nn.swap_linears(transformers.Conv1D(8, 32), format="fp8_row"), torch.randn(2, 32)
    layer.weight.data.copy_(new := torch.randn(32, 8))
    assert (type(layer), repr(layer)) == (plumb.nn.Conv1D, "Conv1D(nf=8, nx=32, format=fp8_row)")
    assert error(layer.weight, new) < 0.04
    assert error(layer(x=x), x @ new) < 0.04
    torch.save(layer, tmp_path / "layer.pt")
    assert torch.equal(torch.load(tmp_path / "layer.pt", weights_only=False)(x), layer(x))
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))


@pytest.mark.parametrize("format", [None, "fp8_row"])
@pytest.mark.parametrize(("name", "layers"), [("llama", 8), ("gpt2", 5)])
def test_every_product_reaches_plumb_under_accelerates_hooks(name, layers, format, products):
    model = accelerate.dispatch_model(build(name), {"": "cpu"}, force_hooks=True)
    found = plumb.nn.swap_linears(model, format=format)(TOKENS).logits
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    assert torch.equal(model(TOKENS).logits, found)
    assert len(products) == 2 * layers
    assert torch.equal(plumb.nn.swap_linears(build(name), format=format)(TOKENS).logits, found)


def test_an_offloaded_model_is_swapped_but_not_quantised(products):
    model = accelerate.cpu_offload(build("llama"), "cpu")
    with pytest.raises(ValueError, match="its weight is offloaded"):
        plumb.nn.swap_linears(model, format="fp8_row")
    assert error(plumb.nn.swap_linears(model)(TOKENS).logits, build("llama")(TOKENS).logits) < 1e-5
    assert len(products) == 8


def test_the_rest_of_a_quantised_model_may_be_offloaded(tmp_path):
    model = plumb.nn.swap_linears(build("llama").bfloat16(), format="nvfp4")
    expected = model(TOKENS).logits
    accelerate.disk_offload(model, tmp_path, "cpu", offload_buffers=True)
    assert torch.equal(model(TOKENS).logits, expected)


def with_lora(model, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=8, target_modules="all-linear", fan_in_fan_out=model.config.model_type == "gpt2")
    vars(config).update(options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("adapters_first", [True, False])
def test_lora_adapters_train(adapters_first):
    model = build("llama") if adapters_first else plumb.nn.swap_linears(build("llama"), format="nvfp4")
    model = with_lora(model, init_lora_weights=False, modules_to_save=["lm_head"])
    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    plumb.nn.swap_linears(model, format="nvfp4")
    model(TOKENS, labels=TOKENS).loss.backward()
    assert len(trained) == 14 + adapters_first
    assert {name for name, x in model.named_parameters() if x.grad is not None and x.grad.any()} == trained
    assert model.get_base_model().model.layers[0].mlp.up_proj.base_layer.quantized_weight.format == "nvfp4"


def test_layers_that_train_beside_frozen_ones_are_not_quantised():
    model = nn.Sequential(nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 4), nn.Linear(4, 64))
    plumb.nn.swap_linears(model, format="nvfp4")
    assert [layer.quantized_weight is None for layer in model] == [False, True, True]


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize(("name", "format", "rounding"), [("llama", "nvfp4", 0.12), ("gpt2", "fp8_row", 0.04)])
def test_lora_is_merged_into_quantised_weights(name, format, rounding, safe_merge):
    model, plain = plumb.nn.swap_linears(build(name), format=format), build(name, tie_word_embeddings=False)
    before = copy.deepcopy(model.state_dict())
    plain.load_state_dict(before)
    found, expected = (
        with_lora(m, init_lora_weights=False).merge_and_unload(safe_merge=safe_merge).state_dict()
        for m in (model, plain)
    )
    merged = [key for key in found if "_proj.weight" in key]
    assert len(merged) > 1
    for key in merged:
        assert isinstance(found[key], plumb.nn.QuantizedWeight)
        assert error(found[key], expected[key]) < rounding < error(before[key], expected[key]) / 2


def test_it_warns_when_most_weights_are_left_alone():
    with pytest.warns(UserWarning, match=r"left 8\d% of the model's weights alone.* Qwen3MoeExperts"):
        plumb.nn.swap_linears(build("qwen3_moe"), format="nvfp4")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plumb.nn.swap_linears(build("qwen3_moe"), skip=["model.layers.0.mlp.experts"])
        plumb.nn.swap_linears(plumb.nn.swap_linears(build("llama"), format="nvfp4"))
