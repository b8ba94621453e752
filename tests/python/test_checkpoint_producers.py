"""plumb.load_quantized, on what the real producers wrote. checkpoints/make.py remakes those files."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from checkpoint_cases import E4M3, load, refused, values_of
from safetensors.torch import load_file
from transformers import FineGrainedFP8Config, Mxfp4Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import plumb

FOLDER = Path(__file__).parent / "checkpoints"
ROTATION = "transform_config ... online rotation"

# For each checkpoint: the formats of the layers that load, and the reason for each that does not, by its name's end.
EXPECTED = {
    "ct_nvfp4": ("nvfp4", {}),
    "ct_mxfp4": ("mxfp4", {}),
    "ct_gpt_oss_mxfp4": ("mxfp4", {}),
    "ct_qwen3_moe_fp8": ("fp8_row", {}),
    "ct_fp8_row": ("fp8_row", {}),
    "ct_fp8_block": ("fp8_128x128", {}),
    "ct_fp8_group_96": ("", {"down_proj": "blocks of 1 x 96"}),
    "ct_asymmetric": ("", {"proj": "sets symmetric to false"}),
    "ct_quip": ("", {"proj": ROTATION}),
    "ct_spinquant": ("fp8_row", {"down_proj": ROTATION}),
    "ct_mixed": ("nvfp4 mxfp8 int4", {}),
    "ct_w4a16": ("int4", {}),
    "ct_w4a16_asym": ("int4", {}),
    "gptq": ("int4", {}),
    "gptq_asym": ("int4", {}),
    "gptq_v2_rows": ("int4", {}),
    "gptq_desc_act": ("", {"up_proj": "g_idx ... desc_act"}),
    "gptq_llama": ("int4", {}),
    "gptq_qwen3_moe": ("int4", {}),
    "awq": ("int4", {}),
    "awq_llama": ("int4", {}),
    "awq_qwen3_moe": ("int4", {}),
    "modelopt_nvfp4": ("nvfp4", {}),
    "modelopt_nvfp4_by_32": ("nvfp4", {}),
    "modelopt_fp8_row": ("fp8_row", {}),
    "modelopt_fp8_block": ("fp8_128x128 fp8_tensor", {}),
    "modelopt_mixed": ("nvfp4 mxfp8", {}),
    "modelopt_gpt_oss_nvfp4": ("nvfp4", {}),
    "modelopt_gpt_oss_fp8": ("fp8_tensor", {}),
    "modelopt_gpt_oss_fp8_block": ("fp8_tensor", {("up_proj", "down_proj"): "mixes up the blocks' scales"}),
    "modelopt_gpt_oss_mxfp4": ("mxfp4", {("up_proj", "down_proj"): "N last ... run along N"}),
    "modelopt_llama4_fp8": ("fp8_tensor fp8_row", {}),
    "modelopt_swizzled": ("nvfp4", {}),
    "modelopt_swizzled_aligned": ("", {"0": "nvfp4_layout='modelopt' or 'modelopt_swizzled'"}),
    "modelopt_padded": ("nvfp4", {}),
    "modelopt_layerwise": ("", {"0": "nvfp4_layout='comfyui' or 'modelopt' or 'modelopt_swizzled'"}),
    "comfyui": ("nvfp4 fp8_tensor", {}),
    "comfyui_header": ("nvfp4 fp8_tensor", {}),
    "quark_fp8": ("fp8_tensor", {}),
    "quark_fp8_row": ("fp8_row", {}),
    "quark_mxfp4": ("mxfp4", {}),
    "quark_nvfp4": ("nvfp4", {}),
}


def producers_values(name):
    return {layer: values.float() for layer, values in load_file(FOLDER / f"{name}.safetensors").items()}


def assert_same_values(weight, values):
    """The producers round to BF16, some of them twice."""
    torch.testing.assert_close(values_of(weight), values, rtol=2**-7, atol=0)


def test_each_checkpoint_is_tested():
    assert {path.stem for path in FOLDER.glob("*.safetensors")} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_each_layer_has_its_producers_values_or_is_refused_by_name(name, device):
    weights, values = plumb.load_quantized(FOLDER / name, device=device), producers_values(name)
    formats, reasons = EXPECTED[name]
    unusable = {layer: reason for end, reason in reasons.items() for layer in weights if layer.endswith(end)}
    assert set(weights) == values.keys() | unusable.keys()
    assert set(unusable.values()) == set(reasons.values())
    for layer, reason in unusable.items():
        with refused(f"'{layer}' ... {reason}"):
            weights[layer]
    usable = {layer: weights[layer] for layer in weights if layer not in unusable}
    assert {weight.format for weight in usable.values()} == set(formats.split())
    for layer, weight in usable.items():
        assert_same_values(weight, values[layer])


@pytest.mark.parametrize(
    ("name", "layout"), [("modelopt_swizzled_aligned", "modelopt_swizzled"), ("modelopt_layerwise", "modelopt")]
)
def test_the_user_may_name_a_layout_that_the_file_leaves_open(name, layout):
    weights = plumb.load_quantized(FOLDER / name, nvfp4_layout=layout)
    assert_same_values(weights["fc.0"], producers_values(name)["fc.0"])


@pytest.mark.parametrize("name", ["modelopt_nvfp4", "modelopt_padded", "comfyui", "comfyui_header"])
def test_the_file_outranks_the_users_layout(name):
    weights = plumb.load_quantized(FOLDER / name, nvfp4_layout="modelopt_swizzled")
    for layer, values in producers_values(name).items():
        assert_same_values(weights[layer], values)


@pytest.mark.parametrize("name", ["modelopt_gpt_oss_fp8", "modelopt_gpt_oss_nvfp4", "modelopt_llama4_fp8"])
def test_experts_show_their_order_without_a_config(name, tmp_path):
    weights = plumb.load_quantized(shutil.copy(FOLDER / name / "model.safetensors", tmp_path))
    for layer, values in producers_values(name).items():
        assert_same_values(weights[layer], values)


@pytest.mark.parametrize("name", ["ct_nvfp4", "modelopt_nvfp4", "modelopt_gpt_oss_nvfp4", "modelopt_gpt_oss_fp8"])
def test_a_producers_experts_run_as_a_layer(name, device):
    weights, values = plumb.load_quantized(FOLDER / name, device=device), producers_values(name)
    experts = "model.layers.0.mlp.experts"
    if "gpt_oss" in name:
        gate_up, down = (weights[f"{experts}.{part}_proj"] for part in ("gate_up", "down"))
        dense = [values[f"{experts}.{part}_proj"] for part in ("gate_up", "down")]
    else:
        gate_up = weights.stack(f"{experts}.*.gate_proj", f"{experts}.*.up_proj")
        down = weights.stack(f"{experts}.*.down_proj")
        g, u, d = (torch.stack([values[f"{experts}.{e}.{p}_proj"] for e in (0, 1)]) for p in ("gate", "up", "down"))
        dense = [torch.cat([g, u], 1), d]
    x, ids = torch.randn(6, 32, generator=torch.Generator().manual_seed(0)).bfloat16(), torch.arange(6) % 2
    gate, up = (dense[0][ids] @ x.float()[..., None]).chunk(2, 1)
    expected = (dense[1][ids] @ (torch.nn.functional.silu(gate) * up))[..., 0]
    y = plumb.moe(x.to(device), ids[:, None].to(device), torch.ones(6, 1, device=device), gate_up, down)
    assert (y.cpu() - expected).norm() < (0.1 if "fp8" in name else 0.02) * expected.norm()


@pytest.mark.parametrize(
    ("block", "scale_fmt", "form"),
    [
        ((128, 128), "float", "fp8_128x128"),
        ((128, 128), "ue8m0", "fp8_128x128"),
        ((256, 256), "float", "fp8_128x128"),
        ((1, 128), "float", "fp8_1x128"),
        ((64, 256), "float", "fp8_1x128"),
        ((1, 32), "ue8m0", "mxfp8"),
        ((32, 32), "ue8m0", "mxfp8"),
        (None, "float", "fp8_tensor"),
    ],
)
def test_transformers_fp8(tmp_path, block, scale_fmt, form):
    torch.manual_seed(0)
    config = FineGrainedFP8Config("static", block, scale_fmt=scale_fmt)
    quantizer = SimpleNamespace(quantization_config=config)
    tensors = Fp8Quantize(quantizer).convert({"fc.weight": torch.randn(512, 512) * torch.rand(512, 1)})
    values = Fp8Dequantize(quantizer)._dequantize_one(*tensors.values(), torch.float32)
    tensors["fc.activation_scale"] = torch.tensor(0.25)
    weights = load(tmp_path, tensors, {"quantization_config": config.to_dict()})
    assert (weights["fc"].format, weights["fc"].data.dtype, weights.input_scale("fc")) == (form, E4M3, 0.25)
    assert torch.equal(values_of(weights["fc"]), values)


def test_transformers_mxfp4(tmp_path):
    torch.manual_seed(0)
    blocks, scales = torch.randint(256, (2, 64, 2, 16)).byte(), torch.randint(120, 130, (2, 64, 2)).byte()
    config = {"model_type": "gpt_oss", "quantization_config": Mxfp4Config().to_dict()}
    weights = load(tmp_path, {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}, config)
    n_last = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert torch.equal(values_of(weights["experts.down_proj"]), n_last.mT.cpu())
