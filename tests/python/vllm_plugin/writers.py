"""Random checkpoints in each producer's layout, large enough to shard, with their values. Plumb has no part in them."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from safetensors.torch import save_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = torch.float8_e4m3fn
HIDDEN, INNER, EXPERTS, TOP_K = 256, 256, 4, 2
ROUTERS = ["model.layers.0.mlp.gate", "model.layers.0.mlp.shared_expert_gate", "lm_head"]


def uneven(*shape, typical=2**-6):
    """Scales that BF16 holds, far enough apart that a misplaced one shows."""
    return (typical * 2 ** (2 * torch.rand(shape) - 1)).bfloat16().float()


def spread(scales, n, k):
    return scales.repeat_interleave(n // scales.shape[0], 0).repeat_interleave(k // scales.shape[1], 1)


def words(codes, order=range(8)):
    return (codes.unflatten(-1, (-1, 8))[..., list(order)] << 4 * torch.arange(8)).sum(-1).int()


def pairs(codes):
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte()


def unquantized(n, k):
    weight = (torch.randn(n, k) / 16).bfloat16()
    return {"weight": weight}, weight.float()


def fp8(n, k, blocks, name="weight_scale", shaped=lambda scales: scales, static=False):
    codes, scales = (4 * torch.randn(n, k)).to(E4M3), uneven(*blocks(n, k))
    inputs = {"input_scale": torch.tensor(0.1)} if static else {}
    return {"weight": codes, name: shaped(scales)} | inputs, codes.float() * spread(scales, n, k)


def nvfp4(n, k, modelopt=False, one_global_scale=False, static=True):
    codes, scales = torch.randint(16, (n, k)), uneven(n, k // 16, typical=8).to(E4M3)
    factor = torch.tensor(2**-8) if one_global_scale else 2.0 ** torch.randint(-10, -6, ())
    if modelopt:
        parts = {"weight": pairs(codes), "weight_scale_2": factor, "input_scale": torch.tensor(0.1)}
    else:
        parts = {"weight_packed": pairs(codes), "weight_global_scale": 1 / factor[None]}
        parts |= {"input_global_scale": torch.ones(1)} if static else {}
    return parts | {"weight_scale": scales}, E2M1[codes] * spread(scales.float(), n, k) * factor


def mxfp4(n, k):
    codes, exponents = torch.randint(16, (n, k)), torch.randint(-7, -4, (n, k // 32))
    parts = {"weight_packed": pairs(codes), "weight_scale": (exponents + 127).byte()}
    return parts, E2M1[codes] * spread(2.0**exponents, n, k)


def int4(n, k, layout, group=128, symmetric=True):
    codes, scales = torch.randint(16, (n, k)), uneven(n, k // group if group > 0 else 1).bfloat16()
    zeros = torch.full(scales.shape, 8) if symmetric else torch.randint(6, 11, scales.shape)
    if layout == "gptq":
        parts = {"qweight": words(codes).T, "qzeros": words(zeros.T - 1), "scales": scales.T}
    elif layout == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        parts = {"qweight": words(codes.T, order), "qzeros": words(zeros.T, order), "scales": scales.T}
    else:
        parts = {"weight_packed": words(codes), "weight_scale": scales, "weight_shape": torch.tensor([n, k])}
        parts |= {} if symmetric else {"weight_zero_point": words(zeros.T).T}
    return parts, (codes - spread(zeros, n, k)) * spread(scales.float(), n, k)


def compressed(preset, format, activations=True, **weights):
    scheme = preset_name_to_scheme(preset, ["Linear"]).model_dump(mode="json")
    scheme["weights"] |= weights
    scheme |= {} if activations else {"input_activations": None}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"all": scheme}, "ignore": ROUTERS}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ROUTERS}


class Kind(NamedTuple):
    settings: dict | None
    weight: Callable
    """From N and K, the stored tensors by their suffixes, and the values."""


by_blocks = partial(fp8, blocks=lambda n, k: (n // 128, k // 128))
by_rows = partial(fp8, blocks=lambda n, k: (n, 1))
by_tensors = partial(fp8, blocks=lambda n, k: (1, 1), shaped=torch.squeeze, static=True)
FP8 = {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ROUTERS}
QWEN_FP8 = FP8 | {"activation_scheme": "dynamic", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "desc_act": False, "sym": True}
GPTQ["modules_in_block_to_quantize"] = ["self_attn", "mlp.experts", "mlp.shared_expert."]
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "modules_to_not_convert": ROUTERS}
KINDS = {
    "bf16": Kind(None, unquantized),
    "fp8_block": Kind(QWEN_FP8, partial(by_blocks, name="weight_scale_inv")),
    "fp8_tensor": Kind(FP8, by_tensors),
    "ct_fp8_block": Kind(compressed("FP8_BLOCK", "float-quantized"), by_blocks),
    "ct_fp8_row": Kind(compressed("FP8_DYNAMIC", "float-quantized"), by_rows),
    "ct_nvfp4": Kind(compressed("NVFP4", "nvfp4-pack-quantized"), partial(nvfp4, one_global_scale=True)),
    "ct_nvfp4a16": Kind(compressed("NVFP4A16", "nvfp4-pack-quantized"), partial(nvfp4, static=False)),
    "ct_mxfp4": Kind(compressed("MXFP4", "mxfp4-pack-quantized"), mxfp4),
    "ct_mxfp4a16": Kind(compressed("MXFP4A16", "mxfp4-pack-quantized"), mxfp4),
    "ct_int4": Kind(compressed("W4A16", "pack-quantized", group_size=32), partial(int4, layout="ct", group=32)),
    "ct_int4_asym": Kind(compressed("W4A16_ASYM", "pack-quantized"), partial(int4, layout="ct", symmetric=False)),
    "modelopt_fp8": Kind(modelopt("FP8"), by_tensors),
    "modelopt_nvfp4": Kind(modelopt("NVFP4"), partial(nvfp4, modelopt=True)),
    "gptq": Kind(GPTQ, partial(int4, layout="gptq", group=64)),
    "gptq_rows": Kind(GPTQ | {"group_size": -1}, partial(int4, layout="gptq", group=-1)),
    "awq": Kind(AWQ, partial(int4, layout="awq", symmetric=False)),
}


def save(folder, architecture, settings, layer, **sizes):
    """`layer` has the tensors of the one decoder layer, but for its norms."""
    norms = ("model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm")
    tensors = {f"model.layers.0.{name}": tensor.contiguous() for name, tensor in layer.items()}
    tensors |= {f"{name}.weight": torch.ones(HIDDEN) for name in norms}
    tensors |= {f"{name}.weight": torch.ones(8, HIDDEN) for name in ("model.embed_tokens", "lm_head")}
    save_file(tensors, folder / "model.safetensors")
    sizes |= {"hidden_size": HIDDEN, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    sizes |= {"vocab_size": 8, "num_hidden_layers": 1, "num_experts_per_tok": TOP_K}
    config = {"architectures": [architecture], **sizes} | ({"quantization_config": settings} if settings else {})
    (folder / "config.json").write_text(json.dumps(config))


def write_qwen(folder, kind):
    """Qwen3-MoE with every kind of layer: stacked ones of unequal widths with a bias, experts, and a shared expert."""
    torch.manual_seed(0)
    shapes = {"self_attn.q_proj": (512, HIDDEN), "self_attn.k_proj": (256, HIDDEN), "self_attn.v_proj": (256, HIDDEN)}
    shapes["self_attn.o_proj"] = (HIDDEN, 512)
    for expert in ("shared_expert", *(f"experts.{number}" for number in range(EXPERTS))):
        shapes |= {f"mlp.{expert}.{name}_proj": (INNER, HIDDEN) for name in ("gate", "up")}
        shapes[f"mlp.{expert}.down_proj"] = (HIDDEN, INNER)
    values = {
        "mlp.gate.weight": unquantized(EXPERTS, HIDDEN)[1],
        "mlp.shared_expert_gate.weight": unquantized(1, HIDDEN)[1],
    }
    values |= {f"{name}.bias": unquantized(1, shapes[name][0])[1][0] for name in list(shapes)[:3]}
    layer = {name: tensor.bfloat16() for name, tensor in values.items()}
    for name, shape in shapes.items():
        parts, values[f"{name}.weight"] = kind.weight(*shape)
        layer |= {f"{name}.{suffix}": part for suffix, part in parts.items()}
    sizes = {"moe_intermediate_size": INNER, "shared_expert_intermediate_size": INNER, "num_experts": EXPERTS}
    layer |= {f"self_attn.{name}_norm.weight": torch.ones(64) for name in "qk"}
    options = {"model_type": "qwen3_moe", "norm_topk_prob": True, "attention_bias": True}
    save(folder, "Qwen3MoeForCausalLM", kind.settings, layer, **options, **sizes)
    return values


def write_gpt_oss(folder, inner):
    """As OpenAI stores it: experts in MXFP4, with biases, and with gate and up interleaved."""
    torch.manual_seed(0)
    layer, values = {"self_attn.sinks": torch.zeros(8)}, {}
    shapes = {f"self_attn.{name}_proj": (256, HIDDEN) for name in "kv"} | {"self_attn.q_proj": (512, HIDDEN)}
    for name, (n, k) in (shapes | {"self_attn.o_proj": (HIDDEN, 512), "mlp.router": (EXPERTS, HIDDEN)}).items():
        layer |= {f"{name}.weight": unquantized(n, k)[1], f"{name}.bias": torch.zeros(n)}
    for name, (n, k) in {"gate_up_proj": (2 * inner, HIDDEN), "down_proj": (HIDDEN, inner)}.items():
        parts, weights = mxfp4(EXPERTS * n, k)
        values[name], values[f"{name}_bias"] = weights.view(EXPERTS, n, k), 16 * unquantized(EXPERTS, n)[1]
        layer[f"mlp.experts.{name}_blocks"] = parts["weight_packed"].view(EXPERTS, n, -1, 16)
        layer[f"mlp.experts.{name}_scales"] = parts["weight_scale"].view(EXPERTS, n, -1)
        layer[f"mlp.experts.{name}_bias"] = values[f"{name}_bias"].bfloat16()
    sizes = {"intermediate_size": inner, "num_local_experts": EXPERTS}
    save(folder, "GptOssForCausalLM", {"quant_method": "mxfp4"}, layer, model_type="gpt_oss", **sizes)
    return values | {"router": layer["mlp.router.weight"]}
