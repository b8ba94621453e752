"""plumb.Quantized, quantize and pack, against a decoder written here."""

import copy

import ml_dtypes
import numpy as np
import pytest
import torch
from frameworks import bfloat16
from numpy.testing import assert_array_equal
from quantized import BLOCK_SCALED, BLOCKS, FP4, FP8, decode, e4m3, operand, tiled, to_numpy

import plumb

SHAPES = [(3, 32), (130, 288), (2, 5, 160), (2, 3, 1, 64), (0, 32), (2, 0)]


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_dequantize(xp, rng, format, shape):
    q, values = operand(xp, rng, format, shape)
    assert (q.shape, q.ndim, q.mT.shape) == (shape, len(shape), values.swapaxes(-1, -2).shape)
    assert q.dequantize().dtype == xp.dtype(bfloat16)
    assert_array_equal(xp.get(q.dequantize(xp.dtype(np.float32))), values)
    assert_array_equal(xp.get(q.mT.dequantize().swapaxes(-1, -2)), values)


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_quantize_lands_near_the_values(typed_xp, rng, format, shape):
    x = rng.standard_normal(shape).astype(bfloat16)
    q = plumb.quantize(typed_xp.put(np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)), format)
    parts = [to_numpy(part) for part in (q.data, q.scales, q.global_scale)]
    error = decode(format, *parts) - x.astype(np.float64)
    assert np.linalg.norm(error) <= (0.15 if format in FP4 else 0.04) * np.linalg.norm(x.astype(np.float64))
    assert plumb.Quantized(format, q.data, q.scales, q.global_scale).shape == shape


def padded(values, length):
    return np.array([values + [0] * (length - len(values))], np.float32)


def test_known_codes(typed_xp):
    def codes(x, *arguments, **options):
        q = plumb.quantize(typed_xp.put(x), *arguments, **options)
        return [to_numpy(part).tobytes()[:4].hex() for part in (q.data, q.scales)]

    assert codes(padded([3, -1, 0.5, 0.01], 128), "fp8_1x128") == ["7ef1693c", "b76ddb3b"]
    assert codes(padded([57344, -1], 4), "fp8_row", dtype="e5m2") == ["7bbc0000", "0000803f"]
    assert codes(padded([1, -0.5, 0.25, 0.125], 16), "nvfp4", global_scale=2**-8) == ["d7130000", "63"]
    for rounding, scales in {"floor": "7f7f", "even": "7f80", "ceil": "8080"}.items():
        x = np.concatenate([padded([6.5], 32), padded([7], 32)], axis=1)
        assert codes(x, "mxfp4", rounding=rounding)[1] == scales


def test_each_matrix_gets_its_own_global_scale(typed_xp):
    x = np.ones((2, 3, 16), np.float32) * np.array([2688, 5376], np.float32)[:, None, None]
    assert typed_xp.get(plumb.quantize(typed_xp.put(x), "nvfp4").global_scale).tolist() == [1, 2]


@pytest.mark.parametrize("format", BLOCK_SCALED)
def test_the_128x4_layout(typed_xp, rng, format):
    x = typed_xp.put(rng.standard_normal((2, 130, 96)).astype(np.float16))
    plain, q = plumb.quantize(x, format), plumb.quantize(x, format, scale_layout="128x4")
    expected = tiled(to_numpy(plain.scales).view(np.uint8), padding=0)
    assert to_numpy(q.scales).tobytes() == expected.tobytes()
    flat = plumb.Quantized(format, q.data, q.scales.reshape(-1), q.global_scale, scale_layout="128x4")
    assert_array_equal(typed_xp.get(flat[1].dequantize()), typed_xp.get(plain.dequantize())[1])


@pytest.mark.parametrize(
    ("format", "layout"),
    [*((format, "row_major") for format in BLOCKS), *((format, "128x4") for format in BLOCK_SCALED)],
)
def test_pack_keeps_the_values_and_aligns_the_rows(typed_xp, rng, format, layout):
    q, values = operand(typed_xp, rng, format, (2, 130, 96 if format in BLOCK_SCALED else 141), layout=layout)
    packed = plumb.pack(q.mT)
    assert packed.transposed
    assert_array_equal(typed_xp.get(packed.mT.dequantize()), values)
    for part in (packed.data, packed.scales) if format in BLOCK_SCALED else (packed.data,):
        assert (part.stride() if typed_xp.name == "torch" else part.strides)[-2] % 16 == 0


@pytest.mark.parametrize("format", BLOCKS)
def test_indexing_picks_matrices(xp, rng, format):
    q, values = operand(xp, rng, format, (3, 2, 4, 64))
    assert_array_equal(xp.get(q[-1].dequantize()), values[-1])
    assert_array_equal(xp.get(q[1:].dequantize()), values[1:])
    assert_array_equal(xp.get(q.mT[2][1].mT.dequantize()), values[2, 1])
    assert len(list(q)) == 3
    with pytest.raises(IndexError, match="only in its batch dimensions"):
        q[0][0][0]
    with pytest.raises(TypeError, match="only over a batch dimension"):
        list(q[0][0])


