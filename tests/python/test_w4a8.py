"""FP8 activations by 4-bit weights."""

from functools import partial

import pytest
import torch
from moe_cases import ARRAYS, GPT_OSS, Case, combined, gate, results

import plumb

BF16, FP32 = torch.bfloat16, torch.float32
WEIGHTS = ["mxfp4", "int4"]


def normal(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(device, BF16)


def values(q):
    return q.dequantize(FP32).double()


def assert_within_bound(found, a, w, kernel):
    """That of docs/quantized.md, where each operand that becomes BF16 is rounded once."""
    roundings = 2 if "dequantise" in kernel else 0
    share = (8 + 2 * a.shape[-1] ** 0.5) * 2**-23 + 2**-11 + roundings * 2**-8
    assert ((found - a @ w.mT).abs() <= share * (a.abs() @ w.abs().mT)).all()


@pytest.mark.parametrize("rows", [1, 40, 300])
@pytest.mark.parametrize("scales", ["fp8_row", "fp8_tensor"])
@pytest.mark.parametrize("format", WEIGHTS)
def test_products_keep_the_bound(device, format, scales, rows):
    x, w = (
        plumb.quantize(normal(rows, 640, device=device), scales),
        plumb.quantize(normal(3, 144, 640, device=device), format),
    )
    for a, b in ((x, w), (w, x)):
        kernel = plumb.explain(a, b.mT, out_dtype=FP32).kernel
        assert_within_bound(plumb.matmul(a, b.mT, out_dtype=FP32), values(a), values(b), kernel)
    offs = torch.tensor([rows // 3, rows // 3, rows], device=device)
    found = plumb.grouped_mm(x, w.mT, offs, out_dtype=FP32)
    kernel = plumb.explain_grouped(x, w.mT, offs, out_dtype=FP32).kernel
    for group, span in ((0, slice(rows // 3)), (2, slice(rows // 3, rows))):
        assert_within_bound(found[span], values(x)[span], values(w)[group], kernel)


@pytest.mark.parametrize("format", WEIGHTS)
def test_a_nan_scale_spoils_only_its_own_results(device, format):
    x, w = (
        plumb.quantize(normal(40, 256, device=device), "fp8_row"),
        plumb.quantize(normal(48, 256, device=device), format),
    )
    expected = plumb.matmul(x, w.mT)
    assert expected.dtype == BF16
    x.scales[3] = expected[3] = expected[:, 5] = torch.nan
    w.scales[5].view(torch.uint8)[-2:] = 255
    torch.testing.assert_close(plumb.matmul(x, w.mT), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ("fp8_row", "nvfp4", "fp8_row takes BF16, FP16, fp8_tensor, fp8_row, fp8_1x128, fp8_128x128, mxfp4 or int4"),
        ("fp8_1x128", "int4", "int4 takes BF16, FP16, fp8_tensor or fp8_row"),
        ("mxfp8", "mxfp4", "mxfp4 takes BF16, FP16, fp8_tensor, fp8_row, nvfp4 or mxfp4"),
    ],
)
def test_a_wrong_pair_is_told_those_that_would_do(a, b, words):
    x = normal(4, 128, device="cpu")
    with pytest.raises(TypeError, match=words):
        plumb.matmul(plumb.quantize(x, a), plumb.quantize(x, b).mT)


def layer(device, format, tokens=13, **sizes):
    arrays = Case(tokens=tokens, biased=True, **{"hidden": 256, "inner": 128} | sizes).draw(device)
    return arrays | {name: plumb.quantize(arrays[name], format) for name in ("gate_up", "down")}


def with_rounded_inputs(x, topk_ids, topk_weights, gate_up, down, gate_up_bias, down_bias, **options):
    def product(rows, weights, bias):
        return (values(plumb.quantize(rows.to(x.dtype), "fp8_row")) @ values(weights).mT + bias[:, None]).to(x.dtype)

    gated = gate(product(x, gate_up, gate_up_bias).double(), **options)
    return combined(product(gated, down, down_bias).double(), topk_ids, topk_weights.double())


def distance(found, expected):
    return (found - expected).double().norm() / expected.double().norm()


@pytest.mark.parametrize("options", [{}, GPT_OSS])
@pytest.mark.parametrize("tokens", [1, 13, 400])
@pytest.mark.parametrize("format", WEIGHTS)
def test_the_layer_quantises_its_inputs_only_if_asked(device, format, tokens, options):
    arrays = layer(device, format, tokens)
    expected = with_rounded_inputs(**arrays, **options)
    asked, unasked = (distance(plumb.moe(**arrays, **options, input_format=f), expected) for f in ("fp8_row", None))
    assert 0.01 < unasked < 0.08
    # A GPU's sums differ a little, and that moves some of the gate's results to the next code.
    assert asked < (0.15 if device == "cpu" else 0.7) * unasked


@pytest.mark.parametrize("format", WEIGHTS)
def test_an_invariant_token_keeps_its_bits(device, format):
    arrays = layer(device, format, 700)

    def first_tokens(count):
        routed = {name: arrays[name][:count] for name in ("x", "topk_ids", "topk_weights")}
        return plumb.moe(**arrays | routed, input_format="fp8_row", batch_invariant=True)

    whole = first_tokens(700)
    assert whole[0].abs().sum() > 0
    for count in (0, 1, 17, 257):
        assert torch.equal(first_tokens(count), whole[:count]), count


def test_gradients_pass_through_the_rounding_compiled_too(device):
    arrays, wanted = layer(device, "int4"), [name for name in ARRAYS if name not in ("gate_up", "down")]
    moe = partial(plumb.moe, input_format="fp8_row")
    found, exact = results(moe, arrays, wanted), results(plumb.moe, arrays, wanted)
    compiled = results(torch.compile(moe, fullgraph=True, backend="aot_eager"), arrays, wanted)
    assert not torch.equal(found["y"], exact["y"])
    for name, array in found.items():
        assert torch.equal(array, compiled[name])
        assert distance(array, exact[name]) < 0.08


@pytest.mark.parametrize(
    ("format", "given", "error", "words"),
    [
        ("nvfp4", "fp8_row", ValueError, "gate_up is nvfp4; both weights must then be mxfp4 or int4"),
        ("int4", "fp8_tensor", ValueError, "it must be 'fp8_row' or None"),
        ("int4", 2, TypeError, "input_format must be a string or None"),
        ("int4", [], TypeError, "input_format is a list"),
    ],
)
def test_a_wrong_input_format_is_refused(format, given, error, words):
    with pytest.raises(error, match=words):
        plumb.moe(**layer("cpu", format), input_format=given)
