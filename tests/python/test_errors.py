"""Bad input is refused by name, with the output untouched."""

import numpy as np
import pytest
from frameworks import NumPyArrays, TorchArrays
from numpy.testing import assert_array_equal

import plumb


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


BAD = [
    ({"a": [[1.0]]}, TypeError, "a is a list; it must be a torch, CuPy or NumPy array"),
    ({"b": None}, TypeError, "b is a NoneType"),
    ({"bias": [1.0]}, TypeError, "bias is a list"),
    ({"c": 1.0}, TypeError, "c must be an array"),
    ({"workspace": 1024}, TypeError, "workspace is a int"),
    ({"a": ones()}, ValueError, r"a has shape \[\]"),
    ({"b": ones(5, 4)}, ValueError, r"a has shape \[2, 3\] and b has shape \[5, 4\].* 3 and 5"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, ValueError, "batch dimensions, 2 and 3"),
    ({"a": ones(3, 3)}, ValueError, r"out has shape \[2, 4\].*\[3, 4\]"),
    ({"a": ones(2, 3, dtype=np.float64)}, TypeError, "a is float64"),
    ({"a": ones(2, 3, dtype=np.int32)}, TypeError, "a is int32"),
    ({"b": ones(3, 4, dtype=np.float32)}, TypeError, "b is float32.*float16"),
    ({"bias": ones(4, dtype=np.float64)}, TypeError, "bias is float64"),
    ({"bias": ones(3)}, ValueError, r"bias has shape \[3\].*\[2, 4\]"),
    ({"bias": ones(2, 4)}, ValueError, "bias has shape .*pass a matrix as c"),
    ({"c": ones(1, 2, 4), "beta": 1}, ValueError, r"c has shape \[1, 2, 4\]"),
    ({"beta": 1}, ValueError, "beta is 1 but c is absent"),
    ({"alpha": "2"}, TypeError, "alpha is '2'"),
    ({"alpha": 1e39}, ValueError, r"alpha is 1e\+39; it must lie within FP32's range"),
    ({"alpha": -1e-46}, ValueError, "alpha is -1e-46; it must lie within FP32's range"),
    ({"alpha": 10**400}, ValueError, "alpha is too large"),
    ({"c": ones(4), "beta": -1e39}, ValueError, r"beta is -1e\+39; it must lie within FP32's range"),
    ({"alpha": 1j}, TypeError, "alpha is 1j"),
    ({"alpha": ones(2)}, ValueError, r"alpha has shape \[2\]"),
    ({"alpha": ones(dtype=np.int8)}, TypeError, "alpha is int8"),
    ({"activation": "tanh"}, ValueError, "activation is 'tanh'; it must be 'relu'"),
    ({"activation": 1}, TypeError, "activation must be a string"),
    ({"out_dtype": "half-float"}, TypeError, "out_dtype is 'half-float'"),
    ({"workspace": ones(64)}, TypeError, "workspace is float16"),
    ({"workspace": ones(64, dtype=np.uint8)[::2]}, ValueError, "workspace .* contiguous"),
    ({"sm_limit": 0}, ValueError, "sm_limit is 0"),
    ({"sm_limit": 1.5}, TypeError, "sm_limit must be an integer"),
    ({"pdl": "no"}, TypeError, "pdl must be True or False"),
]


@pytest.mark.parametrize(("change", "error", "message"), BAD, ids=[message for _, _, message in BAD])
def test_bad_argument(xp, change, error, message):
    given = {"a": ones(2, 3), "b": ones(3, 4), "out": 99 * ones(2, 4)} | change
    arguments = {name: xp.put(value) if isinstance(value, np.ndarray) else value for name, value in given.items()}
    with pytest.raises(error, match=message):
        plumb.matmul(**arguments)
    assert_array_equal(xp.get(arguments.pop("out")), 99)
    if not message.startswith("out "):
        with pytest.raises(error, match=message):
            plumb.matmul(**arguments)


def test_bad_output_type(xp):
    a = xp.put(ones(2, 2))
    with pytest.raises(TypeError, match=r"out_dtype\) is float64"):
        plumb.matmul(a, a, out_dtype=xp.dtype(np.float64))
    with pytest.raises(TypeError, match=r"out_dtype is .*float32 and out is .*float16"):
        plumb.matmul(a, a, out=xp.put(ones(2, 2)), out_dtype=xp.dtype(np.float32))


@pytest.mark.parametrize("name", ["b", "bias", "c", "out", "workspace", "alpha"])
def test_frameworks_do_not_mix(xp, name):
    stranger = TorchArrays("cpu").put(ones(1, 1)) if xp.name == "numpy" else ones(1, 1)
    with pytest.raises(TypeError, match=f"^{name} is "):
        plumb.matmul(**{"a": xp.put(ones(1, 1)), "b": xp.put(ones(1, 1)), name: stranger})


