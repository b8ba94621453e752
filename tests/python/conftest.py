import os

import numpy as np
import pytest
import torch
from frameworks import CuPyArrays, NumPyArrays, TorchArrays

import plumb

KINDS = {
    "numpy": NumPyArrays,
    "torch": lambda: TorchArrays("cpu"),
    "torch-cuda": lambda: TorchArrays("cuda"),
    "cupy": CuPyArrays,
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if os.environ.get("PLUMB_REQUIRE_GPU") == "1":
            pytest.fail("PLUMB_REQUIRE_GPU=1, and there is no CUDA device")
        pytest.skip("no CUDA device")


def on_gpu(name):
    return pytest.param(name, marks=pytest.mark.gpu)


@pytest.fixture(params=["numpy", "torch", on_gpu("torch-cuda"), on_gpu("cupy")])
def xp(request):
    return KINDS[request.param]()


@pytest.fixture(params=["numpy", "torch", on_gpu("torch-cuda")])
def typed_xp(request):
    """The frameworks that have FP8 types."""
    return KINDS[request.param]()


@pytest.fixture(params=["cpu", on_gpu("cuda")])
def device(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def fused_calls(monkeypatch):
    """The options of each call that a transformers model makes to the fused layer."""
    calls = []

    def counted(*arrays, **options):
        calls.append(options)
        return plumb.moe(*arrays, **options)

    monkeypatch.setattr("plumb._transformers.forward.moe", counted)
    return calls
