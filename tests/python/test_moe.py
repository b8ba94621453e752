from functools import partial
from typing import get_args

import ml_dtypes
import pytest
import torch
from moe_cases import ARRAYS, GPT_OSS, TOLERANCES, Case, check, faults, reference, results, same_bits
from test_autograd import LAZY_LOSSES, assert_follows_the_plain_gradient

import plumb
from plumb._base.formats import Format

F16, F32 = torch.float16, torch.float32

SMALL = [
    Case(),
    Case(tokens=1, top_k=8, experts=16, hidden=64, inner=64),
    Case(tokens=1, top_k=1, experts=1, hidden=1, inner=1, biased=True, dtype=F32),
    Case(tokens=20, top_k=10, hidden=72, inner=24, dtype=F16, options={"gate_order": "up_first"}),
    Case(biased=True, layout="transposed", options=GPT_OSS),
    Case(hidden=37, inner=11, biased=True, options=GPT_OSS),
    Case(tokens=6, top_k=2, biased=True, layout="strided", dtype=F16, options={"gate_order": "up_first"}),
    Case(hidden=131, inner=133, biased=True, dtype=F32, options={"activation": "geglu_tanh", "alpha": 0.8}),
    Case(tokens=600, top_k=2, experts=7, hidden=16, inner=8, dtype=F32, layout="strided", options=GPT_OSS),
    Case(tokens=5, experts=9, hidden=35, inner=21, biased=True, layout="transposed"),  # Scratch fits down's gradient.
    Case(tokens=1, top_k=1, experts=1, hidden=37, inner=8, biased=True),
    Case(tokens=70, hidden=37, inner=72, biased=True, layout="strided", options={"gate_order": "up_first"}),
    Case(tokens=0, biased=True),
    Case(top_k=0, biased=True),
]
LARGE = [
    Case(tokens=128, top_k=8, experts=40, hidden=256, inner=128),  # The most slots that one launch sorts.
    Case(tokens=205, top_k=5, experts=4, hidden=2112, inner=320),
    Case(tokens=900, top_k=4, experts=6, hidden=256, inner=192, dtype=F16, options={"gate_order": "up_first"}),
    Case(tokens=900, top_k=4, experts=6, hidden=320, inner=320, biased=True, layout="transposed", options=GPT_OSS),
    Case(tokens=900, top_k=4, experts=6, hidden=352, inner=320, biased=True, layout="transposed", options=GPT_OSS),
    Case(tokens=900, top_k=4, experts=6, hidden=256, inner=832, dtype=F16),  # Too wide to gather in the product.
    Case(tokens=901, top_k=4, experts=6, hidden=200, inner=72, biased=True, options=GPT_OSS),
    Case(tokens=700, top_k=2, experts=4, hidden=136, inner=104, biased=True, options={"activation": "geglu_tanh"}),
    Case(tokens=700, top_k=2, experts=4, hidden=531, inner=267, biased=True),
    Case(tokens=8501, top_k=8, experts=300, hidden=16, inner=8),  # The scan takes three turns.
    Case(tokens=40, top_k=4, experts=3000, hidden=16, inner=8),
]


@pytest.mark.parametrize("case", SMALL, ids=str)
def test_result_and_gradients(case, device):
    check(case, device)


@pytest.mark.gpu
@pytest.mark.parametrize("case", LARGE, ids=str)
def test_large_result_and_gradients(case):
    check(case, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "form", [{}, {"dtype": F16, "layout": "transposed", "options": GPT_OSS}], ids=["halves", "oss"]
)
def test_tokens_read_in_place_give_the_bits_of_a_copy(form):
    """Expert e has e rows, so every width of tile is met. Only a copy can take tokens off the 16-byte grid."""
    experts = torch.arange(320, device="cuda")
    ids = torch.cat([experts.repeat_interleave(experts), experts[:8] + 320])
    case = Case(tokens=len(ids), top_k=1, experts=320, hidden=576, inner=72, biased=True, **form)
    arrays = case.draw("cuda")
    arrays["topk_ids"] = ids[torch.randperm(len(ids))][:, None]
    arrays["x"][arrays["topk_ids"][:, 0] >= 320] = torch.nan

    def with_tokens_at(column):
        x = torch.full((case.tokens, 600), torch.nan, dtype=case.dtype, device="cuda")[:, column : column + 576]
        return plumb.moe(**arrays | {"x": x.copy_(arrays["x"])}, **case.options)

    assert torch.equal(with_tokens_at(8), with_tokens_at(1))


