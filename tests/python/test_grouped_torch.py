"""Grouped products beside PyTorch's, under autograd, and in graphs."""

import numpy as np
import pytest
import torch
from frameworks import CuPyArrays, TorchArrays, bfloat16, integers
from numpy.testing import assert_array_equal
from test_grouped import indices, reference

import plumb

OFFS = [136, 136, 144, 400]
REPLAYS = [OFFS, [1, 130, 131, 333], [0, 0, 0, 0], [400, 400, 400, 400]]


def experts(rng, dtype=np.float16):
    return integers(rng, (400, 72), dtype), integers(rng, (4, 136, 72), dtype).swapaxes(1, 2)


@pytest.mark.parametrize("split", ["m", "k", "n", "none"])
def test_agrees_with_torch(device, rng, split):
    if device == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("torch._grouped_mm needs compute capability 9.0")
    xp = TorchArrays(device)
    x, w = map(xp.put, experts(rng, bfloat16))
    offs = indices(xp, [136, 144, 152, 400])  # PyTorch has hung on an empty group of a split K.
    arguments = {"m": (x, w, offs), "k": (x.T, x, offs), "n": (w.mT, x.T, offs), "none": (w.mT, w)}[split]
    assert_array_equal(xp.get(plumb.grouped_mm(*arguments)), xp.get(torch._grouped_mm(*arguments)))


@pytest.mark.parametrize("form", ["offsets", "list"])
def test_a_gradient_is_never_lost_in_silence(device, form):
    x, w = torch.ones(2, 2, device=device), torch.ones(2, 2, 2, device=device, requires_grad=True)
    arguments = (x, w, torch.tensor([1, 2], device=device)) if form == "offsets" else ([x, x], list(w))
    result = plumb.grouped_mm(*arguments)
    last = result if form == "offsets" else result[1]
    assert last.tolist() == [[2, 2], [2, 2]]
    last.relu_().sum().backward()
    assert w.grad.sum() == 8
    with pytest.raises(ValueError, match=r"^b\S* requires grad"):
        plumb.grouped_mm(*arguments, out=x.clone() if form == "offsets" else [x.clone(), x.clone()])


def test_autograd_notices_that_any_output_of_a_list_was_overwritten():
    x, saved = torch.ones(2, 2), torch.ones(2, 2)
    loss = (saved * torch.ones(2, 2, requires_grad=True)).sum()
    plumb.grouped_mm([x, x], [x, x], out=[x.clone(), saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def captured(call):
    """The graph of a call, and its result."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            return graph, call()
        finally:
            graph.capture_end()


@pytest.mark.gpu
@pytest.mark.parametrize("split", ["m", "k"])
def test_a_graph_replays_with_other_offsets(rng, split):
    xp = TorchArrays("cuda")
    x, w = experts(rng)
    a, b = (x, w) if split == "m" else (x.T, x)
    arguments = xp.put(a), xp.put(b), indices(xp, OFFS)
    graph, result = captured(lambda: plumb.grouped_mm(*arguments, out_dtype=torch.float32))
    for offs in REPLAYS:
        arguments[2].copy_(indices(xp, offs))
        graph.replay()
        assert_array_equal(xp.get(result), reference(a, b, offs))


@pytest.mark.gpu
def test_a_graph_replays_with_other_counts(rng):
    xp = TorchArrays("cuda")
    x, w = experts(rng)
    x = x.reshape(4, 100, 72)
    a, b, counts = xp.put(x), xp.put(w), indices(xp, [0] * 4)
    graph, result = captured(lambda: plumb.grouped_mm(a, b, counts=counts))
    for sizes in ([100] * 4, [1, 0, 65, 99], [0] * 4):
        counts.copy_(indices(xp, sizes))
        graph.replay()
        live = np.arange(100)[:, None] < np.array(sizes)[:, None, None]
        assert_array_equal(xp.get(result), np.where(live, x.astype(np.float32) @ w.astype(np.float32), 0))


@pytest.mark.gpu
def test_a_graph_keeps_a_list(rng):
    xp = TorchArrays("cuda")
    a, b = integers(rng, (400, 72)), integers(rng, (100, 72, 16))
    x, w = xp.put(np.zeros_like(a)), xp.put(b)
    graph, results = captured(lambda: plumb.grouped_mm(x.split(4), list(w)))
    plumb.grouped_mm([w[0].T], [w[0]])  # Another list, over the host memory that described the first.
    x.copy_(xp.put(a))
    graph.replay()
    assert_array_equal(xp.get(torch.cat(results)), reference(a, b, range(4, 401, 4)))


@pytest.mark.gpu
def test_a_cupy_graph_replays_with_other_sizes(rng):
    xp = CuPyArrays()
    a, b = experts(rng)
    x, w, offs, out = xp.put(a), xp.put(b), indices(xp, OFFS), xp.put(np.zeros((400, 136), np.float32))
    workspace = xp.cupy.empty(plumb.explain_grouped(x, w, offs, out=out).workspace_bytes, np.uint8)
    xp.cupy.cuda.Device().synchronize()
    with xp.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            plumb.grouped_mm(x, w, offs, out=out, workspace=workspace)
        finally:
            graph = stream.end_capture()
        for ends in REPLAYS:
            offs.set(np.array(ends, np.int32))
            graph.launch(stream)
            stream.synchronize()
            assert_array_equal(xp.get(out), reference(a, b, ends))


@pytest.mark.gpu
def test_offsets_on_the_host_are_refused():
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(ValueError, match="offs is on the CPU and a is on CUDA device 0"):
        plumb.grouped_mm(x, x, torch.tensor([2]))


@pytest.mark.gpu
def test_workspace_costs_no_tensor_and_is_given_back(monkeypatch):
    x, out, offs = (
        torch.ones(8, 8, device="cuda"),
        torch.empty(1, 8, 8, device="cuda"),
        torch.tensor([8], device="cuda"),
    )
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *_, **__: pytest.fail("a tensor was allocated"))
    before = torch.cuda.memory_stats()
    plumb.grouped_mm(x, x, offs, out=out)
    after = torch.cuda.memory_stats()
    assert after["allocation.all.allocated"] == before["allocation.all.allocated"] + 1
    assert after["allocated_bytes.all.current"] <= before["allocated_bytes.all.current"]
    assert (out == 8).all()
