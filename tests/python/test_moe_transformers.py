import copy
import importlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from moe_cases import Case, faults, reference, same_bits
from safetensors.torch import save_file
from transformers.activations import ACT2FN
from transformers.integrations import finegrained_fp8
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, _default_apply_gate, grouped_mm_experts_forward
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import plumb.transformers
from examples.python import expert_parallel

VOCABULARY = 64
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
}
MODELS = {
    "qwen3_moe": {"num_experts": 6, "moe_intermediate_size": 64},
    "mixtral": {"num_local_experts": 4, "intermediate_size": 40},
    "gpt_oss": {"num_local_experts": 4, "intermediate_size": 32},
}


def build(name, implementation, device, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **COMMON | MODELS[name] | changes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation, attn_implementation="eager"
    )
    for key, parameter in model.named_parameters():
        if key.endswith("_proj_bias"):
            torch.nn.init.normal_(parameter, std=5 if "gate_up" in key else 0.1)  # Some values reach the clamp.
    return model.to(device)


def counting(device, step=0, rows=8):
    """Each row counts from its own start by its own stride, which a model can learn."""
    start, stride = torch.randint(VOCABULARY, (2, rows, 1), generator=torch.Generator().manual_seed(step))
    return ((start + (1 + stride % 3) * torch.arange(24)) % VOCABULARY).to(device)


@pytest.fixture
def fused_calls(monkeypatch):
    calls = []

    def counted(*arrays, **options):
        calls.append(options)
        return plumb.moe(*arrays, **options)

    monkeypatch.setattr(plumb.transformers, "moe", counted)
    return calls


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_follow_eager(name, device, fused_calls):
    def results(implementation):
        model, tokens = build(name, implementation, device), counting(device)
        output = model(tokens, labels=tokens)
        output.loss.backward()
        return {"logits": output.logits.detach()} | {key: value.grad for key, value in model.named_parameters()}

    assert not faults(results("plumb"), results("eager"), 1e-3)
    assert len(fused_calls) == COMMON["num_hidden_layers"]


@pytest.mark.parametrize("name", MODELS)
def test_bf16_experts_are_as_accurate_as_eager(name, device):
    """Layer by layer, since a rounding in one would change the routing of the next."""
    arrays = Case(tokens=301, top_k=2, hidden=64).draw(device)
    ids = torch.rand(301, 4, device=device).argsort()[:, :2]

    def results(implementation, dtype):
        experts = build(name, implementation, device).bfloat16().to(dtype).model.layers[0].mlp.experts
        leaves = [arrays[key].bfloat16().to(dtype).requires_grad_() for key in ("x", "topk_weights")]
        y = experts(leaves[0], ids, leaves[1])
        return [y.detach(), *torch.autograd.grad(y, [*leaves, *experts.parameters()], leaves[0].detach())]

    runs = results("plumb", torch.bfloat16), results("eager", torch.bfloat16), results("eager", torch.float32)
    for ours, eager, exact in zip(*runs, strict=True):
        assert (ours - exact).norm() <= 1.5 * (eager - exact).norm()


def experts_with(gate, arrays, act="silu", **attributes):
    module = type("Experts", (SimpleNamespace,), {"_apply_gate": gate})(
        gate_up_proj=arrays["gate_up"],
        up_proj=arrays["gate_up"][:, ::2].contiguous(),
        down_proj=arrays["down"],
        gate_up_proj_bias=arrays["gate_up_bias"],
        up_proj_bias=arrays["gate_up_bias"][:, ::2],
        down_proj_bias=arrays["down_bias"],
        num_experts=len(arrays["down"]),
        act_fn=ACT2FN[act],
        has_gate=True,
        has_bias=True,
        is_transposed=False,
        alpha=1.3,
        limit=0.9,
        swiglu_alpha=1.7,
        swiglu_limit=1.1,
    )
    vars(module).update(attributes)
    return module


def gate_of(model, experts):
    return getattr(importlib.import_module(f"transformers.models.{model}.modeling_{model}"), experts)._apply_gate


class GptOssExperts:
    def _apply_gate(self, gate_up):
        return gate_up[:, ::2].tanh() * gate_up[:, 1::2]