def off_the_grid(array):
    return array.new_empty(array.numel() + 1)[1:].view_as(array).copy_(array)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "form", [{}, {"dtype": F16, "layout": "transposed", "options": GPT_OSS}], ids=["halves", "oss"]
)
def test_gradients_of_tokens_read_in_place_have_the_bits_of_a_copy(form):
    """Expert e has 5 e rows, so a group ends at every place in a step of K. Tokens without an expert are NaN."""
    experts = torch.arange(128, device="cuda")
    ids = torch.cat([experts[:8] + 128, experts.repeat_interleave(5 * experts)])
    case = Case(tokens=len(ids), top_k=1, experts=128, hidden=832, inner=72, **form)
    arrays = case.draw("cuda")
    arrays["topk_ids"] = torch.cat([ids[:8], ids[8:][torch.randperm(len(ids) - 8)]])[:, None]
    arrays["x"][:8] = torch.nan
    copied = results(plumb.moe, arrays | {"x": off_the_grid(arrays["x"])}, lay_out=off_the_grid, **case.options)
    assert same_bits(results(plumb.moe, arrays, **case.options), copied)


@pytest.mark.parametrize("dtype", [torch.bfloat16, F16])
def test_a_shut_gate_passes_no_gradient_whatever_up_holds(dtype, device):
    arrays = Case(tokens=120, biased=True, dtype=dtype).draw(device)
    arrays["gate_up_bias"][:, :2] = torch.tensor([-200, -torch.inf])
    clean = results(plumb.moe, arrays)
    arrays["gate_up_bias"][:, 16:18] = torch.inf
    assert same_bits(results(plumb.moe, arrays), clean)
    assert not clean["gate_up_bias"][:, [0, 1, 16, 17]].any()


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("tokens", [13, 120])  # With more, Hopper differentiates the gate in a product.
def test_a_gradient_alone_has_the_same_bits(name, tokens, device):
    arrays = Case(tokens=tokens, biased=True).draw(device)
    assert same_bits(results(plumb.moe, arrays, [name]), results(plumb.moe, arrays))


@pytest.mark.parametrize("options", [{}, GPT_OSS], ids=["halves", "oss"])
def test_only_the_last_backward_overwrites_what_was_saved(options, device):
    arrays = Case(tokens=40, biased=True).draw(device)
    leaves = [arrays[name].requires_grad_() for name in ARRAYS]
    y = plumb.moe(**arrays, **options)
    saved = y.grad_fn.saved_tensors[0]
    before = saved.clone()
    retained = torch.autograd.grad(y, leaves, y.detach(), retain_graph=True)
    assert torch.equal(saved, before)
    last = torch.autograd.grad(y, leaves, y.detach())
    assert not torch.equal(saved, before)
    assert all(map(torch.equal, retained, last))


@pytest.mark.gpu
def test_a_captured_backward_can_be_replayed():
    arrays = Case(tokens=40).draw("cuda")
    x = arrays["x"].requires_grad_()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        y = plumb.moe(**arrays)
        saved = y.grad_fn.saved_tensors  # Capturing the last backward would free them.
        (expected,) = torch.autograd.grad(y, x, y.detach(), retain_graph=True)
    with torch.cuda.graph(graph, stream=stream):
        (found,) = torch.autograd.grad(y, x, y.detach())
    for _ in range(2):
        graph.replay()
        assert torch.equal(found, expected)
    del saved


def test_a_slot_out_of_range_adds_zero_whatever_it_holds(device):
    arrays = Case(biased=True).draw(device)
    arrays["topk_ids"][3] = 5
    clean = results(plumb.moe, arrays)
    dropped = (arrays["topk_ids"] < 0) | (arrays["topk_ids"] >= 5)
    arrays["topk_weights"][dropped] = torch.nan
    for name, unused in (("x", 3), ("gate_up", 1), ("down", 1), ("gate_up_bias", 1), ("down_bias", 1)):
        arrays[name][unused] = torch.nan
        assert not clean[name][unused].any()
    assert same_bits(results(plumb.moe, arrays), clean)
    assert not clean["topk_weights"][dropped].any()


def test_a_broadcast_gradient(device):
    arrays = Case().draw(device)
    found, expected = (results(f, arrays, lay_out=lambda dy: dy[0, 0].expand_as(dy)) for f in (plumb.moe, reference))
    assert not faults(found, expected, TOLERANCES[torch.bfloat16])


@pytest.mark.parametrize("loss", LAZY_LOSSES.values(), ids=LAZY_LOSSES)
def test_a_gradient_that_is_not_plain_memory(loss):
    arrays = Case(dtype=F32).draw("cpu")
    leaves = [arrays[name].requires_grad_() for name in ARRAYS[:4]]
    assert_follows_the_plain_gradient(loss, plumb.moe(**arrays), leaves)


