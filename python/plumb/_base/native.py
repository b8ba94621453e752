"""The compiled shim. It is loaded at first use, because importing TVM-FFI imports PyTorch if that is installed."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from pathlib import Path
from typing import Any

Function = Callable[..., Any]
Shape = tuple[int, ...]
Layout = tuple[Shape, Shape]  # A new result's shape and strides.

HOST = -1
"""The device number of host memory."""


def _warn(advice: str) -> None:
    warnings.warn(f"plumb: {advice}", RuntimeWarning, stacklevel=2)


@cache
def _load() -> None:
    import tvm_ffi

    tvm_ffi.register_global_func("plumb.warn", _warn, override=True)
    tvm_ffi.load_module(Path(__file__).parents[1] / "libplumb_ffi.so")


@cache
def load_function(name: str) -> Function:
    """The function that the shim registered as `plumb.<name>`."""
    import tvm_ffi

    _load()
    found: Function = tvm_ffi.get_global_func(f"plumb.{name}")
    return found


def contiguous_layout(shape: Sequence[int]) -> Layout:
    return tuple(shape), tuple(prod(max(1, extent) for extent in shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=4096)
def matmul_layout(a: Shape, b: Shape) -> Layout:
    return contiguous_layout(list(load_function("matmul_shape")(a, b)))


@lru_cache(maxsize=4096)
def grouped_layout(a: Shape, b: Shape, offs: Shape | None, counts: Shape | None) -> Layout:
    return contiguous_layout(list(load_function("grouped_shape")(a, b, offs, counts)))
