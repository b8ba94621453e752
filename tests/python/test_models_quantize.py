"""plumb.transformers.quantize, and what the model can do afterwards."""

import copy
import json
from pathlib import Path

import pytest
import torch
from accelerate.utils import clean_state_dict_for_safetensors
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils.match import is_match
from model_cases import (
    CHECKPOINTS,
    TOKENS,
    assert_reloads,
    assert_same_model,
    error,
    formats_of,
    logits,
    never_dequantised,
    plain_model,
    quantized_weights,
    tiny,
    tolerance,
    values_of,
)
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, modeling_utils

import plumb.nn
from plumb._base.formats import FORMATS
from plumb.transformers import from_pretrained, quantize

LAYER = "model.layers.0"
CASES = [
    *((kind, format) for kind in ("qwen3_moe", "gpt_oss") for format in FORMATS),
    *(("qwen2", "int4"), ("qwen2_moe", "fp8_128x128"), ("mixtral", "nvfp4"), ("llama4_text", "mxfp4")),
]


def read_by_compressed_tensors(folder):
    """Its own matching of layers to schemes, and its own decompression."""
    config = QuantizationConfig.model_validate(json.loads((folder / "config.json").read_text())["quantization_config"])
    tensors, linear = load_file(folder / "model.safetensors"), torch.nn.Linear(1, 1)
    for layer in [key.removesuffix(".weight_scale") for key in tensors if key.endswith(".weight_scale")]:
        (scheme,) = (
            one for one in config.config_groups.values() if is_match(layer, linear, one.targets, config.ignore)
        )
        compressor = BaseCompressor.get_value_from_registry(scheme.format)
        parts = {part: tensors.pop(f"{layer}.{part}") for part in compressor.compression_param_names(scheme)}
        tensors[f"{layer}.weight"] = compressor.decompress(parts, scheme)["weight"]
    return tensors


def assert_read_alike(folder, model):
    theirs = plain_model(model.config, read_by_compressed_tensors(folder), model.dtype)
    torch.testing.assert_close(values_of(theirs), values_of(model), rtol=2**-7, atol=1e-7)


@pytest.mark.parametrize(("kind", "format"), CASES)
def test_a_quantised_model_has_the_logits_of_its_values_and_survives_saving(kind, format, device, tmp_path):
    model = tiny(kind, device)
    before = values_of(model)
    with never_dequantised():
        actual = logits(quantize(model, format))
        model.save_pretrained(tmp_path)
    assert formats_of(model) == {format}
    assert {key for key in before if "_proj" in key and "bias" not in key} == quantized_weights(model).keys()
    for key, values in values_of(model).items():
        assert (values - before[key]).float().norm() <= 0.15 * before[key].float().norm(), key
    assert error(actual, logits(plain_model(model.config, values_of(model)))) < tolerance([format])
    assert_reloads(model, tmp_path)
    assert_read_alike(tmp_path, model)


@pytest.mark.parametrize(
    ("kind", "format", "layers"),
    [
        ("falcon", "int4", ("query_key_value", "dense_4h_to_h")),
        ("jetmoe", "nvfp4", ("mlp.input_linear", "experts.output_linear")),
        ("aria_text", "fp8_row", ("experts.fc1", "experts.fc2")),
        ("longcat_flash", "mxfp4", ("experts.gate_up_proj", "experts.down_proj")),
    ],
)
def test_models_whose_layers_have_their_own_forward(kind, format, layers, device, tmp_path):
    model = tiny(kind, device)
    model.save_pretrained(tmp_path / "plain")
    with never_dequantised():
        actual = logits(quantize(model, format))
        model.save_pretrained(tmp_path / "quantised")
    assert all(any(name.endswith(layer) for name in model.quantization_report.changed) for layer in layers)
    assert error(actual, logits(plain_model(model.config, values_of(model)))) < tolerance([format])
    assert_reloads(model, tmp_path / "quantised")
    assert_same_model(from_pretrained(tmp_path / "plain", format=format, device_map=device), model)


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt2"])
def test_quantised_weights_count_as_frozen_parameters(kind):
    model = tiny(kind)
    counts = model.num_parameters(), model.num_parameters(exclude_embeddings=True)
    quantize(model, "nvfp4")
    assert (model.num_parameters(), model.num_parameters(exclude_embeddings=True)) == counts
    assert model.num_parameters(only_trainable=True) == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("name", ["awq_qwen3_moe", "modelopt_nvfp4", "ct_mixed"])