@pytest.mark.parametrize(
    ("format", "shape"),
    [("fp8_tensor", shape) for shape in [(), (1,), (1, 1), (2,), (2, 1, 1)]]
    + [("fp8_row", shape) for shape in [(2, 3), (2, 3, 1)]],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_scales_as_users_hold_them(xp, format, shape, dtype):
    scales = np.arange(1, 1 + 2 * np.prod(shape, dtype=int)).astype(dtype).reshape(*shape, 2)[..., 1]
    q = plumb.Quantized(format, xp.put(np.ones((2, 3, 8), e4m3).view(np.uint8)), xp.put(scales))
    expected = np.broadcast_to(scales.reshape(*shape, *[1] * (3 - len(shape))), (2, 3, 8)).astype(np.float64)
    assert_array_equal(xp.get(q.dequantize()), expected)
    assert_array_equal(xp.get(q[1].dequantize()), expected[1])
    assert_array_equal(xp.get(plumb.matmul(q, q[0].mT)), expected @ expected[0].T)


def test_copies(device):
    q = plumb.quantize(torch.arange(64.0).view(2, 32), "nvfp4").mT
    for other in (q.to(device), copy.deepcopy(q)):
        assert torch.equal(other.dequantize().cpu(), q.dequantize())
    assert q.to(device).device.type == device
    assert repr(q) == "Quantized('nvfp4', shape=(32, 2), transposed)"
    with pytest.raises(TypeError, match=r"^device is torch.float16.*dequantize"):
        q.to(torch.float16)


def test_what_is_saved_names_no_private_module(tmp_path):
    q = plumb.quantize(torch.arange(64.0).view(2, 32), "nvfp4").mT
    plan = plumb.explain(q.mT, q)
    torch.save((q, plan), tmp_path / "saved.pt")
    named = torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "saved.pt")
    assert sorted(named) == ["plumb.Plan", "plumb.Quantized"]
    with torch.serialization.safe_globals([plumb.Quantized, plumb.Plan]):
        other, other_plan = torch.load(tmp_path / "saved.pt")
    assert torch.equal(other.dequantize(), q.dequantize())
    assert other_plan == plan


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


NVFP4 = {"format": "nvfp4", "data": zeros(200, 48, dtype=np.uint8), "scales": zeros(200, 6, dtype=e4m3)}
BAD_PARTS = [
    ({"format": "fp8"}, ValueError, "format is 'fp8'; it must be one of 'fp8_tensor'"),
    ({"data": [1]}, TypeError, "data is a list"),
    ({"data": zeros(200, 300)}, TypeError, "data is float32; it must be float8_e4m3fn"),
    ({"data": zeros(300, dtype=e4m3)}, ValueError, r"data has 1 dimensions; it must be \[..., rows, K\]"),
    ({"scales": None}, TypeError, "scales is a NoneType; it must be a .*, as data is"),
    ({"scales": zeros(200, 3)}, ValueError, r"scales has shape \[200, 3\].* must be \[2, 3\].* would fit fp8_1x128$"),
    ({"scales": zeros(200)}, ValueError, "would fit fp8_row$"),
    ({"scales": zeros()}, ValueError, "would fit fp8_tensor$"),
    ({"scales": zeros(3, 2)}, ValueError, "would fit fp8_128x128 if transposed$"),
    ({"scales": zeros(7, 7)}, ValueError, r"must be \[2, 3\]$"),
    ({"scales": zeros(2, 3, dtype=np.float16)}, TypeError, r"scales is float16; .* float32 or bfloat16.*\[2, 3\]"),
    ({"global_scale": 2.0}, ValueError, "global_scale is for nvfp4 and mxfp4"),
    ({"scale_layout": "128x4"}, ValueError, "scale_layout '128x4' is for nvfp4"),
    ({"offs": zeros(4, dtype=np.int32)}, ValueError, r"must be \[2, 6\]"),
    (NVFP4 | {"data": zeros(200, 47, dtype=np.uint8)}, ValueError, "data has K = 94; .* multiple of 16"),
    (NVFP4 | {"scales": zeros(200, 3, dtype=np.uint8)}, ValueError, r"must be \[200, 6\].* would fit mxfp4$"),
    (NVFP4 | {"scales": zeros(200, 3, dtype=ml_dtypes.float8_e8m0fnu)}, TypeError, r"\[200, 6\].* would fit mxfp4$"),
    (NVFP4 | {"scales": zeros(2048, dtype=e4m3)}, ValueError, "would fit nvfp4 with scale_layout='128x4'"),
    (NVFP4 | {"scale_layout": "128x4"}, ValueError, r"must be \[256, 8\].* would fit nvfp4$"),
    (NVFP4 | {"global_scale": zeros(200)}, ValueError, r"global_scale has shape \[200\]"),
    (NVFP4 | {"global_scale": zeros(dtype=np.float64)}, TypeError, "global_scale is float64"),
]
BAD_RECIPES = [
    ({"x": zeros(2, 32, dtype=np.float64)}, TypeError, "x is float64"),
    ({"x": zeros(32)}, ValueError, "x has 1 dimensions"),
    ({"x": zeros(2, 48), "format": "mxfp4"}, ValueError, "x has K = 48; in mxfp4 it must be a multiple of 32"),
    ({"dtype": "e3m4"}, TypeError, "dtype is 'e3m4'"),
    ({"dtype": "e5m2", "format": "nvfp4"}, ValueError, "dtype is for the FP8 formats"),
    ({"rounding": "up"}, ValueError, "rounding is 'up'"),
    ({"rounding": "floor"}, ValueError, "rounding is for mxfp4"),
    ({"global_scale": 1.0}, ValueError, "global_scale is for nvfp4"),
    ({"offs": zeros(2, dtype=np.int32)}, ValueError, "offs is for fp8_1x128 and fp8_128x128"),
    ({"offs": zeros(2), "format": "fp8_1x128"}, TypeError, "offs is float32"),
]


