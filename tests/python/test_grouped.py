"""Grouped products against exact references, in every framework."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
from frameworks import bfloat16, integers
from numpy.testing import assert_array_equal

import plumb

SIZES = [3, 0, 17, 1, 9]
OFFS = list(accumulate(SIZES))
G, AXIS, M, N, K = len(SIZES), OFFS[-1] + 4, 6, 11, 13
SHAPES = {"m": ((AXIS, K), (G, K, N)), "k": ((M, AXIS), (AXIS, N)), "n": ((G, M, K), (K, AXIS))}
SPLITS = pytest.mark.parametrize("split", SHAPES)


def operands(rng, split, dtype=np.float16):
    return [integers(rng, shape, dtype) for shape in SHAPES[split]]


def reference(a, b, offs, finish=lambda product, g, where: product):
    """`finish` gets each group's product, its number, and its place in the result."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    result = np.zeros((len(offs),) * (a.ndim == b.ndim) + (a.shape[-2], b.shape[-1]))
    for g, (start, end) in enumerate(pairwise([0, *offs])):
        if b.ndim == 3:
            where, product = np.s_[start:end, :], a[start:end] @ b[g]
        elif a.ndim == 3:
            where, product = np.s_[:, start:end], a[g] @ b[:, start:end]
        else:
            where, product = np.s_[g, :, :], a[:, start:end] @ b[start:end]
        result[where] = finish(product, g, where)
    return result


def indices(xp, values, dtype=np.int32):
    return xp.put(np.array(values, dtype))


def transposed_storage(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


@SPLITS
@pytest.mark.parametrize(("dtype", "index"), [(np.float16, np.int32), (bfloat16, np.int64), (np.float32, np.int32)])
@pytest.mark.parametrize("store", [np.asarray, transposed_storage])
def test_offsets(xp, rng, split, dtype, index, store):
    a, b = operands(rng, split, dtype)
    result = plumb.grouped_mm(xp.put(store(a)), xp.put(store(b)), indices(xp, OFFS, index))
    assert result.dtype == xp.dtype(dtype)
    assert_array_equal(xp.get(result), reference(a, b, OFFS))


@SPLITS
@pytest.mark.parametrize("offs", [OFFS, [0] * G], ids=["ragged", "empty"])
def test_all_of_out_is_written_and_the_tail_is_not_read(xp, rng, split, offs):
    a, b = operands(rng, split)
    {"m": a, "k": b, "n": b.T}[split][offs[-1] :] = np.nan
    want = reference(a, b, offs)
    out = xp.put(np.full(want.shape, np.nan, np.float32))
    assert plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, offs), out=out) is out
    assert_array_equal(xp.get(out), want)


@SPLITS
@pytest.mark.parametrize("form", ["per group", "shared", "per row"])
def test_bias_and_activation(xp, rng, split, form):
    a, b = operands(rng, split)
    m, n = a.shape[-2], b.shape[-1]
    bias = integers(rng, {"per group": (G, n), "shared": (n,), "per row": (G, m, 1)}[form], np.float32)
    full = np.broadcast_to(bias[:, None] if form == "per group" else bias, (G, m, n))
    want = reference(a, b, OFFS, lambda product, g, where: np.maximum(-2 * product + full[g][where[-2:]], 0))
    result = plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, OFFS), bias=xp.put(bias), alpha=-2, activation="relu")
    assert_array_equal(xp.get(result), want)


def test_a_weight_gradient_accumulates_in_fp32(xp, rng):
    a, b = operands(rng, "k", bfloat16)
    start = 4096 + integers(rng, (G, M, N), np.float32)
    total, beta = xp.put(start.copy()), xp.put(np.ones((), np.float32))
    plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, OFFS), out=total, c=total, beta=beta)
    assert_array_equal(xp.get(total), start + reference(a, b, OFFS))


@pytest.mark.parametrize("split", ["m", "n"])
@pytest.mark.parametrize("in_place", [False, True])
def test_past_the_last_offset_the_result_is_beta_times_c(xp, rng, split, in_place):
    a, b = operands(rng, split)
    start, bias = integers(rng, (a.shape[-2], b.shape[-1])), integers(rng, b.shape[-1])
    want = reference(a, b, OFFS, lambda product, g, where: np.maximum(product - 2 * start[where] + bias[where[1]], 0))
    tail = np.s_[OFFS[-1] :] if split == "m" else np.s_[:, OFFS[-1] :]
    want[tail] = -2 * start[tail]
    c = xp.put(start.copy())
    terms = {"c": c, "beta": -2, "bias": xp.put(bias), "activation": "relu", "out": c if in_place else None}
    assert_array_equal(xp.get(plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, OFFS), **terms)), want)


@pytest.mark.parametrize(("offs", "clamped"), [(OFFS, OFFS), ([-1, 9, 4, 99, 2**40], [0, 9, 9, AXIS, AXIS])], ids=str)
def test_status_tells_of_clamping(xp, rng, offs, clamped):
    a, b = operands(rng, "m")
    status = indices(xp, [77])
    result = plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, offs, np.int64), status=status)
    assert_array_equal(xp.get(result), reference(a, b, clamped))
    assert xp.get(status) == (offs != clamped)


