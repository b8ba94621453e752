"""plumb.load_quantized, on small checkpoints that are written here by each producer's rules."""

import json
import os
from functools import partial

import checkpoint_cases
import pytest
import torch
from checkpoint_cases import (
    E4M3,
    E8M0,
    block_fp8,
    coarse_fp8,
    compressed_mxfp4,
    compressed_nvfp4,
    fp4,
    gpt_oss,
    modelopt,
    modelopt_block_fp8,
    modelopt_fused,
    named,
    refused,
    unpacked_mxfp4,
    values_of,
)
from safetensors.torch import save, save_file

import plumb

INDEX = "model.safetensors.index.json"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def load(tmp_path):
    return partial(checkpoint_cases.load, tmp_path)


PRODUCERS = {
    "ModelOpt": (modelopt, "nvfp4"),
    "compressed-tensors NVFP4": (compressed_nvfp4, "nvfp4"),
    "compressed-tensors MXFP4": (compressed_mxfp4, "mxfp4"),
    "gpt-oss": (gpt_oss, "mxfp4"),
    "gpt-oss, original names": (lambda: gpt_oss("."), "mxfp4"),
    "block FP8": (block_fp8, "fp8_128x128"),
    "block FP8, BF16 scales": (lambda: block_fp8(dtype=torch.bfloat16), "fp8_128x128"),
    "compressed-tensors block FP8": (lambda: block_fp8(dtype=torch.float16, suffix="weight_scale"), "fp8_128x128"),
    "ModelOpt MXFP4": (lambda: unpacked_mxfp4(torch.uint8, "weight_scale", torch.uint8), "mxfp4"),
    "ModelOpt experts": (lambda: modelopt_fused(False), "nvfp4"),
    "ModelOpt experts with N last": (lambda: modelopt_fused(True), "nvfp4"),
    "ModelOpt block FP8": (modelopt_block_fp8, "fp8_128x128"),
    "DeepSeek-V4 FP8": (lambda: block_fp8(dtype=E8M0, suffix="scale"), "fp8_128x128"),
    "DeepSeek-V4 FP8, FP32 scales": (lambda: block_fp8(suffix="scale"), "fp8_128x128"),
    "DeepSeek-V4 FP4": (lambda: unpacked_mxfp4(torch.int8, "scale", E8M0), "mxfp4"),
    "FP8 in groups": (lambda: block_fp8(suffix="weight_scale", height=1), "fp8_1x128"),
    "transformers' FP8 per tensor": (lambda: coarse_fp8(suffix="weight_scale_inv"), "fp8_tensor"),
    "FP8 per tensor": (coarse_fp8, "fp8_tensor"),
    "FP8 per row": (lambda: coarse_fp8(per_row=True), "fp8_row"),
}


@pytest.mark.parametrize(("produce", "form"), PRODUCERS.values(), ids=PRODUCERS)
def test_a_weight_has_the_values_that_its_producer_meant(load, device, produce, form):
    tensors, values = produce()
    weights = load(
        tensors | {"norm.weight": torch.ones(4), "fc.bias": torch.arange(6.0), "fc.k_scale": torch.ones(())},
        device=device,
    )
    assert (list(weights), "fc" in weights, "norm" in weights) == (["fc"], True, False)
    assert (weights["fc"].format, weights["fc"].data.device.type) == (form, device)
    assert torch.equal(values_of(weights["fc"]), values)
    assert weights.tensor("fc.bias").tolist() == list(range(6))


@pytest.mark.parametrize("produce", [modelopt, compressed_nvfp4])
def test_a_loaded_weight_multiplies_with_its_calibrated_input_scale(load, produce):
    tensors, values = produce()
    weights = load(tensors)
    assert weights.input_scale("fc") == 0.5
    x = plumb.quantize(100 * torch.randn(5, 64), "nvfp4", global_scale=weights.input_scale("fc"))
    torch.testing.assert_close(plumb.matmul(x, weights["fc"].mT, out_dtype=torch.float32), values_of(x) @ values.T)


def experts(produce, rows=128, count=11):
    made = [[produce(f"e.{e}.{part}", rows, 2.0**-e) for part in ("gate", "up")] for e in range(count)]
    tensors = {name: tensor for pair in made for layer, _ in pair for name, tensor in layer.items()}
    return tensors, torch.stack([torch.cat([values for _, values in pair]) for pair in made])


