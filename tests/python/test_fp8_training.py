"""Linear layers whose three products run in FP8."""

import copy
import pickle
from functools import partial

import pytest
import torch
from ranks import RANKS, run_rank, run_ranks
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import plumb
from bench.formats import decode, encode
from plumb._torch.forms import quantize_forms
from plumb.nn import swap_linears

FORMATS = {"fp8_row": "fp8_row", "fp8_128x128": "fp8_1x128"}
each_format = pytest.mark.parametrize("format", FORMATS)
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "error:Dynamo")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


def fp8_layer(format="fp8_row", inputs=200, outputs=136, **options):
    return swap_linears(nn.Linear(inputs, outputs, **options), training_format=format)


def step(model, x, dy):
    y = model(x)
    return y, *torch.autograd.grad(y, [leaf for leaf in (x, *model.parameters()) if leaf.requires_grad], dy)


def expected_step(format, x, weight, bias, dy):
    """Quantised in plain PyTorch, and multiplied in FP64."""
    x, weight, dy, activations = x.detach().flatten(0, -2), weight.detach(), dy.flatten(0, -2), FORMATS[format]

    def product(a, b, b_format):
        return decode(encode(a.float(), activations)).double() @ decode(encode(b.float(), b_format)).double().T

    y = product(x, weight, format) + bias.detach()
    return y, product(dy, weight.T, format), product(dy.T, x.T, activations), dy.double().sum(0)


def assert_near(found, expected):
    """Within a rounding to BF16. A product that was not quantised, or in another way, is some 2^-5 off."""
    for got, want in zip(found, expected, strict=True):
        assert (got.reshape(want.shape) - want).norm() < 2**-8 * want.norm()


@each_format
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_all_three_products_are_in_fp8(device, format, dtype):
    like = {"device": device, "dtype": dtype}
    layer = fp8_layer(format, **like)
    x, dy = torch.randn(3, 47, 200, **like, requires_grad=True), torch.randn(3, 47, 136, **like)
    found = step(layer, x, dy)
    assert [(part.shape, part.dtype) for part in found] == [(t.shape, dtype) for t in (dy, x, *layer.parameters())]
    assert_near(found, expected_step(format, x, layer.weight, layer.bias, dy))


@each_format
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_its_type_and_fp32_gradients(device, format, dtype):
    layer = fp8_layer(format, device=device)
    x, dy = torch.randn(141, 200, device=device, requires_grad=True), torch.randn(141, 136, device=device, dtype=dtype)
    with torch.autocast(device, dtype):
        found = step(layer, x, dy)
    assert [part.dtype for part in found] == [dtype, *[torch.float32] * 3]
    assert_near(found, expected_step(format, x, layer.weight, layer.bias, dy))


def test_conv1d_gets_a_gradient_with_its_weights_strides(device):
    from transformers.pytorch_utils import Conv1D

    layer = swap_linears(Conv1D(136, 200).to(device), training_format="fp8_128x128")
    x, dy = torch.randn(141, 200, device=device, requires_grad=True), torch.randn(141, 136, device=device)
    y, dx, dw, db = step(layer, x, dy)
    assert dw.is_contiguous()
    assert_near((y, dx, dw.T, db), expected_step("fp8_128x128", x, layer.weight.T, layer.bias, dy))


@each_format
@pytest.mark.parametrize("shape", [(200,), (1, 200), (0, 200), (2, 0, 200)])
def test_few_tokens_and_a_broadcast_gradient(device, format, shape):
    theirs = nn.Linear(200, 136, device=device)
    ours = swap_linears(copy.deepcopy(theirs), training_format=format)
    x, dy = (
        torch.randn(shape, device=device, requires_grad=True),
        torch.ones((), device=device).expand(*shape[:-1], 136),
    )
    torch.testing.assert_close(step(ours, x, dy), step(theirs, x, dy), atol=0.1, rtol=0.05)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_1x128", "fp8_128x128"])
