"""INT4 checkpoints: the producers' own, with one thing changed."""

import json

import pytest
import torch
from checkpoint_cases import load, refused, values_of
from safetensors.torch import load_file
from test_checkpoint_producers import FOLDER, assert_same_values, producers_values

import plumb

LAYER, DOWN = "experts.1.up_proj", "model.layers.0.mlp.down_proj"


def changed(tmp_path, name, layer, change=dict, settings=(), **options):
    """`change` gives the layer's new parts from its old ones. With `settings=None` there is no config.json."""
    tensors = {key: x for file in (FOLDER / name).glob("*.safetensors") for key, x in load_file(file).items()}
    parts = {key.removeprefix(f"{layer}."): x for key, x in tensors.items() if key.startswith(f"{layer}.")}
    config = json.loads((FOLDER / name / "config.json").read_text())
    config["quantization_config"].update(settings or ())
    tensors |= {f"{layer}.{part}": x for part, x in change(parts).items()}
    return load(tmp_path, tensors, None if settings is None else config, **options)


@pytest.mark.parametrize("name", ["gptq", "gptq_asym", "awq"])
def test_experts_are_stacked_with_their_zero_points(name, device):
    weights, values = plumb.load_quantized(FOLDER / name, device=device), producers_values(name)
    stack = weights.stack("experts.*.up_proj", "experts.*.up_proj")
    assert (stack.zero_points is None) == (name == "gptq")
    assert_same_values(stack, torch.stack([values[f"experts.{e}.up_proj"].repeat(2, 1) for e in (0, 1)]))


@pytest.mark.parametrize(("name", "layer"), [("gptq", LAYER), ("awq", LAYER), ("ct_w4a16_asym", DOWN)])
def test_tensors_that_leave_no_doubt_need_no_settings(tmp_path, name, layer):
    assert_same_values(changed(tmp_path, name, layer, settings=None)[layer], producers_values(name)[layer])


def test_autogptqs_own_file_gives_the_settings(tmp_path):
    files = {
        "quantize_config.json": {"bits": 4, "group_size": 32, "damp_percent": 0.01, "desc_act": False, "sym": False}
    }
    weights = changed(tmp_path, "gptq_asym", LAYER, settings=None, files=files)
    assert_same_values(weights[LAYER], producers_values("gptq_asym")[LAYER])


def test_zero_points_may_be_signed_bytes(tmp_path):
    zero_points = plumb.load_quantized(FOLDER / "ct_w4a16_asym")[DOWN].zero_points
    weights = changed(tmp_path, "ct_w4a16_asym", DOWN, lambda _: {"weight_zero_point": zero_points.char() - 8})
    assert_same_values(weights[DOWN], producers_values("ct_w4a16_asym")[DOWN])


def test_groups_that_plumb_lacks_become_smaller_ones(tmp_path):
    def in_groups_of_96(parts):
        return {"scales": parts["scales"][:3], "qzeros": parts["qzeros"][:3], "g_idx": torch.arange(256).int() // 96}

    whole = plumb.load_quantized(FOLDER / "gptq_asym")[LAYER]
    weight = changed(tmp_path, "gptq_asym", LAYER, in_groups_of_96, {"group_size": 96})[LAYER]
    groups = torch.arange(8) // 3
    expected = plumb.Quantized("int4", whole.data, whole.scales[:, groups], whole.zero_points[:, groups])
    assert torch.equal(values_of(weight), values_of(expected))


@pytest.mark.parametrize(
    ("name", "change", "settings", "message"),
    [
        ("gptq_asym", dict, None, "checkpoint_format ... less one"),
        ("gptq", dict, {"bits": 8}, "says that it is INT8"),
        ("gptq", dict, {"group_size": 64}, "groups of 64"),
        ("gptq", dict, {"checkpoint_format": "marlin"}, 'sets checkpoint_format to "marlin"'),
        ("gptq", dict, {"rotation": "hadamard"}, "sets rotation"),
        ("gptq", lambda parts: {"qzeros": parts["qzeros"].repeat(1, 2)}, (), "qzeros ... with 4 bits ... [2, 4]"),
        ("gptq", lambda parts: {"qzeros": None}, (), "qzeros is missing"),
        ("gptq", lambda parts: {"scales": parts["scales"] / 0}, (), "NaN or infinite"),
        ("gptq", lambda parts: {"scales": parts["scales"].float() / 3}, (), "BF16 or FP16"),
        ("awq", lambda parts: {"qweight": parts["qweight"].repeat(1, 2)}, (), "with 4 bits"),
        ("awq", lambda parts: {key: parts[key].repeat(4, 1) for key in ("scales", "qzeros")}, None, "groups of 16"),
        ("ct_w4a16_asym", lambda parts: {"weight_zero_point": None}, (), "weight_zero_point is missing"),
        ("ct_w4a16_asym", lambda parts: {"weight_g_idx": torch.arange(256) % 2}, (), "g_idx ... reordering"),
        ("ct_w4a16_asym", lambda parts: {"weight_packed": parts["weight_packed"].repeat(1, 2)}, None, "4 bits"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, change, settings, message):
    layer = DOWN if name.startswith("ct_") else LAYER
    with refused(f"'{layer} ... {message}"):
        changed(tmp_path, name, layer, change, settings)[layer]
