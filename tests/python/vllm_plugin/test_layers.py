"""Plumb under vLLM's own models, layers and weight loaders."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from loading import loaded
from safetensors.torch import load_file
from torch.nn import functional
from vllm import envs
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers import activation
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.quantization.utils.quant_utils import get_and_maybe_dequant_weights
from writers import EXPERTS, HIDDEN, KINDS, QWEN_FP8, TOP_K, compressed, write_gpt_oss, write_qwen

import plumb
from plumb._vllm.methods import gate_options

PRODUCED = Path(__file__).parents[1] / "checkpoints"
STACKS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def method_of(module):
    return type(getattr(module, "quant_method", None)).__name__


def tokens(hidden=HIDDEN):
    return torch.randn(9, hidden, generator=torch.Generator().manual_seed(1)).bfloat16().float()


def check_linear_layers(layer, values, rank=0, ranks=1):
    """Rows of the identity draw out the weights, even in FP8. Returns how many layers Plumb ran."""
    linears = {name: module for name, module in layer.named_modules() if method_of(module) == "PlumbLinearMethod"}
    for name, module in linears.items():
        parent, _, own = name.rpartition(".")

        def shard(suffix, parent=parent, own=own):
            stack = [values[f"{parent}.{part}.{suffix}"] for part in STACKS.get(own, [own])]
            return torch.cat([part.chunk(ranks, 0 if own in STACKS else 1)[rank].float() for part in stack])

        weight = shard("weight").T
        picked = torch.eye(len(weight), dtype=module.params_dtype, device=module.weight.device)[::13]
        expected = weight[::13] + (0 if module.bias is None else shard("bias"))
        error = (module(picked)[0].float().cpu() - expected).abs()
        # A GPU may round an INT4 weight to 16 bits before the bias is added.
        assert (error <= 2**-8 * weight[::13].abs() + 2**-7 * expected.abs() + 1e-6).all(), name
    return len(linears)


def routed(x, router, expert, count=EXPERTS):
    logits, ids = (x @ router.T).topk(TOP_K)
    results = torch.stack([expert(number) for number in range(count)], 1)
    return (results.take_along_dim(ids[..., None], 1) * logits.softmax(-1)[..., None]).sum(1)


def mlp(x, values, name):
    gate, up, down = (values[f"mlp.{name}.{part}_proj.weight"].float().T for part in ("gate", "up", "down"))
    return (functional.silu(x @ gate) * (x @ up)) @ down


def qwen_experts(x, values):
    shared = (x @ values["mlp.shared_expert_gate.weight"].T).sigmoid() * mlp(x, values, "shared_expert")
    return shared + routed(x, values["mlp.gate.weight"], lambda number: mlp(x, values, f"experts.{number}"))


def run_experts(layer, x, device, dtype=torch.bfloat16):
    assert method_of(layer.mlp.experts.routed_experts) == "PlumbExpertsMethod"
    return layer.mlp(x.to(device, dtype)).float().cpu()


def assert_near(found, expected, tolerance=2**-6):
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < tolerance


@pytest.mark.parametrize(
    ("kind", "ranks", "expert_parallel"),
    [*((kind, 2, False) for kind in KINDS), ("fp8_block", 1, False), ("awq", 1, False), ("modelopt_nvfp4", 2, True)],
)
def test_each_rank_has_its_shard_and_their_experts_add_up(tmp_path, device, kind, ranks, expert_parallel):
    values, x, total = write_qwen(tmp_path, KINDS[kind]), tokens(), 0
    for rank in range(ranks):
        with loaded(tmp_path, device, rank, ranks, expert_parallel) as layer:
            assert check_linear_layers(layer, values, rank, ranks) == (0 if kind == "bf16" else 4)
            total += run_experts(layer, x, device)
    assert_near(total, qwen_experts(x, values), 0.1 if "fp8" in kind else 2**-6)


@pytest.mark.parametrize("ranks", [1, 2])
def test_gpt_oss_whose_blocks_do_not_divide_among_the_ranks(tmp_path, device, ranks):
    values, x, total = write_gpt_oss(tmp_path, inner=96), 3 * tokens(), 0
    x = x.bfloat16().float()

    def expert(number):
        both = x @ values["gate_up_proj"][number].T + values["gate_up_proj_bias"][number]
        gate, up = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        inner = (up + 1) * gate * (1.702 * gate).sigmoid()
        return inner @ values["down_proj"][number].T + values["down_proj_bias"][number]

    for rank in range(ranks):
        with loaded(tmp_path, device, rank, ranks) as layer:
            total += run_experts(layer, x, device)
    assert_near(total, routed(x, values["router"], expert))


@pytest.mark.parametrize("name", ["ct_fp8_row", "ct_mxfp4", "ct_nvfp4", "modelopt_fp8_row", "modelopt_nvfp4"])
def test_what_the_real_producers_wrote(device, name):
    stored = load_file(PRODUCED / f"{name}.safetensors")
    values = {f"{key.removeprefix('model.layers.0.')}.weight": value for key, value in stored.items()}
    with loaded(PRODUCED / name, device) as layer:
        assert check_linear_layers(layer, values) == (1 if "nvfp4" in name else 3)
        if "nvfp4" in name:
            x, router = tokens(32), layer.mlp.gate.weight.float().cpu()
            expected = routed(x, router, lambda number: mlp(x, values, f"experts.{number}"), len(router))
            assert_near(run_experts(layer, x, device), expected)


def test_fp16(tmp_path, device):
    values, x = write_qwen(tmp_path, KINDS["gptq"]), tokens()
    with loaded(tmp_path, device, dtype="float16") as layer:
        assert check_linear_layers(layer, values) == 4
        assert_near(run_experts(layer, x, device, torch.float16), qwen_experts(x, values))


@pytest.mark.parametrize("kind", ["fp8_block", "ct_mxfp4", "modelopt_nvfp4", "awq"])
def test_a_linear_layer_compiles_once_for_every_token_count(tmp_path, device, kind):
    """vLLM drops the compiler's guards, so the graph must not depend on the count."""
    torch.compiler.reset()
    write_qwen(tmp_path, KINDS[kind])
    with loaded(tmp_path, device) as layer:
        linear = layer.self_attn.qkv_proj
        compiled = torch.compile(linear, fullgraph=True, dynamic=True)
        for count in (9, 2, 300):
            x = torch.randn(count, HIDDEN, dtype=torch.bfloat16, device=device)
            with torch.compiler.set_stance("default" if count == 9 else "fail_on_recompile"):
                assert torch.equal(compiled(x)[0], linear(x)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["bf16", "fp8_block", "modelopt_nvfp4", "awq"])
