"""Types, the epilogue, and the other keywords."""

import numpy as np
import pytest
import torch
from frameworks import bfloat16, integers
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import plumb


@pytest.fixture
def a(rng):
    return integers(rng, (9, 16))


@pytest.fixture
def b(rng):
    return integers(rng, (16, 24))


@pytest.fixture
def ab(a, b):
    return a.astype(np.float64) @ b


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("out_dtype", [None, np.float32])
def test_types(xp, a, b, ab, dtype, out_dtype):
    result = plumb.matmul(xp.put(a.astype(dtype)), xp.put(b.astype(dtype)), out_dtype=out_dtype and xp.dtype(out_dtype))
    assert result.dtype == xp.dtype(out_dtype or dtype)
    assert_array_equal(xp.get(result), ab)


def test_out_fixes_the_type(xp):
    a, b = np.array([[2048, 1]], np.float16), np.ones((2, 1), np.float16)
    assert xp.get(plumb.matmul(xp.put(a), xp.put(b), out=xp.put(np.zeros((1, 1), np.float32)))) == 2049


@pytest.mark.parametrize(
    ("activation", "reference"),
    [
        ("relu", functional.relu),
        ("gelu", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
        ("silu", functional.silu),
    ],
)
def test_whole_epilogue(xp, rng, a, b, ab, activation, reference):
    c, bias = integers(rng, ab.shape), integers(rng, 24, np.float32)
    options = {"alpha": 0.125, "beta": -0.5, "c": xp.put(c), "bias": xp.put(bias), "out_dtype": xp.dtype(np.float32)}
    result = plumb.matmul(xp.put(a), xp.put(b), activation=activation, **options)
    # Tight enough to tell the two GELUs apart: they differ by up to 4.7e-4.
    assert_allclose(xp.get(result), reference(torch.tensor(0.125 * ab - 0.5 * c + bias)), rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32, np.float64])
def test_scalars_may_be_arrays(xp, rng, a, b, ab, dtype):
    c = integers(rng, ab.shape)
    alpha, beta = xp.put(np.array(2, dtype)), xp.put(np.array([-3], dtype))
    result = plumb.matmul(xp.put(a), xp.put(b), alpha=alpha, beta=beta, c=xp.put(c))
    assert_array_equal(xp.get(result), 2 * ab - 3 * c)


@pytest.mark.parametrize("alpha", [2, np.int64(2), np.float32(2), np.float64(2)], ids=repr)
def test_scalars_may_be_any_real_number(xp, a, b, ab, alpha):
    assert_array_equal(xp.get(plumb.matmul(xp.put(a), xp.put(b), alpha=alpha)), 2 * ab)


def test_c_is_not_read_when_beta_is_zero(xp, a, b, ab):
    c = xp.put(np.full(ab.shape, np.nan, np.float16))
    assert_array_equal(xp.get(plumb.matmul(xp.put(a), xp.put(b), c=c, beta=0)), ab)


def test_c_without_beta_is_added(xp, rng, a, b, ab):
    c = integers(rng, ab.shape)
    x, w, addend = xp.put(a), xp.put(b), xp.put(c)
    assert_array_equal(xp.get(plumb.matmul(x, w, c=addend)), ab + c)
    assert_array_equal(xp.get(plumb.grouped_mm(x, w[None], xp.put(np.array([9])), c=addend)), ab + c)
    assert_array_equal([xp.get(y) for y in plumb.grouped_mm([x, x], [w, w], c=[addend, None])], [ab + c, ab])
    with pytest.raises(ValueError, match="c is at"):  # It is looked at only if it is to be read.
        plumb.explain(a, b, c=np.zeros(3, np.uint8)[1:].view(np.float16))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("value", [-1.5, 2.0**-20, 0.0, torch.inf, torch.nan])
def test_a_scalar_in_host_memory_acts_as_the_number(device, dtype, value):
    one, alpha, beta = torch.ones(1, 1, device=device), torch.tensor(value, dtype=dtype), torch.zeros((), dtype=dtype)
    assert_array_equal(plumb.matmul(one, one, alpha=alpha, beta=beta).item(), value)


@pytest.mark.parametrize(("a_batch", "b_batch"), [((), ()), ((2, 1), (3,))], ids=["one call", "several calls"])
def test_accumulation_in_place(xp, rng, a_batch, b_batch):
    a, b = integers(rng, (*a_batch, 4, 8)), integers(rng, (*b_batch, 8, 5))
    start = integers(rng, (a @ b).shape, np.float32)
    out = xp.put(start.copy())
    plumb.matmul(xp.put(a), xp.put(b), c=out, beta=1, out=out)
    assert_array_equal(xp.get(out), start + a @ b)


@pytest.mark.parametrize(
    "options", [{"pdl": False}, {"batch_invariant": True}, {"sm_limit": 3}, {"tf32": True}], ids=str
)
def test_switches_keep_the_result(xp, a, b, ab, options):
    dtype = np.float32 if "tf32" in options else np.float16
    assert_array_equal(xp.get(plumb.matmul(xp.put(a.astype(dtype)), xp.put(b.astype(dtype)), **options)), ab)


def test_batch_invariant_rows_keep_their_bits(xp, rng):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((150, 2048), (2048, 64)))
    options = {"batch_invariant": True, "out_dtype": xp.dtype(np.float32)}
    whole = plumb.matmul(xp.put(a), xp.put(b), **options)
    row = plumb.matmul(xp.put(a[131]), xp.put(b), sm_limit=5, **options)
    assert_array_equal(xp.get(row), xp.get(whole)[131])


@pytest.mark.parametrize("share", [None, 1, 0.5, 0])
def test_workspace_of_any_size_at_any_address(xp, rng, share):
    # Odd rows and a long K: on a GPU, the fastest plan repacks or splits K.
    a, b = integers(rng, (130, 4099)), integers(rng, (136, 4099)).T
    operands, out_dtype = (xp.put(a), xp.put(b)), xp.dtype(np.float32)
    workspace = None
    if share is not None:
        size = int(share * plumb.explain(*operands, out_dtype=out_dtype).workspace_bytes)
        workspace = xp.put(np.full(size + 1, 0xFF, np.uint8))[1:]
        assert plumb.explain(*operands, out_dtype=out_dtype, workspace=workspace).workspace_bytes <= size
    result = plumb.matmul(*operands, out_dtype=out_dtype, workspace=workspace)
    assert_array_equal(xp.get(result), a.astype(np.float32) @ b.astype(np.float32))


def test_explain_names_the_plan_and_writes_nothing(xp, a, b, ab):
    out = xp.put(np.full(ab.shape, 99, np.float16))
    plan = plumb.explain(xp.put(a), xp.put(b), out=out)
    assert plan.backend == ("cpu" if str(out.device) == "cpu" else "cuda")
    assert plan.kernel
    assert plan.reason
    assert_array_equal(xp.get(out), 99)