def test_a_layer_that_was_exported_for_inference_has_gradients():
    class Layer(torch.nn.Module):
        def forward(self, **arrays):
            return plumb.moe(**arrays, **GPT_OSS)

    arrays = Case(biased=True).draw("cpu")
    exported = torch.export.export(Layer(), (), arrays).module()
    assert same_bits(results(exported, arrays), results(Layer(), arrays))


def quantized(arrays, format, **options):
    return arrays | {name: plumb.quantize(arrays[name], format, **options) for name in ("gate_up", "down")}


@pytest.mark.parametrize("format", ["fp8_128x128", "fp8_row", "nvfp4", "mxfp4", "mxfp8"])
@pytest.mark.parametrize(
    ("case", "device"),
    [
        (Case(hidden=160, inner=96, biased=True, options=GPT_OSS), "cpu"),
        pytest.param(Case(tokens=2, hidden=256, inner=128), "cuda", marks=pytest.mark.gpu),
        pytest.param(Case(tokens=700, hidden=384, inner=256, dtype=F16), "cuda", marks=pytest.mark.gpu),
        pytest.param(
            Case(tokens=301, hidden=160, inner=96, biased=True, options=GPT_OSS), "cuda", marks=pytest.mark.gpu
        ),
    ],
    ids=str,
)
def test_quantised_weights(format, case, device):
    arrays = quantized(case.draw(device), format)
    y = plumb.moe(**arrays, **case.options)
    decoded = arrays | {name: arrays[name].dequantize(F32) for name in ("gate_up", "down")}
    want = reference(**decoded, **case.options)
    # Beside FP8 the activations are rounded to three bits, twice.
    assert (y - want).norm() / want.norm() < (0.07 if "fp8" in format else 0.01)
    assert not faults({"y": y}, {"y": want}, 0.4 if "fp8" in format else 0.05)
    assert torch.equal(y, plumb.moe(**arrays, **case.options, pdl=False))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, F16])
