"""A matrix whose two halves, such as gate and up, have a global scale each."""

import pytest
import torch

import plumb


def stacked(device, *shape):
    """Two halves that were quantised apart, and their values."""
    torch.manual_seed(0)
    halves = [plumb.quantize(torch.randn(shape, device=device) * size, "nvfp4") for size in (0.05, 0.2)]
    data = torch.cat([half.data for half in halves], -2)
    scales = torch.cat([half.scales.view(torch.uint8) for half in halves], -2)
    whole = plumb.Quantized("nvfp4", data, scales, torch.stack([half.global_scale for half in halves], -1))
    return whole, torch.cat([half.dequantize(torch.float32) for half in halves], -2)


def assert_near(got, wanted):
    assert (got.float() - wanted).norm() < 0.01 * wanted.norm()


def test_each_half_is_dequantised_under_its_own_scale(device):
    w, values = stacked(device, 3, 40, 64)
    assert torch.equal(w.dequantize(torch.float32), values)
    assert torch.equal(w[1].dequantize(torch.float32), values[1])


@pytest.mark.parametrize("tokens", [1, 24, 300])
def test_products_use_both_scales(device, tokens):
    w, values = stacked(device, 3, 136, 256)
    x = torch.randn(tokens, 256, device=device).bfloat16()
    bias = torch.randn(272, device=device).bfloat16()
    assert_near(plumb.matmul(x, w[0].mT, bias=bias), x.float() @ values[0].mT + bias)
    assert_near(plumb.matmul(w, x.mT), values @ x.float().mT)
    ends = torch.tensor([tokens // 3, tokens // 3, tokens], device=device)
    wanted = torch.cat([x[: tokens // 3].float() @ values[0].mT, x[tokens // 3 :].float() @ values[2].mT])
    assert_near(plumb.grouped_mm(x, w.mT, ends), wanted)


@pytest.mark.parametrize("tokens", [2, 200])
def test_the_layer_of_experts_uses_both_scales(device, tokens):
    gate_up, values = stacked(device, 4, 128, 256)
    down = plumb.quantize(torch.randn(4, 256, 128, device=device) * 0.1, "nvfp4")
    x = torch.randn(tokens, 256, device=device).bfloat16()
    weights, ids = torch.rand(tokens, 4, device=device).topk(2)
    wanted = plumb.moe(x.float(), ids, weights, values, down.dequantize(torch.float32))
    assert_near(plumb.moe(x, ids, weights, gate_up, down), wanted)
