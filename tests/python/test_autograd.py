"""Gradients of dense and grouped products, against PyTorch's own in FP64."""

from functools import partial

import pytest
import torch
from torch.nn import functional

import plumb

ACTIVATIONS = {
    None: lambda z: z,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
TOLERANCES = {torch.float32: 5e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}
SIZES = [3, 3, 3, 10]  # As offsets, they leave two groups empty, and 12 - 10 places unused.
BAD_SIZES = [[3, 3, 2, 10], [-1, 4, 99, 7]]
FORMS = {
    "m": {"a": (12, 8), "b": (4, 8, 5), "c": (12, 5)},
    "n": {"a": (4, 6, 8), "b": (8, 12), "c": (6, 12)},
    "k": {"a": (6, 12), "b": (12, 5), "c": (4, 6, 5)},
    "counts": {"a": (4, 12, 8), "b": (4, 8, 5), "c": (4, 12, 5)},
    "batch": {"a": (4, 12, 8), "b": (4, 8, 5), "c": (4, 12, 5)},
}

LAZY_LOSSES = {
    "zeros": lambda y: y.sgn().sum(),
    "sparse": lambda y: functional.embedding(torch.tensor([0, 4]), y, sparse=True).sum(),
}


def assert_follows_the_plain_gradient(loss, y, inputs):
    (dy,) = torch.autograd.grad(loss(y), y)
    assert dy.is_sparse or dy._is_zerotensor()
    expected = torch.autograd.grad(y, inputs, torch.zeros(y.shape).add_(dy), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss(y), inputs), expected, rtol=0, atol=0)


def leaves(shapes, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()
        for name, shape in shapes.items()
    }


def dense(a, b, bias=0, c=None, alpha=1.0, beta=0.0, activation=None):
    return ACTIVATIONS[activation](alpha * (a @ b) + (0 if c is None else beta * c) + bias)


def grouped(form, a, b, bias, c, sizes=SIZES, **options):
    result = c * options.get("beta", 0) if form in ("m", "n") else torch.zeros(c.shape, dtype=c.dtype)
    start = 0
    bias = bias[:, None] if bias.ndim == 2 else bias
    for g, size in enumerate(max(size, 0) for size in sizes):
        part, every = slice(start, max(start, size)), slice(None)
        start = part.stop
        in_a, in_b, in_result = {
            "m": (part, g, part),
            "n": (g, (every, part), (every, part)),
            "k": ((every, part), part, g),
            "counts": ((g, slice(size)), g, (g, slice(size))),
            "batch": (g, g, g),
        }[form]
        own_bias = bias.expand(len(SIZES), *c.shape[-2:])[g].expand(c.shape)[in_result]
        result[in_result] = dense(a[in_a], b[in_b], own_bias, c[in_result], **options)
    return result


def sizes_of(form, device, sizes=SIZES):
    return {} if form == "batch" else {"counts" if form == "counts" else "offs": torch.tensor(sizes, device=device)}


def assert_near(actual, expected, tolerance, name="result"):
    bound = tolerance * max(1, expected.abs().max().item() if expected.numel() else 1)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=bound, msg=lambda text: f"{name}: {text}")


def compare(function, reference, arguments, order=1, poison=False):
    """The result, and its gradients of one order. With `poison`, NaN is sent back wherever the result is zero."""
    tolerance = TOLERANCES[next(iter(arguments.values())).dtype]
    doubles = {name: x.detach().cpu().double().requires_grad_() for name, x in arguments.items()}
    actual, expected = function(**arguments), reference(**doubles)
    assert_near(actual, expected, tolerance)
    weights = torch.randint(-2, 3, expected.shape, generator=torch.Generator().manual_seed(1)).double()
    if poison:
        weights[expected == 0] = torch.nan

    def gradients(y, inputs):
        found = torch.autograd.grad(y, inputs, weights.to(y), create_graph=order == 2)
        if order == 2:
            return torch.autograd.grad(sum(x.square().sum() for x in found), inputs, materialize_grads=True)
        return found

    pairs = zip(gradients(actual, list(arguments.values())), gradients(expected, list(doubles.values())), strict=True)
    for name, pair in zip(arguments, pairs, strict=True):
        assert_near(*pair, tolerance * order, name)