@pytest.mark.parametrize("produce", [modelopt, compressed_nvfp4, compressed_mxfp4, block_fp8, coarse_fp8])
def test_experts_stack_in_the_order_of_their_numbers(load, produce):
    tensors, values = experts(produce)
    weights = load(tensors)
    assert torch.equal(values_of(weights.stack("e.*.gate", "e.*.up")), values)
    assert torch.equal(values_of(weights.stack("e.*.up", experts=[10, 2])), values[[10, 2], 128:])
    assert weights.input_scale("e.*.gate", "e.*.up") == (2 if produce in (modelopt, compressed_nvfp4) else None)


@pytest.mark.parametrize(
    ("produce", "rows", "form"),
    [(coarse_fp8, 6, "fp8_row"), (block_fp8, 192, "fp8_1x128"), (block_fp8, 256, "fp8_128x128")],
)
def test_fp8_layers_that_are_joined_keep_their_own_scales(load, produce, rows, form):
    (gate, gate_values), (up, up_values) = produce("e.0.gate", rows, 0.3), produce("e.0.up", rows, 0.7)
    joined = load(gate | up).stack("e.*.gate", "e.*.up", experts=torch.arange(1))
    assert joined.format == form
    assert torch.equal(values_of(joined)[0], torch.cat([gate_values, up_values]))


def test_experts_that_are_stored_together_keep_their_global_scales(load):
    codes, scales, values = fp4((3, 6, 64), 16, 0x38)
    g = torch.tensor([1, 0.5, 0.25]).view(3, 1, 1)
    weights = load(named("fc", {"weight": codes, "weight_scale": scales.view(E4M3), "weight_scale_2": g}))
    assert torch.equal(values_of(weights["fc"]), values * g)


def test_gate_and_up_never_take_each_others_global_scale(load):
    (gate, gate_values), (up, up_values) = modelopt("e.0.gate", g=3.85e-5), modelopt("e.0.up", g=4.83e-5)
    weights = load(gate | up)
    assert torch.equal(values_of(weights.stack("e.*.gate", "e.*.up"))[0], torch.cat([gate_values, up_values]))
    with refused("'e.0.gate.weight' and 'e.0.up.weight' ... 4.83 ... Stack each by itself"):
        weights.stack("e.*.gate", "e.*.up", "e.*.up")
    assert torch.equal(values_of(weights.stack("e.*.gate"))[0], gate_values)
    assert torch.equal(values_of(weights.stack("e.*.up"))[0], up_values)


def test_packed_experts_may_have_a_global_scale_for_each_half(load):
    codes, scales, values = fp4((2, 6, 64), 16, 0x38)
    tensors = named("fc", {"weight": codes, "weight_scale": scales.view(E4M3)})
    g = torch.tensor([[0.5, 0.5], [2, 2]])
    assert torch.equal(values_of(load(tensors | {"fc.weight_scale_2": g})["fc"]), values * g[:, :1, None])
    apart = load(tensors | {"fc.weight_scale_2": g.T})["fc"]
    assert torch.equal(values_of(apart), values * g.T.repeat_interleave(3, 1)[..., None])


def test_what_cannot_be_stacked_is_named(load):
    tensors, _ = experts(modelopt, count=3)
    both = ("e.*.gate", "e.*.up")
    for gap in ("e.1.gate", "e.2.up"):
        with pytest.raises(KeyError, match=f"no quantised layer '{gap}'"):
            load({name: tensor for name, tensor in tensors.items() if not name.startswith(gap)}).stack(*both)
    with pytest.raises(ValueError, match=r"'e.2.up.weight'.* must hold \[128, 64\] values of nvfp4"):
        load(tensors | modelopt("e.2.up", 64)[0]).stack(*both)
    with pytest.raises(ValueError, match=r"'e.1.up.weight' has no input scale"):
        load(tensors | {"e.1.up.input_scale": None}).input_scale(*both)
    with pytest.raises(ValueError, match=r"one \* in each pattern"):
        load(tensors).stack("e.0.up")


