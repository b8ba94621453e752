"""Offsets and counts that make no sense: refused on the CPU, NaN on a GPU, and clamped if there is a status."""

import numpy as np
import pytest
import torch
from frameworks import bfloat16, integers
from numpy.testing import assert_array_equal
from quantized import operand
from test_grouped import indices, reference

import plumb

EXTENT = 12
BAD_COUNTS = {"negative": [-1, 4, 12], "too large": [3, 8, 13], "past 32 bits": [3, 8, 2**32 + 12]}
BAD_OFFSETS = BAD_COUNTS | {"decreasing": [5, 4, 12], "sizes for ends": [6, 4, 2]}
SHAPES = {
    "m": ((EXTENT, 16), (3, 16, 8)),
    "n": ((3, 8, 16), (16, EXTENT)),
    "k": ((8, EXTENT), (EXTENT, 8)),
    "counts": ((3, EXTENT, 16), (3, 16, 8)),
}
CASES = [(form, fault) for form in SHAPES for fault in (BAD_COUNTS if form == "counts" else BAD_OFFSETS)]
QUANTISED_WITH, OTHER = [100, 512], [300, 512]


def on_gpu(xp):
    return xp.name == "cupy" or getattr(xp, "device", "") == "cuda"


def assert_loud(gpu, call, message, get=lambda result: result.cpu().float().numpy()):
    if gpu:
        assert np.isnan(get(call())).all()
    else:
        with pytest.raises(ValueError, match=message):
            call()


def sizes(xp, form, fault):
    return {"counts" if form == "counts" else "offs": indices(xp, BAD_OFFSETS[fault], np.int64)}


@pytest.mark.parametrize(("form", "fault"), CASES)
@pytest.mark.parametrize("dtype", [bfloat16, np.float32], ids=["bf16", "fp32"])
def test_without_a_status_they_are_loud(xp, rng, form, fault, dtype):
    a, b = (xp.put(integers(rng, shape, dtype)) for shape in SHAPES[form])
    given = sizes(xp, form, fault)
    assert_loud(on_gpu(xp), lambda: plumb.grouped_mm(a, b, **given), r"^(offset|count) \d is", xp.get)


@pytest.mark.parametrize(("form", "fault"), CASES)
def test_with_a_status_they_are_clamped(xp, rng, form, fault):
    a, b = (integers(rng, shape) for shape in SHAPES[form])
    status, within = indices(xp, [77]), np.clip(BAD_OFFSETS[fault], 0, EXTENT)
    result = plumb.grouped_mm(xp.put(a), xp.put(b), **sizes(xp, form, fault), status=status)
    if form == "counts":
        want = np.where(np.arange(EXTENT)[:, None] < within[:, None, None], a @ b, 0)
    else:
        want = reference(a, b, np.maximum.accumulate(within))
    assert_array_equal(xp.get(result), want)
    assert xp.get(status) == 1


@pytest.mark.parametrize(("form", "fault"), [case for case in CASES if case[0] in ("m", "counts")])
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8_128x128"])
def test_they_are_loud_beside_quantised_weights(xp, rng, form, fault, format):
    x = xp.put(integers(rng, (*SHAPES[form][0][:-1], 1024), bfloat16))
    w, given = operand(xp, rng, format, (3, 256, 1024))[0].mT, sizes(xp, form, fault)
    if on_gpu(xp) and form == "m" and format != "fp8_128x128":
        assert "stream" in plumb.explain_grouped(x, w, **given).kernel
    assert_loud(on_gpu(xp), lambda: plumb.grouped_mm(x, w, **given), r"^(offset|count) \d is", xp.get)


@pytest.mark.parametrize("form", SHAPES)
def test_they_are_loud_in_compiled_code(device, form):
    a, b = (torch.ones(shape, device=device) for shape in SHAPES[form])
    name = "counts" if form == "counts" else "offs"
    out = plumb.grouped_mm(a, b, **{name: torch.tensor([1, 2, 3], device=device)})
    torch.compiler.reset()
    function = torch.compile(
        lambda x: plumb.grouped_mm(a, b, **{name: x}, out=out), fullgraph=True, backend="aot_eager"
    )
    assert_loud(device == "cuda", lambda: function(torch.tensor([-1, 0, 0], device=device)), "0 is -1")