@pytest.mark.parametrize(
    ("a", "b", "bias", "c"),
    [
        ((3, 4), (4, 5), (5,), (3, 5)),
        ((2, 3, 4), (4, 5), (2, 3, 1), (3, 1)),
        ((3, 4), (2, 4, 5), (2, 1, 5), ()),
        ((2, 1, 3, 4), (3, 4, 5), (1,), (2, 3, 3, 5)),
        ((2, 3, 4), (2, 4, 1), (3, 1), (1,)),
        ((4,), (2, 4, 5), (5,), (2, 5)),
        ((2, 3, 4), (4,), (3,), (2, 1)),
        ((4,), (4, 5), (5,), (5,)),
        ((3, 4), (4,), (3,), (3,)),
        ((4,), (4,), (), ()),
        ((2, 0, 4), (4, 5), (5,), (5,)),
        ((2, 3, 0), (0, 5), (5,), (5,)),
    ],
    ids=str,
)
def test_every_shape(device, a, b, bias, c):
    compare(plumb.matmul, dense, leaves({"a": a, "b": b, "bias": bias, "c": c, "alpha": (), "beta": ()}, device))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "order"), [(torch.float32, 2), (torch.bfloat16, 1), (torch.float16, 1)], ids=str)
def test_through_activations(device, activation, dtype, order):
    options = {"activation": activation, "alpha": 0.5, "beta": -2}
    arguments = leaves({"a": (2, 7, 16), "b": (16, 9), "bias": (9,), "c": (7, 9)}, device, dtype)
    compare(partial(plumb.matmul, **options), partial(dense, **options), arguments, order)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bias", ["shared", "columns", "rows"])
@pytest.mark.parametrize(
    ("dtype", "order", "activation"), [(torch.float32, 2, "silu"), (torch.bfloat16, 1, None)], ids=str
)
def test_grouped(device, form, bias, dtype, order, activation):
    m, n = FORMS[form]["c"][-2:]
    shapes = FORMS[form] | {
        "bias": {"shared": (n,), "columns": (4, n), "rows": (4, m, 1)}[bias],
        "alpha": (),
        "beta": (),
    }
    function = partial(plumb.grouped_mm, **sizes_of(form, device), activation=activation)
    compare(function, partial(grouped, form, activation=activation), leaves(shapes, device, dtype), order)


@pytest.mark.parametrize("form", ["m", "n", "k", "counts"])
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_nan_in_unused_places_reaches_no_gradient(device, form, activation):
    shapes = FORMS[form] | {"bias": (4, FORMS[form]["c"][-1]), "alpha": (), "beta": ()}
    arguments = leaves(shapes, device, torch.float16)
    a, b, c = (arguments[name].data for name in "abc")
    unused = {
        "m": (a[10:], b[1]),
        "n": (a[1], b[:, 10:]),
        "k": (a[:, 10:], b[10:]),
        "counts": (a[0, 3:], c[0, 3:]),
    }
    for place in unused[form]:
        place.fill_(torch.nan)
    arguments["alpha"].data.fill_(0.125)  # GELU must not round to zero, which would be taken for unused.
    function = partial(plumb.grouped_mm, **sizes_of(form, device), activation=activation, batch_invariant=True)
    reference = partial(grouped, form, activation=activation)
    if form in ("m", "n"):  # Every element of c is used.
        reference = partial(reference, c=torch.zeros(arguments.pop("c").shape, dtype=torch.float64))
        del arguments["beta"]
    compare(function, reference, arguments, poison=True)


@pytest.mark.parametrize("form", ["m", "n"])
def test_the_gradient_of_c_passes_the_activation_by_past_the_last_offset(device, form):
    a, b = (torch.zeros(FORMS[form][name], device=device) for name in "ab")
    c, beta = (torch.full(shape, -2.0, device=device, requires_grad=True) for shape in (FORMS[form]["c"], ()))
    plumb.grouped_mm(a, b, **sizes_of(form, device), c=-c, beta=beta, activation="relu").sum().backward()
    by_row = c.grad if form == "m" else c.grad.T
    assert by_row.tolist() == [[0] * by_row.shape[1]] * 10 + [[2] * by_row.shape[1]] * 2
    assert beta.grad == 2 * by_row[10:].numel()


