"""What is particular to MXFP8. The tests of every format cover the rest."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from quantized import decode, e4m3, operand, to_numpy

import plumb

TYPES = {"e4m3": e4m3, "e5m2": ml_dtypes.float8_e5m2}


def exponents(amax, codes, rounding):
    """By the definitions of docs/quantized.md."""
    top = float(ml_dtypes.finfo(codes).max)
    if rounding == "ceil":
        return np.ceil(np.log2(amax / top))
    if rounding == "even":
        step = 2 ** (np.floor(np.log2(amax)) - ml_dtypes.finfo(codes).nmant)
        amax = np.floor(amax / step + 0.5) * step
    return np.floor(np.log2(amax)) - np.floor(np.log2(top))


@pytest.mark.parametrize("rounding", ["ceil", "floor", "even"])
@pytest.mark.parametrize("dtype", TYPES)
def test_scales_and_codes_follow_their_definitions(typed_xp, rng, dtype, rounding):
    significands = [1, 1.5, 1.75, 1.75 + 2**-23, 1.875 - 2**-23, 1.875, 1.9375 - 2**-23, 1.9375, 2 - 2**-23]
    amax = np.outer(2.0 ** np.array([-126, -120, -112, -9, 0, 40, 126]), significands)
    x = (rng.uniform(-1, 1, (*amax.shape, 32)) ** 5 * amax[..., None]).astype(np.float32)
    x[..., 17] = -amax
    q = plumb.quantize(typed_xp.put(x.reshape(len(x), -1)), "mxfp8", dtype=dtype, rounding=rounding)
    expected = np.maximum(exponents(amax, TYPES[dtype], rounding), -127)
    assert_array_equal(to_numpy(q.scales).view(np.uint8), expected + 127)
    top = float(ml_dtypes.finfo(TYPES[dtype]).max)
    codes = np.clip(x / 2 ** expected[..., None], -top, top).astype(np.float32).astype(TYPES[dtype])
    assert_array_equal(to_numpy(q.data).view(np.uint8), codes.view(np.uint8).reshape(len(x), -1))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_block(device, value):
    x = torch.ones(2, 64, device=device)
    x[1, 40] = value
    q = plumb.quantize(x, "mxfp8")
    assert q.dequantize().isnan().sum(1).tolist() == [0, 32]
    assert plumb.matmul(torch.ones(1, 64, device=device).half(), q.mT).isnan().tolist() == [[False, True]]


def test_a_16_bit_operand_is_quantised_in_the_call(device):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(5, 96, generator=generator).to(device, torch.float16)
    w = plumb.quantize(torch.randn(9, 96, generator=generator).to(device) * 2.0**-60, "mxfp8", dtype="e5m2")
    q, f32 = plumb.quantize(x, "mxfp8"), {"out_dtype": torch.float32}
    found = plumb.matmul(x, w.mT, **f32)
    assert torch.equal(found, plumb.matmul(q, w.mT, **f32))
    a, b = (decode("mxfp8", to_numpy(one.data), to_numpy(one.scales)) for one in (q, w))
    assert (abs(to_numpy(found) - a @ b.T) <= 2**-11 * abs(a) @ abs(b).T).all()


def test_what_it_cannot_do_is_refused(xp, rng):
    mx, fp8, fp4 = (operand(xp, rng, format, (32, 32))[0] for format in ("mxfp8", "fp8_row", "mxfp4"))
    x, offs = xp.put(np.ones((2, 48), np.float16)), xp.put(np.array([32], np.int32))
    for call, error, message in [
        (lambda: plumb.matmul(mx, fp8.mT), TypeError, "a is mxfp8 and b is fp8"),
        (lambda: plumb.matmul(fp4, mx.mT), TypeError, "fp4 and b is mxfp8, which cannot"),
        (lambda: plumb.grouped_mm([mx], [mx.mT]), TypeError, "cannot hold FP4, INT4 or MXFP8"),
        (lambda: plumb.grouped_mm(mx, mx.mT, offs), ValueError, "mxfp8; these cannot be multiplied with PLUMB_SPLIT_K"),
        (lambda: plumb.quantize(x, "mxfp8"), ValueError, "x has K = 48; in mxfp8 it must be a multiple of 32"),
        (lambda: plumb.quantize(x[:, :32], "mxfp8", offs=offs), ValueError, "offs is for .* not mxfp8"),
        (lambda: plumb.Quantized("mxfp8", mx.data, mx.scales, 2.0), ValueError, "global_scale is for .* not mxfp8"),
    ]:
        with pytest.raises(error, match=message):
            call()