GATES = {
    "gelu_tanh": (_default_apply_gate, {"act": "gelu_pytorch_tanh"}, True),
    "gelu_new": (_default_apply_gate, {"act": "gelu_new"}, True),
    "swish": (_default_apply_gate, {"act": "swish"}, True),
    "gpt_oss": (("gpt_oss", "GptOssExperts"), {}, True),
    "privacy_filter": (("openai_privacy_filter", "OpenAIPrivacyFilterExperts"), {}, True),
    "minimax": (("minimax_m3_vl", "MiniMaxM3VLExperts"), {}, True),
    "deepseek_v4": (("deepseek_v4", "DeepseekV4Experts"), {}, True),
    "hy_v4": (("hy_v4", "HYV4Experts"), {}, True),
    "glm5_next": (("glm5_next", "Glm5NextTextExperts"), {}, True),
    "fp8_alpha": (finegrained_fp8.FP8Experts._apply_gate, {}, True),
    "fp8_limit": (finegrained_fp8.FP8Experts._apply_gate, {"swiglu_alpha": None}, True),
    "exact_gelu": (_default_apply_gate, {"act": "gelu"}, False),
    "step3p7": (("step3p7", "Step3p7Experts"), {}, False),
    "a_namesake": (GptOssExperts._apply_gate, {}, False),
    "replaced": (_default_apply_gate, {"_apply_gate": GptOssExperts()._apply_gate}, False),
    "no_gate": (_default_apply_gate, {"act": "relu2", "has_gate": False}, False),
}


@pytest.mark.parametrize("name", GATES)
def test_each_gate_function(name, fused_calls):
    gate, attributes, fused = GATES[name]

    def results(forward):
        arrays = Case(dtype=torch.float32, biased=True).draw("cpu")
        ids = arrays.pop("topk_ids").clamp(0, 5)  # transformers knows only one id that is out of range.
        leaves = [array.requires_grad_() for array in arrays.values()]
        module = experts_with(gate if callable(gate) else gate_of(*gate), arrays, **attributes)
        y = forward(module, arrays["x"], ids, arrays["topk_weights"])
        return dict(zip(["y", *arrays], [y, *torch.autograd.grad(y.square().sum(), leaves)], strict=True))

    assert not faults(results(ALL_EXPERTS_FUNCTIONS["plumb"]), results(grouped_mm_experts_forward), 1e-4)
    assert len(fused_calls) == fused


def test_experts_compile_whole(device):
    experts = build("gpt_oss", "plumb", device).bfloat16().model.layers[0].mlp.experts
    inputs = list(Case(hidden=64).draw(device).values())[:3]
    assert torch.equal(torch.compile(experts, fullgraph=True, backend="aot_eager")(*inputs), experts(*inputs))


def test_an_fp8_checkpoint(device, tmp_path, monkeypatch, fused_calls):
    """Only the experts are FP8 here: transformers downloads the kernels of its other FP8 layers."""
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_hidden_layers": 1, "initializer_range": 0.05}
    decoded = build("qwen3_moe", "eager", "cpu", **sizes).bfloat16()
    tensors = {key: value for key, value in decoded.state_dict().items() if ".experts." not in key}
    prefix = "model.layers.0.mlp.experts"
    experts = decoded.get_submodule(prefix).requires_grad_(False)
    for index, (gate_up, down) in enumerate(zip(experts.gate_up_proj, experts.down_proj, strict=True)):
        for name, weight in zip(("gate", "up", "down"), (*gate_up.chunk(2), down), strict=True):
            weight[:, :128] *= 1 + index / 2
            stored = plumb.quantize(weight, "fp8_128x128")
            weight.copy_(stored.dequantize())
            tensors[f"{prefix}.{index}.{name}_proj.weight"] = stored.data.contiguous()
            tensors[f"{prefix}.{index}.{name}_proj.weight_scale_inv"] = stored.scales.contiguous()
    config = copy.deepcopy(decoded.config)
    plain = [key for key, module in decoded.named_modules() if isinstance(module, torch.nn.Linear)]
    config.quantization_config = {
        "quant_method": "fp8",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": plain,
    }
    config.save_pretrained(tmp_path)
    save_file(tensors, tmp_path / "model.safetensors")

    # It would ask for accelerate, and without a GPU decode the weights.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.bfloat16, experts_implementation="plumb", attn_implementation="eager"
    )
    assert model.get_submodule(prefix).down_proj.dtype == torch.float8_e4m3fn
    decoded.model.rotary_emb = model.model.rotary_emb  # In FP32 for both, or the routing would differ.
    found, expected = (one.to(device)(counting(device)).logits.float() for one in (model, decoded))
    assert (found - expected).norm() / expected.norm() < 0.07
    assert len(fused_calls) == 1


