"""The operators, as torch.compile, other tracers and tensor subclasses see them."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from test_autograd import BAD_SIZES, FORMS, SIZES, leaves, sizes_of
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import plumb
import plumb.nn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "error:Dynamo")
compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def with_gradients(y, inputs):
    return (y, *torch.autograd.grad(y.sum(), inputs))


@pytest.mark.parametrize("form", ["dense", "m", "counts"])
def test_opcheck_of_products(form):
    given = leaves(FORMS["m" if form == "dense" else form] | {"bias": (5,)})
    if form == "dense":
        torch.library.opcheck(torch.ops.plumb.matmul, (given["a"], given["b"]))
    else:
        torch.library.opcheck(
            torch.ops.plumb.grouped_mm, (), given | sizes_of(form, "cpu") | {"activation": "gelu", "beta": 2.0}
        )


@pytest.mark.parametrize("format", ["fp8_1x128", "nvfp4"])
def test_opcheck_of_quantised_operands(format):
    x = torch.randn(2, 3, 160).bfloat16()
    q = plumb.quantize(x, format)
    data_type = str(q.data.dtype).removeprefix("torch.")
    # The schema's test compares its inputs before and after with an operator that has no FP8.
    data, scales = (part.view(torch.uint8) if part.element_size() == 1 else part for part in (q.data, q.scales))
    tests = ("test_schema", "test_faketensor")
    torch.library.opcheck(
        torch.ops.plumb.quantize, (x, format, data_type, None, None, "ceil", "row_major"), test_utils=tests
    )
    torch.library.opcheck(
        torch.ops.plumb.dequantize, (torch.float32, format, "row_major", data, scales, q.global_scale, None)
    )
    parts = {"b_form": f"{format} row_major mT", "b_scales": scales, "b_global": q.global_scale}
    torch.library.opcheck(torch.ops.plumb.matmul, (x.requires_grad_(), data), parts)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_trains_any_number_of_tokens(device, backend):
    if (device, backend) == ("cuda", "inductor"):
        pytest.importorskip("triton")
    weights = leaves({"experts": (4, 16, 8), "bias": (4, 16), "head": (5, 16)}, device)
    experts, bias, head = weights.values()

    def model(x, offs):
        with torch.autocast(device, torch.bfloat16):
            return plumb.matmul(plumb.grouped_mm(x, experts.mT, offs, bias=bias, activation="relu"), head.T)

    counter = CompileCounterWithBackend(backend)
    function = compiled(model, backend=counter)
    for tokens in (12, 37, 2):
        x, offs = leaves({"x": (tokens, 8)}, device)["x"], torch.tensor([1, 1, tokens // 2, tokens - 1], device=device)
        torch._dynamo.mark_dynamic(x, 0)
        found, expected = (with_gradients(f(x, offs), (x, *weights.values())) for f in (function, model))
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-2)
    assert counter.frame_count == 1


@pytest.mark.parametrize("form", ["n", "k", "counts", "batch", "list"])
def test_the_other_grouped_forms(form):
    shapes = FORMS["batch" if form == "list" else form]
    given = leaves(shapes | {"bias": shapes["c"][-1:], "alpha": ()})

    def model(a, b, c, **rest):
        if form == "list":
            return torch.stack(plumb.grouped_mm(list(a), list(b), c=list(c), beta=2, **rest))
        return plumb.grouped_mm(a, b, c=c, beta=2, activation="silu", **rest)

    sizes = {} if form == "list" else sizes_of(form, "cpu")
    assert_equal(*(with_gradients(f(**given, **sizes), list(given.values())) for f in (compiled(model), model)))


@pytest.mark.parametrize("form", ["m", "n", "k", "counts"])
def test_out_and_status_are_written(device, form):
    a, b, c = (x.detach() for x in leaves(FORMS[form], device).values())

    def model(sizes, out, status):
        plumb.grouped_mm(a, b, **{form if form == "counts" else "offs": sizes}, c=out, beta=1, out=out, status=status)
        return out, status

    function = compiled(model)
    for sizes in ([1, 2, 2, 12], SIZES, *BAD_SIZES, [1, 2, 3, 13], [-1, 0, 0, 0]):
        sizes = torch.tensor(sizes, device=device)
        assert_equal(*(f(sizes, c.clone(), sizes[:1].int() + 7) for f in (function, model)))


@pytest.mark.parametrize("form", ["m", "n", "k", "counts"])
def test_gradients_follow_what_a_status_clamped(device, form):
    given, status = leaves(FORMS[form], device), torch.zeros(1, dtype=torch.int32, device=device)

    def model(sizes):
        return plumb.grouped_mm(**given, **sizes, status=status, activation="gelu")

    function = compiled(model)
    for sizes in BAD_SIZES:
        assert_equal(*(with_gradients(f(sizes_of(form, device, sizes)), [*given.values()]) for f in (function, model)))


def test_the_released_schemas_only_grew_at_their_ends():
    shared = (
        "int? sm_limit=None, bool pdl=True, bool batch_invariant=False, bool tf32=False, str? activation=None, "
        "ScalarType? out_dtype=None, Tensor? bias=None, Tensor? c=None, float alpha=1.0, float beta=0.0, "
        "Tensor? alpha_tensor=None, Tensor? beta_tensor=None, str? a_form=None, Tensor? a_scales=None, "
        "Tensor? a_global=None, str? b_form=None, Tensor? b_scales=None, Tensor? b_global=None"
    )
    for name, sizes in {"matmul": "", "grouped_mm": "Tensor? offs=None, Tensor? counts=None, "}.items():
        released = torch._C.parse_schema(f"plumb::{name}(Tensor a, Tensor b, {sizes}{shared}) -> Tensor")
        assert getattr(torch.ops.plumb, name).default._schema.is_backward_compatible_with(released)


OVERLAPS = {
    "out overlaps a": lambda x, y, w: plumb.matmul(x[:, :4], w, out=x[:, 2:6]),
    "out overlaps c": lambda x, y, w: plumb.matmul(w, w, c=y.T, out=y),
    "out overlaps itself": lambda x, y, w: plumb.matmul(w, w, out=x.as_strided((4, 4), (3, 1))),
    "out overlaps bias": lambda x, y, w: plumb.matmul(
        y.view(2, 2, 2, 2), w[:2, :2], bias=x[3, 2:4], out=x[:, :4].view(2, 2, 2, 2)
    ),
    r"out\[1\] overlaps a\[0\]": lambda x, y, w: plumb.grouped_mm([x[:, :4], w], [w, w], out=[y, x[:, :4]]),
    r"out\[0\] overlaps out\[1\]": lambda x, y, w: plumb.grouped_mm([w, w], [w, w], out=[x[:, :4], x[:, 3:7]]),
    "status overlaps b": lambda x, y, w: plumb.grouped_mm(y[None], w[None], status=w.view(torch.int32)[0, :1]),
}


@pytest.mark.parametrize("message", OVERLAPS)
def test_overlap_is_refused_as_in_an_eager_call(message):
    arrays = torch.ones(4, 8), torch.ones(4, 4), torch.ones(4, 4)
    with FlopCounterMode(display=False), pytest.raises(ValueError, match=message):
        OVERLAPS[message](*arrays)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=message):
        compiled(OVERLAPS[message])(*arrays)
    assert all((x == 1).all() for x in arrays)


def test_a_list_that_is_compiled_in_pieces_raises_the_eager_error():
    x, y, w = torch.ones(3, 4, 4)
    with pytest.raises(ValueError, match="overlaps a"):
        torch.compile(lambda: plumb.grouped_mm([x, y], [w, w], out=[y, x]), backend="aot_eager")()


def test_views_that_only_interleave_compile_once_for_any_number_of_rows():
    def model(x, w):
        plumb.grouped_mm([x[:, :4]] * 2, [w, 2 * w], c=[x[:, 4:8], None], out=[x[:, 4:8], x[:, 8:]])
        return x

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(model, backend=counter)
    for rows in (3, 7):
        x = torch.ones(rows, 12)
        torch._dynamo.mark_dynamic(x, 0)
        assert function(x, torch.ones(4, 4)).tolist() == [[1] * 4 + [5] * 4 + [8] * 4] * rows
    assert counter.frame_count == 1


def test_a_reused_graph_reads_every_group_before_it_writes_one():
    """PyTorch does not trace again when arguments come to share memory."""
    function = compiled(lambda x, y, w, p, q: plumb.grouped_mm([x, y], [w, w], out=[p, q]))
    function(*(torch.ones(4, 4) for _ in range(5)))
    x, y, w = (torch.ones(4, 4) for _ in range(3))
    function(x, y, w, y[:], x[:])
    assert x.tolist() == y.tolist() == [[4] * 4] * 4


def test_values_are_checked_when_the_graph_runs():
    x = torch.ones(2, 16)
    with pytest.raises(ValueError, match=r"^global_scale is 0"):
        compiled(lambda scale: plumb.quantize(x, "nvfp4", global_scale=scale).data)(torch.zeros(()))
    with pytest.raises(ValueError, match="within FP32's range"):
        compiled(lambda: plumb.matmul(x, x.T, alpha=1e39))()


def test_a_compiled_quantisation_has_offsets_of_its_own():
    offs = torch.tensor([100, 512])
    q = compiled(lambda x, offs: plumb.quantize(x, "fp8_1x128", offs=offs))(torch.ones(2, 512), offs)
    offs.zero_()
    assert q.offs.tolist() == [100, 512]


@pytest.mark.parametrize(
    ("format", "layout"), [("fp8_1x128", "row_major"), ("nvfp4", "128x4"), ("mxfp4", "row_major"), ("mxfp8", "128x4")]
)
def test_quantised_operands_with_any_number_of_tokens(device, format, layout):
    w = plumb.quantize(torch.randn(2, 8, 160, device=device), format, scale_layout=layout)

    def model(x, offs, w):
        q = plumb.quantize(x, format, global_scale=0.01 if format == "nvfp4" else None)
        q = plumb.Quantized(format, q.data, q.scales, q.global_scale)
        return plumb.matmul(q, w[1].mT), plumb.grouped_mm(x, w.mT, offs), q.dequantize()

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(model, backend=counter)
    for tokens in (3, 130):
        x, offs = torch.randn(tokens, 160, device=device).half(), torch.tensor([2, tokens], device=device)
        torch._dynamo.mark_dynamic(x, 0)
        assert_equal(function(x, offs, w), model(x, offs, w))
    assert counter.frame_count == 1


def test_a_missing_gradient_is_reported_by_backward_alone():
    x = torch.ones(2, 32, dtype=torch.bfloat16, requires_grad=True)
    y = compiled(lambda x: plumb.matmul(x, plumb.quantize(x, "fp8_row").mT))(x)
    assert y.tolist() == [[32, 32]] * 2
    with pytest.raises(NotImplementedError, match="has no gradient"):
        y.sum().backward()


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_a_swapped_model_compiles_and_exports(format):
    model = plumb.nn.swap_linears(torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.Linear(16, 3)), format=format)
    x = torch.randn(2, 5, 32, requires_grad=True)
    assert_equal(with_gradients(compiled(model)(x), x), with_gradients(model(x), x))
    assert_equal(torch.export.export(model, (x,)).module()(x), model(x))


def test_the_compiler_never_walks_over_the_imported_modules(monkeypatch):
    """That fails whenever something is imported meanwhile, as the compiler's own threads may do."""
    from torch._dynamo.variables.builder import VariableBuilder

    wrapped, wrap = [], VariableBuilder._wrap
    monkeypatch.setattr(VariableBuilder, "_wrap", lambda self, value: wrapped.append(value) or wrap(self, value))
    x = torch.randn(4, 32, dtype=torch.bfloat16)

    def product(x):
        return plumb.matmul(x, plumb.quantize(x, "mxfp4").mT)

    assert torch.equal(torch.compile(product, backend="eager", fullgraph=True)(x), product(x))
    assert any(value is x for value in wrapped)
    assert not any(value is sys.modules for value in wrapped)


