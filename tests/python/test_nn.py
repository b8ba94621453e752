"""plumb.nn."""

import copy
import random
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import plumb


def tied_model(device="cpu"):
    torch.manual_seed(0)
    shared = nn.Linear(32, 32)
    model = nn.Sequential(nn.Embedding(11, 32), shared, nn.GELU(), nn.Sequential(shared), nn.Linear(32, 11, bias=False))
    model[4].weight = model[0].weight
    return model.to(device)


def test_a_swapped_model_trains_as_before(device):
    original, tokens = tied_model(device), torch.arange(10, device=device).view(2, 5)
    model = copy.deepcopy(original)
    parameters, calls = list(model.parameters()), []
    model[1].register_forward_hook(lambda *_: calls.append(1))
    assert plumb.nn.swap_linears(model) is model
    assert {type(model[1]), type(model[3][0]), type(model[4])} == {plumb.nn.Linear}
    assert all(x is y for x, y in zip(parameters, model.parameters(), strict=True))
    assert model[4].weight is model[0].weight
    assert list(model.state_dict()) == list(original.state_dict())
    found, expected = ([y := m(tokens), *torch.autograd.grad(y.sum(), list(m.parameters()))] for m in (model, original))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert len(calls) == 2


def test_a_layers_short_cut_agrees_with_the_general_path(device):
    dice = random.Random(0)
    torch.manual_seed(0)

    def scattered(*shape):
        """With its dimensions in any order, and some of them padded or broadcast."""
        order, steps = dice.sample(range(len(shape)), len(shape)), [dice.choice([0, 1, 1, 1, 1, 2]) for _ in shape]
        x = torch.randn([shape[axis] * steps[axis] or 1 for axis in order], device=device, dtype=torch.bfloat16)
        x = x.permute([order.index(axis) for axis in range(len(shape))])
        return x[tuple(slice(0, n * step if step else 1, step or 1) for n, step in zip(shape, steps, strict=True))]

    for _ in range(60):
        batch = [dice.choice([0, 1, 1, 2, 3, 5, 5, 8]) for _ in range(dice.randint(1, 3))]
        inputs, outputs = dice.choice([1, 16, 24]), dice.choice([1, 16, 24])
        layer = plumb.nn.Linear(inputs, outputs, dice.random() < 0.7, device, torch.bfloat16)
        layer.weight = nn.Parameter(scattered(outputs, inputs).expand(outputs, inputs), dice.random() < 0.8)
        x = torch.randn(*batch, inputs, device=device, dtype=torch.bfloat16, requires_grad=True)
        dy = scattered(*batch, outputs).expand(*batch, outputs)
        leaves = [leaf for leaf in (x, *layer.parameters()) if leaf.requires_grad]
        general = plumb.matmul(x, layer.weight.T, bias=layer.bias, out_dtype=x.dtype)
        (found, *ours), (expected, *theirs) = ([y, *torch.autograd.grad(y, leaves, dy)] for y in (layer(x), general))
        assert torch.equal(found, expected)
        assert_close(ours, theirs, rtol=2**-7, atol=1e-4)


def test_skipped_modules_and_subclasses_are_left_alone():
    model = nn.ModuleDict({"body": tied_model(), "attention": nn.MultiheadAttention(8, 2)})
    plumb.nn.swap_linears(model, skip=iter(["body.3"]))
    assert [name for name, x in model.named_modules() if isinstance(x, plumb.nn.Linear)] == ["body.4"]
    with pytest.raises(ValueError, match="skip names 'head'"):
        plumb.nn.swap_linears(model, skip=["head"])


@pytest.mark.parametrize("format", ["fp8_128x128", "fp8_tensor", "nvfp4", "mxfp4", "mxfp8"])
def test_quantised_weights_survive_casts_moves_and_state_dicts(device, format):
    model, x = tied_model(), torch.randn(3, 32).bfloat16().to(device)
    expected = plumb.quantize(model[4].weight.detach(), format)
    plumb.nn.swap_linears(model, format=format).to(device, torch.bfloat16)
    layer = model[4]
    assert isinstance(model[0].weight, nn.Parameter)
    assert not list(layer.parameters())
    assert_close(
        layer.quantized_weight.dequantize(torch.float32).cpu(), expected.dequantize(torch.float32), rtol=0, atol=0
    )
    assert torch.equal(layer(x), plumb.matmul(x, plumb.pack(expected.to(device)).mT))
    assert layer(x.float()).dtype == torch.float32
    assert f"format={format}" in repr(layer)

    other = plumb.nn.swap_linears(nn.Linear(32, 11, bias=False, device=device), format=format)
    other.load_state_dict(layer.state_dict())
    assert torch.equal(other(x), layer(x))
    assert torch.equal(copy.deepcopy(layer)(x), layer(x))


