"""A quantised layer's `weight`: reads give its values, and writes, saves and loads are right or refused."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from quantized import BLOCKS, decode, to_numpy
from stored import make_layers
from torch import nn
from torch.nn import functional

import plumb.nn

STORED = Path(make_layers.__file__).parent
SOME_FORMATS = ["fp8_row", "nvfp4"]
# The largest relative error of a matrix, in norm, after one rounding to the format.
ROUNDING = {format: 0.04 if "fp8" in format else 0.14 for format in BLOCKS}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def quantised(format, device="cpu", dtype=torch.float32, bias=False):
    return plumb.nn.swap_linears(nn.Linear(160, 8, bias, device, dtype), format=format)


def multiplied_by(layer):
    """The values that the layer's product uses."""
    return layer.quantized_weight.dequantize(torch.float32)


def error(found, expected):
    return ((found.float() - expected).norm() / expected.norm()).item()


def through_torch_save(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("format", BLOCKS)
def test_the_weight_has_its_values_shape_and_type(device, format):
    layer = quantised(format, device, torch.bfloat16)
    operand = layer.quantized_weight
    scales = operand.scales.view(torch.float8_e8m0fnu) if format.startswith("mx") else operand.scales
    parts = (None if part is None else to_numpy(part) for part in (operand.data, scales, operand.global_scale))
    expected = torch.from_numpy(decode(format, *parts))
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.device.type) == ((8, 160), torch.bfloat16, device)
    for dtype in (torch.float16, torch.float64, torch.bfloat16, torch.float32):
        weight = layer.to(dtype).weight
        assert weight.dtype == dtype
        assert error(weight.clone().cpu(), expected) <= max(torch.finfo(dtype).eps, 1e-6)


READS = {
    "linear": lambda w: functional.linear(torch.ones(2, 160), w.float()),
    "product": lambda w: w @ torch.ones(160, 2),
    "plumb": lambda w: plumb.matmul(torch.ones(2, 160), w.T),
    "embedding": lambda w: functional.embedding(torch.tensor([3, 1]), w),
    "cast": lambda w: w.to(torch.bfloat16),
    "views": lambda w: w.data.T[3:, 1::2].unsqueeze(0).expand(2, -1, -1) + 0,
    "reshape": lambda w: w.T.reshape(-1, 5).contiguous(),
    "chunks": lambda w: torch.cat(w.chunk(2, 1)),
    "bits": lambda w: w.view(torch.int16)[1:] + 0,
    "item": lambda w: torch.tensor(w[2, 3].item()),
    "text": lambda w: torch.tensor(float(f"{w[2, 3]:.3f}")),
    "list": lambda w: torch.tensor(w.tolist()),
    "numpy": lambda w: torch.tensor(w.detach().cpu().numpy()),
    "copied": lambda w: torch.empty(8, 160).copy_(w),
    "deepcopy": lambda w: copy.deepcopy(w[1]) + 0,
    "pickled view": lambda w: pickle.loads(pickle.dumps(w[1:].T)),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS)
def test_a_read_gives_the_values(read, mode):
    layer = quantised("nvfp4")
    weight, expected = layer.weight, READS[read](multiplied_by(layer))
    with mode():
        assert torch.equal(READS[read](weight), expected)
        assert torch.equal(READS[read](layer.weight), expected)


def test_gradients_pass_an_owner_that_reads_the_weight(device):
    layer, x = quantised("fp8_row", device), torch.randn(2, 160, device=device, requires_grad=True)
    functional.linear(x, layer.weight).sum().backward()
    torch.testing.assert_close(x.grad[0], multiplied_by(layer).sum(0))


def add_to_data(layer, new):
    layer.weight.data += new


def add_to_weight(layer, new):
    layer.weight += new