@pytest.mark.parametrize("form", ["m", "n", "k", "counts"])
@pytest.mark.parametrize("sizes", BAD_SIZES, ids=str)
def test_gradients_follow_what_a_status_clamped(device, form, sizes):
    shapes = FORMS[form] | {"bias": (4, FORMS[form]["c"][-2], 1), "alpha": (), "beta": ()}
    status = torch.tensor([7], dtype=torch.int32, device=device)
    function = partial(plumb.grouped_mm, **sizes_of(form, device, sizes), status=status, activation="silu")
    compare(function, partial(grouped, form, sizes=sizes, activation="silu"), leaves(shapes, device), order=2)
    assert status == (form != "counts" or min(sizes) < 0)


def test_no_groups_and_no_tokens(device):
    for groups, tokens in [(0, 3), (2, 0)]:
        given = leaves({"a": (tokens, 4), "b": (groups, 4, 5), "bias": (groups, 5), "c": (tokens, 5)}, device)
        offs = torch.zeros(groups, dtype=torch.int32, device=device)
        plumb.grouped_mm(**given, offs=offs, beta=1).sum().backward()
        assert all(torch.equal(x.grad, torch.full_like(x, name == "c")) for name, x in given.items())


def test_lists(device):
    def function(a0, a1, b0, b1, bias):
        return torch.cat(plumb.grouped_mm([a0, a1], [b0, b1], bias=bias, activation="relu", alpha=[2, 3]))

    def reference(a0, a1, b0, b1, bias):
        return torch.cat([dense(a0, b0, bias, alpha=2), dense(a1, b1, bias, alpha=3)]).relu()

    compare(function, reference, leaves({"a0": (3, 4), "a1": (2, 7), "b0": (4, 5), "b1": (7, 5), "bias": (5,)}, device))


@pytest.mark.parametrize("form", ["dense", "m"])
@pytest.mark.parametrize("strides", ["broadcast", "transposed", "negated"])
def test_any_gradient_strides_and_an_fp32_result(device, form, strides):
    x, w = leaves({"x": (12, 8), "w": (4, 12, 8) if form == "m" else (12, 8)}, device, torch.bfloat16).values()
    function = partial(plumb.grouped_mm, **sizes_of("m", device)) if form == "m" else plumb.matmul
    y = function(x, w.mT, out_dtype=torch.float32)
    ramp = torch.arange(144.0, device=device).view(12, 12)
    dy = {"broadcast": ramp[0].expand(12, 12), "transposed": ramp.T, "negated": (ramp * 1j).conj().imag}[strides]
    found = torch.autograd.grad(y, (x, w), dy, retain_graph=True)
    expected = torch.autograd.grad(y, (x, w), dy.resolve_neg().contiguous())
    torch.testing.assert_close(found, expected)
    assert found[1].is_contiguous()  # So that it becomes w.grad without a copy.


def test_only_what_a_gradient_needs_is_kept():
    x, residual, w = torch.ones(2, 2, requires_grad=True) * 1, torch.ones(2, 2), torch.ones(2, 2)
    y = plumb.matmul(x, w, c=residual, beta=1).relu_()
    x.add_(1)
    residual.add_(1)
    y.sum().backward(retain_graph=True)
    w.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("format", ["nvfp4", "fp8_128x128"])
@pytest.mark.parametrize("form", ["dense", "swapped", "grouped", "list"])
def test_the_operand_beside_a_quantised_one_has_a_gradient(device, format, form):
    x, w, bias = leaves({"x": (12, 32), "w": (4, 12, 32), "bias": (12,)}, device, torch.bfloat16).values()
    if form == "list":
        format = "fp8_row" if format == "nvfp4" else format
    q, offs = plumb.quantize(w.detach(), format), torch.tensor(SIZES, device=device)
    function = {
        "dense": lambda w: plumb.matmul(x, w[0].mT, bias=bias),
        "swapped": lambda w: plumb.matmul(w[0], x.T, bias=bias),
        "grouped": lambda w: plumb.grouped_mm(x, w.mT, offs, bias=bias),
        "list": lambda w: plumb.grouped_mm([x], [w[0].mT], bias=bias)[0],
    }[form]
    found, expected = (torch.autograd.grad(function(w).sum(), (x, bias)) for w in (q, q.dequantize()))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("format", ["fp8_1x128", "nvfp4", "mxfp4", "mxfp8"])