BYTES = torch.zeros(6, 32, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("produce", "changes", "message"),
    [
        (modelopt, {"fc.weight": None}, "its weight is missing"),
        (modelopt, {"fc.weight_scale": None}, "its weight_scale is missing"),
        (modelopt, {"fc.weight_scale_2": None}, "its weight_scale_2 is missing"),
        (modelopt, {"fc.weight_global_scale": torch.ones(1)}, "'fc.weight_global_scale' ... no part of"),
        (modelopt, {"fc.weight_packed": BYTES}, "'fc.weight_packed' ... no part of"),
        (modelopt, {"fc.weight_scale": torch.ones(6, 4)}, "'fc.weight_scale' ... F32 [6, 4] ... F8_E4M3"),
        (modelopt, {"fc.weight_scale": torch.ones(4, 6).to(E4M3)}, "[4, 6] ... must be [6, 4]"),
        (modelopt, {"fc.weight_scale": torch.ones(6, 2).to(E4M3)}, "[6, 2] ... must be [6, 4]"),
        (modelopt, {"fc.weight_scale": torch.full((6, 4), torch.nan).to(E4M3)}, "24 of its scales are NaN"),
        (modelopt, {"fc.weight": BYTES[:, :30]}, "'fc.weight' ... K a multiple of 16"),
        (modelopt, {"fc.weight_scale_2": torch.ones(2)}, "'fc.weight_scale_2' ... must be one"),
        (modelopt, {"fc.pre_quant_scale": torch.ones(64)}, "'fc.pre_quant_scale' ... AWQ"),
        (modelopt, {"fc.svdquant_lora_a": torch.ones(2, 64)}, "'fc.svdquant_lora_a' ... no part of"),
        (modelopt, gpt_oss()[0], "'fc_blocks' ... no part of"),
        (compressed_nvfp4, {"fc.weight_packed": None}, "is missing ... 'fc.weight_global_scale' is F32 [1]"),
        (compressed_nvfp4, {"fc.weight_global_scale": None}, "its weight_global_scale is missing"),
        (compressed_nvfp4, {"fc.v_input.weight": torch.eye(64)}, "'fc.v_input.weight' ... no part of"),
        (compressed_nvfp4, {"fc.weight_g_idx": torch.arange(64)}, "'fc.weight_g_idx' ... reordering"),
        (compressed_nvfp4, {"fc.weight_shape": torch.tensor([6, 60])}, "holds [6, 60] ... [6, 64]"),
        (compressed_mxfp4, {"fc.weight_packed": BYTES.int()}, "'fc.weight_scale' ... INT4 it must be F32"),
        (compressed_mxfp4, {"fc.weight_scale": BYTES[:, :4]}, "'fc.weight_scale' ... [6, 2]"),
        (compressed_mxfp4, {"fc.weight_scale": BYTES[:, :2] + 255}, "12 of its scales are NaN"),
        (compressed_mxfp4, {"fc.weight_scale_2": torch.ones(1)}, "'fc.weight_scale_2' ... no part of"),
        (gpt_oss, {"fc_scales": None}, "its scales is missing"),
        (gpt_oss, {"fc_blocks": None}, "its blocks is missing"),
        (gpt_oss, {"fc_blocks": BYTES}, "'fc_blocks' ... K / 32, 16]"),
        (gpt_oss, {"fc_scales": torch.ones(3, 6, 3)}, "'fc_scales' ... must be U8"),
        (gpt_oss, {"fc_zeros": torch.ones(3, 6, 3)}, "'fc_zeros' ... no part of"),
        (block_fp8, {"fc.weight_scale_inv": None}, "its weight_scale_inv is missing"),
        (block_fp8, {"fc.weight_scale_inv": torch.ones(3, 4)}, "'fc.weight_scale_inv' ... must be [2, 2]"),
        (block_fp8, {"fc.weight_scale_inv": torch.full((2, 2), torch.inf)}, "4 of its scales are NaN or infinite"),
        (
            block_fp8,
            {"fc.weight_scale_inv": torch.ones(130, 7).to(E8M0)},
            "K = 200; in MXFP8 it must be a multiple of 32",
        ),
        (block_fp8, {"fc.weight_scale_inv": BYTES[:2, :2]}, "'fc.weight_scale_inv' ... U8 ... must be [130, 7]"),
        (coarse_fp8, {"fc.weight_scale": BYTES[0, 0]}, "'fc.weight_scale' ... bytes are read as MXFP8's"),
        (block_fp8, {"fc.weight_scale": torch.ones(1)}, "'fc.weight_scale' ... no part of"),
        (block_fp8, {"fc.weight": torch.ones(130, 200)}, "'fc.weight' ... must be F8_E4M3"),
        (coarse_fp8, {"fc.weight": BYTES.char()}, "INT8 ... 'fc.weight' is I8"),
        (coarse_fp8, {"fc.weight": BYTES.view(torch.float8_e4m3fnuz)}, "F8_E4M3FNUZ ... must be F8_E4M3"),
        (coarse_fp8, {"fc.weight_zero_point": torch.ones(1).to(E4M3)}, "'fc.weight_zero_point' ... no zero point"),
        (coarse_fp8, {"fc.weight": None, "fc.qweight": BYTES.int()}, "scales is missing, which GPTQ's INT4"),
    ],
)
def test_a_bad_layer_is_refused_when_it_is_looked_up_and_spoils_no_other(load, produce, changes, message):
    neighbour, values = modelopt("fc_2")
    weights = load(produce()[0] | changes | neighbour)
    assert list(weights) == ["fc", "fc_2"]
    with refused(message):
        weights["fc"]
    assert torch.equal(values_of(weights["fc_2"]), values)


