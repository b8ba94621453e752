"""Quantised operands in dense and grouped products. The values are so small that every result is exact."""

import numpy as np
import pytest
import torch
from frameworks import bfloat16, integers
from numpy.testing import assert_array_equal
from quantized import BLOCK_SCALED, BLOCKS, FP8, operand
from test_grouped import indices, reference

import plumb

PAIRS = [
    ("fp8_1x128", "fp8_128x128"),
    ("fp8_128x128", "fp8_1x128"),
    ("fp8_row", "fp8_row"),
    ("fp8_tensor", "fp8_tensor"),
    ("nvfp4", "nvfp4"),
    ("mxfp4", "nvfp4"),
    ("mxfp8", "mxfp8"),
    *((None, format) for format in ("fp8_row", "fp8_128x128", *BLOCK_SCALED)),
    ("fp8_1x128", None),
    ("nvfp4", None),
    ("mxfp8", None),
]
OFFS = [3, 3, 131]


def make(xp, rng, format, shape, **options):
    """Without a format, 16-bit values that E4M3 holds exactly, since each block's largest is 448 / 128."""
    if format is not None:
        return operand(xp, rng, format, shape, **options)
    values = integers(rng, shape, np.float64)
    values[..., ::128] = 3.5
    return xp.put(values.astype(bfloat16)), values


def transposed(x):
    return x.mT if isinstance(x, plumb.Quantized) else x.swapaxes(-1, -2)


def pair(xp, rng, formats, a_shape, b_shape):
    (a, x), (b, w) = make(xp, rng, formats[0], a_shape), make(xp, rng, formats[1], b_shape)
    return a, transposed(b), x, transposed(w)


@pytest.mark.parametrize("formats", PAIRS, ids=str)
@pytest.mark.parametrize(
    "shapes",
    [((5,), (130,)), ((2, 3, 5), (9,)), ((4, 1), (9,)), ((3, 1), (3, 9)), ((2, 1, 5), (3, 9)), ((0,), (9,))],
    ids=str,
)
def test_matmul(xp, rng, formats, shapes):
    a, b, x, w = pair(xp, rng, formats, (*shapes[0], 160), (*shapes[1], 160))
    assert_array_equal(xp.get(plumb.matmul(a, b, out_dtype=xp.dtype(np.float32))), x @ w)


@pytest.mark.parametrize("format", BLOCK_SCALED)
def test_tiled_scales(xp, rng, format):
    (a, x), (b, w) = (operand(xp, rng, format, shape, layout="128x4") for shape in [(2, 1, 3, 96), (2, 130, 96)])
    assert_array_equal(xp.get(plumb.matmul(a, b.mT, out_dtype=xp.dtype(np.float32))), x @ transposed(w))


@pytest.mark.parametrize("format", ["fp8_row", "fp8_1x128", "mxfp4", "mxfp8"])
def test_a_batch_of_quantised_activations_folds_into_the_rows(typed_xp, rng, format):
    x = plumb.quantize(typed_xp.put(integers(rng, (3, 2, 4, 160))), format)
    w, _ = operand(typed_xp, rng, format, (3, 1, 8, 160))
    assert plumb.explain(x, w.mT).calls == 1
    f32 = typed_xp.dtype(np.float32)
    expected = typed_xp.get(x.dequantize(f32)) @ typed_xp.get(w.mT.dequantize(f32))
    np.testing.assert_allclose(typed_xp.get(plumb.matmul(x, w.mT, out_dtype=f32)), expected, atol=0.25)


def test_the_default_type_and_the_epilogue(xp, rng):
    (a, x), (b, w) = operand(xp, rng, "nvfp4", (3, 32)), operand(xp, rng, "nvfp4", (4, 32))
    assert plumb.matmul(a, b.mT).dtype == xp.dtype(bfloat16)
    half, bias, c = integers(rng, 32), integers(rng, 4, bfloat16), integers(rng, (3, 4))
    assert plumb.matmul(xp.put(half), b.mT).dtype == plumb.matmul(a, xp.put(half)).dtype == xp.dtype(np.float16)
    out = xp.put(np.zeros((3, 4), np.float32))
    plumb.matmul(a, b.mT, bias=xp.put(bias), c=xp.put(c), alpha=2, beta=-1, activation="relu", out=out)
    assert_array_equal(xp.get(out), np.maximum(2 * x @ w.T - c + bias.astype(np.float64), 0))


@pytest.mark.parametrize("format", BLOCKS)
def test_only_square_blocks_serve_either_way_round(xp, rng, format):
    (a, x), (b, w) = make(xp, rng, None, (3, 288)), operand(xp, rng, format, (288, 160))
    if format in ("fp8_tensor", "fp8_128x128"):
        assert_array_equal(xp.get(plumb.matmul(a, b, out_dtype=xp.dtype(np.float32))), x @ w)
    else:
        with pytest.raises(ValueError, match=r"^b has its scales along the wrong dimension.* pass b\.mT"):
            plumb.matmul(a, b)


