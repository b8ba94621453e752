"""The compiled shim. It is loaded at first use, because importing TVM-FFI imports PyTorch if that is installed."""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

Function = Callable[..., Any]


@cache
def _load() -> None:
    import tvm_ffi

    tvm_ffi.load_module(Path(__file__).with_name("libplumb_ffi.so"))


@cache
def load_function(name: str) -> Function:
    """The function that the shim registered as `plumb.<name>`."""
    import tvm_ffi

    _load()
    found: Function = tvm_ffi.get_global_func(f"plumb.{name}")
    return found


@lru_cache(maxsize=4096)
def matmul_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(load_function("matmul_shape")(a, b))


@lru_cache(maxsize=4096)
def grouped_shape(
    a: tuple[int, ...], b: tuple[int, ...], offs: tuple[int, ...] | None, counts: tuple[int, ...] | None
) -> tuple[int, ...]:
    return tuple(load_function("grouped_shape")(a, b, offs, counts))