@pytest.mark.parametrize("format", ["fp8_1x128", "nvfp4", "mxfp4", "mxfp8"])
def test_a_quantised_layer_is_saved_with_safetensors(tmp_path, format):
    layer, other = (plumb.nn.swap_linears(nn.Linear(160, 3), format=format) for _ in range(2))
    safetensors.torch.save_file(plumb.nn.quantized_state_dict(layer), tmp_path / "layer.safetensors")
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "layer.safetensors"))
    x = torch.randn(2, 160)
    assert torch.equal(other(x), layer(x))
    assert other.weight_scale.stride() == layer.weight_scale.stride()


@pytest.mark.parametrize(
    ("format", "part", "dtype"),
    [("fp8_row", "weight", torch.float32), ("fp8_row", "weight", torch.uint8), ("nvfp4", "weight_scale", torch.uint8)],
)
def test_codes_of_another_type_are_not_loaded(format, part, dtype):
    layer, x = plumb.nn.swap_linears(nn.Linear(32, 3), format=format), torch.ones(32)
    before, state = layer(x), plumb.nn.quantized_state_dict(layer)
    with pytest.raises(TypeError, match=f"^{part} is {dtype}"):
        layer.load_state_dict(state | {part: torch.ones_like(state[part], dtype=dtype)})
    assert torch.equal(layer(x), before)


@pytest.mark.parametrize("format", ["fp8_row", "nvfp4", "mxfp4", "mxfp8"])
def test_type_casts_only_the_bias(format):
    layer = plumb.nn.swap_linears(nn.Linear(32, 3), format=format)
    values = layer.quantized_weight.dequantize()
    assert layer.type(torch.float16).bias.dtype == torch.float16
    assert torch.equal(layer.quantized_weight.dequantize(), values)


@pytest.mark.parametrize("format", ["fp8_row", "nvfp4", "mxfp4", "mxfp8"])
def test_a_layer_that_quantises_its_own_weight_trains_its_bias_and_is_exported(tmp_path, format):
    layer, x = plumb.nn.Linear(512, 3), torch.randn(2, 512)
    layer.weight = plumb.quantize(layer.weight, format)
    layer(x).sum().backward()
    assert layer.bias.grad.tolist() == [2] * 3
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "layer.pt2")
    assert torch.equal(torch.export.load(tmp_path / "layer.pt2").module()(x), layer(x))


def test_a_weight_may_be_assigned_in_either_form():
    layer, x = plumb.nn.Linear(32, 4, bias=False), torch.ones(32)
    with pytest.raises(ValueError, match=r"must have shape \[4, 32\]"):
        layer.weight = plumb.quantize(torch.ones(32, 32), "mxfp4")
    with pytest.raises(TypeError, match="must hold torch tensors"):
        layer.weight = plumb.quantize(torch.ones(4, 32).numpy(), "mxfp4")
    layer.weight = plumb.quantize(torch.ones(4, 32), "mxfp4")
    assert (layer(x).tolist(), list(layer.parameters())) == ([32] * 4, [])
    layer.weight = nn.Parameter(torch.full((4, 32), 2.0))
    assert (layer(x).tolist(), list(layer.buffers())) == ([64] * 4, [])


def test_a_layer_that_cannot_be_quantised_is_named_and_nothing_changes():
    model = nn.Sequential(nn.Linear(32, 20), nn.Linear(20, 4))
    with pytest.raises(ValueError, match=r"^layer '1' cannot be quantised.* K = 20"):
        plumb.nn.swap_linears(model, format="nvfp4")
    prune.identity(model[1], "weight")
    with pytest.raises(TypeError, match=r"^layer '1' cannot be quantised.* no parameter"):
        plumb.nn.swap_linears(model, format="fp8_row")
    assert type(model[0]) is nn.Linear


def test_only_a_module_can_be_swapped():
    with pytest.raises(TypeError, match=r"^model is a Tensor"):
        plumb.nn.swap_linears(torch.ones(2, 2))


def test_importing_it_registers_every_operator():
    names = "matmul", "grouped_mm", "moe", "moe_backward", "quantize", "dequantize"
    program = f"import torch, plumb.nn; [getattr(torch.ops.plumb, name) for name in {names}]"
    subprocess.run([sys.executable, "-c", program], check=True)