def test_batched(xp, rng):
    a, b, bias = integers(rng, (G, M, K)), integers(rng, (G, K, N)), integers(rng, (G, N))
    status = indices(xp, [77])
    result = plumb.grouped_mm(xp.put(a), xp.put(b), bias=xp.put(bias), status=status)
    assert_array_equal(xp.get(result), a @ b + bias[:, None])
    assert xp.get(status) == 0


def test_masked_rows_are_kept_in_out_and_zero_in_a_new_result(xp, rng):
    a, b = integers(rng, (G, max(SIZES), K)), integers(rng, (G, K, N))
    live = np.arange(max(SIZES))[:, None] < np.array(SIZES)[:, None, None]
    arguments = {"a": xp.put(a), "b": xp.put(b), "counts": indices(xp, SIZES)}
    out = xp.put(np.full((G, max(SIZES), N), 99, np.float16))
    assert_array_equal(xp.get(plumb.grouped_mm(**arguments, out=out)), np.where(live, a @ b, 99))
    del out  # The allocator is likely to hand this block out next.
    assert_array_equal(xp.get(plumb.grouped_mm(**arguments)), np.where(live, a @ b, 0))


def test_no_groups(xp):
    a, b = xp.put(np.ones((M, K), np.float16)), xp.put(np.ones((0, K, N), np.float16))
    assert_array_equal(xp.get(plumb.grouped_mm(a, b, indices(xp, []))), np.zeros((M, N)))
    status = indices(xp, [77])
    assert plumb.grouped_mm([], [], status=status) == []
    assert xp.get(status) == 0


def test_more_groups_than_torch_takes(xp, rng):
    offs = list(accumulate(rng.integers(0, 3, 2048)))
    a, b = integers(rng, (offs[-1], 8)), integers(rng, (2048, 8, 8))
    assert_array_equal(xp.get(plumb.grouped_mm(xp.put(a), xp.put(b), indices(xp, offs))), reference(a, b, offs))


LIST_SHAPES = [(128, 64, 72), (3, 5, 7), (0, 4, 4), (4, 1, 0), (1, 9, 33)]


def test_list(xp, rng):
    a = [integers(rng, (m, k + 1))[:, 1:] if m == 3 else integers(rng, (m, k)) for m, _, k in LIST_SHAPES]
    b = [integers(rng, (n, k)).T for _, n, k in LIST_SHAPES]
    results = plumb.grouped_mm([*map(xp.put, a)], tuple(map(xp.put, b)), alpha=2, out_dtype=xp.dtype(np.float32))
    assert type(results) is list
    for result, left, right in zip(results, a, b, strict=True):
        assert result.dtype == xp.dtype(np.float32)
        assert_array_equal(xp.get(result), 2 * left @ right)


def test_each_group_of_a_list_has_its_own_epilogue(xp, rng):
    a, b = [integers(rng, (m, K)) for m in (2, 5, 3)], [integers(rng, (K, n)) for n in (4, 3, 6)]
    bias, row, start = integers(rng, (8,))[::2], integers(rng, (1, 3)), integers(rng, (3, 6))
    out = [xp.put(np.full(shape, np.nan, np.float16)) for shape in ((2, 4), (5, 3))] + [xp.put(start.copy())]
    results = plumb.grouped_mm(
        [*map(xp.put, a)],
        [*map(xp.put, b)],
        bias=[xp.put(bias), None, None],
        c=[None, xp.put(row), out[2]],
        alpha=[1, xp.put(np.full((), 2, np.float32)), -1.0],
        beta=[0, 3, 1],
        out=out,
    )
    assert results is out
    for result, want in zip(out, [a[0] @ b[0] + bias, 2 * a[1] @ b[1] + 3 * row, start - a[2] @ b[2]], strict=True):
        assert_array_equal(xp.get(result), want)


@pytest.mark.parametrize("form", ["offsets", "list"])
def test_the_explained_workspace_is_enough(xp, rng, form):
    a, b = integers(rng, (M, K)), integers(rng, (1, K, N))
    arguments = (xp.put(a), xp.put(b), indices(xp, [M])) if form == "offsets" else ([xp.put(a)], [xp.put(b[0])])
    plan = plumb.explain_grouped(*arguments)
    on_gpu = xp.name == "cupy" or getattr(xp, "device", "") == "cuda"
    assert (plan.backend, plan.workspace_bytes > 0) == (("cuda", True) if on_gpu else ("cpu", False))
    workspace = xp.put(np.full(plan.workspace_bytes + 1, 255, np.uint8)[1:])
    result = plumb.grouped_mm(*arguments, workspace=workspace)
    assert_array_equal(xp.get(result if form == "offsets" else result[0]), a @ b[0])
    if on_gpu:
        with pytest.raises(ValueError, match=f"^workspace has .* needs {plan.workspace_bytes}"):
            plumb.grouped_mm(*arguments, workspace=workspace[1:])