@pytest.mark.parametrize("fault", BAD_OFFSETS)
@pytest.mark.parametrize("format", ["fp8_1x128", "fp8_128x128"])
def test_conversions_are_loud(xp, rng, format, fault):
    x, bad, f32 = xp.put(integers(rng, (8, EXTENT))), sizes(xp, "k", fault), xp.dtype(np.float32)
    good = plumb.quantize(x, format, offs=indices(xp, [3, 8, EXTENT]))

    def quantised_badly():
        q = plumb.quantize(x, format, **bad)
        return plumb.Quantized(format, q.data, q.scales, offs=good.offs).dequantize(f32)

    described_badly = plumb.Quantized(format, good.data, good.scales, **bad)
    for call in (quantised_badly, lambda: described_badly.dequantize(f32)):
        assert_loud(on_gpu(xp), call, r"^offset \d is", xp.get)


def split_of_k(quantize, side):
    """One operand is quantised with other offsets than OTHER, which the product is given."""
    a = quantize(QUANTISED_WITH if side == "a" else OTHER)
    return a, quantize(QUANTISED_WITH if side == "b" else OTHER).mT


@pytest.mark.parametrize("side", "ab")
def test_k_is_split_as_its_operands_were_quantised(xp, rng, side):
    x, offs, status = xp.put(integers(rng, (16, 512))), indices(xp, OTHER, np.int64), indices(xp, [77])
    a, b = split_of_k(lambda ends: plumb.quantize(x, "fp8_1x128", offs=indices(xp, ends)), side)
    message = f"^offset 0 is 300, but {side} was quantised with 100"
    for pair in [(a, b), (a, x.T) if side == "a" else (x, b)]:
        assert_loud(on_gpu(xp), lambda pair=pair: plumb.grouped_mm(*pair, offs), message, xp.get)
    assert np.isfinite(xp.get(plumb.grouped_mm(a, b, offs, status=status))).all()
    assert xp.get(status) == 4
    with pytest.raises(ValueError, match=r"^a was quantised with 2 offsets and offs has 1"):
        plumb.grouped_mm(a, b, offs[:1])


@pytest.mark.parametrize("side", "ab")
def test_compiled_code_compares_the_offsets_too(device, side):
    x = torch.randn(16, 512, generator=torch.Generator().manual_seed(0)).to(device)
    a, b = split_of_k(lambda ends: plumb.quantize(x, "fp8_1x128", offs=torch.tensor(ends, device=device)), side)

    def product(a, b, offs, status=None):
        return plumb.grouped_mm(a, b, offs, status=status), status

    torch.compiler.reset()
    function = torch.compile(product, fullgraph=True, backend="aot_eager")
    offs = torch.tensor(OTHER, device=device)
    assert_loud(device == "cuda", lambda: function(a, b, offs)[0], f"but {side} was quantised with 100")
    for pair, ends, word in [((a, b), OTHER, 4), ((a, b), [300, 513], 5), ((a, a.mT), a.offs.tolist(), 0)]:
        offs = torch.tensor(ends, device=device)
        found, expected = (f(*pair, offs, offs[:1].int()) for f in (function, product))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        assert found[1] == word


@pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])
def test_the_gradient_beside_other_offsets_is_that_of_the_product_that_ran(device, compile):
    w = torch.logspace(0, 2, 512, device=device).expand(16, -1)
    q = plumb.quantize(w, "fp8_1x128", offs=torch.tensor(QUANTISED_WITH, device=device))
    x = torch.ones(4, 512, dtype=torch.bfloat16, device=device, requires_grad=True)
    offs = torch.tensor(OTHER, device=device)

    def gradient(q, status):
        def loss(x):
            return plumb.grouped_mm(x, q.mT, offs, status=status, activation="silu").sum()

        torch.compiler.reset()
        return torch.autograd.grad(torch.compile(loss, fullgraph=True, backend="aot_eager", disable=not compile)(x), x)

    as_read = plumb.Quantized("fp8_1x128", q.data, q.scales, offs=offs)
    torch.testing.assert_close(gradient(q, offs[:1].int()), gradient(as_read, None), rtol=0, atol=0)