def test_quantising_says_that_it_has_no_gradient(device, format):
    x = torch.ones(2, 32, dtype=torch.bfloat16, device=device, requires_grad=True)
    q = plumb.quantize(x, format)
    for result, culprit in [
        (plumb.matmul(x, q.mT), "b, which is quantised,"),
        (plumb.matmul(q, x.detach().T), "a, which is quantised,"),
        (q.dequantize(), "plumb.dequantize"),
        (q.scales.float(), "plumb.quantize"),
    ]:
        with pytest.raises(NotImplementedError, match=f"^{culprit} has no gradient"):
            result.sum().backward()
    with pytest.raises(NotImplementedError, match="has no gradient"):
        plumb.matmul(x.detach(), plumb.pack(q).mT).sum().backward()


@pytest.mark.parametrize("form", ["dense", "grouped", "list"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(device, form, dtype):
    x, w, bias = leaves({"x": (12, 8), "w": (4, 8, 5), "bias": (5,)}, device).values()
    function = {
        "dense": lambda x, w: plumb.matmul(x, w, bias=bias),
        "grouped": lambda x, w: plumb.grouped_mm(x, w, torch.tensor(SIZES, device=device), bias=bias),
        "list": lambda x, w: plumb.grouped_mm([x], [w[0]], bias=bias)[0],
    }[form]
    with torch.autocast(device, dtype):
        y = function(x, w)
        with torch.no_grad():
            assert torch.equal(function(x, w), y)
        assert plumb.matmul(x.data, x.data.T, out=x.new_empty(12, 12)).dtype == torch.float32
    expected = function(x.to(dtype), w.to(dtype))
    torch.testing.assert_close(y, expected, rtol=0, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), (x, w, bias)) for z in (y, expected)), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["m", "n", "k", "counts"])
def test_a_training_step_replays_with_other_sizes(form):
    sizes = sizes_of(form, "cuda")

    def step():
        y = plumb.grouped_mm(**given, **sizes, activation="silu")
        return [y.detach(), *torch.autograd.grad(y.sum(), list(given.values()))]

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        given = leaves(FORMS[form] | {"bias": (4, FORMS[form]["c"][-1]), "beta": ()}, "cuda", torch.bfloat16)
        step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    with torch.cuda.stream(stream):
        next(iter(sizes.values())).copy_(torch.tensor([0, 5, 11, 12]))
        graph.replay()
        torch.testing.assert_close(replayed, step(), rtol=0, atol=0)


@pytest.mark.parametrize("form", ["dense", "m"])
@pytest.mark.parametrize("loss", LAZY_LOSSES.values(), ids=LAZY_LOSSES)
def test_a_gradient_that_is_not_plain_memory(form, loss):
    given = leaves({"a": (12, 8), "b": (4, 8, 5) if form == "m" else (8, 5)})
    y = plumb.grouped_mm(**given, **sizes_of(form, "cpu")) if form == "m" else plumb.matmul(**given)
    assert_follows_the_plain_gradient(loss, y, list(given.values()))


def test_the_second_derivative_of_an_absolute_value():
    """It sends back zeros that have no storage."""
    compare(lambda a, b: plumb.matmul(a, b).abs(), lambda a, b: (a @ b).abs(), leaves({"a": (3, 4), "b": (4, 5)}), 2)


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("along_k", [True, False])
def test_the_gradient_beside_square_blocks_when_groups_split_k(side, along_k):
    x, w = leaves({"x": (3, 200), "w": (130, 200)}, dtype=torch.bfloat16).values()
    offs = torch.tensor([70, 190] if along_k else [70])
    with torch.no_grad():
        q = plumb.quantize(w, "fp8_128x128", offs=offs) if along_k else plumb.quantize(w.T, "fp8_128x128").mT

    def gradient(w):
        y = plumb.grouped_mm(w, x.T, offs) if side == "a" else plumb.grouped_mm(x, w.mT, offs)
        return torch.autograd.grad(y.sum(), x)

    torch.testing.assert_close(gradient(q), gradient(q.dequantize()))


