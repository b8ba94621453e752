"""Whole models under torch.compile, where layers that share their input run as one product."""

from collections import Counter

import pytest
import torch
from model_cases import TOKENS, error, logits, plain_model, tiny, tolerance, values_of

import plumb.nn
from plumb._nn import joint
from plumb._transformers.routers import QuickRouter, _top_k
from plumb.transformers import from_pretrained, quantize


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def products(monkeypatch):
    """The number of outputs of each product that a joint call runs."""
    widths = []
    monkeypatch.setattr(joint, "matmul", lambda x, w, **rest: widths.append(w.shape[1]) or plumb.matmul(x, w, **rest))
    return widths


def traced(module):
    """The module as it is traced, and the operators of Plumb that the trace holds."""
    operators = Counter()

    def backend(graph, _inputs):
        operators.update(node.target._opname for node in graph.graph.nodes if str(node.target).startswith("plumb."))
        return graph

    return torch.compile(module, backend=backend, fullgraph=True), operators


@pytest.mark.parametrize(
    ("kind", "format", "operators", "widths"),
    [
        ("qwen2", "nvfp4", {"joint_linear": 2, "matmul": 3}, [384, 256]),
        ("qwen3_moe", "int4", {"joint_linear": 1, "matmul": 3, "moe": 1}, [384]),
    ],
)
def test_a_model_is_one_graph_with_a_product_for_each_input(
    kind, format, operators, widths, device, products, tmp_path
):
    tiny(kind).save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, format=format, device_map=device)
    compiled, found = traced(model)
    assert error(logits(compiled), logits(model)) < 0.01
    assert (found, products) == (operators, widths)


@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen2_moe", "mixtral", "gpt_oss", "llama4_text", "longcat_flash"])
def test_a_compiled_router_chooses_the_same_experts_with_no_top_k(kind, device):
    model = quantize(tiny(kind, device), "int4")
    router = next(module for module in model.modules() if isinstance(module, QuickRouter))
    x = torch.randint(-2, 3, (9, 128), device=device).bfloat16()
    targets = []

    def backend(graph, _inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    with torch.no_grad():
        weight = next(router.parameters()).zero_()
        weight[:, : len(weight)] = torch.eye(len(weight))
        x[:, : len(weight)] = torch.rand(9, len(weight)).argsort() / 4  # No two logits are equal.
        found, expected = torch.compile(router, backend=backend, fullgraph=True)(x), router(x)
    for own, theirs in zip(found, expected, strict=True):  # Some routers leave their choices in any order.
        assert torch.equal(own.sort().values, theirs.sort().values)
    assert not any("topk" in target for target in targets)


@pytest.mark.parametrize("k", [1, 3, 7])
def test_ranking_gives_the_top_k_of_any_scores(k):
    special = torch.tensor([0, 1, 1, -2, -torch.inf, torch.nan])
    scores = special[torch.randint(6, (2, 50, 7), generator=torch.Generator().manual_seed(k))]
    expected = scores.sort(dim=-1, descending=True, stable=True)
    values, indices = _top_k(scores, k)
    torch.testing.assert_close(values, expected.values[..., :k], rtol=0, atol=0, equal_nan=True)
    assert torch.equal(indices, expected.indices[..., :k])


def test_a_plain_model_pairs_k_with_v_and_gate_with_up(device, products, tmp_path):
    tiny("qwen2", num_key_value_heads=1).save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, device_map=device)
    compiled, found = traced(model)
    assert error(logits(compiled), logits(model)) < 0.01
    assert (found, products) == ({"paired_linear": 2, "matmul": 4}, [])


@pytest.mark.parametrize(("starts", "single"), [((0, 4096), 0), ((4096, 0), 0), ((8, 8), 0), ((0, 4097), 2)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_pair_of_weights_may_lie_anywhere(starts, single, dtype, device, products):
    memory, x = (torch.randint(-2, 3, size, device=device).bfloat16() for size in ((8192,), (2, 3, 64)))
    pair = [memory[start : start + 40 * 64].view(40, 64) for start in starts]
    expected = (x.float() @ torch.cat(pair).float().T).to(dtype)
    assert torch.equal(torch.ops.plumb.paired_linear(x, *pair, dtype), expected)
    assert len(products) == single


def mlp_and_input(format, device, **settings):
    mlp = (
        quantize(tiny("llama", device, **{"hidden_size": 256, "mlp_bias": True} | settings), format).model.layers[0].mlp
    )
    return mlp, torch.randn(3, 256, device=device, dtype=torch.bfloat16)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_1x128", "fp8_128x128", "mxfp8", "mxfp4"])
@torch.no_grad()
def test_each_format_is_joined(format, device, products):
    mlp, x = mlp_and_input(format, device)
    assert error(traced(mlp)[0](x).float(), mlp(x).float()) < 0.02
    assert products == [256]


@pytest.mark.parametrize(("format", "inner"), [("fp8_tensor", 128), ("fp8_128x128", 64)])
@torch.no_grad()
def test_scales_that_would_span_two_layers_keep_them_apart(format, inner, products):
    mlp, x = mlp_and_input(format, "cpu", intermediate_size=inner)
    assert torch.equal(traced(mlp)[0](x), mlp(x))
    assert not products


@torch.no_grad()
def test_a_joint_product_follows_its_layers(device, products):
    mlp, x = mlp_and_input("nvfp4", device)
    compiled, _ = traced(mlp)

    def check(widths):
        products.clear()
        assert error(compiled(x).float(), mlp(x).float()) < 0.01
        assert products == widths

    check([256])
    mlp.up_proj.weight.mul_(3)  # Now its global scale is its own.
    check([256])
    mlp.up_proj.weight = plumb.quantize(-mlp.up_proj.weight, "nvfp4")
    check([128, 128])
    mlp.to(device)
    check([256])
    mlp.up_proj.weight = plumb.quantize(mlp.up_proj.weight.clone(), "int4")
    check([])


def test_training_is_not_joined(products):
    mlp, x = mlp_and_input("nvfp4", "cpu")
    compiled, expected = traced(mlp)[0], mlp
    x.requires_grad_()
    assert torch.equal(*(torch.autograd.grad(module(x).sum(), x)[0] for module in (compiled, expected)))
    assert not products


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "format"), [("qwen2", "nvfp4"), ("qwen3_moe", "fp8_128x128")])
def test_generate_compiles_a_static_cache_into_cuda_graphs(kind, format, products):
    model = quantize(tiny(kind, "cuda"), format)
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "return_dict_in_generate": True, "output_logits": True}
    result = model.generate(TOKENS.cuda(), cache_implementation="static", **options)
    expected = plain_model(model.config, values_of(model))(result.sequences[:, :-1].cpu()).logits[:, -12:]
    assert error(torch.stack(result.logits, 1).cpu(), expected.float()) < tolerance([format])
    assert 0 < products.count(384) < 6  # A replay runs no Python.
