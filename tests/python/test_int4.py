"""INT4 weights, against a decoder apart from Plumb's."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import plumb
import plumb.nn

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


def values_of(q):
    codes = torch.stack([q.data & 15, q.data >> 4], -1).flatten(-2).double()
    zeros = torch.full_like(q.scales, 8) if q.zero_points is None else q.zero_points
    zeros, scales = (part.double().repeat_interleave(q.group_size, -1) for part in (zeros, q.scales))
    return (codes - zeros) * scales


def drawn(shape, group, device, dtype=BF16, zeros=16):
    """Its scales are powers of two, so that every product is exact."""
    generator = torch.Generator().manual_seed(0)
    counts = (*shape[:-1], shape[-1] // group)
    data = torch.randint(256, (*shape[:-1], shape[-1] // 2), generator=generator).byte()
    scales = (2.0 ** torch.randint(-6, -3, counts, generator=generator)).to(dtype)
    zero_points = torch.randint(zeros, counts, generator=generator).byte() if zeros else None
    return plumb.Quantized("int4", data, scales, zero_points).to(device)


def integers(*shape, device, dtype=BF16):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(1)).to(device, dtype)


def test_a_byte_holds_two_codes_in_every_framework(xp):
    data, scales = np.array([[0x21, 0xF0]], np.uint8), np.array([[0.5]], np.float16)
    plain = plumb.Quantized("int4", xp.put(data), xp.put(scales))
    assert_array_equal(xp.get(plain.dequantize(xp.dtype(np.dtype("float32")))), [[-3.5, -3, -4, 3.5]])
    shifted = plumb.Quantized("int4", xp.put(data), xp.put(scales), zero_points=xp.put(np.array([[200]], np.uint8)))
    x = xp.put(np.eye(4, dtype=np.float16))
    assert_array_equal(xp.get(plumb.matmul(x, plumb.pack(shifted).mT)), [[-99.5], [-99], [-100], [-92.5]])


@pytest.mark.parametrize("group", [32, 64, 128, 384])
@pytest.mark.parametrize(("dtype", "scales", "zeros"), [(BF16, BF16, 0), (BF16, FP16, 256), (FP16, BF16, 16)])
def test_products_are_exact(device, group, dtype, scales, zeros):
    w = drawn((2, 3, 48, 384), group, device, scales, zeros)
    values = values_of(w)
    assert torch.equal(w.dequantize(FP32), values.float())
    for rows in (1, 40):
        x = integers(rows, 384, device=device, dtype=dtype)
        assert torch.equal(plumb.matmul(x, w.mT, out_dtype=FP32), (x.double() @ values.mT).float())
        assert torch.equal(plumb.matmul(w, x.T, out_dtype=FP32), (values @ x.double().T).float())
        assert torch.equal(plumb.matmul(x, w[1][2].mT, out_dtype=FP32), (x.double() @ values[1, 2].T).float())
    offs = torch.tensor([7, 7, 40], device=device)
    expected = torch.cat([x[:7].double() @ values[1, 0].T, x[7:].double() @ values[1, 2].T])
    assert torch.equal(plumb.grouped_mm(x, w[1].mT, offs, out_dtype=FP32), expected.float())


@pytest.mark.parametrize("group", [None, 32, 64, 256, -1])
@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
def test_quantising_errs_by_half_a_step_and_keeps_what_it_made(device, group, dtype):
    generator = torch.Generator().manual_seed(0)
    w = torch.randn(2, 40, 256, generator=generator) * 2.0 ** torch.arange(-26, 14)[:, None]
    w[0, 0], w[0, 1, 0] = 0, torch.finfo(dtype).max
    w = w.to(device, dtype)
    q = plumb.quantize(w, "int4", group_size=group)
    assert (q.group_size, q.zero_points) == ({None: 128, -1: 256}.get(group, group), None)
    assert q.scales.dtype == (FP16 if dtype == FP16 else BF16)
    steps = q.scales.double().repeat_interleave(q.group_size, -1)
    assert ((values_of(q) - w.double()).abs() <= steps / 2).all()
    assert q.dequantize(dtype).isfinite().all()
    again = plumb.quantize(q.dequantize(FP32), "int4", group_size=group, dtype=q.scales.dtype)
    normal = steps >= torch.finfo(q.scales.dtype).tiny  # A subnormal scale is too coarse to reach the largest code.
    assert torch.equal(values_of(again)[normal], values_of(q)[normal])


def test_a_value_that_is_not_finite_makes_its_group_nan(device):
    w = torch.ones(2, 64, device=device)
    w[0, 3], w[1, 40] = torch.inf, torch.nan
    nans = plumb.quantize(w, "int4", group_size=32).dequantize().isnan()
    assert nans.unflatten(1, (2, 32)).sum(2).tolist() == [[32, 0], [0, 32]]


DATA, SCALES = torch.zeros(4, 96, dtype=torch.uint8), torch.ones(4, 3, dtype=BF16)
WEIGHT, ZEROS = plumb.Quantized("int4", DATA, SCALES), torch.zeros(4, 3, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: plumb.Quantized("int4", DATA, SCALES[:, :2]),
            ValueError,
            r"\[4, 6\] for groups of 32.*\[4, 3\].*\[4, 1\]",
        ),
        (lambda: plumb.Quantized("int4", DATA, SCALES.T), ValueError, "would fit int4 if transposed"),
        (lambda: plumb.Quantized("int4", DATA, SCALES.float()), TypeError, "bfloat16 or float16"),
        (lambda: plumb.Quantized("int4", DATA.int(), SCALES), TypeError, "data is int32; it must be uint8"),
        (lambda: plumb.Quantized("int4", DATA, SCALES, ZEROS[:, :1]), ValueError, r"the scales' shape, \[4, 3\]"),
        (lambda: plumb.Quantized("int4", DATA, SCALES, ZEROS.float()), TypeError, "zero_points is float32"),
        (lambda: plumb.Quantized("int4", DATA, SCALES, global_scale=2.0), ValueError, "global_scale is for nvfp4"),
        (
            lambda: plumb.Quantized("mxfp4", DATA[:, :48], ZEROS, zero_points=ZEROS),
            ValueError,
            "zero_points is for int4",
        ),
        (lambda: plumb.quantize(torch.ones(4, 192), "int4"), ValueError, "group_size is 128.*32, 64, 192 or -1"),
        (lambda: plumb.quantize(torch.ones(4, 192), "int4", group_size=96), ValueError, "32, 64, 192 or -1"),
        (lambda: plumb.quantize(torch.ones(4, 192), "int4", group_size=32.0), TypeError, "must be an integer"),
        (lambda: plumb.quantize(torch.ones(4, 7), "int4", group_size=7), ValueError, "K = 7.*even"),
        (lambda: plumb.quantize(torch.ones(4, 32), "nvfp4", group_size=32), ValueError, "group_size is for int4"),
        (lambda: plumb.matmul(WEIGHT, WEIGHT.mT), TypeError, "int4 takes BF16, FP16, fp8_tensor or fp8_row"),
        (lambda: plumb.matmul(plumb.quantize(torch.ones(2, 192), "nvfp4"), WEIGHT.mT), TypeError, "int4 takes BF16"),
        (lambda: plumb.matmul(torch.ones(2, 192), WEIGHT.mT), TypeError, "bfloat16 or float16"),
        (lambda: plumb.matmul(torch.ones(2, 4).bfloat16(), WEIGHT), ValueError, "along the wrong dimension"),
        (lambda: plumb.grouped_mm(torch.ones(2, 192).half(), WEIGHT.mT, torch.tensor([192])), ValueError, "only with"),
    ],
)
def test_bad_input_is_told_what_would_do(call, error, message):
    with pytest.raises(error, match=message):
        call()


def layer_of(weight):
    layer = plumb.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device=weight.device, dtype=BF16)
    layer.weight = weight
    return layer


def test_a_layer_keeps_its_zero_points_however_it_is_stored(device):
    weight = drawn((24, 128), 64, device, FP16)
    layer, x = layer_of(weight), integers(5, 128, device=device)
    expected = (x.double() @ values_of(weight).T).bfloat16()
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    others = [layer_of(drawn((24, 128), 64, device, FP16, 3)) for _ in range(2)]
    others[0].load_state_dict(torch.load(file))
    codes = plumb.nn.quantized_state_dict(layer)
    assert list(codes) == ["weight", "weight_scale", "weight_zero_point"]
    others[1].load_state_dict(codes)
    repickled = layer_of(pickle.loads(pickle.dumps(weight)))
    for one in (layer, *others, repickled, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer).float().bfloat16()):
        assert torch.equal(one(x), expected)
    with pytest.raises(RuntimeError, match="groups of 64, and the layer has groups of 32"):
        layer_of(drawn((24, 128), 32, device, FP16)).load_state_dict(codes)


def test_a_written_weight_keeps_its_groups_and_a_layer_changes_its_format(device):
    layer = layer_of(drawn((8, 128), 32, device, FP16))
    new = integers(8, 128, device=device).sign() * 7
    layer.weight.copy_(new)
    assert torch.equal(layer.weight.clone(), new)
    assert (layer.quantized_weight.group_size, layer.quantized_weight.scales.dtype) == (32, FP16)
    layer.weight = plumb.quantize(new, "nvfp4")
    assert [name for name, _ in layer.named_buffers()] == ["weight_codes", "weight_scale", "weight_scale_2"]


def test_swapped_layers_compile_and_pass_gradients(device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 8)).to(device, BF16)
    plumb.nn.swap_linears(model, format="int4", group_size=32)
    model[1].weight = drawn((8, 32), 32, device)
    x = integers(5, 64, device=device).requires_grad_()
    first, second = (values_of(layer.quantized_weight) for layer in model)
    for run in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        assert torch.equal(run(x), model(x))
        (gradient,) = torch.autograd.grad(run(x).sum(), x)
        torch.testing.assert_close(gradient.double(), (second.sum(0) @ first).expand(5, -1), rtol=0.02, atol=0.01)


def test_quantising_is_traced(device):
    def there_and_back(w):
        return plumb.quantize(w, "int4", group_size=32).dequantize()

    w = integers(4, 64, device=device, dtype=FP16)
    assert torch.equal(torch.compile(there_and_back, fullgraph=True, backend="aot_eager")(w), there_and_back(w))


@pytest.mark.parametrize("tokens", [2, 70, 400])
def test_experts_give_what_their_values_give(device, tokens):
    gate_up, down = drawn((3, 128, 192), 64, device), drawn((3, 192, 64), 32, device, FP16)
    x, ids = integers(tokens, 192, device=device) / 8, integers(tokens, 2, device=device, dtype=torch.int32) % 3
    weights = torch.full((tokens, 2), 0.5, device=device)
    expected = plumb.moe(x, ids, weights, gate_up.dequantize(), down.dequantize())
    torch.testing.assert_close(plumb.moe(x, ids, weights, gate_up, down), expected, rtol=0.02, atol=0.02)