@pytest.mark.parametrize(
    ("function", "change", "error", "message"),
    [
        pytest.param(function, *row, id=row[2])
        for function, rows in ((plumb.Quantized, BAD_PARTS), (plumb.quantize, BAD_RECIPES))
        for row in rows
    ],
)
def test_bad_argument(typed_xp, function, change, error, message):
    given = {"format": "fp8_128x128", "data": zeros(200, 300, dtype=e4m3), "scales": zeros(2, 3)}
    given = (given if function is plumb.Quantized else {"x": zeros(2, 32), "format": "fp8_row"}) | change
    with pytest.raises(error, match=message):
        function(**{name: typed_xp.put(x) if isinstance(x, np.ndarray) else x for name, x in given.items()})


@pytest.mark.parametrize(("format", "layout"), [*((format, "row_major") for format in FP8[1:]), ("nvfp4", "128x4")])
def test_scales_replaced_afterwards_are_not_read_past_their_end(typed_xp, rng, format, layout):
    q, _ = operand(typed_xp, rng, format, (300, 256), layout=layout)
    q.scales = q.scales[:2]
    x = typed_xp.put(np.ones((1, 256), bfloat16))
    for call in (q.dequantize, lambda: plumb.matmul(x, q.mT), lambda: plumb.matmul(q, x.T)):
        with pytest.raises(ValueError, match="scales"):
            call()
    with pytest.raises((ValueError, TypeError), match=r"scales|FP4"):
        plumb.grouped_mm([x], [q.mT])


@pytest.mark.parametrize("value", [0, -1.0, float("nan"), float("inf"), 1e-50, 1e39])
def test_a_given_global_scale_is_positive_and_finite(value):
    with pytest.raises(ValueError, match=r"^global_scale is .* positive and finite"):
        plumb.quantize(torch.ones(2, 16), "nvfp4", global_scale=value)
    with pytest.raises(ValueError, match=r"^global_scale is .* positive and finite"):
        plumb.Quantized(**NVFP4, global_scale=value)


def test_a_wrong_code_type_or_index_is_told_what_fits():
    with pytest.raises(TypeError, match=r"^dtype is 'e3m4'; it must be 'e4m3' or 'e5m2'"):
        plumb.quantize(torch.ones(2, 16), "fp8_row", dtype="e3m4")
    with pytest.raises(TypeError, match="one integer or one slice"):
        plumb.quantize(torch.ones(2, 2, 16), "nvfp4")[0, 1]


@pytest.mark.parametrize("value", [0.0, -1.0, np.inf, np.nan])
@pytest.mark.parametrize("array", [np.asarray, torch.tensor], ids=["numpy", "torch"])
def test_a_global_scale_in_host_memory_is_checked_as_a_number_is(array, value):
    x, scales = array(np.ones((2, 1, 16), np.float32)), array(np.array([1, value], np.float32))
    with pytest.raises(ValueError, match=r"^global_scale is .* positive and finite"):
        plumb.quantize(x, "nvfp4", global_scale=scales)
    q = plumb.quantize(x, "nvfp4")
    with pytest.raises(ValueError, match=r"^global_scale is .* positive and finite"):
        plumb.Quantized("nvfp4", q.data, q.scales, scales)


def test_refilling_a_buffer_of_offsets_changes_no_operand(xp):
    x, offs = np.repeat(np.array([[7, 448]], np.float32), [100, 412], 1), xp.put(np.array([100, 512]))
    made = plumb.quantize(xp.put(x), "fp8_1x128", offs=offs)
    described = plumb.Quantized("fp8_1x128", made.data, made.scales, offs=offs)
    offs[...] = xp.put(np.array([300, 400]))
    for q in (made, described):
        assert_array_equal(xp.get(q.dequantize()), x)
