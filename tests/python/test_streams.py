"""Streams, graphs and devices. Work on the wrong stream would run ahead of a slow producer, or escape a capture."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from frameworks import CuPyArrays, TorchArrays, integers
from numpy.testing import assert_array_equal

import plumb

# An aligned product, and one whose fastest plan wants workspace.
SHAPES = pytest.mark.parametrize(("m", "n", "k"), [(256, 256, 128), (130, 136, 4099)])


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def test_many_threads(xp, rng):
    a, b = integers(rng, (40, 32)), integers(rng, (32, 24))
    operands = xp.put(a), xp.put(b)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda alpha: plumb.matmul(*operands, alpha=alpha), range(8)))
    for alpha, result in enumerate(results):
        assert_array_equal(xp.get(result), alpha * product(a, b))


@pytest.mark.gpu
def test_torch_current_stream():
    a = torch.zeros(128, 128, dtype=torch.bfloat16, device="cuda")
    plumb.matmul(a.fill_(0), a)  # Loading a kernel would synchronise.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.fill_(1)
        assert (plumb.matmul(a, a).cpu() == 128).all()


@pytest.mark.gpu
@SHAPES
def test_torch_graph_replays_with_new_data(rng, m, n, k):
    xp = TorchArrays("cuda")
    a, b = integers(rng, (m, k)), integers(rng, (n, k)).T
    x, w, alpha = xp.put(np.zeros_like(a)), xp.put(b), torch.zeros((), device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        result = plumb.matmul(x, w, alpha=alpha, out_dtype=torch.float32)
        graph.capture_end()
        # Had the workspace gone back to the stream's pool, this would now lie on it.
        size = max(1, plumb.explain(x, w, out_dtype=torch.float32).workspace_bytes)
        bystander = torch.full((size,), 7, dtype=torch.uint8, device="cuda")
        x.copy_(xp.put(a))
        for scale in (1, -2):
            alpha.fill_(scale)
            graph.replay()
            assert_array_equal(xp.get(result), scale * product(a, b))
        assert (bystander.cpu() == 7).all()


@pytest.mark.gpu
@SHAPES
def test_cupy_graph_captures_the_current_stream(rng, m, n, k):
    xp = CuPyArrays()
    a, b = integers(rng, (m, k)), integers(rng, (n, k)).T
    x, w, out = xp.put(a), xp.put(b), xp.put(np.zeros((m, n), np.float32))
    xp.cupy.cuda.Device().synchronize()
    with xp.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plumb.matmul(x, w, out=out, c=out, beta=1)
        graph = stream.end_capture()
        for launches in (1, 2):
            graph.launch(stream)
            stream.synchronize()
            assert_array_equal(xp.get(out), launches * product(a, b))


@pytest.mark.gpu
def test_devices_do_not_mix_except_for_scalars():
    on_gpu, on_cpu = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    with pytest.raises(ValueError, match="b is on the CPU and a is on CUDA device 0"):
        plumb.matmul(on_gpu, on_cpu)
    with pytest.raises(ValueError, match="alpha is on CUDA device 0 and a is on the CPU"):
        plumb.matmul(on_cpu, on_cpu, alpha=on_gpu[0, 0])
    assert plumb.matmul(on_gpu, on_gpu, alpha=torch.tensor(3.0)).tolist() == [[6, 6], [6, 6]]


@pytest.mark.gpu
def test_runs_on_the_operands_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    a = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda:1")
    assert (plumb.matmul(a, a) == 64).all()
    assert torch.cuda.current_device() == 0