@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_the_forms_are_those_of_quantize(device, format, wanted):
    x = torch.randn(300, 141, device=device, dtype=torch.bfloat16).T
    for form, values, wants in zip(quantize_forms(x, format, *wanted), (x, x.T), wanted, strict=True):
        assert (form is not None) == wants
        if wants:
            expected = plumb.quantize(values, format)
            assert_equal((form.data.float(), form.scales), (expected.data.float(), expected.scales))
    torch.library.opcheck(torch.ops.plumb.quantize_forms, (x, format, *wanted), test_utils="test_faketensor")


@pytest.mark.parametrize(
    ("input_trains", "weight_trains", "recorded", "casts"),
    [(True, True, True, 6), (False, True, True, 4), (True, False, True, 4), (True, True, False, 2)],
)
def test_only_the_forms_that_are_needed_are_made(monkeypatch, input_trains, weight_trains, recorded, casts):
    made, forms = [], plumb._torch.forms
    apart, in_product = forms._run, forms._product_in_fp8
    monkeypatch.setattr(forms, "_run", lambda *given: made.extend(given[2:]) or apart(*given))
    monkeypatch.setattr(
        forms, "_product_in_fp8", lambda *given: made.append(2 + (given[8] is not None)) or in_product(*given)
    )
    layer, x = fp8_layer().requires_grad_(weight_trains), torch.randn(8, 200, requires_grad=input_trains)
    with torch.set_grad_enabled(recorded):
        y = layer(x)
    if recorded:
        y.sum().backward()
    assert sum(made) == casts


@each_format
@pytest.mark.parametrize("compiled", [False, True])
def test_backward_keeps_the_input_in_fp8_and_no_copy_of_the_weight(format, compiled):
    layer, x = fp8_layer(format, 512, 384, dtype=torch.bfloat16), torch.randn(256, 512).bfloat16().requires_grad_()
    run, saved = torch.compile(layer, fullgraph=True, backend="aot_eager_decomp_partition") if compiled else layer, []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: saved.append(kept) or kept, lambda kept: kept):
        run(x)
    assert (
        x.numel() < sum(kept.nbytes for kept in saved if kept.data_ptr() != layer.weight.data_ptr()) < 1.1 * x.numel()
    )


@each_format
def test_compiled_steps_have_the_eager_bits_for_any_token_count(device, format):
    layer = nn.Sequential(fp8_layer(format, 200, 200, bias=False), fp8_layer(format, bias=False)).to(device)
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for tokens in (141, 7):
        x = torch.randn(2, tokens, 200, device=device, requires_grad=True)
        dy = torch.randn(2, tokens, 136, device=device, dtype=torch.bfloat16)
        with torch.autocast(device, torch.bfloat16):
            assert_equal(step(compiled, x, dy), step(layer, x, dy))


@each_format
def test_the_eager_short_cut_has_the_bits_of_the_general_path(monkeypatch, device, format):
    layer = fp8_layer(format, 272, 144, device=device, dtype=torch.bfloat16)
    x, dy = (torch.randn(160, 2 * size, device=device, dtype=torch.bfloat16) for size in (272, 144))
    for view in (lambda t: t.chunk(2, 1)[1], lambda t: t[1:, ::2], lambda t: t.chunk(2, 1)[0].T.contiguous().T):
        given = (layer, view(x).detach().requires_grad_(), view(dy))
        with monkeypatch.context() as patch:
            patch.setattr("plumb._torch.forms._has_run", lambda *_: False)
            expected = step(*given)
        assert_equal(step(*given), expected)


def test_activation_checkpointing_and_a_write_to_the_result():
    layer, x, dy = fp8_layer(), torch.randn(2, 9, 200, requires_grad=True), torch.randn(2, 9, 136)
    y = checkpoint(lambda x: layer(x).relu_(), x, use_reentrant=False)
    assert_equal(torch.autograd.grad(y, (x, *layer.parameters()), dy), step(layer, x, dy * (y > 0))[1:])


def test_an_overflow_reaches_the_gradients_for_a_loss_scaler_to_find(device):
    dy = torch.randn(9, 136, device=device)
    dy[3, 5] = torch.inf
    found = step(fp8_layer(device=device), torch.randn(9, 200, device=device, requires_grad=True), dy)
    assert [bool(part.isfinite().all()) for part in found] == [True, False, False, False]