@pytest.mark.parametrize("formats", PAIRS, ids=str)
@pytest.mark.parametrize("split", ["m", "n", "counts"])
def test_grouped_mm(xp, rng, formats, split):
    shapes = {"m": ((134,), (3, 8)), "n": ((3, 8), (134,)), "counts": ((3, 134), (3, 8))}[split]
    a, b, x, w = pair(xp, rng, formats, (*shapes[0], 160), (*shapes[1], 160))
    given = {"counts" if split == "counts" else "offs": indices(xp, OFFS), "out_dtype": xp.dtype(np.float32)}
    if split == "counts":
        expected = np.where(np.arange(134)[:, None] < np.array(OFFS)[:, None, None], x @ w, 0)
    else:
        expected = reference(x, w, OFFS)
    assert_array_equal(xp.get(plumb.grouped_mm(a, b, **given)), expected)
    assert plumb.explain_grouped(a, b, **given).calls == 1


@pytest.mark.parametrize("format", FP8[2:])
def test_blocks_restart_with_each_group_of_k(typed_xp, rng, format):
    xp, ends = typed_xp, [70, 70, 280]
    x, w = integers(rng, (5, 300), np.float32), integers(rng, (6, 300), np.float32)
    for values in (x, w):
        values[:, [0, 70, 198]] = 3.5
        values[:, :70] /= 1024  # Too small for the next group's scale.
        values[:, 280:] = np.nan
    offs = indices(xp, ends)
    a, b = plumb.quantize(xp.put(x), "fp8_1x128", offs=offs), plumb.quantize(xp.put(w), format, offs=offs)
    assert_array_equal(xp.get(plumb.Quantized(format, b.data, b.scales, offs=offs).dequantize()), np.nan_to_num(w))
    result = plumb.grouped_mm(a, b.mT, offs, out_dtype=xp.dtype(np.float32))
    assert_array_equal(xp.get(result), reference(x, w.T, ends))
    with pytest.raises(ValueError, match=r"^a\.scales has"):
        plumb.matmul(a, b.mT)


@pytest.mark.parametrize("formats", [formats for formats in PAIRS if not set(formats) & set(BLOCK_SCALED)], ids=str)
def test_lists(xp, rng, formats):
    groups = [pair(xp, rng, formats, (m, k), (n, k)) for m, n, k in [(3, 130, 160), (0, 4, 16), (1, 1, 77)]]
    a, b, x, w = zip(*groups, strict=True)
    assert plumb.explain_grouped(a, b).calls == 1
    for result, left, right in zip(plumb.grouped_mm(a, b, out_dtype=xp.dtype(np.float32)), x, w, strict=True):
        assert_array_equal(xp.get(result), left @ right)


def test_bad_pairs(typed_xp, rng):
    xp = typed_xp
    fp8, row, fp4 = (operand(xp, rng, format, (32, 32))[0] for format in ("fp8_1x128", "fp8_row", "nvfp4"))
    single, half = xp.put(np.ones((32, 32), np.float32)), xp.put(np.ones((32, 32), np.float16))
    wide = plumb.quantize(half, "fp8_row", dtype="e5m2")
    for call, message in [
        (lambda: plumb.matmul(fp8, fp4.mT), "b is nvfp4, which cannot be multiplied"),
        (lambda: plumb.matmul(single, fp4.mT), "a is float32; beside a quantised operand"),
        (lambda: plumb.matmul(wide, wide.mT), "a and b are both E5M2"),
        (lambda: plumb.matmul(half, half, bias=fp8), "bias is a Quantized"),
        (lambda: plumb.grouped_mm([fp4], [fp4.mT]), "group 0: a is not FP8"),
        (lambda: plumb.grouped_mm([fp8, row], [fp8.mT] * 2), "group 1: a must have one format"),
        (lambda: plumb.grouped_mm([half, fp8], [half, fp8.mT]), "group 1: a "),
        (lambda: plumb.pack(half), "it must be a plumb.Quantized"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="nvfp4; these cannot be multiplied with PLUMB_SPLIT_K"):
        plumb.grouped_mm(fp4, fp4.mT, indices(xp, [32]))


@pytest.mark.parametrize("format", ["fp8_128x128", "fp8_row", "nvfp4", "mxfp8"])
def test_invariant_groups_keep_their_bits_among_many_rows(device, format):
    """Few rows and many take different kernels."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(600, 640, generator=generator).to(device, torch.bfloat16)
    w = plumb.quantize(torch.randn(2, 272, 640, generator=generator).to(device, torch.bfloat16), format)

    def first_group(rows):
        offs = torch.tensor([5, rows], dtype=torch.int32, device=device)
        return plumb.grouped_mm(x[:rows], w.mT, offs, out_dtype=torch.float32, batch_invariant=True)[:5]

    assert torch.equal(first_group(9), first_group(600))
