"""A gradient that FP16 can hold is right, even if what it is made from lies outside FP16's range."""

from functools import partial

import moe_cases
import pytest
import torch
from test_autograd import ACTIVATIONS, FORMS, dense, grouped, sizes_of

import plumb

SHAPES = FORMS | {"dense": FORMS["batch"], "broadcast": {"a": (4, 1, 12, 8), "b": (3, 8, 5), "c": (4, 3, 12, 5)}}


def product_and_reference(form, device, **options):
    if form not in FORMS:
        return partial(plumb.matmul, **options), partial(dense, activation=options.get("activation"))
    unused = {"bias": torch.zeros(1), "c": torch.zeros(FORMS[form]["c"], dtype=torch.float64)}
    reference = partial(grouped, form, **unused, activation=options.get("activation"))
    return partial(plumb.grouped_mm, **sizes_of(form, device), **options), reference


def positive(shape, scale):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(len(shape))) + 1) * scale


def assert_gradients_are_right(function, reference, a, b, dy, device):
    given = [x.to(device, torch.float16).requires_grad_() for x in (a, b)]
    doubles = [x.detach().cpu().double().requires_grad_() for x in given]
    found = torch.autograd.grad(function(*given), given, dy.to(device))
    expected = torch.autograd.grad(reference(*doubles), doubles, dy.double())
    for actual, wanted in zip(found, expected, strict=True):
        assert wanted.half().isfinite().all()
        torch.testing.assert_close(actual.cpu().double(), wanted, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize(("operands", "gradient"), [(2.0**13, 2.0**-27), (2.0**-13, 2.0**20)], ids=["small", "large"])
def test_an_fp32_results_gradient_keeps_its_range(device, form, operands, gradient):
    a, b, dy = (positive(SHAPES[form][name], gradient if name == "c" else operands) for name in "abc")
    assert_gradients_are_right(*product_and_reference(form, device, out_dtype=torch.float32), a, b, dy, device)


def test_groups_gradients_may_differ_by_more_than_fp16s_range(device):
    a, b, dy = (positive(FORMS["m"][name], 1) for name in "abc")
    for rows, group, operands, gradient in [(slice(3), 0, 2.0**13, 2.0**-27), (slice(3, 12), 3, 2.0**-13, 2.0**20)]:
        a[rows] *= operands
        b[group] *= operands
        dy[rows] *= gradient
    assert_gradients_are_right(*product_and_reference("m", device, out_dtype=torch.float32), a, b, dy, device)


@pytest.mark.parametrize("form", ["dense", "m", "k", "counts"])
@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_pre_activation_that_overflows(device, form, activation, sign):
    a, b = positive(SHAPES[form]["a"], sign * 200), positive(SHAPES[form]["b"], 200)
    dy = positive(SHAPES[form]["c"], 1).half()
    assert_gradients_are_right(*product_and_reference(form, device, activation=activation), a, b, dy, device)


@pytest.mark.parametrize("format", ["fp8_row", "nvfp4", "mxfp4"])
@pytest.mark.parametrize(
    ("weights", "gradient", "dtype"),
    [(2.0**-26, 2.0**13, torch.float16), (2.0**17, 2.0**-13, torch.float16), (2.0**13, 2.0**-27, torch.bfloat16)],
    ids=["small weights", "large weights", "a BF16 result"],
)
def test_the_gradient_beside_a_quantised_operand(device, format, weights, gradient, dtype):
    q = plumb.quantize(positive((5, 32), weights).to(device), format)
    x = torch.ones(3, 32, dtype=torch.float16, device=device, requires_grad=True)
    dy = positive((3, 5), gradient).to(device, dtype)
    (found,) = torch.autograd.grad(plumb.matmul(x, q.mT, out_dtype=dtype), x, dy)
    torch.testing.assert_close(found.double(), dy.double() @ q.dequantize(torch.float32).double(), rtol=2**-10, atol=0)


def test_compiled_gradients_keep_their_range_too():
    function, reference = product_and_reference("m", "cpu", out_dtype=torch.float32)
    a, b, dy = (positive(FORMS["m"][name], 2.0**-27 if name == "c" else 2.0**13) for name in "abc")
    compiled = torch.compile(lambda a, b: function(a, b), fullgraph=True, backend="aot_eager")
    assert_gradients_are_right(compiled, reference, a, b, dy, "cpu")


@pytest.mark.parametrize("activation", ["swiglu", "geglu_tanh"])
@pytest.mark.parametrize(
    ("gate", "up", "limit"),
    [(-1, 0, None), (-1, 1, None), (-1, -1, None), (-1, 1, 2), (1, 0, 2), (0, -1, 2), (1, 1, 2)],
)
def test_a_layer_whose_pre_activation_overflows(device, activation, gate, up, limit):
    """Half of the units are so far out that it makes no difference whether FP16 can still hold their sums."""

    def results(function, weight):
        given = moe_cases.Case(dtype=torch.float16, biased=True).draw(device)
        given["x"][:, 0] = 4
        given["gate_up"][:, :, 0] = 0
        given["gate_up"][:, :8, 0], given["gate_up"][:, 16:24, 0] = gate * weight, up * weight
        return moe_cases.results(function, given, activation=activation, limit=limit)

    assert not moe_cases.faults(results(plumb.moe, 30000), results(moe_cases.reference, 3000), 2**-8)
