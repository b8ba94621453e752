"""Remakes the checkpoints in this folder with their real producers, on the CPU.

    pip install -r requirements.txt    # into an environment of its own
    python make.py [NAME...]

NAME/ is what the producer wrote. NAME.safetensors holds each layer's values [..., N, K], from the producer's own
dequantisation and rounded to BF16. Plumb has no part in either.
"""

import copy
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import transformers
from safetensors.torch import load_file, save_file

Values = dict[str, torch.Tensor]
HERE = Path(__file__).parent
NOT_QUANTISED = ["lm_head", "re:.*mlp.gate$", "re:.*[qkv]_proj$"]


def uneven(*shape: int) -> torch.Tensor:
    """Magnitudes differ between rows and between blocks, so that a misplaced scale shows."""
    rows, blocks = torch.rand(*shape[:-1], 1), torch.rand(-(-shape[-1] // 16)).repeat_interleave(16)[: shape[-1]]
    return 0.02 * torch.randn(shape) * (2 * rows + 2 * blocks).exp()


def with_uneven_weights(model: Any) -> Any:
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data.copy_(uneven(*parameter.shape))
    return model.eval()


def language_model(kind: str, hidden: int = 32, inner: int = 64, heads: int = 1) -> Any:
    experts = {"num_local_experts": 2, "num_experts_per_tok": 2}
    extra = {
        "llama": {},
        "qwen3_moe": experts | {"moe_intermediate_size": inner},
        "gpt_oss": experts,
        "llama4_text": experts | {"intermediate_size_mlp": inner},
    }
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": 1, "vocab_size": 8, "head_dim": 32}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    attention = {"num_attention_heads": heads, "num_key_value_heads": heads}
    config = transformers.AutoConfig.for_model(kind, **sizes, **tokens, **attention, **extra[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.config.architectures = [type(model).__name__]
    return with_uneven_weights(model)


def checked(values: Values, originals: Values, error: float = 0.2) -> Values:
    """Shows that the order [..., N, K] is the model's."""
    for name in values.keys() & originals.keys():
        assert (values[name] - originals[name]).norm() < error * originals[name].norm(), name
    return values


def weights_of(model: Any) -> Values:
    n_last = model.config.get("model_type") if isinstance(model.config, dict) else model.config.model_type
    return {
        name.removesuffix(".weight"): (x.mT if x.ndim == 3 and n_last in ("gpt_oss", "llama4_text") else x).float()
        for name, x in copy.deepcopy(model.state_dict()).items()
    }


def llm_compressor(out: Path, kind: str, schemes: dict[str, Any], rotation: str = "", **sizes: int) -> Values:
    """`schemes` has a preset's name or the weights' arguments, for each target."""
    from compressed_tensors.compressors.base import decompress_module
    from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform import QuIPModifier, SpinQuantModifier

    groups = {
        f"group_{number}": preset_name_to_scheme(scheme, [target])
        if isinstance(scheme, str)
        else QuantizationScheme(targets=[target], weights=scheme)
        for number, (target, scheme) in enumerate(schemes.items())
    }
    hadamard = {"transform_block_size": 32, "transform_type": "hadamard"}
    rotations = {
        "": [],
        "quip": [QuIPModifier(rotations=["v"], **hadamard)],
        "spinquant": [SpinQuantModifier(rotations=["R1", "R2", "R4"], **hadamard)],
    }
    with tempfile.TemporaryDirectory() as folder:
        language_model(kind, **sizes).save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        recipe = [*rotations[rotation], QuantizationModifier(config_groups=groups, ignore=NOT_QUANTISED)]
        oneshot(model=model, recipe=recipe, pipeline="datafree", processor=MagicMock())
        model.save_pretrained(out, save_compressed=True, max_shard_size="12KB")
    layers = {name: module for name, module in model.named_modules() if hasattr(module, "quantization_scheme")}
    for module in layers.values():
        decompress_module(module)
    return {name: module.weight.data for name, module in layers.items()}


def modelopt_values(tensors: Values) -> Values:
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, MXFP8QTensor, NVFP4QTensor

    values = {}
    for stem in (name.removesuffix("_scale") for name in tensors if name.endswith("weight_scale")):
        name = stem[: -len(".weight")]
        codes, scales = tensors.get(stem, tensors.get(name)), tensors[f"{stem}_scale"]
        n_last = codes.ndim == 3
        if f"{stem}_scale_2" in tensors:
            codes, scales = (codes.mT, scales.mT) if n_last else (codes, scales)
            shape = (*codes.shape[:-1], 2 * codes.shape[-1])
            values[name] = NVFP4QTensor(shape, torch.float32, codes.contiguous()).dequantize(
                scale=scales, double_scale=tensors[f"{stem}_scale_2"], block_sizes={-1: shape[-1] // scales.shape[-1]}
            )
            continue
        if codes.dtype == torch.uint8:
            found = MXFP4QTensor(None, torch.float32, codes).dequantize(scale=scales, block_sizes={-1: 32})
        elif scales.dtype == torch.uint8:
            found = MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)
        elif scales.ndim == 5:  # Experts' blocks, which it cannot read back.
            continue
        elif scales.ndim == 4:
            fp8 = FP8QTensor(codes.shape, torch.float32, codes)
            found = fp8.dequantize(scale=scales[:, 0, :, 0], block_sizes={-1: 128, -2: 128})
        else:
            scales = scales.reshape(-1, *[1] * (codes.ndim - 1))
            found = FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)
        values[name] = found.mT if n_last else found
    return values


def modelopt_config(name: str, *skipped: str) -> Any:
    import modelopt.torch.quantization as mtq

    config = copy.deepcopy(getattr(mtq, f"{name}_CFG"))
    config["quant_cfg"] += [{"quantizer_name": pattern, "enable": False} for pattern in skipped]
    return config


def modelopt(out: Path, kind: str, algorithm: str, attention: str = "", **sizes: int) -> Values:
    """`attention` is a second algorithm, for the output projection."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = language_model(kind, **sizes)
    originals, config = weights_of(model), modelopt_config(algorithm, "*[qkv]_proj*")
    if attention:
        (entry,) = (
            one for one in modelopt_config(attention)["quant_cfg"] if one["quantizer_name"] == "*weight_quantizer"
        )
        config["quant_cfg"].append(entry | {"quantizer_name": "*o_proj.weight_quantizer"})
        config["quant_cfg"].append({"quantizer_name": "*o_proj.input_quantizer", "enable": False})
    mtq.quantize(model, config, lambda model: model(torch.randint(8, (2, 16))))
    export_hf_checkpoint(model, export_dir=out)
    return checked(modelopt_values(load_file(out / "model.safetensors")), originals)


def modelopt_diffusion(out: Path, rows: tuple[int, ...], **options: Any) -> Values:
    import diffusers
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    class Layers(diffusers.ModelMixin, diffusers.ConfigMixin):
        @diffusers.configuration_utils.register_to_config
        def __init__(self) -> None:
            super().__init__()
            self.fc = torch.nn.ModuleList(torch.nn.Linear(128, n, bias=False) for n in rows)

    model = with_uneven_weights(Layers().to(torch.bfloat16))
    originals, x = weights_of(model), torch.randn(4, 128, dtype=torch.bfloat16)
    mtq.quantize(model, modelopt_config("NVFP4_DEFAULT"), lambda model: [fc(x) for fc in model.fc])
    export_hf_checkpoint(model, export_dir=out, **options)
    return checked(modelopt_values(model.state_dict()), originals)  # The model keeps its scales unswizzled.


def comfy_kitchen(out: Path, in_header: bool) -> Values:
    """comfy-kitchen makes the tensors. The marks are written here, in the two ways that ComfyUI reads."""
    from comfy_kitchen.tensor import QuantizedTensor

    layers = {"aligned": ("nvfp4", 128, 128), "ragged": ("nvfp4", 48, 80), "fp8": ("float8_e4m3fn", 16, 32)}
    tensors, values, marks = {}, {}, {}
    for name, (form, *shape) in layers.items():
        layout = "TensorCoreNVFP4Layout" if form == "nvfp4" else "TensorCoreFP8Layout"
        weight = QuantizedTensor.from_float(uneven(*shape), layout)
        tensors |= weight.state_dict(f"{name}.weight")
        values[name], marks[name] = weight.dequantize(), {"format": form}
        if not in_header:
            tensors[f"{name}.comfy_quant"] = torch.tensor(list(json.dumps(marks[name]).encode()), dtype=torch.uint8)
    header = {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": marks})} if in_header else None
    out.mkdir()
    save_file(tensors, out / "model.safetensors", header)
    return values


def quark(out: Path, scheme: str, **sizes: int) -> Values:
    from quark.torch import LLMTemplate, ModelQuantizer, export_safetensors

    model = language_model("llama", **sizes)
    originals, batches = weights_of(model), torch.utils.data.DataLoader(torch.randint(8, (2, 16)))
    config = LLMTemplate.get("llama").get_config(scheme, exclude_layers=["lm_head", "*q_proj", "*k_proj", "*v_proj"])
    quantizer = ModelQuantizer(config)
    model = quantizer.freeze(quantizer.quantize_model(model, batches))
    layers = {name: module for name, module in model.named_modules() if getattr(module, "weight_quantizer", None)}
    values = {name: module.get_quant_weight(module.weight).detach().clone() for name, module in layers.items()}
    export_safetensors(model, out)
    return checked(values, originals)


def save_layers(out: Path, layers: dict[str, Any], config: dict[str, Any]) -> None:
    """Under the names, and beside the settings, that the producer gives a whole model's layers."""
    tensors, settings = {}, {}
    if out.exists():  # The rest of the model is there.
        tensors, settings = load_file(out / "model.safetensors"), json.loads((out / "config.json").read_text())
        tensors = {name: x.clone() for name, x in tensors.items() if name.removesuffix(".weight") not in layers}
    out.mkdir(exist_ok=True)
    tensors |= {f"{name}.{part}": x.contiguous() for name in layers for part, x in layers[name].state_dict().items()}
    save_file(tensors, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(settings | {"quantization_config": config}, indent=2) + "\n")


def layers_of_model(out: Path, kind: str) -> dict[str, Any]:
    """Saves a model in FP16, and returns the layers of that file which are to be quantised."""
    language_model(kind, hidden=64, inner=32).half().save_pretrained(out)
    layers = {}
    for name, weight in load_file(out / "model.safetensors").items():
        if name.endswith("_proj.weight"):
            layer = layers[name.removesuffix(".weight")] = torch.nn.Linear(*weight.shape[::-1], bias=False)
            layer.weight.data = weight.clone()
    return layers


def half_layers() -> dict[str, Any]:
    """The last has a row of each sign, whose zero points lie at the ends of their range."""
    layers = {f"experts.{number}.up_proj": torch.nn.Linear(256, 32, bias=False) for number in range(2)}
    for layer in layers.values():
        layer.weight.data = uneven(32, 256).half()
    layer.weight.data[2], layer.weight.data[5] = layer.weight.data[2].abs(), -layer.weight.data[5].abs()
    return layers


def gptqmodel(out: Path, kind: str = "", **options: Any) -> Values:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import GPTQ, QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    config, values = QuantizeConfig(bits=4, offload_to_disk=False, **options), {}
    layers = layers_of_model(out, kind) if kind else half_layers()
    originals = {name: layer.weight.data.float() for name, layer in layers.items()}
    for name, layer in layers.items():
        n, k = layer.weight.shape
        method, x = GPTQ(layer, config), (torch.randn(1, 512, k) * torch.rand(k)).half()
        method.quantizer.configure(perchannel=True)
        method.add_batch(x, None)
        layer.weight.data, scales, zeros, g_idx, *_ = method.quantize()
        packed = layers[name] = TorchLinear(4, config.group_size, config.sym, config.desc_act, k, n)
        packed.pack_original(layer, scales, zeros, g_idx)
        packed.post_init()
        values[name] = packed.dequantize_weight().T
        if config.format == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
    save_layers(out, layers, config.to_dict())
    return checked(values, originals, 0.5)


def autoawq(out: Path, group_size: int, kind: str = "") -> Values:
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    config, values = AwqConfig(q_group_size=group_size), {}
    layers = layers_of_model(out, kind) if kind else half_layers()
    originals = {name: layer.weight.data.float() for name, layer in layers.items()}
    quantizer = SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    for name, layer in layers.items():
        layer.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(quantizer, layer.weight.data)
        packed = layers[name] = WQLinear_GEMM.from_linear(layer, 4, group_size, False, scales.T, zeros.T)
        values[name] = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, group_size).T
    save_layers(out, layers, config.to_transformers_dict())
    return checked(values, originals)


def int4(**arguments: Any) -> dict[str, Any]:
    return {"num_bits": 4, "type": "int", **arguments}


def fp8(**arguments: Any) -> dict[str, Any]:
    return {"Linear": {"num_bits": 8, "type": "float", **arguments}}


MIXED = {"re:.*(gate|up)_proj": "NVFP4A16", "re:.*down_proj": "MXFP8A16", "re:.*o_proj": "W4A16"}
W4A16 = {"re:.*(gate|up)_proj": int4(group_size=32), "re:.*down_proj": int4(strategy="channel")}
W4A16_ASYM = {"re:.*down_proj": "W4A16_ASYM", "re:.*up_proj": int4(group_size=32, symmetric=False)}
MAKERS: dict[str, Callable[[Path], Values]] = {
    "ct_nvfp4": partial(llm_compressor, kind="qwen3_moe", schemes={"Linear": "NVFP4A16"}, inner=32),
    "ct_mxfp4": partial(llm_compressor, kind="llama", schemes={"Linear": "MXFP4A16"}),
    "ct_gpt_oss_mxfp4": partial(llm_compressor, kind="gpt_oss", schemes={"Linear": "MXFP4A16"}, inner=32),
    "ct_qwen3_moe_fp8": partial(llm_compressor, kind="qwen3_moe", schemes={"Linear": "FP8_DYNAMIC"}, inner=32),
    "ct_fp8_row": partial(llm_compressor, kind="llama", schemes={"Linear": "FP8_DYNAMIC"}),
    "ct_fp8_block": partial(llm_compressor, kind="llama", schemes={"re:.*(down|up)_proj": "FP8_BLOCK"}, inner=160),
    "ct_fp8_group_96": partial(
        llm_compressor, kind="llama", schemes={"re:.*down_proj": fp8(group_size=96)["Linear"]}, inner=192
    ),
    "ct_asymmetric": partial(llm_compressor, kind="llama", schemes=fp8(strategy="channel", symmetric=False), inner=32),
    "ct_quip": partial(llm_compressor, kind="llama", schemes={"Linear": "NVFP4A16"}, rotation="quip", inner=32),
    "ct_spinquant": partial(llm_compressor, kind="llama", schemes={"Linear": "FP8_DYNAMIC"}, rotation="spinquant"),
    "ct_mixed": partial(llm_compressor, kind="llama", schemes=MIXED, heads=4),
    "ct_w4a16": partial(llm_compressor, kind="qwen3_moe", schemes=W4A16, hidden=64, inner=32),
    "ct_w4a16_asym": partial(llm_compressor, kind="llama", schemes=W4A16_ASYM, hidden=64, inner=256),
    "gptq": partial(gptqmodel, group_size=128, sym=True, desc_act=False),
    "gptq_asym": partial(gptqmodel, group_size=32, sym=False, desc_act=False),
    "gptq_v2_rows": partial(
        gptqmodel, group_size=-1, sym=False, desc_act=False, act_group_aware=False, format="gptq_v2"
    ),
    "gptq_desc_act": partial(gptqmodel, group_size=64, sym=True, desc_act=True, act_group_aware=False),
    "gptq_llama": partial(gptqmodel, kind="llama", group_size=32, sym=True, desc_act=False),
    "gptq_qwen3_moe": partial(gptqmodel, kind="qwen3_moe", group_size=32, sym=False, desc_act=False),
    "awq": partial(autoawq, group_size=64),
    "awq_llama": partial(autoawq, group_size=32, kind="llama"),
    "awq_qwen3_moe": partial(autoawq, group_size=32, kind="qwen3_moe"),
    "modelopt_nvfp4": partial(modelopt, kind="qwen3_moe", algorithm="NVFP4_DEFAULT", inner=32),
    "modelopt_nvfp4_by_32": partial(modelopt, kind="llama", algorithm="W4A8_NVFP4_FP8"),
    "modelopt_fp8_row": partial(modelopt, kind="llama", algorithm="FP8_PER_CHANNEL_PER_TOKEN"),
    "modelopt_fp8_block": partial(modelopt, kind="llama", algorithm="FP8_2D_BLOCKWISE_WEIGHT_ONLY", inner=144),
    "modelopt_mixed": partial(modelopt, kind="llama", algorithm="NVFP4_DEFAULT", attention="MXFP8_DEFAULT"),
    "modelopt_gpt_oss_nvfp4": partial(modelopt, kind="gpt_oss", algorithm="NVFP4_DEFAULT", inner=32),
    "modelopt_gpt_oss_fp8": partial(modelopt, kind="gpt_oss", algorithm="FP8_DEFAULT", inner=32),
    "modelopt_gpt_oss_fp8_block": partial(modelopt, kind="gpt_oss", algorithm="FP8_2D_BLOCKWISE_WEIGHT_ONLY", inner=32),
    "modelopt_gpt_oss_mxfp4": partial(modelopt, kind="gpt_oss", algorithm="MXFP4_DEFAULT", inner=32),
    "modelopt_llama4_fp8": partial(modelopt, kind="llama4_text", algorithm="FP8_PER_CHANNEL_PER_TOKEN", inner=48),
    "modelopt_swizzled": partial(modelopt_diffusion, rows=(128, 16), enable_swizzle_layout=True),
    "modelopt_swizzled_aligned": partial(modelopt_diffusion, rows=(128,), enable_swizzle_layout=True),
    "modelopt_padded": partial(modelopt_diffusion, rows=(128, 16), padding_strategy="row"),
    "modelopt_layerwise": partial(modelopt_diffusion, rows=(128,), enable_layerwise_quant_metadata=True),
    "comfyui": partial(comfy_kitchen, in_header=False),
    "comfyui_header": partial(comfy_kitchen, in_header=True),
    "quark_fp8": partial(quark, scheme="fp8"),
    "quark_fp8_row": partial(quark, scheme="ptpc_fp8"),
    "quark_mxfp4": partial(quark, scheme="mxfp4"),
    "quark_nvfp4": partial(quark, scheme="nvfp4"),
}


def remake(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        torch.manual_seed(0)
        made = Path(scratch) / name
        values = MAKERS[name](made)
        shutil.rmtree(HERE / name, ignore_errors=True)
        shutil.copytree(made, HERE / name, ignore=shutil.ignore_patterns("generation_config.json", "*.yaml", "*.txt"))
    save_file({layer: x.to(torch.bfloat16).contiguous() for layer, x in values.items()}, HERE / f"{name}.safetensors")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MAKERS:
        remake(wanted)
