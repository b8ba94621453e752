"""What a checkpoint says of itself decides how it is read, wherever it says it."""

import copy
import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from checkpoint_cases import block_fp8, coarse_fp8, compressed_nvfp4, load, modelopt, named, refused, values_of

import plumb

PRODUCED = Path(__file__).parent / "checkpoints"
NVFP4 = {"num_bits": 4, "type": "float", "group_size": 16, "strategy": "tensor_group"}
PLACES = {
    "config": lambda said: {"config": {"quantization_config": said}},
    "text_config": lambda said: {"config": {"text_config": {"quantization_config": said}}},
    "compression_config": lambda said: {"config": {"compression_config": said}},
    "hf_quant_config": lambda said: {"files": {"hf_quant_config.json": said}},
    "header": lambda said: {"header": {"quantization_config": said}},
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compressed(weights=None, targets=("Linear",), **more):
    groups = {"g": {"targets": targets, "weights": NVFP4 | (weights or {})}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, **more}


def rotation(*targets, location="input", ignore=()):
    uses = [{"targets": targets, "ignore": ignore, "location": one} for one in (location, "weight_input")]
    return {"config_groups": {"R": {"type": "hadamard", "apply": uses}}}


def quark(weight=None, **more):
    weight = {"dtype": "fp8_e4m3", "qscheme": "per_tensor"} | (weight or {})
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}, **more}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_settings_are_found_in_each_place(tmp_path, place):
    tensors, values = modelopt()
    weights = load(tmp_path, tensors, **place({"quantization": {"quant_algo": "NVFP4", "left_unset": None}}))
    assert torch.equal(values_of(weights["fc"]), values)
    with refused("sets interleave to 2, and Plumb does not know that setting"):
        load(tmp_path, tensors, **place({"quantization": {"quant_algo": "NVFP4", "interleave": 2}}))["fc"]


@pytest.mark.parametrize(
    ("produce", "said", "message"),
    [
        (coarse_fp8, {"quant_method": "gptq", "bits": 4}, "says that it is INT4, but its tensors are those of FP8"),
        (coarse_fp8, {"quant_method": "awq", "version": "gemv"}, 'sets version to "gemv"'),
        (coarse_fp8, {"quant_method": "mxfp6"}, 'the quant_method "mxfp6"'),
        (coarse_fp8, {"bits": 8}, "the quant_method null"),
        (coarse_fp8, {"quant_method": "fp8", "fmt": "e4m3fnuz"}, 'sets fmt to "e4m3fnuz"'),
        (block_fp8, {"quant_method": "fp8", "weight_block_size": [64, 64]}, "config.json ... must be [3, 4]"),
        (coarse_fp8, {"quant_method": "fp8", "weight_block_size": [128, 0]}, "two positive integers"),
        (coarse_fp8, {"quant_method": "mxfp4"}, "says that it is MXFP4, but its tensors are those of FP8"),
        (block_fp8, {"quant_method": "fp8", "weight_block_size": [128, 100]}, "blocks of 128 x 100"),
        (block_fp8, {"quant_algo": "FP8_PB_WO", "group_size": 112}, "blocks of 112 x 112"),
        (modelopt, {"quant_algo": "NVFP4_AWQ"}, 'sets quant_algo to "NVFP4_AWQ"'),
        (modelopt, {"quant_algo": "NVFP4", "pre_quant_scale": True}, "sets pre_quant_scale to true"),
        (modelopt, {"quant_algo": "NVFP4", "has_zero_point": True}, "sets has_zero_point to true"),
        (modelopt, {"quant_algo": "NVFP4", "group_size": 32}, "must be [6, 2]"),
        (modelopt, {"quant_algo": "FP8"}, "says that it is FP8"),
        (compressed_nvfp4, compressed({"symmetric": False}), "sets symmetric to false"),
        (compressed_nvfp4, compressed({"actorder": "group"}), 'sets actorder to "group"'),
        (compressed_nvfp4, compressed({"type": "int"}), "says that it is INT4"),
        (compressed_nvfp4, compressed({"swizzle": False}), "sets swizzle to false"),
        (compressed_nvfp4, compressed(targets=["re:("]), "the target '(', which is not valid"),
        (compressed_nvfp4, compressed(format="marlin-24"), 'sets format to "marlin-24"'),
        (compressed_nvfp4, compressed(sparsity_config={"format": "sparse-bitmask"}), '"sparse-bitmask"'),
        (compressed_nvfp4, compressed(config_groups=["g"]), "must be of the type dict"),
        (coarse_fp8, quark(algo_config=[{"name": "rotation"}]), 'algo_config has "rotation"'),
        (coarse_fp8, quark({"qscheme": "per_channel", "ch_axis": 1}), "per_channel with the ch_axis 1"),
        (coarse_fp8, quark(layer_quant_config={"f*": {"weight": {"dtype": "int8"}}}), 'sets dtype to "int8"'),
    ],
)
def test_a_setting_that_plumb_cannot_follow_is_named(tmp_path, produce, said, message):
    tensors, _ = produce()
    weights = load(tmp_path, tensors | {"norm.weight": torch.ones(2)}, {"quantization_config": said})
    with refused(f"the layer 'fc' ... {message}"):
        weights["fc"]
    assert weights.tensor("norm.weight").tolist() == [1, 1]