@pytest.mark.parametrize("form", ["dense", "grouped", "list"])
def test_explain_follows_autocast(form):
    x, w = torch.ones(12, 8), torch.ones(1, 8, 5, dtype=torch.bfloat16)
    explain = {
        "dense": lambda x: plumb.explain(x, w),
        "grouped": lambda x: plumb.explain_grouped(x, w, torch.tensor([12])),
        "list": lambda x: plumb.explain_grouped([x], [w[0]]),
    }[form]
    with torch.autocast("cpu", torch.bfloat16):
        plan = explain(x)
    assert plan == explain(x.bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("rows", [(5,), (2, 3), (0,)], ids=str)
@pytest.mark.parametrize("wanted", ["a", "b", "bias", "a b bias"])
def test_a_linear_layers_short_path_gives_the_general_gradients(device, dtype, rows, wanted):
    torch.manual_seed(0)
    shapes = {"a": (*rows, 24), "b": (16, 24), "bias": (16,)}
    given = {name: torch.randint(-3, 4, shape, device=device).to(dtype) for name, shape in shapes.items()}
    given["b"] = given["b"].T if len(rows) == 1 else given["b"].T.contiguous()
    inputs = [given[name].requires_grad_() for name in wanted.split()]
    short, general = plumb.matmul(**given), plumb.matmul(**given, out_dtype=dtype)
    assert type(short.grad_fn) is not type(general.grad_fn)
    incoming = torch.randint(-3, 4, (16,), device=device).to(dtype).expand_as(short)
    found, expected = (torch.autograd.grad(y, inputs, incoming) for y in (short, general))
    torch.testing.assert_close((short, found), (general, expected), rtol=0, atol=0, check_stride=0 not in rows)


@pytest.mark.gpu
def test_a_bias_gradient_is_right_in_a_graph_and_on_any_stream():
    """The first use of its kept row of ones is captured, and a longer row is asked for before the replay."""

    def operands(rows):
        x, w = (torch.zeros(size, 64, device="cuda", dtype=torch.float16) for size in (rows, 64))
        return x, w, torch.zeros_like(w[0], requires_grad=True), torch.full_like(x, 1 / 64)

    def gradient(x, w, bias, dy):
        return torch.autograd.grad(plumb.matmul(x, w, bias=bias), bias, dy)[0]

    found, graphs = [], []
    for rows in (2048, 40960, 40960, 81920):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            given = operands(rows)
            if rows == 2048:
                gradient(*given)  # It loads the kernels.
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
                found.append((rows, gradient(*given)))
            found.append((rows, gradient(*given)))
        graphs.append((graph, given))
    for graph, _ in graphs:
        graph.replay()
    torch.cuda.synchronize()
    assert [sums.unique().tolist() for _, sums in found] == [[rows / 64] for rows, _ in found]


@pytest.fixture
def keeping(monkeypatch):
    """Every device takes Hopper's way."""
    monkeypatch.setattr("plumb._torch.activated._writes_both", lambda device: True)


@pytest.mark.usefixtures("keeping")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu"])
def test_an_activations_input_is_kept_for_the_backward(device, dtype, activation):
    inputs = leaves({"a": (3, 50, 64), "b": (64, 72), "bias": (72,)}, device, dtype)
    a, b, bias = inputs.values()
    y = plumb.matmul(a, b, bias=bias, activation=activation)
    with torch.no_grad():
        assert torch.equal(y, plumb.matmul(a, b, bias=bias, activation=activation))
        torch.testing.assert_close(y.grad_fn.saved_tensors[0], plumb.matmul(a, b, bias=bias))

    def two_derivatives(y, inputs):
        first = torch.autograd.grad(y.sum(), inputs, create_graph=True)
        return *first, *torch.autograd.grad(first[0].sum(), inputs)

    exact = [x.detach().double().requires_grad_() for x in (a, b, bias)]
    expected = two_derivatives(dense(*exact, activation=activation), exact)
    for got, want in zip(two_derivatives(y, (a, b, bias)), expected, strict=True):
        assert (got.double() - want).norm() < TOLERANCES[dtype] * want.norm()
