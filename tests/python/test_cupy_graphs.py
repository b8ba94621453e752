"""A captured CuPy graph keeps all that Plumb's calls in it use, for as long as it lives and no longer."""

import time

import numpy as np
import pytest
from frameworks import CuPyArrays, integers
from numpy.testing import assert_array_equal

import plumb

pytestmark = pytest.mark.gpu

# Each drops a temporary, a workspace or a result that the graph still needs.
CALLS = {
    "workspace": lambda x, w, offs, ids, out: plumb.grouped_mm(x, w.swapaxes(1, 2), offs, out=out),
    "result": lambda x, w, offs, ids, out: plumb.matmul(plumb.matmul(x, w[0].T), w[1, :, :64], out=out),
    "list": lambda x, w, offs, ids, out: plumb.grouped_mm([x], [plumb.quantize(w[0], "fp8_row").mT], out=[out]),
    "global scale": lambda x, w, offs, ids, out: plumb.matmul(
        x, plumb.quantize(w[0], "nvfp4", global_scale=0.5).mT, out=out
    ),
    "pack": lambda x, w, offs, ids, out: plumb.matmul(
        x, plumb.pack(plumb.quantize(w[0], "nvfp4", scale_layout="128x4")).mT, out=out
    ),
    "offsets": lambda x, w, offs, ids, out: plumb.matmul(
        x, plumb.quantize(w[0], "fp8_1x128", offs=offs).dequantize(np.float16).T, out=out
    ),
    "moe": lambda x, w, offs, ids, out: plumb.matmul(
        plumb.moe(x, ids, x[:, :1], w, w[:, :32].swapaxes(1, 2), limit=0.125), w[0].T, out=out
    ),
}


@pytest.fixture
def cupy():
    return CuPyArrays().cupy


@pytest.fixture
def arrays(cupy, rng):
    made = [integers(rng, (64, 256)), integers(rng, (2, 64, 256)), np.array([20, 64], np.int32)]
    made += [rng.integers(0, 2, (64, 1)), np.zeros((64, 64), np.float32)]
    copies = [cupy.asarray(array) for array in made]
    cupy.cuda.Device().synchronize()
    return copies


def captured(stream, call, mode=None):
    stream.begin_capture(mode)
    try:
        call()
    finally:
        graph = stream.end_capture()
    return graph


def assert_replays_harmlessly(cupy, call, out, mode=None):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        call()
        expected = out.get()
        cupy.get_default_memory_pool().free_all_blocks()
        graph = captured(stream, call, mode)
        pool, bystanders = cupy.get_default_memory_pool(), []
        allocated = pool.total_bytes()
        while pool.total_bytes() == allocated:  # Until they fill all that the pool has taken back from this stream.
            bystanders.append(cupy.zeros(512, np.uint8))
        for _ in range(2):
            out.set(np.zeros_like(expected))
            graph.launch(stream)
            assert_array_equal(out.get(), expected)
        assert not any(bystander.get().any() for bystander in bystanders)


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_harms_no_later_array(cupy, arrays, name):
    assert_replays_harmlessly(cupy, lambda: CALLS[name](*arrays), arrays[-1])


def test_workspace_is_allocated_under_the_strictest_capture(cupy, arrays):
    mode = cupy.cuda.runtime.streamCaptureModeGlobal
    assert_replays_harmlessly(cupy, lambda: CALLS["workspace"](*arrays), arrays[-1], mode)


@pytest.mark.parametrize("name", ["workspace", "result"])
def test_stream_ordered_memory_stays_the_graphs_own(cupy, arrays, name):
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        CALLS[name](*arrays)
        expected = arrays[-1].get()
        graph = captured(stream, lambda: CALLS[name](*arrays))
        for _ in range(2):
            arrays[-1].set(np.zeros_like(expected))
            graph.launch(stream)
            assert_array_equal(arrays[-1].get(), expected)


def test_the_memory_returns_once_the_graph_is_gone(cupy, arrays):
    pool = cupy.get_default_memory_pool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        CALLS["list"](*arrays)
        graph = captured(stream, lambda: CALLS["list"](*arrays))
        CALLS["list"](*arrays)
        held = pool.used_bytes()
        del graph
        deadline = time.monotonic() + 5  # The driver reports it from a thread of its own.
        while pool.used_bytes() >= held and time.monotonic() < deadline:
            CALLS["list"](*arrays)
            stream.synchronize()
        assert pool.used_bytes() <= held - 2 * 64 * 256
