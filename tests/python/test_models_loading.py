"""plumb.transformers.from_pretrained, on the checkpoints that real producers write."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from model_cases import (
    CHECKPOINTS,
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
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, FineGrainedFP8Config, Mxfp4Config, modeling_utils
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import plumb.nn
from plumb.transformers import from_pretrained, quantize

MODELS = [
    *("ct_nvfp4", "ct_mxfp4", "ct_gpt_oss_mxfp4", "ct_fp8_row", "ct_qwen3_moe_fp8", "ct_fp8_block", "ct_mixed"),
    *("ct_w4a16", "ct_w4a16_asym", "gptq_llama", "gptq_qwen3_moe", "awq_llama", "awq_qwen3_moe"),
    *("modelopt_nvfp4", "modelopt_nvfp4_by_32", "modelopt_fp8_row", "modelopt_fp8_block", "modelopt_mixed"),
    *("modelopt_gpt_oss_nvfp4", "modelopt_gpt_oss_fp8", "modelopt_llama4_fp8"),
    *("quark_fp8", "quark_fp8_row", "quark_mxfp4", "quark_nvfp4"),
]
LAYER = "model.layers.0"


def tensors_in(folder):
    return {name: x.clone() for file in folder.glob("*.safetensors") for name, x in load_file(file).items()}


def rewrite(folder, change=lambda tensors: None, **settings):
    tensors = tensors_in(folder)
    change(tensors)
    for file in folder.glob("model*"):
        file.unlink()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))
    return folder


def copy_of(name, tmp_path):
    return Path(shutil.copytree(CHECKPOINTS / name, tmp_path / name))


def check_model(folder, values, device, tmp_path):
    """`values` has what the producer makes of its own codes, by the keys of a plain checkpoint."""
    with never_dequantised():
        model, found = from_pretrained(folder, device_map=device, output_loading_info=True)
        actual = logits(model)
        model.save_pretrained(tmp_path / "saved")
    assert not any(found.values())
    expected = plain_model(model.config, tensors_in(folder) | values, model.dtype)
    torch.testing.assert_close(values_of(model), values_of(expected), rtol=2**-7, atol=1e-7)
    assert sum(torch.Size(x.shape).numel() for x in quantized_weights(model).values()) == sum(
        x.numel() for x in values.values()
    )
    assert error(actual, logits(expected)) < tolerance(formats_of(model))
    assert_reloads(model, tmp_path / "saved")


@pytest.mark.parametrize("name", MODELS)
def test_a_producers_model_has_the_logits_of_its_values_and_survives_saving(name, device, tmp_path):
    stored = load_file(CHECKPOINTS / f"{name}.safetensors")
    values = {layer if x.ndim == 3 else f"{layer}.weight": x.mT if x.ndim == 3 else x for layer, x in stored.items()}
    check_model(CHECKPOINTS / name, values, device, tmp_path)


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "mixtral"])
def test_fp8_as_qwen_and_deepseek_store_it(kind, device, tmp_path):
    config, values = FineGrainedFP8Config(), {}
    quantizer = SimpleNamespace(quantization_config=config)

    def to_fp8(tensors):
        for key in [key for key in tensors if "_proj." in key or ".experts." in key]:
            parts = Fp8Quantize(quantizer).convert({key: tensors[key]})
            values[key] = Fp8Dequantize(quantizer)._dequantize_one(*parts.values(), torch.float32)
            tensors.update(parts)

    tiny(kind, hidden_size=256).save_pretrained(tmp_path / "fp8")
    check_model(rewrite(tmp_path / "fp8", to_fp8, quantization_config=config.to_dict()), values, device, tmp_path)


def test_gpt_oss_mxfp4(device, tmp_path):
    values = {}

    def to_mxfp4(tensors):
        for key in [key for key in tensors if tensors[key].ndim == 3]:
            experts, depth, rows = tensors.pop(key).shape
            blocks = tensors[f"{key}_blocks"] = torch.randint(256, (experts, rows, depth // 32, 16)).byte()
            scales = tensors[f"{key}_scales"] = torch.randint(119, 123, blocks.shape[:-1]).byte()
            values[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).cpu()

    tiny("gpt_oss").save_pretrained(tmp_path / "oss")
    folder = rewrite(tmp_path / "oss", to_mxfp4, quantization_config=Mxfp4Config().to_dict())
    check_model(folder, values, device, tmp_path)


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
def test_a_plain_checkpoint_runs_on_plumb(kind, device, tmp_path, fused_calls):
    plain = tiny(kind, device)
    plain.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, device_map=device, attn_implementation="eager", rms_norm_eps=2e-6)
    assert (model.config._attn_implementation, model.config.rms_norm_eps) == ("eager", 2e-6)
    assert {type(one) for one in model.modules() if isinstance(one, torch.nn.Linear)} == {plumb.nn.Linear}
    assert error(logits(model), logits(plain)) < 0.02
    assert len(fused_calls) == (kind == "qwen3_moe")
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("kind", ["qwen2", "mixtral", "gpt_oss", "gpt2"])
@pytest.mark.parametrize("format", ["nvfp4", "fp8_row"])
def test_a_format_gives_what_quantize_does(kind, format, device, tmp_path):
    model = tiny(kind, device)
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    loaded = from_pretrained(tmp_path, format=format, skip=["*attn.?_proj"] * (kind == "gpt2"), device_map=device)
    quantize(model, format, skip=["*attn.?_proj"] * (kind == "gpt2"))
    assert_same_model(loaded, model)
    assert loaded.quantization_report == model.quantization_report


@pytest.mark.parametrize("kind", ["gpt2", "gpt_oss"])
@pytest.mark.parametrize("format", [None, "int4"])
def test_a_file_whose_tensors_start_at_odd_bytes(kind, format, tmp_path):
    for folder in ("padded", "odd"):
        tiny(kind).save_pretrained(tmp_path / folder)
    file = tmp_path / "odd" / "model.safetensors"
    stored = file.read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    file.write_bytes((end - 7).to_bytes(8, "little") + stored[8:end] + b" " + stored[end:])
    odd, padded = (from_pretrained(tmp_path / folder, format=format) for folder in ("odd", "padded"))
    assert any(parameter.data_ptr() % 2 for parameter in odd.parameters())
    assert torch.equal(logits(odd), logits(padded))


def test_another_kind_of_model_is_loaded_by_its_class(device, tmp_path):
    model = AutoModelForSequenceClassification.from_config(tiny("llama").config).to(device).eval()
    quantize(model, "nvfp4").save_pretrained(tmp_path)
    reloaded = from_pretrained(tmp_path, model_class=AutoModelForSequenceClassification, device_map=device)
    assert_same_model(reloaded, model)
    assert torch.equal(logits(reloaded), logits(model))


def test_a_format_quantises_only_what_is_not_stored_quantised():
    model = from_pretrained(CHECKPOINTS / "ct_mxfp4", format="fp8_row")
    assert model.quantization_report.changed == tuple(f"{LAYER}.self_attn.{one}_proj" for one in "qkv")
    assert formats_of(model) == {"mxfp4", "fp8_row"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_another_dtype(dtype, device):
    model = from_pretrained(CHECKPOINTS / "ct_nvfp4", dtype=dtype, device_map=device)
    assert {x.dtype for x in model.state_dict().values()} == {dtype}
    assert error(logits(model), logits(from_pretrained(CHECKPOINTS / "ct_nvfp4"))) < 0.02


def test_settings_in_a_file_of_their_own_are_held_against_the_layers(tmp_path):
    folder = rewrite(copy_of("modelopt_nvfp4", tmp_path), quantization_config=None)
    assert formats_of(from_pretrained(folder)) == {"nvfp4"}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "FP8"}}))
    with pytest.raises(ValueError, match="says that it is FP8"):
        from_pretrained(folder)


def test_a_quantised_router_is_read_and_a_layer_that_the_model_lacks_is_not(tmp_path):
    codes = torch.randn(2, 32).to(torch.float8_e4m3fn)

    def change(tensors):
        tensors |= {f"{LAYER}.mlp.gate.weight": codes, f"{LAYER}.mlp.gate.weight_scale": torch.full((2, 1), 0.5)}
        tensors["mtp.proj.weight_scale"] = torch.ones(1)

    model = from_pretrained(rewrite(copy_of("ct_qwen3_moe_fp8", tmp_path), change))
    assert torch.equal(model.get_parameter(f"{LAYER}.mlp.gate.weight"), codes.bfloat16() / 2)


def test_devices_are_planned_with_the_quantised_sizes(tmp_path):
    model = tiny("qwen3_moe", num_hidden_layers=4)
    model.save_pretrained(tmp_path / "plain")
    size = quantize(model, "nvfp4").quantization_report.bytes_after
    model.save_pretrained(tmp_path / "nvfp4")
    for folder, format in ((tmp_path / "plain", "nvfp4"), (tmp_path / "nvfp4", None)):
        options = {"format": format, "device_map": "auto", "offload_folder": tmp_path / "disk"}
        assert_same_model(from_pretrained(folder, max_memory={"cpu": 3 * size // 2}, **options), model)
        with pytest.raises(ValueError, match=r"device_map offloads 'model\.layers\..* to the disk"):
            from_pretrained(folder, max_memory={"cpu": size // 2}, **options)


def test_what_is_not_quantised_may_be_offloaded(device, tmp_path):
    places = {"model": 0 if device == "cuda" else device, "lm_head": "disk"}
    model = from_pretrained(CHECKPOINTS / "ct_nvfp4", device_map=places, offload_folder=tmp_path)
    assert model.lm_head.weight.is_meta
    expected = from_pretrained(CHECKPOINTS / "ct_nvfp4", device_map=device)
    assert torch.equal(logits(model), logits(expected))
    model.save_pretrained(tmp_path / "saved")
    assert_same_model(from_pretrained(tmp_path / "saved", device_map=device), expected)


@pytest.fixture
def unread(monkeypatch):
    def fail(*_, **__):
        raise AssertionError("the weights were read")

    monkeypatch.setattr(modeling_utils, "convert_and_load_state_dict_in_model", fail)
    monkeypatch.setattr("plumb._checkpoint.weights._codes", fail)


def without(text):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if text in name]


def quantised_embedding(tensors):
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].to(torch.float8_e4m3fn)
    tensors["model.embed_tokens.weight_scale"] = torch.ones(8, 1)


@pytest.mark.usefixtures("unread")
@pytest.mark.parametrize(
    ("name", "change", "settings", "message"),
    [
        ("ct_asymmetric", None, {}, "down_proj' cannot be used: .* sets symmetric to false"),
        ("ct_spinquant", None, {}, "down_proj' cannot be used: .*R4 is an online rotation"),
        ("ct_fp8_group_96", None, {}, "down_proj' cannot be used: .* blocks of 1 x 96"),
        ("modelopt_gpt_oss_mxfp4", None, {}, "experts.down_proj' cannot be used: .* run along N"),
        ("ct_mxfp4", None, {"intermediate_size": 96}, r"down_proj' .* \[32, 64\] values, .* makes it \[32, 96\]"),
        ("ct_mxfp4", None, {"quantization_config": {"quant_method": "hqq"}}, 'down_proj\' .* quant_method "hqq"'),
        ("ct_mxfp4", without("o_proj"), {}, "no weight for the layer 'model.layers.0.self_attn.o_proj'"),
        ("ct_nvfp4", without("experts.1.up"), {}, "gate_up_proj' has 2 experts .* expert 1's up_proj is missing"),
        ("ct_nvfp4", None, {"num_local_experts": 1, "num_experts_per_tok": 1}, "expert 1's down_proj is beyond"),
        ("ct_fp8_row", quantised_embedding, {}, "'model.embed_tokens' cannot be used: .* neither a plain linear"),
    ],
)
def test_what_cannot_run_is_refused_before_it_is_read(name, change, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_pretrained(rewrite(copy_of(name, tmp_path), change or (lambda _: None), **settings))


@pytest.mark.usefixtures("unread")
def test_bad_requests_are_refused_before_anything_is_read(tmp_path):
    tiny("llama", intermediate_size=72).save_pretrained(tmp_path)
    for options, message in [
        ({"format": "mxfp4"}, "down_proj' cannot be quantised, so skip it: .*multiple of 32"),
        ({"format": "nf4"}, "format is 'nf4'"),
        ({"format": "fp8_row", "skip": ["mpl"]}, "skip has 'mpl', which matches no module"),
        ({"skip": ["mlp"]}, "they need a format"),
        ({"quantization_config": Mxfp4Config()}, "quantization_config cannot be combined"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_pretrained(tmp_path, **options)
    with pytest.raises(ValueError, match="quant_method 'aqlm', but no layer"):
        from_pretrained(rewrite(tmp_path, quantization_config={"quant_method": "aqlm"}))


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_a_plain_tensor_of_the_wrong_shape_is_refused(format, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    ours = r"gate_proj.weight' is \[128, 128\] in the checkpoint; .* \[64, 128\]"
    with pytest.raises((ValueError, RuntimeError), match=f"{ours}|ignore_mismatched_sizes"):  # 5.27 sees it first.
        from_pretrained(tmp_path, format=format, intermediate_size=64)
