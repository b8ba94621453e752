"""plumb.load_quantized, on small checkpoints that are written here by each producer's rules."""

import json
import re

import pytest
import torch
from safetensors.torch import save_file

import plumb

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
INDEX = "model.safetensors.index.json"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def load(tmp_path):
    def write_and_load(tensors, **options):
        save_file({name: value for name, value in tensors.items() if value is not None}, tmp_path / "m.safetensors")
        return plumb.load_quantized(tmp_path / "m.safetensors", **options)

    return write_and_load


def fp4(shape, block, lowest_scale):
    codes = torch.randint(16, shape)
    scales = torch.randint(lowest_scale, lowest_scale + 8, (*shape[:-1], shape[-1] // block)).byte()
    factors = scales.view(E4M3).float() if block == 16 else 2 ** (scales - 127.0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), scales, E2M1[codes] * factors.repeat_interleave(block, -1)


# Each producer gives a layer's tensors, and the values that they stand for.
def modelopt(name="fc", rows=6, g=0.25):
    codes, scales, values = fp4((rows, 64), 16, 0x38)
    parts = {"weight": codes, "weight_scale": scales.view(E4M3), "weight_scale_2": torch.tensor(g)}
    return named(name, parts | {"input_scale": torch.tensor(2 * g)}), values * g


def compressed_nvfp4(name="fc", rows=6, g=0.25):
    codes, scales, values = fp4((rows, 64), 16, 0x38)
    parts = {"weight_packed": codes, "weight_scale": scales.view(E4M3), "weight_global_scale": torch.tensor([1 / g])}
    return named(name, parts | {"input_global_scale": torch.tensor([0.5 / g])}), values * g


def compressed_mxfp4(name="fc", rows=6, g=None):
    codes, scales, values = fp4((rows, 64), 32, 123)
    return named(name, {"weight_packed": codes, "weight_scale": scales}), values


def gpt_oss(separator="_"):
    codes, scales, values = fp4((3, 6, 96), 32, 123)
    return {f"fc{separator}blocks": codes.view(3, 6, 3, 16), f"fc{separator}scales": scales}, values


def unpacked_mxfp4(code_type, suffix, scale_type):
    codes, scales, values = fp4((6, 64), 32, 123)
    return named("fc", {"weight": codes.view(code_type), suffix: scales.view(scale_type)}), values


def modelopt_fused(transposed):
    codes, scales, values = fp4((3, 32, 64), 16, 0x38)
    codes, scales = (part.mT.contiguous() if transposed else part for part in (codes, scales))
    return {"fc": codes, "fc_weight_scale": scales.view(E4M3), "fc_weight_scale_2": torch.tensor(0.5)}, values / 2


def modelopt_fused_fp8():
    codes = torch.randn(3, 6, 6).to(E4M3)
    return {"fc": codes, "fc_weight_scale": torch.tensor(0.5)}, codes.float() / 2


def modelopt_block_fp8():
    tensors, values = block_fp8(suffix="weight_scale")
    return tensors | {"fc.weight_scale": tensors["fc.weight_scale"].view(2, 1, 2, 1)}, values


def block_fp8(name="fc", rows=130, g=None, dtype=torch.float32, suffix="weight_scale_inv", height=128):
    codes, scales = torch.randn(rows, 200).to(E4M3), torch.rand(-(-rows // height), 2).to(dtype)
    factors = scales.float().repeat_interleave(height, 0).repeat_interleave(128, 1)[:rows, :200]
    return named(name, {"weight": codes, suffix: scales}), codes.float() * factors


def coarse_fp8(name="fc", rows=6, g=0.25, per_row=False, suffix="weight_scale"):
    codes, scales = torch.randn(rows, 200).to(E4M3), torch.rand(rows, 1) if per_row else torch.tensor(g)
    return named(name, {"weight": codes, suffix: scales}), codes.float() * scales


def named(layer, parts):
    return {f"{layer}.{part}": tensor for part, tensor in parts.items()}


def values_of(weight):
    return weight.dequantize(torch.float32).cpu()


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
    "ModelOpt FP8 experts": (modelopt_fused_fp8, "fp8_tensor"),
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
    weights = load(tensors | {"norm.weight": torch.ones(4), "fc.bias": torch.arange(6.0)}, device=device)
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


def test_what_cannot_be_stacked_is_named(load):
    tensors, _ = experts(modelopt, count=3)
    both = ("e.*.gate", "e.*.up")
    with pytest.raises(ValueError, match=r"'e.1.gate.weight' and 'e.1.up.weight'.* 0.5 and 3"):
        load(tensors | {"e.1.up.weight_scale_2": torch.tensor(3.0)}).stack(*both)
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
        (modelopt, {"fc.weight": None}, "'fc.weight' is missing"),
        (modelopt, {"fc.weight_scale": None}, "'fc.weight_scale' is missing"),
        (modelopt, {"fc.weight_scale_2": None}, "'fc.weight_scale_2' is missing"),
        (modelopt, {"fc.weight_global_scale": torch.ones(1)}, "'fc.weight_scale_2' and 'fc.weight_global_scale'"),
        (modelopt, {"fc.weight_packed": BYTES}, "'fc.weight' and 'fc.weight_packed'"),
        (modelopt, {"fc.input_global_scale": torch.ones(1)}, "'fc.input_global_scale' ... ambiguous"),
        (modelopt, {"fc.weight_scale": torch.ones(6, 4)}, "'fc.weight_scale' ... F32 [6, 4] ... F8_E4M3 [6, 4]"),
        (modelopt, {"fc.weight_scale": torch.ones(4, 6).to(E4M3)}, "[4, 6] ... F8_E4M3 [6, 4]"),
        (modelopt, {"fc.weight": BYTES[:, :30].clone()}, "'fc.weight' ... K a multiple of 16"),
        (modelopt, {"fc.weight_scale_2": torch.ones(2)}, "'fc.weight_scale_2' ... must be one"),
        (modelopt, {"fc.pre_quant_scale": torch.ones(64)}, "'fc.pre_quant_scale'"),
        (modelopt, gpt_oss()[0], "'fc' is ambiguous"),
        (compressed_nvfp4, {"fc.weight_packed": None}, "'fc.weight_packed' is missing"),
        (compressed_nvfp4, {"fc.weight_global_scale": None}, "'fc.weight_global_scale' is missing"),
        (compressed_mxfp4, {"fc.weight_packed": BYTES.int()}, "'fc.weight_packed' ... I32 ... must be U8"),
        (compressed_mxfp4, {"fc.weight_scale": BYTES[:, :4].clone()}, "'fc.weight_scale' ... [6, 2]"),
        (compressed_mxfp4, {"fc.weight_scale_2": torch.ones(1)}, "'fc.weight_scale_2' ... no global scale"),
        (gpt_oss, {"fc_scales": None}, "'fc_scales' is missing"),
        (gpt_oss, {"fc_blocks": None}, "'fc_blocks' is missing"),
        (gpt_oss, {"fc_blocks": BYTES}, "'fc_blocks' ... K / 32, 16]"),
        (gpt_oss, {"fc_scales": torch.ones(3, 6, 3)}, "'fc_scales' ... U8 ... [3, 6, 3]"),
        (block_fp8, {"fc.weight_scale_inv": None}, "'fc.weight_scale_inv' is missing"),
        (block_fp8, {"fc.weight_scale_inv": torch.ones(3, 4)}, "'fc.weight_scale_inv' ... 128 x 128 ... [2, 2]"),
        (block_fp8, {"fc.weight_scale_inv": torch.ones(130, 7).to(E8M0)}, "'fc.weight_scale_inv' ... [2, 2]"),
        (block_fp8, {"fc.weight_scale_inv": BYTES[:2, :2].clone()}, "'fc.weight_scale_inv' ... U8 ... must be F32"),
        (coarse_fp8, {"fc.weight": BYTES.char()}, "'fc.weight' ... I8 ... must be F8_E4M3"),
        (modelopt_fused_fp8, {"fc_weight_scale": torch.ones(3, 6)}, "'fc_weight_scale' ... ambiguous"),
        (block_fp8, {"fc.weight_scale": torch.ones(1)}, "'fc.weight_scale' and 'fc.weight_scale_inv'"),
        (block_fp8, {"fc.weight": torch.ones(130, 200)}, "'fc.weight' ... must be F8_E4M3"),
        (block_fp8, {"fc.weight": BYTES}, "'fc.weight_scale' is missing"),
        (block_fp8, {"fc.weight": torch.ones(2, 2), "fc.weight_scale_inv": None}, "none of the 1 tensors"),
    ],
)
def test_a_bad_checkpoint_is_refused_when_it_is_opened(load, produce, changes, message):
    with pytest.raises(ValueError, match=".*".join(map(re.escape, message.split(" ... ")))):
        load(produce()[0] | changes)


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
    monkeypatch.setattr("plumb._checkpoint.get_close_matches", None)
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


def test_a_folder_must_hold_one_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \*.safetensors file"):
        plumb.load_quantized(tmp_path)
    shard(tmp_path)
    (tmp_path / "other.safetensors.index.json").write_text("{}")
    with pytest.raises(ValueError, match="several indexes"):
        plumb.load_quantized(tmp_path)
