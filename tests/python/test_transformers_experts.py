"""The forms that a module of experts takes in transformers."""

import importlib
import importlib.util
import inspect
import runpy
from types import SimpleNamespace

import moe_cases
import pytest
import torch
from moe_cases import Case, combined, faults, reference
from transformers.activations import ACT2FN
from transformers.integrations import finegrained_fp8
from transformers.integrations.moe import (
    ALL_EXPERTS_FUNCTIONS,
    _default_apply_gate,
    grouped_mm_experts_forward,
    use_experts_implementation,
)

import plumb.transformers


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
        has_post_expert_norm=False,
        is_transposed=False,
        _is_expert_parallel=True,
        gate_softcap=None,
        limit_after_act=False,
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


def with_a_later_setting(self, gate_up):
    return _default_apply_gate(self, gate_up) * (self.gain or 1)


with_a_later_setting.__module__ = _default_apply_gate.__module__
with_a_later_setting.__qualname__ = _default_apply_gate.__qualname__
FP8_GATE = finegrained_fp8.FP8Experts._apply_gate
GATES = {
    "gelu_tanh": (_default_apply_gate, {"act": "gelu_pytorch_tanh"}, True),
    "gelu_new": (_default_apply_gate, {"act": "gelu_new"}, True),
    "swish": (_default_apply_gate, {"act": "swish"}, True),
    "gpt_oss": (("gpt_oss", "GptOssExperts"), {}, True),
    "privacy_filter": (("openai_privacy_filter", "OpenAIPrivacyFilterExperts"), {}, True),
    "minimax": (("minimax_m3_vl", "MiniMaxM3VLExperts"), {}, True),
    "deepseek_v4": (("deepseek_v4", "DeepseekV4Experts"), {}, True),
    "hy_v4": (("hy_v4", "HYV4Experts"), {}, True),
    "hy_v4_vl": (("hy_v4_vl", "HYV4VLExperts"), {}, True),
    "glm5_next": (("glm5_next", "Glm5NextTextExperts"), {}, True),
    "fp8_alpha": (FP8_GATE, {"limit": 1.1}, True),
    "fp8_limit": (FP8_GATE, {"swiglu_alpha": None}, True),
    "later_setting_off": (with_a_later_setting, {"gain": None}, True),
    "later_setting_on": (with_a_later_setting, {"gain": 2.0}, False),
    "exact_gelu": (_default_apply_gate, {"act": "gelu"}, False),
    "step3p7": (("step3p7", "Step3p7Experts"), {}, False),
    "a_namesake": (GptOssExperts._apply_gate, {}, False),
    "replaced": (_default_apply_gate, {"_apply_gate": GptOssExperts()._apply_gate}, False),
    "no_gate": (_default_apply_gate, {"act": "relu2", "has_gate": False}, False),
}


@pytest.mark.parametrize("name", GATES)
def test_each_gate_function(name, fused_calls):
    gate, attributes, fused = GATES[name]
    if name == "hy_v4_vl" and importlib.util.find_spec("transformers.models.hy_v4_vl") is None:
        pytest.skip("this transformers is older than the model")

    def results(forward):
        arrays = Case(dtype=torch.float32, biased=True).draw("cpu")
        ids = arrays.pop("topk_ids").clamp(0, 5)  # transformers knows only one id that is out of range.
        leaves = [array.requires_grad_() for array in arrays.values()]
        module = experts_with(gate if callable(gate) else gate_of(*gate), arrays, **attributes)
        y = forward(module, arrays["x"], ids, arrays["topk_weights"])
        return dict(zip(["y", *arrays], [y, *torch.autograd.grad(y.square().sum(), leaves)], strict=True))

    assert not faults(results(ALL_EXPERTS_FUNCTIONS["plumb"]), results(grouped_mm_experts_forward), 1e-4)
    assert len(fused_calls) == fused