@pytest.mark.parametrize(
    "said",
    [
        {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        {"quant_method": "fp8", "fmt": "float8_e4m3fn", "modules_to_not_convert": ["gate"], "weight_per_tensor": False},
        {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0},
        {"quantization": {"quant_algo": "fp8_pb_wo", "kv_cache_quant_algo": "FP8"}},
    ],
)
def test_settings_that_leave_a_weight_alone(tmp_path, said):
    tensors, values = block_fp8()
    assert torch.equal(values_of(load(tmp_path, tensors, {"quantization_config": said})["fc"]), values)


def test_two_settings_must_agree(tmp_path):
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    header = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [100, 128]}}
    with refused("the settings give it blocks of both"):
        load(tmp_path, block_fp8()[0], config, header)["fc"]


def test_the_settings_of_some_layers_spoil_no_other(tmp_path):
    (a, values), (b, _) = compressed_nvfp4("a"), compressed_nvfp4("b")
    said = compressed()
    said["config_groups"]["odd"] = {"targets": ["re:b$"], "weights": NVFP4, "new": 1}
    said["config_groups"]["attention"] = {"targets": ["a"], "input_activations": NVFP4}
    weights = load(tmp_path, a | b, {"quantization_config": said})
    assert torch.equal(values_of(weights["a"]), values)
    with refused("config_groups.odd sets new to 1"):
        weights["b"]


def test_a_layer_that_modelopt_left_alone_keeps_its_own_format(tmp_path):
    tensors, values = block_fp8("layers.61.fc")
    files = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["layers.61*"]}}}
    assert torch.equal(values_of(load(tmp_path, tensors, files=files)["layers.61.fc"]), values)


@pytest.mark.parametrize(
    ("transform", "rotated"),
    [
        (rotation("Linear"), "attn.o_proj mlp.down_proj moe.w2"),
        (rotation("Linear", ignore=["re:m"]), "attn.o_proj"),
        (rotation("re:.*down_proj$"), "mlp.down_proj moe.w2"),
        (rotation("attn.o_proj", location="output"), "attn.o_proj"),
        (rotation("attn", location="somewhere new"), "attn.o_proj"),
        (rotation("a.name.that.the.file.lacks"), "attn.o_proj mlp.down_proj moe.w2"),
        (rotation("Linear", location="weight_output"), ""),
        (rotation("attn", location="k_cache"), ""),
    ],
)
def test_an_online_rotation_refuses_the_layers_that_it_reaches(tmp_path, transform, rotated):
    made = {name: compressed_nvfp4(name) for name in ("attn.o_proj", "mlp.down_proj", "moe.w2")}
    tensors = {name: tensor for layer, _ in made.values() for name, tensor in layer.items()}
    weights = load(tmp_path, tensors, {"quantization_config": compressed(transform_config=transform)})
    for name, (_, values) in made.items():
        if name in rotated:
            with refused("transform_config.R is an online rotation"):
                weights[name]
        else:
            assert torch.equal(values_of(weights[name]), values)


def as_comfyui(name, rows=128):
    q = plumb.quantize(torch.randn(rows, 64), "nvfp4", scale_layout="128x4")
    parts = {"weight": q.data << 4 | q.data >> 4, "weight_scale": q.scales, "weight_scale_2": q.global_scale}
    return named(name, parts), values_of(q)