WRITES = {
    "copy": lambda layer, new: layer.weight.data.copy_(new),
    "data": lambda layer, new: setattr(layer.weight, "data", new),
    "add to data": add_to_data,
    "add": add_to_weight,
    "rows": lambda layer, new: layer.weight.__setitem__(slice(2, 5), new[2:5]),
    "index": lambda layer, new: layer.weight.__setitem__([1, 6], new[:2]),
    "mask": lambda layer, new: layer.weight.masked_fill_(new > 0, 0),
    "transposed": lambda layer, new: layer.weight.T[:50].copy_(new.T[:50]),
    "flat": lambda layer, new: layer.weight.reshape(-1)[::2].zero_(),
    "chained": lambda layer, new: layer.weight.mul_(0.5).add_(new),
    "itself": lambda layer, new: layer.weight[0].copy_(layer.weight[1]),
    "out": lambda layer, new: torch.neg(new, out=layer.weight),
    "foreach": lambda layer, new: torch._foreach_add_(layer.weight.chunk(2), new.chunk(2)),
    "init": lambda layer, new: nn.init.constant_(layer.weight, 1000),
    "state_dict": lambda layer, new: layer.state_dict()["weight"].copy_(new),
    "load": lambda layer, new: layer.load_state_dict({"weight": new}),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_product(device, write, mode):
    layer, plain = quantised("fp8_row", device), nn.Linear(160, 8, False, device).requires_grad_(False)
    plain.weight.copy_(layer.weight)
    new, address = torch.randn(8, 160, device=device), layer.weight_codes.data_ptr()
    with mode():
        WRITES[write](layer, new)
        WRITES[write](plain, new)
    assert error(layer(torch.eye(160, device=device)).T, plain.weight) < ROUNDING["fp8_row"]
    assert layer.weight_codes.data_ptr() == address


def test_a_write_keeps_the_form_of_each_kind_of_weight():
    for name, layer in make_layers.build().items():
        before, new = layer.quantized_weight, torch.randn(3, 160) * 100
        if name == "no_global_scale":
            with pytest.raises(ValueError, match="has no global scale"):
                layer.weight.copy_(new)
        elif before is not None:
            layer.weight.copy_(new)
            assert error(before.dequantize(), new) < ROUNDING[before.format] * (2 if name == "e5m2" else 1), name


def test_a_write_reaches_tied_layers_and_no_others():
    first, tied, other = (plumb.nn.Linear(160, 8) for _ in range(3))
    shared_scale = torch.tensor(0.01)
    first.weight, other.weight = (
        plumb.quantize(torch.randn(8, 160), "nvfp4", global_scale=shared_scale) for _ in range(2)
    )
    tied.weight, before = first.weight, multiplied_by(other)
    assert first.weight.data_ptr() == tied.weight.data_ptr() != other.weight.data_ptr() != other.weight_codes.data_ptr()
    first.weight.fill_(3)
    torch.testing.assert_close(multiplied_by(tied), torch.full((8, 160), 3.0))
    assert torch.equal(multiplied_by(other), before)


def test_a_write_between_forward_and_backward_is_noticed():
    layer = quantised("fp8_row")
    y = layer(torch.ones(160, requires_grad=True))
    layer.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


REFUSALS = {
    "codes": (lambda layer: layer.weight.copy_(layer.weight_codes), TypeError, "written with its values"),
    "other shape": (lambda layer: setattr(layer.weight, "data", torch.ones(2)), ValueError, "must stay"),
    "tensor": (lambda layer: setattr(layer, "weight", torch.ones(8, 160)), TypeError, "must be a Parameter"),
    "view": (lambda layer: setattr(layer, "weight", layer.weight[:4]), ValueError, "is a view"),
    "t_": (lambda layer: layer.weight.t_(), NotImplementedError, "does not support"),
    "resized out": (lambda layer: torch.ones(3, out=layer.weight), ValueError, "cannot be resized"),
    "requires_grad": (lambda layer: setattr(layer.weight, "requires_grad", True), NotImplementedError, "require grad"),
    "parameter": (lambda layer: nn.Parameter(layer.weight), NotImplementedError, "require grad"),
    "numpy": (lambda layer: layer.weight.numpy().fill(0), ValueError, "read-only"),
    "dlpack": (lambda layer: torch.from_dlpack(layer.weight), BufferError, "no values in memory"),
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("name", REFUSALS)
def test_what_cannot_be_right_is_refused(name):
    layer, (attempt, kind, message) = quantised("fp8_row"), REFUSALS[name]
    before = multiplied_by(layer)
    with pytest.raises(kind, match=message):
        attempt(layer)
    assert torch.equal(multiplied_by(layer), before)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_code_reads_and_writes_the_weight(device, backend):
    layer, x = quantised("nvfp4", device, torch.bfloat16), torch.randn(2, 160, device=device)

    def read(x):
        return layer(x.to(layer.weight.dtype)) + x @ layer.weight.float().T + layer.weight[1, :8]

    torch._dynamo.reset()
    assert torch.equal(torch.compile(read, fullgraph=True, backend=backend)(x), read(x))
    torch.compile(lambda: layer.weight.copy_(x[0]), fullgraph=True, backend=backend)()
    assert error(multiplied_by(layer), x[0].expand(8, -1)) < ROUNDING["nvfp4"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_owner_that_reads_the_weight_is_exported(strict):
    class Owner(nn.ModuleList):
        def forward(self, x):
            return self[0](x.to(self[0].weight.dtype)) + x @ self[0].weight.T

    model, x = Owner([quantised("nvfp4")]), torch.randn(2, 160)
    assert torch.equal(torch.export.export(model, (x,), strict=strict).module()(x), model(x))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_returns_a_weight_only_as_a_copy(strict):
    class Owner(nn.ModuleList):
        def forward(self, copy):
            return self[0].weight.T.clone() if copy else self[0].weight.T

    model = Owner([quantised("nvfp4")])
    assert torch.equal(torch.export.export(model, (True,), strict=strict).module()(True), model(True))
    with pytest.raises(RuntimeError, match="cannot return a quantised weight"):
        torch.export.export(model, (False,), strict=strict)


EXPORTED_WRITES = {
    "in place": lambda w: w.mul_(2),
    "data": lambda w: w.data.mul_(2),
    "view": lambda w: w.T[0].zero_(),
    "out": lambda w: torch.add(w, 1, out=w),
}


@pytest.mark.parametrize("write", EXPORTED_WRITES.values(), ids=EXPORTED_WRITES)
@pytest.mark.parametrize(("strict", "inference"), [(False, False), (False, True), (True, False)])
def test_an_owner_that_writes_the_weight_is_not_exported(write, strict, inference):
    class Owner(nn.ModuleList):
        def forward(self, x):
            y = self[0](x)
            write(self[0].weight)
            return y

    model = Owner([quantised("nvfp4")])
    with torch.inference_mode(inference), pytest.raises(RuntimeError, match="cannot write to a quantised weight"):
        torch.export.export(model, (torch.ones(2, 160),), strict=strict)


@pytest.mark.gpu
@pytest.mark.parametrize("format", SOME_FORMATS)
def test_a_captured_graph_sees_later_writes(format):
    layer, x = quantised(format, "cuda", torch.bfloat16), torch.randn(4, 160, device="cuda").bfloat16()
    before, graph = layer(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, values = layer(x), layer.weight.float()
    layer.weight.normal_()
    graph.replay()
    assert not torch.equal(y, before)
    assert torch.equal(y, layer(x))
    assert torch.equal(values, layer.weight.float())


@pytest.mark.gpu
def test_a_moved_layer_runs_in_the_compilers_graphs():
    layer, x = quantised("nvfp4", bias=True).cuda().half(), torch.randn(4, 160, device="cuda").half()
    compiled = torch.compile(lambda x: layer(x.to(layer.weight.dtype)), fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):  # It warms up, records, and then replays.
            layer.weight.normal_()
            assert torch.equal(compiled(x), layer(x))


@pytest.mark.parametrize("format", BLOCKS)
def test_a_state_dict_has_the_values_and_is_stored_as_codes(device, format):
    layer, other, plain = quantised(format, device, bias=True), quantised(format, bias=True), nn.Linear(160, 8)
    state = through_torch_save({key: value.cpu() for key, value in layer.state_dict().items()}, weights_only=True)
    assert list(state) == list(plain.state_dict())
    plain.load_state_dict(state)
    other.load_state_dict(state)
    assert torch.equal(plain.weight, multiplied_by(layer).cpu())
    assert torch.equal(multiplied_by(other), plain.weight)
    wide = plumb.nn.swap_linears(nn.Linear(512, 64, dtype=torch.bfloat16), format=format)
    assert len(pickle.dumps(wide.state_dict())) < 1.2 * 512 * 64


@pytest.mark.parametrize("format", SOME_FORMATS)
def test_safetensors_writes_the_values(tmp_path, device, format):
    layer, other, path = quantised(format, device), quantised(format, device), tmp_path / "layer.safetensors"
    state = layer.state_dict()
    for _ in range(2):
        layer.weight.normal_()
        safetensors.torch.save_file(state, path)
        assert torch.equal(safetensors.torch.load_file(path)["weight"], multiplied_by(layer).cpu())
    safetensors.torch.save_model(layer, path)
    safetensors.torch.load_model(other, path)
    assert error(multiplied_by(other), multiplied_by(layer)) < 1e-6


def test_a_weight_of_another_format_is_loaded_by_value():
    layer, source = quantised("fp8_row"), quantised("fp8_1x128")
    layer.load_state_dict(source.state_dict())
    assert error(multiplied_by(layer), multiplied_by(source)) < ROUNDING["fp8_row"]


STATES = {
    "weights": lambda layer: layer.state_dict(),
    "values": lambda layer: {key: value.clone() for key, value in layer.state_dict().items()},
    "codes": plumb.nn.quantized_state_dict,
}


@pytest.mark.parametrize("format", [*SOME_FORMATS, "mxfp4"])
@pytest.mark.parametrize("state", STATES)
def test_a_layer_on_the_meta_device_is_loaded(device, format, state):
    source = quantised(format, device, bias=True)
    assigned, filled = (quantised(format, "meta", bias=True) for _ in range(2))
    assert (assigned.weight.is_meta, assigned.weight.shape) == (True, (8, 160))
    with pytest.warns(UserWarning, match="assign=True"):
        filled.load_state_dict(STATES[state](source))
    assigned.load_state_dict(STATES[state](source), assign=True)
    filled.to_empty(device=device).load_state_dict(STATES[state](source))
    x = torch.randn(2, 160, device=device)
    for layer in (assigned, filled):
        assert error(layer(x), source(x)) < 1e-6


def test_an_unquantised_layer_is_assigned_a_quantised_weight():
    source, layer = quantised("nvfp4"), plumb.nn.Linear(160, 8, bias=False, device="meta")
    layer.load_state_dict(source.state_dict(), assign=True)
    assert torch.equal(multiplied_by(layer), multiplied_by(source))


def test_a_load_that_cannot_be_right_is_refused():
    layer, codes = quantised("fp8_row"), plumb.nn.quantized_state_dict(quantised("fp8_row"))
    before = multiplied_by(layer)
    for state, message in (
        ({"weight": codes["weight"]}, "weight_scale is missing"),
        (codes | {"weight_scale_2": torch.ones(())}, "weight_scale_2 is unexpected"),
        (plumb.nn.quantized_state_dict(quantised("fp8_1x128")), "would fit fp8_1x128"),
        ({"weight": torch.ones(160)}, r"it has shape \[160\]"),
    ):
        with pytest.raises(RuntimeError, match=message):
            layer.load_state_dict(state, strict=False)
    assert layer.load_state_dict({"weight_scale": torch.ones(8, 1)}, strict=False) == (["weight"], ["weight_scale"])
    assert torch.equal(multiplied_by(layer), before)
    with pytest.raises(TypeError, match="holds codes, and this layer is not quantised"):
        plumb.nn.Linear(160, 8).load_state_dict(codes, strict=False)


def from_released_state(assign):
    layers = make_layers.build()
    layers.load_state_dict(torch.load(STORED / "layer-states-0.1.0.pt")["state"], assign=assign)
    return layers


@pytest.mark.parametrize(
    "load",
    [
        lambda: torch.load(STORED / "layers-0.1.0.pt", weights_only=False),
        lambda: from_released_state(assign=False),
        lambda: from_released_state(assign=True),
    ],
    ids=["pickle", "state_dict", "assigned"],
)
def test_what_the_first_release_stored_loads_whole(load):
    stored, layers = torch.load(STORED / "layer-states-0.1.0.pt"), load()
    assert list(layers) == list(stored["results"])
    assert plumb.nn.quantized_state_dict(layers).keys() == stored["state"].keys()
    assert layers["bf16"].weight.dtype == torch.bfloat16
    for again in (layers, through_torch_save(layers, weights_only=False)):
        for name, values in stored["values"].items():
            assert torch.equal(multiplied_by(again[name]), values), name
            assert torch.equal(again[name].weight, values.to(again[name].weight.dtype)), name
        for name, result in stored["results"].items():
            torch.testing.assert_close(again[name](stored["x"].to(result.dtype)), result)