@pytest.mark.parametrize(("width", "options"), [(128, {}), (2048, {"gate_order": "up_first"}), (400, GPT_OSS)])
def test_a_product_that_quantises_the_gates_result_gives_the_bits_of_quantize(width, options, dtype):
    arrays = Case(tokens=3001, top_k=1, experts=5, hidden=width, inner=width, dtype=dtype).draw("cuda")
    arrays["topk_weights"].fill_(1)
    arrays["gate_up"] = plumb.quantize(arrays["gate_up"], "fp8_128x128")
    identity, blocks = torch.eye(width, dtype=dtype, device="cuda").repeat(5, 1, 1), -(-width // 128)
    in_fp8 = plumb.Quantized("fp8_128x128", identity.to(torch.float8_e4m3fn), torch.ones(5, blocks, blocks).cuda())
    gated, rounded = (plumb.moe(**arrays | {"down": down}, **options) for down in (identity, in_fp8))
    assert not torch.equal(rounded, gated)
    assert torch.equal(rounded, plumb.quantize(gated, "fp8_1x128").dequantize(dtype))


@pytest.mark.parametrize("format", [None, *get_args(Format)])
def test_an_invariant_token_keeps_its_bits_in_any_batch(format, device):
    counts, hidden = ((1, 17, 257, 2048), 1024) if device == "cuda" else ((1, 5), 256)
    arrays = Case(tokens=counts[-1], top_k=2, experts=4, hidden=hidden, inner=hidden // 2, biased=True).draw(device)
    arrays["topk_ids"][0] = torch.tensor([0, 3])
    if format is not None:
        arrays |= {name: plumb.quantize(arrays[name], format) for name in ("gate_up", "down")}

    def first_tokens(count):
        routed = {name: arrays[name][:count] for name in ("x", "topk_ids", "topk_weights")}
        return plumb.moe(**arrays | routed, batch_invariant=True)

    whole = first_tokens(counts[-1])
    assert whole[0].abs().sum() > 0
    for count in counts[:-1]:
        assert torch.equal(first_tokens(count), whole[:count]), count


@pytest.mark.parametrize("invariant", [False, True])
def test_batch_invariant_passes_through_the_operators(invariant, device):
    arrays = Case().draw(device)
    x = arrays["x"].requires_grad_()
    layer = partial(plumb.moe, batch_invariant=invariant)
    torch.compiler.reset()
    eager, compiled = layer(**arrays), torch.compile(layer, backend="aot_eager", fullgraph=True)(**arrays)
    assert torch.equal(eager, compiled)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (eager, compiled)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("format", "frozen"), [("int4", "gate_up down"), ("nvfp4", "gate_up down"), ("mxfp4", "down")])
def test_frozen_quantised_experts_pass_gradients_on(device, format, frozen, compiled):
    arrays = Case(hidden=128, inner=128, biased=True).draw(device)
    weights = {name: plumb.quantize(arrays[name], format) for name in frozen.split()}
    values = {name: weight.dequantize() for name, weight in weights.items()}
    moe = torch.compile(plumb.moe, fullgraph=True, backend="aot_eager") if compiled else plumb.moe
    for wanted in ([name for name in ARRAYS if name not in weights], ["topk_weights"]):
        found, expected = results(moe, arrays | weights, wanted), results(reference, arrays | values, wanted)
        assert not faults(found, expected, TOLERANCES[torch.bfloat16])


@pytest.mark.parametrize("compiled", [False, True])
def test_the_result_goes_to_out(device, compiled):
    arrays = Case().draw(device)
    moe = torch.compile(plumb.moe, fullgraph=True, backend="aot_eager") if compiled else plumb.moe
    wide = torch.full((13, 70), 5, device=device, dtype=torch.bfloat16)
    out = wide[:, 1:65:2]
    assert moe(**arrays, out=out).data_ptr() == out.data_ptr()
    assert torch.equal(out, plumb.moe(**arrays))
    assert (wide[:, ::2] == 5).all()


def test_a_bad_out_is_refused():
    arrays = Case().draw("cpu")
    x = arrays["x"]
    for out, error, message in (
        (x[1:].clone(), ValueError, r"out has shape \[12, 32\].*\[13, 32\]"),
        (x.float(), TypeError, "out is float32"),
        (x, ValueError, "out .* overlaps x"),
        (x.clone().requires_grad_(), ValueError, "out requires grad"),
        (x.float().numpy(), TypeError, "out is a numpy.ndarray"),
    ):
        with pytest.raises(error, match=message):
            plumb.moe(**arrays, out=out)


def test_what_has_no_gradient_says_so():
    arrays = Case(inner=32).draw("cpu")
    x = arrays["x"].requires_grad_()
    frozen = quantized(arrays, "int4", group_size=32)
    frozen["gate_up"].scales.requires_grad_()
    with pytest.raises(NotImplementedError, match="gate_up, which is quantised, has no gradient"):
        plumb.moe(**frozen).sum().backward()
    (gradient,) = torch.autograd.grad(plumb.moe(**arrays).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"backward of plumb.moe has no gradient"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError, match=r"torch.func transform"):
        torch.func.grad(lambda x: plumb.moe(**arrays | {"x": x}).sum())(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        plumb.moe(**arrays | {"x": torch.autograd.forward_ad.make_dual(x, x.detach())})


def test_a_call_on_the_cpu_prints_nothing(capfd):
    """PyTorch logs a backtrace if its CUDA allocator is asked where there is no GPU."""
    results(plumb.moe, Case().draw("cpu"))
    assert capfd.readouterr() == ("", "")


def test_numpy_gives_the_same_bits():
    def as_numpy(tensor):
        return tensor.float().numpy().astype(ml_dtypes.bfloat16) if tensor.is_floating_point() else tensor.numpy()

    arrays = Case(biased=True).draw("cpu")
    backwards = {name: as_numpy(array.flip(-1))[..., ::-1] for name, array in arrays.items()}
    assert (plumb.moe(**backwards) == as_numpy(plumb.moe(**arrays))).all()


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(device, compiled):
    layer = torch.compile(plumb.moe, fullgraph=True, backend="aot_eager") if compiled else plumb.moe
    arrays = Case(top_k=2, dtype=F32, biased=True).draw(device)
    with torch.autocast(device, torch.bfloat16):
        found = results(layer, arrays, lay_out=lambda dy: dy.bfloat16())
    cast = {name: array if name.startswith("topk") else array.bfloat16() for name, array in arrays.items()}
    expected = results(plumb.moe, cast)
    assert [array.dtype for array in found.values()] == [torch.bfloat16] + [F32] * 6
    assert same_bits(found, {name: array.to(found[name]) for name, array in expected.items()})


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_one_compiled_graph_takes_any_token_count(format, device):
    torch.compiler.reset()
    compiled = torch.compile(lambda **arrays: plumb.moe(**arrays, **GPT_OSS), fullgraph=True, backend="aot_eager")
    for tokens in (5, 9, 21):
        arrays = Case(tokens=tokens, inner=32, biased=True, layout="transposed").draw(device)
        for name in ("x", "topk_ids", "topk_weights"):
            torch._dynamo.mark_dynamic(arrays[name], 0)
        with torch.compiler.set_stance("default" if tokens <= 9 else "fail_on_recompile"):
            if format is None:
                assert same_bits(results(compiled, arrays), results(plumb.moe, arrays, **GPT_OSS))
            else:
                arrays = quantized(arrays, format)
                assert torch.equal(compiled(**arrays), plumb.moe(**arrays, **GPT_OSS))


def test_opcheck(device):
    layer = Case(biased=True, layout="transposed").draw(device)
    plumb.moe(**layer)  # The first call registers the operators.
    options = ("swiglu", "interleaved", 1.702, 7.0, 1.0, True, None)
    leaves = [array.detach().requires_grad_(array.is_floating_point()) for array in layer.values()]
    arguments = (*leaves, *[None] * 6, True, *options)
    y, kept = (array.detach() for array in torch.ops.plumb.moe(*arguments))
    assert not kept[((layer["topk_ids"] >= 0) & (layer["topk_ids"] < 5)).sum() :].any()
    reports = [
        torch.library.opcheck(torch.ops.plumb.moe, arguments),
        torch.library.opcheck(torch.ops.plumb.moe_backward, (y, kept, [True] * 6, *layer.values(), *options)),
    ]
    assert {verdict for report in reports for verdict in report.values()} == {"SUCCESS"}


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [3, 601])
def test_a_graph_follows_new_routing(tokens):
    """Each layer reads what the one before has just written, and reuses its workspace."""
    arrays = Case(tokens=tokens, hidden=128, inner=64).draw("cuda")
    leaves = [arrays[name].requires_grad_() for name in ARRAYS[:4]]

    def step(pdl):
        y = arrays["x"]
        for _ in range(3):
            y = plumb.moe(**arrays | {"x": y}, pdl=pdl)
        return dict(enumerate([y.detach(), *torch.autograd.grad(y, leaves, y.detach())]))

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(True)
    with torch.cuda.graph(graph, stream=stream):
        captured = step(True)
    for _ in range(5):
        arrays["topk_ids"].random_(6)
        graph.replay()
        assert same_bits(captured, step(False))


@pytest.mark.parametrize(
    ("name", "change", "error"),
    [
        ("x", lambda x: x[None], ValueError),
        ("x", lambda x: x.double(), TypeError),
        ("x", lambda x: x.tolist(), TypeError),
        ("topk_ids", lambda ids: ids[1:], ValueError),
        ("topk_ids", lambda ids: ids[:, 0], ValueError),
        ("topk_ids", lambda ids: ids.short(), TypeError),
        ("topk_ids", lambda ids: ids.numpy(), TypeError),
        ("topk_weights", lambda weights: weights[:, 1:], ValueError),
        ("topk_weights", lambda weights: weights.half(), TypeError),
        ("topk_weights", lambda weights: None, TypeError),
        ("gate_up", lambda weights: weights.mT, ValueError),
        ("gate_up", lambda weights: weights[:, 1:], ValueError),
        ("gate_up", lambda weights: weights[0], ValueError),
        ("gate_up", lambda weights: weights.float(), TypeError),
        ("gate_up", lambda weights: weights.to("meta"), ValueError),
        ("down", lambda weights: weights.mT, ValueError),
        ("down", lambda weights: weights[1:], ValueError),
        ("gate_up_bias", lambda bias: bias[0], ValueError),
        ("down_bias", lambda bias: bias.float(), TypeError),
        ("activation", lambda _: "relu", ValueError),
        ("gate_order", lambda _: 1, TypeError),
        ("limit", lambda _: -1, ValueError),
        ("alpha", lambda _: "one", TypeError),
        ("alpha", lambda _: torch.inf, ValueError),
        ("sm_limit", lambda _: 0, ValueError),
    ],
)
@pytest.mark.parametrize("training", [False, True])
def test_bad_input_is_named(name, change, error, training):
    arrays = Case(inner=24, biased=True).draw("cpu")
    arrays["down"].requires_grad_(training)
    with pytest.raises(error, match=f"^{name} "):
        plumb.moe(**arrays | {name: change(arrays.get(name))})


@pytest.mark.gpu
def test_an_array_on_another_device_is_named():
    arrays = Case().draw("cuda")
    with pytest.raises(ValueError, match=r"^topk_ids is on the CPU"):
        plumb.moe(**arrays | {"topk_ids": arrays["topk_ids"].cpu()})
