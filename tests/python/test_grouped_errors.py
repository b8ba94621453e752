"""Bad grouped input is refused by name, with the output untouched."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plumb


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def put_all(xp, value):
    if isinstance(value, list):
        return [put_all(xp, entry) for entry in value]
    return xp.put(value) if isinstance(value, np.ndarray) else value


SIZES = ones(2, dtype=np.int32)
BAD_ARRAYS = [
    ({"a": ones(3)}, ValueError, r"a has shape \[3\]; it must have 2 or 3"),
    ({"b": ones(2, 6, 4)}, ValueError, "inner dimensions, 3 and 6"),
    ({"b": [ones(3, 4)]}, TypeError, "b is a list"),
    ({"b": ones(2, 3, 4, dtype=np.float32)}, TypeError, "b is float32"),
    ({"a": ones(6, 3)}, ValueError, r"out has shape \[5, 4\].*\[6, 4\]"),
    ({"offs": None}, ValueError, "offs must say where"),
    ({"offs": [1, 2]}, TypeError, "offs is a list"),
    ({"offs": ones(2)}, TypeError, "offs is float16; it must be int32 or int64"),
    ({"offs": ones(2, dtype=np.int16)}, TypeError, "offs is int16; it must be int32 or int64"),
    ({"offs": ones(3, dtype=np.int32)}, ValueError, r"offs has shape \[3\] and b has shape"),
    ({"offs": ones(2, 1, dtype=np.int32)}, ValueError, "offs has .* 1 dimension"),
    ({"offs": ones(4, dtype=np.int32)[::2]}, ValueError, "offs has .* contiguous"),
    ({"counts": SIZES}, ValueError, "offs and counts are both given"),
    ({"offs": None, "counts": SIZES}, ValueError, "with counts, both must have 3"),
    ({"a": ones(2, 5, 3)}, ValueError, "offs must be None"),
    ({"a": ones(1, 5, 3), "offs": None}, ValueError, "same number of groups"),
    ({"bias": ones(5, 4)}, ValueError, r"bias has shape \[5, 4\]; it must be \[2, 4\] or \[4\]"),
    ({"c": ones(2, 5, 4), "beta": 1}, ValueError, r"c has shape \[2, 5, 4\]"),
    ({"beta": 1}, ValueError, "beta is 1 but c is absent"),
    ({"alpha": [1.0, 2.0]}, TypeError, r"alpha is \[1.0, 2.0\]"),
    ({"status": ones(1, dtype=np.int64)}, TypeError, "status is int64"),
    ({"status": SIZES}, ValueError, "status has .* one element"),
    ({"status": 0}, TypeError, "status is a int"),
]
BAD_LISTS = [
    ({"b": ones(2, 3, 4)}, TypeError, "b must be a list"),
    ({"b": [ones(3, 4)]}, ValueError, "b has 1 entries and a has 2"),
    ({"alpha": [1, 2, 3]}, ValueError, "alpha has 3 entries"),
    ({"offs": SIZES}, ValueError, "offs must be None"),
    ({"a": [None, ones(5, 3)]}, TypeError, r"a\[0\] is a NoneType"),
    ({"a": [ones(5, 3), None]}, TypeError, "group 1: a is a NoneType"),
    ({"a": [ones(5, 3), ones(3)]}, ValueError, "group 1: a has .* 2 dimensions"),
    ({"b": [ones(3, 4), ones(6, 4)]}, ValueError, "group 1: .* 3 and 6"),
    ({"bias": [None, "x"]}, TypeError, r"bias\[1\] is a str"),
    ({"bias": [None, ones(5, 1)]}, ValueError, r"group 1: bias has shape \[5, 1\]"),
    ({"bias": [ones(4), ones(4, dtype=np.float32)]}, TypeError, "group 1: bias is float32; it must have one type"),
    ({"beta": [0, 1]}, ValueError, "group 1: beta is 1 but c is absent"),
]


@pytest.mark.parametrize(
    ("as_list", "change", "error", "message"),
    [pytest.param(rows is BAD_LISTS, *row, id=row[2]) for rows in (BAD_ARRAYS, BAD_LISTS) for row in rows],
)
def test_bad_argument(xp, as_list, change, error, message):
    if as_list:
        given = {"a": [ones(5, 3)] * 2, "b": [ones(3, 4)] * 2, "out": [99 * ones(5, 4), 99 * ones(5, 4)]}
    else:
        given = {"a": ones(5, 3), "b": ones(2, 3, 4), "offs": SIZES, "out": 99 * ones(5, 4)}
    arguments = {name: put_all(xp, value) for name, value in (given | change).items()}
    with pytest.raises(error, match=message):
        plumb.grouped_mm(**arguments)
    out = arguments.pop("out")
    assert_array_equal(xp.get(out[0] if as_list else out), 99)
    if not message.startswith("out "):
        with pytest.raises(error, match=message):
            plumb.grouped_mm(**arguments)


def test_one_group_may_not_write_what_another_reads(xp):
    x, y, z = (xp.put(ones(4, 4)) for _ in range(3))
    with pytest.raises(ValueError, match=r"^group 0: out .* overlaps a of group 1"):
        plumb.grouped_mm([x, y], [x, x], out=[y, z])


def test_an_overlap_is_reported_in_pythons_names(xp):
    a, offs = xp.put(ones(1, 4, 4)), xp.put(ones(1, dtype=np.int32))
    with pytest.raises(ValueError, match=r"^status .* overlaps offs or counts"):
        plumb.grouped_mm(a[0], a, offs, status=offs)


@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
def test_the_status_of_a_plain_batch_overlaps_nothing(xp, name):
    given = {key: xp.put(ones(1, 2, 2, dtype=np.float32)) for key in ("a", "b", "c", "out")}
    with pytest.raises(ValueError, match=f"^status overlaps {name}"):
        plumb.grouped_mm(**given, status=given[name].view(xp.dtype(np.int32))[0, 1, 1:])


@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
@pytest.mark.parametrize("victim", [0, 57, 99])
def test_overlap_is_found_among_many_column_slices(xp, name, victim):
    buffer = xp.put(ones(4, 400))
    given = {key: [xp.put(ones(4, 4))] * 100 for key in "abc"}
    given["out"] = [buffer[:, start : start + 4] for start in range(0, 400, 4)]
    given[name][20] = given["out"][victim]
    with pytest.raises(ValueError, match=f"^group ({victim}|20): out .* overlaps {name} of group"):
        plumb.grouped_mm(**given)
    assert_array_equal(xp.get(buffer), 1)