def test_compressed_tensors_reads_what_other_producers_made(name, tmp_path):
    model = from_pretrained(CHECKPOINTS / name)
    model.save_pretrained(tmp_path)
    assert_read_alike(tmp_path, model)


def test_transformers_loads_a_mixture_of_formats_without_plumb(tmp_path):
    model = quantize(quantize(tiny("llama"), "int4", skip="mlp"), "nvfp4", skip="up_proj")
    model.save_pretrained(tmp_path)
    theirs, found = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(found.values())
    assert error(logits(theirs), logits(model)) < 0.02


def test_a_global_scale_without_a_reciprocal_is_saved_exactly(tmp_path):
    model = tiny("llama")
    scale = next(one for one in torch.linspace(7e-4, 14e-4, 50) if one.reciprocal().reciprocal() != one)
    layer = quantize(model, "nvfp4").get_submodule(f"{LAYER}.mlp.down_proj")
    layer.weight = plumb.quantize(layer.weight.clone(), "nvfp4", global_scale=scale)
    model.save_pretrained(tmp_path)
    assert_reloads(model, tmp_path)
    assert_read_alike(tmp_path, model)


def test_siblings_share_their_global_scale_and_an_infinity_spoils_only_its_block():
    model = tiny("llama")
    model.get_parameter(f"{LAYER}.self_attn.k_proj.weight").data[0, 0] = torch.inf
    weights = quantized_weights(quantize(model, "nvfp4"))
    assert len({weight.global_scale.item() for weight in weights.values()}) == 4
    assert sum(weight.dequantize().isnan().sum() for weight in weights.values()) == 16


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        ("self_attn", "q k v o"),
        ([f"{LAYER}.mlp"], "gate_up down"),
        (["[qk]_proj", "experts.down_proj"], "q k down"),
        (["*.layers.*.o_proj", "re:.*gate_up"], "o gate_up"),
    ],
)
def test_skip_takes_names_and_patterns(skip, left, tmp_path):
    model = quantize(tiny("mixtral"), "mxfp4", skip=skip)
    kept = {name.rpartition(".")[2].removesuffix("_proj") for name in model.quantization_report.kept}
    assert kept == {"embed_tokens", "gate", "lm_head", *left.split()}
    model.save_pretrained(tmp_path)
    assert_reloads(model, tmp_path)


def test_the_report_has_the_memory_before_and_after(capsys):
    def memory(model):
        storages = {
            x.untyped_storage().data_ptr(): x.untyped_storage() for x in (*model.parameters(), *model.buffers())
        }
        return sum(storage.nbytes() for storage in storages.values())

    model = tiny("qwen2_moe", tie_word_embeddings=True)
    before, report = memory(model), quantize(model, "fp8_row").quantization_report
    assert (report.bytes_before, report.bytes_after) == pytest.approx((before, memory(model)), rel=0.002)
    assert report.kept == ("model.embed_tokens", f"{LAYER}.mlp.gate", f"{LAYER}.mlp.shared_expert_gate")
    assert "Quantised 9 weights to fp8_row: 0.4 MB before, 0.2 MB after" in capsys.readouterr().err


def test_int4_takes_the_largest_group_that_fits():
    weights = quantized_weights(quantize(tiny("llama", intermediate_size=192), "int4"))
    assert sorted(weight.group_size for weight in weights.values()) == [64, *[128] * 6]


@pytest.mark.parametrize("inner", [4, 48, 130])
def test_int4_takes_whole_rows_where_no_group_fits(inner, device, tmp_path):
    model = quantize(tiny("llama", device, intermediate_size=inner), "int4")
    assert quantized_weights(model)[f"{LAYER}.mlp.down_proj.weight"].group_size == inner
    model.save_pretrained(tmp_path)
    assert_reloads(model, tmp_path)
    assert_read_alike(tmp_path, model)


def test_a_layer_that_does_not_fit_changes_nothing():
    model = tiny("qwen3_moe", moe_intermediate_size=40)
    kinds = [type(module) for module in model.modules()]
    with pytest.raises(ValueError, match=r"experts\.down_proj' cannot be quantised, so skip it"):
        quantize(model, "nvfp4")
    assert [type(module) for module in model.modules()] == kinds


