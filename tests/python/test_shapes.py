"""torch.matmul's shape rules, for any strides."""

import numpy as np
import pytest
import torch
from frameworks import integers
from numpy.testing import assert_array_equal

import plumb


def product(a, b):
    return np.matmul(a.astype(np.float64), b.astype(np.float64))


SHAPES = [
    ((7,), (7,)),
    ((7,), (7, 5)),
    ((3, 7), (7,)),
    ((7,), (2, 3, 7, 5)),
    ((2, 3, 4, 7), (7,)),
    ((64, 128), (128, 72)),
    ((2, 3, 4, 7), (7, 5)),
    ((4, 7), (2, 3, 7, 5)),
    ((2, 1, 4, 7), (3, 7, 5)),
    ((2, 1, 3, 1, 1, 7), (2, 1, 2, 7, 1)),
    ((0, 7), (7, 5)),
    ((3, 7), (7, 0)),
    ((3, 0), (0, 5)),
    ((0,), (0,)),
    ((2, 1, 3, 0), (2, 0, 5)),
    ((2, 0, 4, 7), (2, 1, 7, 5)),
    ((1, 4, 7), (0, 7, 5)),
]


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES, ids=str)
def test_shapes_follow_torch(xp, rng, a_shape, b_shape):
    a, b = integers(rng, a_shape), integers(rng, b_shape)
    result = plumb.matmul(xp.put(a), xp.put(b))
    assert result.shape == torch.matmul(torch.ones(a_shape), torch.ones(b_shape)).shape
    assert_array_equal(xp.get(result), product(a, b))


def scattered(rng, shape, negative_strides):
    """An array whose axes lie in memory in any order, some of them padded, stepped, reversed or broadcast."""
    if not shape or rng.random() < 0.4:
        return integers(rng, shape)
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 2, -1 if negative_strides else 1], len(shape))
    stored = integers(rng, [shape[axis] * abs(steps[axis]) + rng.integers(2) for axis in order])
    view = stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    kept = [1 if rng.random() < 0.1 else extent for extent in shape]
    return np.broadcast_to(view[tuple(slice(-extent, None) for extent in kept)], shape)


def test_random_views_with_bias_and_c(xp, rng):
    def broadcast(shape):
        return [extent if rng.random() < 0.7 else 1 for extent in shape]

    for _ in range(150):
        batch = rng.integers(1, 4, rng.integers(4))
        m, n, k = rng.choice([1, 2, 5, 8], 3)
        a_shape = [k] if rng.random() < 0.1 else [*broadcast(batch)[rng.integers(2) :], m, k]
        b_shape = [k] if rng.random() < 0.1 else [*broadcast(batch)[rng.integers(4) :], k, n]
        a, b = (scattered(rng, shape, xp.negative_strides) for shape in (a_shape, b_shape))
        expected = product(a, b)
        bias_shape = broadcast(expected.shape)
        if len(a_shape) > 1 and len(b_shape) > 1:
            bias_shape[rng.integers(-2, 0)] = 1
        bias = scattered(rng, bias_shape[rng.integers(3) :], xp.negative_strides)
        c = scattered(rng, broadcast(expected.shape), xp.negative_strides)
        result = plumb.matmul(xp.put(a), xp.put(b), bias=xp.put(bias), c=xp.put(c), beta=2)
        views = [(x.shape, x.strides) for x in (a, b, bias, c)]
        assert_array_equal(xp.get(result), expected + 2 * c + bias, err_msg=str(views))


@pytest.mark.parametrize(
    ("a_shape", "a_order", "b_shape", "calls"),
    [
        ((2, 3, 4, 8), (0, 1, 2, 3), (8, 5), 1),
        ((2, 3, 4, 8), (0, 1, 2, 3), (2, 3, 8, 5), 1),
        ((2, 3, 4, 8), (0, 1, 2, 3), (2, 1, 8, 5), 1),  # Grouped-query attention: one dimension folds into the rows.
        ((2, 3, 4, 8), (0, 1, 3, 2), (4, 5), 1),
        ((2, 4, 3, 8), (0, 2, 1, 3), (2, 3, 8, 5), 1),  # Heads that lie between the rows.
        ((5, 1, 4, 8), (0, 1, 2, 3), (3, 8, 5), 1),
        ((3, 70, 2, 4, 64), (0, 2, 3, 1, 4), (3, 2, 1, 64, 40), 1),
        (
            (2, 4, 3, 2, 5, 8),
            (0, 2, 3, 4, 1, 5),
            (2, 1, 2, 1, 8, 5),
            12,
        ),  # The longest is the batch, and the rest a loop.
    ],
    ids=str,
)
def test_batches_collapse_where_strides_allow(xp, rng, a_shape, a_order, b_shape, calls):
    a, b = integers(rng, a_shape).transpose(a_order), integers(rng, b_shape)
    assert plumb.explain(xp.put(a), xp.put(b)).calls == calls
    assert_array_equal(xp.get(plumb.matmul(xp.put(a), xp.put(b))), product(a, b))


@pytest.mark.parametrize("batch", [(), (3, 2)], ids=str)
def test_strided_out_is_filled_and_nothing_round_it(xp, rng, batch):
    a, b = integers(rng, (*batch, 4, 8)), integers(rng, (8, 5))
    window = (*(slice(1, None),) * len(batch), slice(1, 6), slice(1, 9, 2))
    expected = np.full((*(extent + 1 for extent in batch), 7, 10), 99, np.float16)
    canvas = xp.put(expected.copy())
    out = canvas[window].swapaxes(-1, -2)
    assert plumb.matmul(xp.put(a), xp.put(b), out=out) is out
    expected[window] = product(a, b).swapaxes(-1, -2)
    assert_array_equal(xp.get(canvas), expected)


def test_numpy_operands_may_be_read_only(rng):
    a, b = integers(rng, (3, 4)), integers(rng, (4, 5))
    a.flags.writeable = b.flags.writeable = False
    assert_array_equal(plumb.matmul(a, b), product(a, b))