def test_a_cuda_graph_replays_with_other_tokens(tmp_path, kind):
    write_qwen(tmp_path, KINDS[kind])
    x, graph = tokens().to("cuda", torch.bfloat16), torch.cuda.CUDAGraph()
    with loaded(tmp_path, "cuda", rank=1, ranks=2, expert_parallel=True) as layer:

        def run():
            return layer.self_attn.qkv_proj(x)[0], layer.mlp(x)

        run()
        with torch.cuda.graph(graph):
            replayed = run()
        x.normal_()
        graph.replay()
        torch.testing.assert_close(replayed, run(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "limit", "alpha", "beta", "theirs"),
    [
        ("silu", 0.5, None, None, lambda: activation.SiluAndMulWithClamp(0.5)),
        ("swigluoai_uninterleave", 0.5, 1.7, 1.0, lambda: activation.SiluAndMulWithClamp(0.5, 1.7, 1.0)),
        ("swigluoai", None, None, None, activation.SwigluOAIAndMul),
        ("gelu_tanh", None, None, None, lambda: activation.GeluAndMul("tanh")),
        ("gelu", None, None, None, None),
        ("gelu_tanh", 0.5, None, None, None),
        ("silu", None, 1.7, None, None),
    ],
)
def test_an_activation_is_vllms_own_or_is_left_to_it(name, limit, alpha, beta, theirs):
    settings = {"swiglu_limit": limit, "swiglu_alpha": alpha, "swiglu_beta": beta}
    options = gate_options(SimpleNamespace(activation=MoEActivation(name), **settings))
    assert (options is None) == (theirs is None)
    if theirs is not None:
        x, ids = 4 * tokens(32), torch.zeros(9, 1, dtype=torch.int32)
        y = plumb.moe(x, ids, torch.ones(9, 1), torch.eye(32)[None], torch.eye(32, 16)[None], **options)
        with set_current_vllm_config(VllmConfig(device_config=DeviceConfig("cpu"))):
            torch.testing.assert_close(y[:, :16], theirs().forward_native(x))


def test_latent_attention_can_read_a_weight_back(tmp_path):
    values = write_qwen(tmp_path, KINDS["fp8_block"])
    with loaded(tmp_path, "cpu") as layer:
        found = get_and_maybe_dequant_weights(layer.self_attn.o_proj, torch.bfloat16)
    torch.testing.assert_close(found.float(), values["self_attn.o_proj.weight"], rtol=2**-7, atol=0)


def test_a_padded_slot_goes_to_no_expert(tmp_path):
    write_qwen(tmp_path, KINDS["ct_nvfp4"])
    with loaded(tmp_path, "cpu", rank=1, ranks=2, expert_parallel=True) as layer:
        ids = torch.tensor([[-1, -1], [0, 1], [0, EXPERTS - 1]], dtype=torch.int32)
        y = layer.mlp.experts.routed_experts.forward_modular(tokens()[:3].bfloat16(), torch.ones(3, 2), ids)
    assert y.any(1).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "settings",
    [
        QWEN_FP8 | {"weight_block_size": [64, 64]},
        compressed("FP8_DYNAMIC", "float-quantized", activations=False),
        compressed("W8A16", "pack-quantized"),
        compressed("W4A16", "pack-quantized", group_size=256),
        compressed("W8A8", "int-quantized"),
    ],
    ids=["other blocks", "FP8 beside 16 bits", "8-bit integers", "other groups", "INT8"],
)
def test_other_schemes_are_left_to_vllm_which_has_no_kernel_here(tmp_path, settings):
    write_qwen(tmp_path, KINDS["bf16"]._replace(settings=settings))
    with pytest.raises(ValueError, match="Failed to find a kernel"), loaded(tmp_path, "cpu"):
        pass


def test_a_layer_that_the_checkpoint_did_not_quantise_is_refused(tmp_path):
    def without_scales(n, k):
        parts, values = KINDS["modelopt_nvfp4"].weight(n, k)
        return {name: part for name, part in parts.items() if name != "weight_scale"}, values

    write_qwen(tmp_path, KINDS["modelopt_nvfp4"]._replace(weight=without_scales))
    with pytest.raises(ValueError, match="qkv_proj has scales that are NaN"), loaded(tmp_path, "cpu"):
        pass


def test_reloading_is_refused(tmp_path):
    write_qwen(tmp_path, KINDS["awq"])
    with loaded(tmp_path, "cpu") as layer, pytest.raises(NotImplementedError, match="cannot reload weights"):
        layer.self_attn.o_proj.quant_method.process_weights_after_loading(layer.self_attn.o_proj)


def test_the_switch_is_in_the_key_of_compiled_models():
    assert envs.compile_factors()["PLUMB_VLLM"] == plumb.__version__