def test_a_quantised_output_projection_is_untied_in_the_file(tmp_path):
    model = quantize(tiny("llama", tie_word_embeddings=True), "nvfp4")
    plumb.nn.swap_linears(model.lm_head, format="fp8_row")
    model.save_pretrained(tmp_path)
    assert model.config.tie_word_embeddings
    assert_reloads(model, tmp_path)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("step", ["writing", "renaming"])
def test_a_failed_save_leaves_the_earlier_files(step, tmp_path, monkeypatch):
    quantize(tiny("llama"), "int4").save_pretrained(tmp_path, max_shard_size="20KB")
    before, calls = files_in(tmp_path), []
    owner, name, fatal = (
        (modeling_utils, "safe_save_file", 2) if step == "writing" else (Path, "rename", len(before) + 2)
    )

    def failing(*args, real=getattr(owner, name), **options):  # noqa: B008
        calls.append(args)
        if len(calls) == fatal:
            raise OSError("No space left on device")
        return real(*args, **options)

    monkeypatch.setattr(owner, name, failing)
    model = quantize(tiny("llama"), "nvfp4")
    with pytest.raises(OSError, match="No space"):
        model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert files_in(tmp_path) == before
    assert not hasattr(model.config, "quantization_config")


def test_a_save_replaces_an_earlier_checkpoint_and_nothing_else(tmp_path):
    tiny("llama").save_pretrained(tmp_path, max_shard_size="50KB")
    (tmp_path / "hf_quant_config.json").write_text("{}")
    (tmp_path / "tokenizer.json").write_text("{}")
    model = from_pretrained(tmp_path, format="nvfp4")
    model.save_pretrained(tmp_path)
    assert files_in(tmp_path).keys() == {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json"}
    assert_reloads(model, tmp_path)


def test_a_plain_model_is_saved_as_transformers_saves_it(tmp_path):
    tiny("mixtral").save_pretrained(tmp_path / "theirs")
    from_pretrained(tmp_path / "theirs").save_pretrained(tmp_path / "ours")
    ours, theirs = files_in(tmp_path / "ours"), files_in(tmp_path / "theirs")
    assert (ours["model.safetensors"], ours["config.json"]) == (theirs["model.safetensors"], theirs["config.json"])


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_copies_and_state_dicts_keep_the_codes(kind, tmp_path):
    model = quantize(tiny(kind), "nvfp4")
    torch.save(model, tmp_path / "model.pt")
    for other in (
        copy.deepcopy(model),
        torch.load(tmp_path / "model.pt", weights_only=False),
        copy.deepcopy(model).float().bfloat16(),
    ):
        assert_same_model(other, model)
        assert error(logits(other), logits(model)) < 0.01
    for state in (model.state_dict(), plumb.nn.quantized_state_dict(model)):
        for assign in (False, True):
            other = tiny(kind)
            for parameter in other.parameters():
                parameter.data.mul_(2)
            quantize(other, "nvfp4").load_state_dict(state, assign=assign)
            assert_same_model(other, model)


def test_accelerate_takes_no_weights_for_tied():
    state = plumb.nn.quantized_state_dict(quantize(tiny("llama"), "mxfp4", skip="mlp"))
    assert clean_state_dict_for_safetensors(dict(state)).keys() == state.keys()


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["nvfp4", "fp8_1x128"])
def test_a_model_moves_to_the_gpu(format):
    model, there = quantize(tiny("qwen3_moe"), format).cuda(), quantize(tiny("qwen3_moe", "cuda"), format)
    assert_same_model(model, there)
    assert torch.equal(logits(model), logits(there))


def test_generation_is_that_of_the_values_with_either_cache(device):
    model = quantize(tiny("qwen3_moe", device), "int4")
    options = {"max_new_tokens": 2, "min_new_tokens": 2, "return_dict_in_generate": True, "output_logits": True}
    plain = plain_model(model.config, values_of(model))
    for cache in ("dynamic", "static"):
        result = model.generate(TOKENS.to(device), cache_implementation=cache, disable_compile=True, **options)
        expected = plain(result.sequences[:, :-1].cpu()).logits[:, -2:]
        assert error(torch.stack(result.logits, 1).cpu(), expected.float()) < 0.02