@pytest.mark.parametrize(("block", "inner"), [(None, 96), ((128, 128), 32), ((64, 256), 128), ("fp4", 96)], ids=str)
def test_the_other_forms_of_quantised_experts(block, inner):
    case = Case(hidden=384, inner=inner)
    config = SimpleNamespace(hidden_size=384, num_experts=5, intermediate_size=inner, hidden_act="silu")
    config.expert_dtype = "fp4" if block == "fp4" else "fp8"
    module = finegrained_fp8.FP8Experts(config, None if block == "fp4" else block, scale_fmt="ue8m0")
    arrays = case.draw("cpu")
    for name in ("gate_up", "down"):
        codes, scales = getattr(module, f"{name}_proj"), getattr(module, f"{name}_proj_scale_inv")
        codes.data = torch.randint(-128, 128, codes.shape).to(codes.dtype)
        scales.data = (2.0 ** torch.randint(-12, -8, scales.shape)).to(scales.dtype)
        values = finegrained_fp8.Fp8Dequantize(None)._unpack_fp4(codes) if block == "fp4" else codes.float()
        height = values.shape[1] // scales.shape[1]
        width = {None: values.shape[2], "fp4": 32}.get(block) or block[1]
        spread = scales.float().repeat_interleave(height, 1).repeat_interleave(width, 2)
        arrays[name] = values * spread[..., : values.shape[2]]
    y, want = (
        finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS["plumb"](module, *list(arrays.values())[:3]),
        reference(**arrays),
    )
    assert (y - want).norm() / want.norm() < 0.07


def fp8_experts(inner, act="silu"):
    config = SimpleNamespace(hidden_size=128, num_experts=5, intermediate_size=inner, hidden_act=act)
    module = finegrained_fp8.FP8Experts(config, (128, 128))
    for name, parameter in module.named_parameters():
        parameter.data = (torch.rand if name.endswith("_inv") else torch.randn)(parameter.shape).to(parameter.dtype)
    return module


def test_gate_and_up_that_end_within_a_block_keep_their_own_scales():
    arrays, module = Case(hidden=128, inner=192).draw("cpu"), fp8_experts(192)
    scales = torch.tensor([1, 2**-4, 2**-3, 2**-1])
    module.gate_up_proj_scale_inv.data = scales[:, None].repeat(5, 1, 1)
    module.down_proj_scale_inv.data.fill_(1)
    arrays["gate_up"] = module.gate_up_proj.float() * scales.repeat_interleave(torch.tensor([128, 64] * 2))[:, None]
    arrays["down"] = module.down_proj.float()
    y, want = ALL_EXPERTS_FUNCTIONS["plumb"](module, *list(arrays.values())[:3]), reference(**arrays)
    assert (y - want).norm() / want.norm() < 0.07
    module.gate_up_proj_scale_inv.data = torch.ones(5, 6, 1)
    with pytest.raises(ValueError, match="do not fit 384 rows in blocks of 128"):
        ALL_EXPERTS_FUNCTIONS["plumb"](module, *list(arrays.values())[:3])


@pytest.mark.parametrize("act", ["silu", "gelu"], ids=["fused", "unfused"])
def test_fp8_experts_that_are_not_frozen_say_that_they_have_no_gradient(act):
    x, ids, weights, *_ = Case(hidden=128).draw("cpu").values()
    y = ALL_EXPERTS_FUNCTIONS["plumb"](fp8_experts(128, act), x, ids, weights)
    with pytest.raises(NotImplementedError, match=r"quantised.* has no gradient"):
        y.sum().backward()


@pytest.mark.parametrize(("device", "steps"), [("cpu", 20), pytest.param("cuda", 200, marks=pytest.mark.gpu)])
def test_training_follows_eager_and_repeats_its_bits(device, steps):
    def train(implementation):
        model = build("qwen3_moe", implementation, device, num_hidden_layers=1, num_experts=4)
        optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3, fused=True), []
        for step in range(steps):
            tokens = counting(device, step, rows=24 if device == "cuda" else 4)
            with torch.autocast(device, torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return {"losses": torch.stack(losses), **model.state_dict()}

    first, second, eager = train("plumb"), train("plumb"), train("eager")
    ours, theirs = (run["losses"].view(-1, 10).mean(1).tolist() for run in (first, eager))
    print(f"mean losses of each 10 steps: {ours} beside eager's {theirs}")
    assert same_bits(first, second)
    assert ours == pytest.approx(theirs, rel=0.05)
    assert ours[-1] < (0.2 if steps == 200 else 0.95) * ours[0]


def test_two_expert_parallel_ranks_agree_with_one_process():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", expert_parallel.__file__],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("on cpu agrees with one process") == 2