def test_compiling_may_be_the_first_use():
    program = """
import plumb
import torch
function = torch.compile(lambda x: plumb.matmul(x, x), fullgraph=True, backend="eager")
assert function(torch.ones(2, 2)).tolist() == [[2, 2], [2, 2]]
"""
    run = subprocess.run([sys.executable, "-W", "error:Dynamo", "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("context", [FakeTensorMode, lambda: torch.device("meta")], ids=["fake", "meta"])
def test_tensors_without_memory(context):
    with context():
        x, w = torch.empty(7, 32, dtype=torch.float16, requires_grad=True), torch.empty(3, 5, 32, dtype=torch.float16)
        offs = torch.empty(3, dtype=torch.int32)
        y = plumb.grouped_mm(x, plumb.quantize(w, "nvfp4").mT, offs)
        assert (y.shape, y.dtype, y.device) == ((7, 5), x.dtype, x.device)
        assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape
        assert plumb.matmul(w, x[0].detach(), out_dtype=torch.float32).shape == (3, 5)
        assert plumb.matmul(w, w.mT).shape == (3, 5, 5)
        assert plumb.grouped_mm(x.T, x, offs).shape == (3, 32, 32)
        with pytest.raises(ValueError, match="inner dimensions"):
            plumb.matmul(x, w)
        with pytest.raises(TypeError, match=r"b is .*float32"):
            plumb.matmul(x, w.mT.float())


JIT = pytest.param(
    lambda f: partial(torch.jit.trace, f),
    marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace"),
)


@pytest.mark.parametrize("trace", [make_fx, JIT], ids=["make_fx", "jit"])
def test_tracers_record_the_product(trace):
    def square(x):
        return plumb.matmul(x, x)

    assert trace(square)(torch.ones(2, 2))(torch.eye(2) * 3).tolist() == [[9, 0], [0, 9]]


def test_subclasses_see_the_product():
    class Tagged(torch.Tensor):
        pass

    one = torch.ones(2, 2)
    assert type(plumb.matmul(one, one.as_subclass(Tagged))) is Tagged
    both = plumb.matmul(one, TwoTensor(one, 2 * one), bias=one[0])
    assert (both.a.tolist(), both.b.tolist()) == ([[3, 3]] * 2, [[5, 5]] * 2)