@pytest.mark.parametrize(
    "settings",
    [
        {"swiglu_alpha": 1.7, "swiglu_limit": 0.9},
        {"swiglu_limit": 0.9, "limit_after_act": True},
        {"mlp_gate_softcap": 0.5, "mlp_up_softcap": 0.7},
    ],
    ids=lambda settings: "+".join(settings),
)
def test_fp8_experts_follow_their_configuration(settings):
    arrays, module = Case(hidden=128, inner=128).draw("cpu"), fp8_experts(128, **settings)
    module.gate_up_proj_scale_inv.data.fill_(0.1)
    module.down_proj_scale_inv.data.fill_(1)
    x, ids, weights, *_ = arrays.values()
    rows = module._apply_gate(x.float() @ module.gate_up_proj.float().mT * 0.1) @ module.down_proj.float().mT
    want = combined(rows, ids, weights)
    assert (ALL_EXPERTS_FUNCTIONS["plumb"](module, x, ids, weights) - want).norm() / want.norm() < 0.07


@pytest.mark.parametrize("shared", [False, True], ids=["since 5.26", "before"])
def test_a_norm_comes_between_each_expert_and_its_routing_weight(device, shared):
    arrays = Case(dtype=torch.float32, biased=True).draw(device)
    gains = torch.arange(1.0, 6, device=device)[:, None]

    def norm(rows, experts):
        return torch.nn.functional.rms_norm(rows, rows.shape[-1:]) * gains[2 if shared else experts]

    def ours(x, topk_ids, topk_weights, **weights):
        method = {"post_expert_norm": lambda rows: norm(rows, None)} if shared else {"_apply_post_expert_norm": norm}
        module = experts_with(_default_apply_gate, weights, has_post_expert_norm=True, **method)
        return ALL_EXPERTS_FUNCTIONS["plumb"](module, x, topk_ids, topk_weights)

    def plain(x, topk_ids, topk_weights, gate_up, down, gate_up_bias, down_bias):
        rows = moe_cases.gate(x @ gate_up.mT + gate_up_bias[:, None]) @ down.mT + down_bias[:, None]
        return combined(norm(rows, torch.arange(5, device=device)[:, None]), topk_ids, topk_weights)

    assert not faults(moe_cases.results(ours, arrays), moe_cases.results(plain, arrays), 1e-4)


def test_an_option_from_a_later_release_is_refused(monkeypatch):
    monkeypatch.setitem(use_experts_implementation.__kwdefaults__, "has_shortcut", False)
    for registry in (ALL_EXPERTS_FUNCTIONS, finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS):
        monkeypatch.setitem(registry._global_mapping, "plumb", None)
    runpy.run_path(plumb._transformers.forward.__file__)
    arrays = Case(biased=True).draw("cpu")
    forward, inputs = ALL_EXPERTS_FUNCTIONS["plumb"], list(arrays.values())[:3]
    without = forward(experts_with(_default_apply_gate, arrays, has_shortcut=False), *inputs)
    assert torch.equal(without, plumb.moe(**arrays))
    with pytest.raises(NotImplementedError, match="Experts sets has_shortcut"):
        forward(experts_with(_default_apply_gate, arrays, has_shortcut=True), *inputs)


@pytest.mark.parametrize(
    ("block", "inner"), [(None, 96), ((128, 128), 32), ((64, 256), 128), ((1, 32), 96), ("fp4", 96)], ids=str
)
@pytest.mark.parametrize("scale_type", [torch.float8_e8m0fnu, torch.uint8], ids=str)
def test_the_other_forms_of_quantised_experts(block, inner, scale_type):
    case = Case(hidden=384, inner=inner)
    config = SimpleNamespace(hidden_size=384, num_experts=5, intermediate_size=inner, hidden_act="silu")
    config.expert_dtype = "fp4" if block == "fp4" else "fp8"
    takes_dtype = "expert_dtype" in inspect.signature(finegrained_fp8.FP8Experts).parameters
    options = {"expert_dtype": config.expert_dtype} if takes_dtype else {}
    module = finegrained_fp8.FP8Experts(config, None if block == "fp4" else block, scale_fmt="ue8m0", **options)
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
        setattr(module, f"{name}_proj_scale_inv", torch.nn.Parameter(scales.detach().view(scale_type), False))
    y, want = (
        finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS["plumb"](module, *list(arrays.values())[:3]),
        reference(**arrays),
    )
    assert (y - want).norm() / want.norm() < 0.07


def fp8_experts(inner, act="silu", **settings):
    config = SimpleNamespace(hidden_size=128, num_experts=5, intermediate_size=inner, hidden_act=act, **settings)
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