def test_out_may_not_overlap_an_input(xp):
    a, b = xp.put(ones(4, 4)), xp.put(ones(4, 4))
    with pytest.raises(ValueError, match=r"^out .* overlaps b"):
        plumb.matmul(a, b, out=b)
    with pytest.raises(ValueError, match=r"^out .* overlaps c .* c must be out itself"):
        plumb.matmul(a, a, out=b, c=b.T, beta=1)


@pytest.mark.parametrize("name", ["a", "c", "bias", "alpha"])
def test_overlap_across_batch_dimensions_is_found_before_anything_runs(xp, name):
    memory = xp.put(ones(2, 3, 4, 4))
    arguments = {"a": xp.put(ones(2, 1, 4, 4)), "b": xp.put(ones(3, 4, 4)), "c": xp.put(ones(4)), "beta": 1}
    last = memory[1, 2]
    arguments[name] = {"a": memory[:, 2:], "c": last, "bias": last[3], "alpha": last[3, 3:]}[name]
    with pytest.raises(ValueError, match=f"^out overlaps the address range of {name}"):
        plumb.matmul(**arguments, out=memory)
    assert_array_equal(xp.get(memory), 1)


@pytest.mark.parametrize("strides", [(0, 32, 8, 2), (96, 32, 0, 2), (32, 32, 8, 2)], ids=str)
@pytest.mark.parametrize("b_batch", [(), (3,)], ids=str)
def test_out_may_not_overlap_itself(xp, strides, b_batch):
    out = xp.put(np.lib.stride_tricks.as_strided(ones(96), (2, 3, 4, 4), strides))
    with pytest.raises(ValueError, match=r"^out .* itself"):
        plumb.matmul(xp.put(ones(2, 3, 4, 4)), xp.put(ones(*b_batch, 4, 4)), out=out)


def test_numpy_arrays_that_cannot_be_used_as_they_lie():
    a = ones(2, 2)
    with pytest.raises(ValueError, match="out is read-only"):
        plumb.matmul(a, a, out=np.broadcast_to(ones(2, 2), (2, 2)))
    with pytest.raises(TypeError, match="b is >f2"):
        plumb.matmul(a, a.astype(">f2"))
    with pytest.raises(TypeError, match="a is a masked array"):
        plumb.matmul(np.ma.array(a), a)
    with pytest.raises(ValueError, match="b has a stride of 3 bytes"):
        plumb.matmul(a, np.zeros(2, "f2,u1")["f0"])
    with pytest.raises(ValueError, match=r"b is at .* multiple of 2"):
        plumb.matmul(a, np.zeros(5, np.uint8)[1:].view(np.float16))


@pytest.mark.parametrize("xp", [NumPyArrays(), TorchArrays("cpu")], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", ["alpha", "beta"])
@pytest.mark.parametrize("value", [1e39, 1e-46])
def test_a_scalar_in_host_memory_is_checked_as_a_number_is(xp, name, value):
    a, scalar = xp.put(ones(2, 2)), {name: xp.put(np.array(value))}
    for call in (plumb.matmul, plumb.explain, lambda a, b, **rest: plumb.grouped_mm([a], [b], **rest)):
        with pytest.raises(ValueError, match=f"{name} is .* within FP32's range"):
            call(a, a, c=a, **scalar)


@pytest.mark.parametrize("name", ["activation", "pdl", "batch_invariant", "sm_limit", "tf32"])
def test_an_option_that_holds_itself(xp, name):
    a, cycle, table = xp.put(ones(1, 2, 2)), [], {}
    cycle.append(cycle)
    table[0] = table
    for function in (plumb.matmul, plumb.explain, plumb.grouped_mm, plumb.explain_grouped):
        for value in (cycle, (cycle,), table):
            with pytest.raises(TypeError, match=f"^{name} is a {type(value).__name__}; it must be a single value"):
                function(a, a, **{name: value})


@pytest.mark.parametrize("name", ["activation", "gate_order", "pdl", "sm_limit"])
def test_an_option_of_the_layer_that_holds_itself(xp, name):
    cycle = []
    cycle.append(cycle)
    layer = (ones(1, 1), ones(1, 1, dtype=np.int32), ones(1, 1), ones(1, 2, 1), ones(1, 1, 1))
    with pytest.raises(TypeError, match=f"^{name} is a list"):
        plumb.moe(*map(xp.put, layer), **{name: cycle})
