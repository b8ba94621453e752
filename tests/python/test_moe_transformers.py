"""Whole models with `experts_implementation="plumb"`."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import transformers
from moe_cases import Case, faults, same_bits
from safetensors.torch import save_file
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
        experts.limit = 7 + 2**-6  # No BF16 equals it. At the limit, a clamp's slope depends on PyTorch's release.
        leaves = [arrays[key].bfloat16().to(dtype).requires_grad_() for key in ("x", "topk_weights")]
        y = experts(leaves[0], ids, leaves[1])
        return [y.detach(), *torch.autograd.grad(y, [*leaves, *experts.parameters()], leaves[0].detach())]

    runs = results("plumb", torch.bfloat16), results("eager", torch.bfloat16), results("eager", torch.float32)
    for ours, eager, exact in zip(*runs, strict=True):
        assert (ours - exact).norm() <= 1.5 * (eager - exact).norm()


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
