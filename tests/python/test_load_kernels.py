import numpy as np
import pytest
import torch

import plumb


@pytest.fixture
def loaded(monkeypatch):
    """The devices that the library is asked for."""
    devices = []
    monkeypatch.setattr("plumb._ops.kernels.load_function", lambda name: devices.append)
    return devices


@pytest.mark.parametrize(
    ("device", "number"),
    [(3, 3), (np.int64(2), 2), ("cuda:1", 1), (torch.device("cuda", 5), 5), ("cpu", -1), (torch.device("cpu"), -1)],
    ids=str,
)
def test_each_way_to_name_a_device(loaded, device, number):
    plumb.load_kernels(device)
    assert loaded == [number]


@pytest.mark.parametrize("device", [None, "cuda", torch.device("cuda")], ids=repr)
def test_the_default_is_the_current_device(loaded, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 6)
    for in_use in (False, True):
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda in_use=in_use: in_use)
        plumb.load_kernels(device)
    assert loaded == [0, 6]


@pytest.mark.parametrize(
    ("device", "error"),
    [
        (-1, ValueError),
        (2**40, ValueError),
        ("gpu", ValueError),
        (torch.device("meta"), ValueError),
        (0.0, TypeError),
        (True, TypeError),
    ],
    ids=str,
)
def test_what_is_no_device_is_refused(device, error):
    with pytest.raises(error, match=r"^device is"):
        plumb.load_kernels(device)


def test_the_library_takes_the_cpu_and_refuses_a_missing_gpu():
    plumb.load_kernels("cpu")
    with pytest.raises((ValueError, RuntimeError), match=r"device|CUDA"):
        plumb.load_kernels(torch.cuda.device_count())


@pytest.mark.gpu
def test_a_gpu_multiplies_afterwards():
    x = torch.ones(8, 8, device="cuda")
    for device in (None, 0, x.device):
        plumb.load_kernels(device)
    assert (plumb.matmul(x, x) == 8).all()


@pytest.mark.gpu
def test_a_cupy_device(loaded):
    plumb.load_kernels(pytest.importorskip("cupy").cuda.Device(0))
    assert loaded == [0]