def test_a_checkpoint_must_have_a_quantised_layer(load):
    with refused("none of the 1 tensors"):
        load({"fc.weight": torch.ones(2, 2)})


def test_shards_of_a_table_that_share_a_scale_spoil_no_expert(load):
    tensors, values = experts(block_fp8, count=2)
    table = {f"table.shard_{i}.weight": torch.ones(4, 16).to(E4M3) for i in range(2)}
    weights = load(tensors | table | {"table.weight_scale": torch.ones(1)})
    assert torch.equal(values_of(weights.stack("e.*.gate", "e.*.up")), values)
    with refused("'table.shard_0' ... is missing"):
        weights["table.shard_0"]


def test_a_zero_point_of_zero_and_a_true_shape_change_nothing(load):
    tensors, values = coarse_fp8(per_row=True)
    tensors |= {"fc.weight_zero_point": torch.zeros(6, 1).to(E4M3), "fc.weight_shape": torch.tensor([6, 200])}
    assert torch.equal(values_of(load(tensors)["fc"]), values)


@pytest.mark.parametrize("prefix", ["", "attn.in_proj_", "experts.w13_"])
def test_a_weight_that_is_no_modules_own_keeps_its_whole_name(load, prefix):
    tensors, values = modelopt()
    weights = load({prefix + name.removeprefix("fc."): tensor for name, tensor in tensors.items()})
    assert (list(weights), weights.input_scale(f"{prefix}weight")) == ([f"{prefix}weight"], 0.5)
    assert torch.equal(values_of(weights[f"{prefix}weight"]), values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.input_scale": torch.tensor(0.0)}, "'fc.input_scale' ... positive and finite"),
        ({"fc.input_scale": torch.ones(64)}, "'fc.input_scale' ... must be one"),
        ({"fc.input_global_scale": torch.ones(1)}, "ambiguous: 'fc.input_scale' and 'fc.input_global_scale'"),
        ({"fc.input_zero_point": torch.ones(1)}, "'fc.input_zero_point' ... no zero point"),
    ],
)
def test_a_bad_input_scale_does_not_spoil_its_weight(load, changes, message):
    tensors, values = modelopt()
    weights = load(tensors | changes)
    with refused(message):
        weights.input_scale("fc")
    assert torch.equal(values_of(weights["fc"]), values)


@pytest.mark.parametrize("value", [0, -1, torch.inf, torch.nan])
def test_a_global_scale_that_means_nothing_is_refused(load, value):
    weights = load(compressed_nvfp4()[0] | {"fc.weight_global_scale": torch.tensor([float(value)])})
    with pytest.raises(ValueError, match=r"'fc.weight_global_scale'.*positive and finite"):
        weights["fc"]


def test_an_unknown_name_gets_a_suggestion(load):
    with pytest.raises(KeyError, match=r"no quantised layer 'fc.weight'; the nearest is 'fc'"):
        load(modelopt()[0])["fc.weight"]


def test_get_does_not_search_for_a_suggestion(load, monkeypatch):
    weights = load(modelopt()[0])
    monkeypatch.setattr("plumb._checkpoint.reader.get_close_matches", None)
    assert (weights.get("norm"), weights.get("norm", 1), weights.get("fc").format) == (None, 1, "nvfp4")