def test_the_setting_is_copied_and_shown_and_ends_with_the_next_swap():
    layer, x = fp8_layer("fp8_128x128"), torch.randn(4, 200)
    assert repr(layer).endswith("bias=True, training_format=fp8_128x128)")
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert_equal(pickle.loads(pickle.dumps(layer))(x), layer(x))
    torch.testing.assert_close(swap_linears(layer)(x), functional.linear(x, layer.weight, layer.bias))


def test_skipped_layers_adapters_and_quantised_layers_are_left_out():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(5))).requires_grad_(False)
    model[2].requires_grad_()
    swap_linears(model[3], format="nvfp4")
    swap_linears(model, training_format="fp8_row", skip=["1"])
    model[4].weight = plumb.quantize(model[4].weight, "nvfp4")
    assert ["training_format" in repr(layer) for layer in model] == [True, False, False, False, False]


def test_bad_input():
    layer = nn.Linear(8, 8)
    with pytest.raises(ValueError, match="training_format is 'nvfp4'; it must be one of 'fp8_row', 'fp8_128x128'"):
        swap_linears(layer, training_format="nvfp4")
    with pytest.raises(ValueError, match="give only one of the two"):
        swap_linears(layer, format="fp8_row", training_format="fp8_row")
    assert type(layer) is nn.Linear
    with pytest.raises(ValueError, match=r"input has shape \[200, 3\]; its last dimension must be 200"):
        fp8_layer()(torch.randn(200, 3))
    for dtype in (torch.float64, torch.int32):
        with pytest.raises(TypeError, match=f"x is {str(dtype).removeprefix('torch.')}; it must be"):
            fp8_layer()(torch.ones(3, 200, dtype=dtype))
    x = torch.randn(3, 200, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(fp8_layer()(x).sum(), x, create_graph=True)


def losses_of_a_small_model(device, format):
    """A Llama learns a Markov chain in which a token has two successors, from fresh text in every step."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    vocabulary, steps, batch, length = 64, 200, 8, 18
    successors, text = torch.randint(vocabulary, (vocabulary, 2)), [torch.randint(vocabulary, (steps, batch))]
    for choice in torch.randint(2, (length - 1, steps, batch)):
        text.append(successors[text[-1], choice])
    sizes = {"hidden_size": 32, "intermediate_size": 136, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = swap_linears(
        LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **sizes)).to(device), training_format=format
    )
    model.get_input_embeddings().requires_grad_(False)  # So it is the linear layers that must learn.
    optimizer, losses = torch.optim.AdamW(model.parameters(), 2e-3), []
    for tokens in torch.stack(text, -1).to(device):
        with torch.autocast(device, torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def test_200_steps_follow_the_bf16_loss(device):
    expected = losses_of_a_small_model(device, None)
    assert expected[-10:].mean() < expected[0] / 4
    for format in FORMATS:
        distance = (losses_of_a_small_model(device, format) / expected - 1).abs().max()
        assert 0 < distance < 0.04


def test_fsdp2_on_two_ranks_gives_the_mean_of_their_gradients(tmp_path):
    run_ranks(__file__, tmp_path)


def check_fsdp(mesh, format, compiled):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    model = nn.Sequential(nn.Linear(200, 137), nn.ReLU(), nn.Linear(137, 24))
    whole = copy.deepcopy(swap_linears(model, training_format=format)).bfloat16()
    x, dy = torch.randn(RANKS, 141, 200).bfloat16(), torch.randn(RANKS, 141, 24).bfloat16()
    each_rank = [step(whole, *batch)[1:] for batch in zip(x, dy, strict=True)]
    for layer in model[::2] if compiled else ():
        layer.forward = torch.compile(layer.forward, fullgraph=True, backend="aot_eager")
    for module in (*model[::2], model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    model(x[mesh.get_rank()]).backward(dy[mesh.get_rank()])
    expected = [torch.stack(gradients).float().mean(0) for gradients in zip(*each_rank, strict=True)]
    assert_equal([weight.grad.full_tensor() for weight in model.parameters()], expected)


if __name__ == "__main__":
    run_rank(
        partial(check_fsdp, format="fp8_row", compiled=False), partial(check_fsdp, format="fp8_128x128", compiled=True)
    )
