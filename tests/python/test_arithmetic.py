"""Values at the ends of each type's range, and shapes and data on which a kernel could lose its accuracy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import plumb

ROWS = [1, 40, 300, 3000]  # Each takes another kernel.


def random(make, *shape, device, seed=0):
    return make(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def assert_within_the_fp4_bound(found, x, w):
    """That of docs/quantized.md."""
    x, w = x.double(), w.double()
    bound = (8 + 2 * x.shape[-1] ** 0.5) * 2**-23 * (x.abs() @ w.abs())
    assert ((found - x @ w).abs() <= bound).all(), f"{((found - x @ w).abs() / bound).max():.3g} times the bound"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_an_activation_of_infinity(device, dtype, activation):
    a, b = torch.full((8, 8), torch.inf, dtype=dtype, device=device), torch.ones(8, 8, dtype=dtype, device=device)
    assert plumb.matmul(a, b, activation=activation).isposinf().all()
    assert plumb.grouped_mm(a, b[None], torch.tensor([8], device=device), activation=activation).isposinf().all()


def test_gelu_is_as_accurate_as_fp32_allows(device):
    x = torch.cat([torch.linspace(-12, 12, 20001), torch.tensor([-3e38, -1e10, 1e-30, 1e10, 3e38])]).to(device)
    found = plumb.matmul(x[:, None], x.new_ones(1, 1), activation="gelu")[:, 0]
    expected = x.double() * torch.special.ndtr(x.double())
    assert ((found - expected).abs() <= 2e-7 * x.abs()).all()
    assert (found[x < -10].abs() < 1e-20).all()


def mxfp4_weights(scale_bytes, device):
    """Two matrices `[64, 128]`, whose rows take the scale bytes in turn."""
    codes = torch.randint(256, (2, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    scales = torch.tensor(scale_bytes, dtype=torch.uint8).repeat(64)[:64, None].repeat(2, 1, 4)
    return plumb.Quantized("mxfp4", codes.to(device), scales.to(device))


def by_second_matrix(form, x, w):
    if form == "dense":
        return plumb.matmul(x, w[1].mT, out_dtype=torch.float32)
    return plumb.grouped_mm(x, w.mT, torch.tensor([0, x.shape[0]], device=w.data.device), out_dtype=torch.float32)


@pytest.mark.parametrize("form", ["dense", "grouped"])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    "scale_bytes", [[101], [141], [40, 103, 104, 127, 140, 142, 220]], ids=["tiny", "huge", "mixed"]
)
def test_mxfp4_beside_fp16_keeps_its_range(device, form, rows, scale_bytes):
    x, w = random(torch.randn, rows, 128, device=device).half(), mxfp4_weights(scale_bytes, device)
    assert_within_the_fp4_bound(by_second_matrix(form, x, w), x, w[1].dequantize(torch.float32).T)


@pytest.mark.parametrize("form", ["dense", "grouped"])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_nan_scale_of_mxfp4_spoils_its_own_column(device, form, rows, dtype):
    w = mxfp4_weights([127], device)
    w.scales[1, 5, 2] = 255
    found = by_second_matrix(form, torch.ones(rows, 128, dtype=dtype, device=device), w)
    assert torch.equal(found.isnan(), (torch.arange(64, device=device) == 5).expand(rows, -1))


@pytest.mark.parametrize(("weight", "value"), [(2e-8, 100), (60000, 2**-10)], ids=["gradients", "top of fp16"])
def test_what_quantize_makes_of_extreme_weights_multiplies_fp16(device, weight, value):
    w = plumb.quantize(random(torch.rand, 256, 256, device=device) * weight, "mxfp4")
    x = (random(torch.randn, 8, 256, device=device) * value).half()
    assert_within_the_fp4_bound(plumb.matmul(x, w.mT, out_dtype=torch.float32), x, w.dequantize(torch.float32).T)


@pytest.mark.parametrize("rows", [4, 100, 600])
def test_a_negative_nvfp4_scale_negates_its_block(device, rows):
    x = random(torch.randn, rows, 256, device=device).bfloat16()
    w = plumb.quantize(random(torch.randn, 256, 256, device=device, seed=1), "nvfp4")
    signs = (random(torch.rand, 256, 16, device=device) < 0.5).to(torch.uint8) << 7
    signed = plumb.Quantized("nvfp4", w.data, w.scales.view(torch.uint8) | signs, w.global_scale)
    values = w.dequantize(torch.float32) * torch.where(signs == 0, 1, -1).repeat_interleave(16, 1)
    q = plumb.quantize(x, "nvfp4")
    for a, a_values in [(x, x), (q, q.dequantize(torch.float32))]:
        assert_within_the_fp4_bound(plumb.matmul(a, signed.mT, out_dtype=torch.float32), a_values, values.T)
    assert_within_the_fp4_bound(plumb.matmul(signed, q.mT, out_dtype=torch.float32), values, a_values.T)


@pytest.mark.gpu
def test_the_sm120_kernel_keeps_the_sign_too():
    """The library reads the switch once. It does nothing on a GPU that is no Hopper."""
    test = "test_a_negative_nvfp4_scale_negates_its_block"
    program = f"from test_arithmetic import {test} as test; [test('cuda', rows) for rows in (4, 100, 600)]"
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PLUMB_EMULATE_SM120": "1", "PYTHONPATH": paths}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("rows", [*ROWS, 2048])
def test_the_fp4_bound_holds_on_positive_data(device, format, rows):
    """Nothing cancels, so an accumulator that truncates drifts one way."""
    m, n = (rows, 2048) if device == "cuda" else (min(rows, 4), 8)
    x = random(torch.rand, m, 16384, device=device).bfloat16()
    w = plumb.quantize(random(torch.rand, n, 16384, device=device, seed=1), format)
    found = plumb.matmul(x, w.mT, out_dtype=torch.float32)
    assert_within_the_fp4_bound(found[:32], x[:32], w.dequantize(torch.float32).T)


@pytest.mark.parametrize("form", ["dense", "grouped"])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("sizes", [(1e-18, 1e-18), (1e-26, 1e-10), (1e-26, 1e26), (1e17, 1e17)], ids=str)
def test_two_global_scales_keep_their_range(device, form, rows, sizes):
    x = plumb.quantize(random(torch.randn, rows, 128, device=device) * sizes[0], "nvfp4")
    w = plumb.quantize(random(torch.randn, 2, 3000, 128, device=device, seed=1) * sizes[1], "nvfp4")
    found = by_second_matrix(form, x, w)
    assert_within_the_fp4_bound(found, x.dequantize(torch.float32), w[1].dequantize(torch.float32).T)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_1x128"])
@pytest.mark.parametrize("size", [1e-18, 1e-19, 1e-20])
def test_fp8_underflows_only_where_fp32_does(device, format, size):
    x, w = (plumb.quantize(random(torch.rand, 40, 512, device=device, seed=s) * size, format) for s in (0, 1))
    expected = x.dequantize(torch.float32).double() @ w.dequantize(torch.float32).double().T
    found = plumb.matmul(x, w.mT, out_dtype=torch.float32)
    assert ((found - expected).abs() <= 2**-10.9 * expected + 512 * 2**-125).all()


@pytest.mark.gpu
@pytest.mark.parametrize("bad", [0, -1, torch.inf, torch.nan])
def test_a_bad_global_scale_on_the_gpu_gives_nan(bad):
    x, scales = random(torch.randn, 2, 40, 64, device="cuda"), torch.tensor([0.01, bad], device="cuda")
    x[:, 0] = 0
    values = plumb.quantize(x, "nvfp4", global_scale=scales).dequantize(torch.float32)
    assert values[0].isfinite().all()
    assert values[1].isnan().all()


@pytest.mark.parametrize("n", [2, 4, 7, 9, 20])
def test_narrow_fp8_outputs_in_a_batch(device, n):
    """A block meets a partly filled tile, and then another."""
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randint(-3, 4, (5, rows, 512), generator=generator).to(device, torch.float32) for rows in (3668, n))
    a, b = (plumb.Quantized("fp8_row", t.to(torch.float8_e4m3fn), torch.ones_like(t[..., 0])) for t in (x, w))
    expected = (x @ w.mT).bfloat16()
    for _ in range(10 if device == "cuda" else 1):  # The fault that this looks for is a race.
        assert torch.equal(plumb.matmul(a, b.mT), expected)