def shard(folder):
    """Each of the layer's tensors gets a file of its own."""
    tensors, values = modelopt()
    homes = {name: f"{number}.safetensors" for number, name in enumerate(tensors)}
    for name, home in homes.items():
        save_file({name: tensors[name]}, folder / home)
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}), encoding="utf-8-sig")
    return values


def test_shards_are_found_by_their_index_or_their_folder(tmp_path):
    values = shard(tmp_path)
    save_file(modelopt()[0], tmp_path / "stray.safetensors")
    for path in (tmp_path, str(tmp_path / INDEX)):
        assert torch.equal(values_of(plumb.load_quantized(path)["fc"]), values)
    (tmp_path / INDEX).unlink()
    with pytest.raises(ValueError, match=r"is in both .* and .*stray.safetensors"):
        plumb.load_quantized(tmp_path)
    (tmp_path / "stray.safetensors").rename(tmp_path / "._stray.safetensors")
    assert torch.equal(values_of(plumb.load_quantized(tmp_path)["fc"]), values)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("0.safetensors", lambda data: data[:-1], "0.safetensors .* not a whole safetensors file"),
        ("0.safetensors", lambda data: data[:20], "0.safetensors .* not a whole safetensors file"),
        ("0.safetensors", lambda _: b"", r"0.safetensors \(0 bytes\) is not a whole"),
        (INDEX, lambda data: data[:-1], f"{INDEX} is not JSON"),
        (INDEX, lambda _: b"[]", f"{INDEX} must have a 'weight_map'"),
        (INDEX, lambda data: data.replace(b'"0.', b'"1.'), "puts 'fc.weight' in 1.safetensors, which lacks it"),
        (INDEX, lambda data: data.replace(b'"0.', b'"9.'), "there is no file .*9.safetensors"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, change, message):
    shard(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        plumb.load_quantized(tmp_path)


def test_a_tensor_that_the_index_leaves_out_still_counts(tmp_path):
    tensors, _ = modelopt()
    save_file(tensors | {"fc.pre_quant_scale": torch.ones(64)}, tmp_path / "0.safetensors")
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(tensors, "0.safetensors")}))
    with refused("'fc.pre_quant_scale'"):
        plumb.load_quantized(tmp_path)["fc"]


def test_a_folder_must_hold_one_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \*.safetensors file"):
        plumb.load_quantized(tmp_path)
    shard(tmp_path)
    (tmp_path / "other.safetensors.index.json").write_text("{}")
    with pytest.raises(ValueError, match="several indexes"):
        plumb.load_quantized(tmp_path)


@pytest.mark.parametrize("kept", [1, 0.5])
def test_what_was_loaded_does_not_follow_the_file(tmp_path, kept):
    (old, values), path = modelopt(), tmp_path / "m.safetensors"
    save_file(old, path)
    os.utime(path, (0, 0))  # The clock may not tick before the next write.
    weights = plumb.load_quantized(path)
    weight, stored = weights["fc"], weights.tensor("fc.weight")
    new = save(modelopt(g=4.0)[0])
    path.write_bytes(new[: int(kept * len(new))])
    assert torch.equal(values_of(weight), values)
    assert torch.equal(stored, old["fc.weight"])
    with refused("m.safetensors has changed since it was opened"):
        weights["fc"]


def test_a_file_that_is_replaced_or_deleted_is_still_read_as_it_was_opened(tmp_path):
    (old, values), path = modelopt(), tmp_path / "m.safetensors"
    save_file(old, path)
    weights = plumb.load_quantized(path)
    save_file(modelopt(g=4.0)[0], tmp_path / "new")
    (tmp_path / "new").replace(path)
    assert torch.equal(values_of(weights["fc"]), values)
    path.unlink()
    assert torch.equal(values_of(weights["fc"]), values)


def test_a_write_to_a_loaded_weight_does_not_reach_the_next(load):
    tensors, values = modelopt()
    weights = load(tensors)
    weights["fc"].data.zero_()
    assert torch.equal(values_of(weights["fc"]), values)


def test_tensors_may_lie_at_any_offset_of_the_file(tmp_path):
    tensors, values = block_fp8()
    data = save(tensors)
    length = int.from_bytes(data[:8], "little")
    odd = (length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :]
    (tmp_path / "m.safetensors").write_bytes(odd)
    assert torch.equal(values_of(plumb.load_quantized(tmp_path)["fc"]), values)