def marker(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def test_comfyuis_marks_hold_for_the_layers_that_they_name(tmp_path):
    (comfy, values), (plain, plain_values) = as_comfyui("model.fc"), modelopt("plain", 128)
    weights = load(tmp_path, comfy | plain | {"model.fc.comfy_quant": marker('{"format": "nvfp4"}\0\0')})
    assert torch.equal(values_of(weights["model.fc"]), values)
    assert torch.equal(values_of(weights["plain"]), plain_values)
    weights = load(tmp_path, comfy | plain, header={"_quantization_metadata": {"layers": {"fc": "nvfp4"}}})
    assert torch.equal(values_of(weights["model.fc"]), values)
    with refused("nvfp4_layout='comfyui' or 'modelopt'"):
        weights["plain"]


def test_comfyuis_experts_stack(tmp_path):
    (first, first_values), (second, second_values) = as_comfyui("e.0", 48), as_comfyui("e.1", 48)
    weights = load(tmp_path, first | second, nvfp4_layout="comfyui")
    assert torch.equal(values_of(weights.stack("e.*")), torch.stack([first_values, second_values]))


def test_tiles_in_a_file_without_marks_are_not_read_as_rows(tmp_path):
    with refused("nvfp4_layout='comfyui' or 'modelopt_swizzled'"):
        load(tmp_path, as_comfyui("aligned")[0] | as_comfyui("ragged", 48)[0])["aligned"]
    with refused("nvfp4_layout is 'tiles'"):
        load(tmp_path, modelopt()[0], nvfp4_layout="tiles")


@pytest.mark.parametrize(
    ("mark", "header", "message"),
    [
        ('{"format": "nvfp4", "convrot": true}', None, "'fc.comfy_quant' ... sets convrot to true"),
        ('{"format": "int8_tensorwise"}', None, 'sets format to "int8_tensorwise"'),
        ('{"format": "float8_e4m3fn"}', None, "says that it is FP8"),
        ("{}", None, "names no format"),
        ("{", None, "'fc.comfy_quant' ... is not JSON"),
        (None, {"_quantization_metadata": {"format_version": "2.0"}}, 'sets format_version to "2.0"'),
        (None, {"_quantization_metadata": {"layers": {"fc": {"format": "mxfp8"}}}}, 'sets format to "mxfp8"'),
        (None, {"scale_layout": "tiled"}, "the header ... sets scale_layout"),
    ],
)
def test_a_mark_that_plumb_cannot_follow_is_named(tmp_path, mark, header, message):
    with refused(message):
        load(tmp_path, as_comfyui("fc")[0] | {"fc.comfy_quant": mark and marker(mark)}, header=header)["fc"]


def test_a_headers_other_keys_are_not_settings(tmp_path):
    tensors, values = modelopt()
    header = {"modelspec.title": "A model", "quantized_by": "a script"}
    assert torch.equal(values_of(load(tmp_path, tensors, header=header)["fc"]), values)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_counts_however_an_editor_saved_it(tmp_path, encoding):
    config = shutil.copytree(PRODUCED / "ct_fp8_group_96", tmp_path / "copy") / "config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    with refused("blocks of 1 x 96"):
        plumb.load_quantized(config.parent)["model.layers.0.mlp.down_proj"]


def test_a_config_that_cannot_be_read_is_not_ignored(tmp_path):
    config = shutil.copytree(PRODUCED / "ct_quip", tmp_path / "copy") / "config.json"
    for text, message in (("{", "is not JSON"), ("[]", "must hold a JSON object")):
        config.write_text(text)
        with refused(f"config.json {message}"):
            plumb.load_quantized(config.parent)
    config.unlink()
    config.symlink_to("not downloaded")
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        plumb.load_quantized(config.parent)


def places_in(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize("name", ["ct_spinquant", "ct_fp8_block", "modelopt_mixed", "quark_nvfp4"])
def test_a_damaged_setting_gives_the_same_values_or_a_value_error(tmp_path, name):
    folder, layer = shutil.copytree(PRODUCED / name, tmp_path / name), "model.layers.0.mlp.up_proj"
    config, values = json.loads((folder / "config.json").read_text()), values_of(plumb.load_quantized(folder)[layer])
    rng, refusals = random.Random(0), 0
    for _ in range(150):
        damaged = copy.deepcopy(config)
        parent, key = rng.choice(list(places_in(damaged["quantization_config"])))
        parent[key] = rng.choice([None, True, 0, -3, 1.5, "x", "", [], [[]], [1], {}, {"x": {}}, {"x": [1]}])
        (folder / "config.json").write_text(json.dumps(damaged))
        try:
            assert torch.equal(values_of(plumb.load_quantized(folder)[layer]), values)
        except ValueError:
            refusals += 1
    assert 0 < refusals < 150
