"""Tests build their data in NumPy. These carry it to each framework, strides and all, and back."""

import ml_dtypes
import numpy as np
import pytest
import torch

bfloat16 = ml_dtypes.bfloat16


def integers(rng, shape, dtype=np.float16):
    """Values so small that every type holds their short sums exactly."""
    return np.asarray(rng.integers(-3, 4, shape)).astype(dtype)


def storage_of(view):
    """The bytes that own the view, and its offset in them."""
    owner = view
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return owner.ravel("K").view(np.uint8), view.ctypes.data - owner.ctypes.data


class NumPyArrays:
    name = "numpy"
    negative_strides = True

    def put(self, array):
        return array

    def get(self, array):
        assert type(array) is np.ndarray
        return array.astype(np.float64)

    def dtype(self, dtype):
        return np.dtype(dtype)


class TorchArrays:
    name = "torch"
    negative_strides = False

    def __init__(self, device):
        self.device = device

    def put(self, array):
        dtype = self.dtype(array.dtype)
        if array.size == 0:
            return torch.empty(array.shape, dtype=dtype, device=self.device)
        storage, offset = storage_of(array)
        elements = torch.tensor(storage, device=self.device).view(dtype)
        strides = [stride // array.itemsize for stride in array.strides]
        return elements.as_strided(array.shape, strides, offset // array.itemsize)

    def get(self, array):
        assert array.device.type == self.device
        return array.cpu().double().numpy()

    def dtype(self, dtype):
        return getattr(torch, np.dtype(dtype).name)


class CuPyArrays:
    """Uses plain copies alone, since CuPy compiles each kernel of its own at first use."""

    name = "cupy"
    negative_strides = True

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def put(self, array):
        if array.size == 0:
            return self.cupy.empty(array.shape, array.dtype)
        storage, offset = storage_of(array)
        return self.cupy.ndarray(array.shape, array.dtype, self.cupy.asarray(storage).data + offset, array.strides)

    def get(self, array):
        assert array.flags.c_contiguous
        return array.get().astype(np.float64)

    def dtype(self, dtype):
        return np.dtype(dtype)
