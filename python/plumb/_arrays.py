"""NumPy and CuPy arrays, passed as address, shape and strides: NumPy's DLPack export cannot carry BF16."""

from abc import abstractmethod
from functools import cache
from types import ModuleType
from typing import Any

import tvm_ffi

from plumb._base.captures import allowing_allocation, holdings_of, release_destroyed
from plumb._base.framework import WRITTEN, Framework, Names, Values
from plumb._base.native import HOST, Function
from plumb._base.quantized import Quantized, parts_of, storage_of

_TYPE_NAMES = (
    *("bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


@cache
def _ffi_dtype(dtype: Any) -> tvm_ffi.dtype | None:
    return tvm_ffi.dtype(dtype.name) if dtype.name in _TYPE_NAMES and dtype.isnative else None


class _NdArray(Framework):
    dtype_example = "numpy.float32"

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.array_type = module.ndarray

    @abstractmethod
    def locate(self, array: Any) -> tuple[int, int]:
        """The array's address and device number."""

    @abstractmethod
    def stream(self, device: int) -> int:
        """The address of the device's current stream."""

    def workspace(self, like: Any, size: int) -> Any:
        return self.empty(like, (size,), "uint8")

    def fill(self, array: Any, value: float) -> None:
        array.fill(value)

    def as_dtype(self, dtype: Any) -> Any:
        try:
            return self.module.dtype(dtype)
        except TypeError:
            return None

    def named_dtype(self, name: str) -> Any:
        if name.startswith(("bfloat", "float8")):
            import ml_dtypes

            return self.module.dtype(getattr(ml_dtypes, name))
        return self.module.dtype(name)

    def query(self, function: Function, names: Names, arrays: Values, options: Values) -> Any:
        # Last to first, since the output takes its faults from the inputs.
        pairs = zip(reversed(names), reversed(arrays), strict=True)
        described = [None if array is None else self._describe(name, array) for name, array in pairs][::-1]
        return function(self.stream(self.locate(storage_of(arrays[0]))[1]), *described, *options)

    def launch(
        self, function: Function, names: Names, arrays: Values, options: Values, result: Any, in_place: bool
    ) -> Any:
        out = arrays[0]
        if missing_bytes := self.query(function, names, arrays, options):
            self.query(function, names, (out, self.workspace(storage_of(out), missing_bytes), *arrays[2:]), options)
        return result

    def _describe(self, name: str, array: Any) -> Any:
        if array is None or type(array) is float:
            return array
        if isinstance(array, Quantized):
            fields = array.__tvm_ffi_value__()
            return (*(self._describe(name, part) for part in fields[:5]), *fields[5:])
        dtype = _ffi_dtype(self.checked(name, array).dtype)
        if dtype is None:
            raise TypeError(f"{name} is {array.dtype}; Plumb multiplies bfloat16, float16 and float32")
        address, device = self.locate(array)
        return (address, dtype, device, *array.shape, *array.strides)


class NumPy(_NdArray):
    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.module.empty(shape, like.dtype if dtype is None else dtype)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def host_values(self, array: Any) -> list[Any]:
        return list(array.ravel().tolist())

    def locate(self, array: Any) -> tuple[int, int]:
        return array.ctypes.data, HOST

    def stream(self, device: int) -> int:
        return 0

    def _describe(self, name: str, array: Any) -> Any:
        described = super()._describe(name, array)
        if isinstance(array, self.module.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(0)")
        if name.startswith(WRITTEN) and isinstance(array, self.array_type) and not array.flags.writeable:
            raise ValueError(f"{name} is read-only; it must be writeable")
        return described


class CuPy(_NdArray):
    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        with like.device:
            return self.module.empty(shape, like.dtype if dtype is None else dtype)

    def named_dtype(self, name: str) -> Any:
        # CuPy has no FP8 types, and bytes may stand for these two.
        return super().named_dtype("uint8" if name in ("float8_e4m3fn", "float8_e8m0fnu") else name)

    def fill(self, array: Any, value: float) -> None:
        with array.device:
            array.fill(value)
        self.keep_for_graph(array)

    def copy(self, array: Any) -> Any:
        with array.device:
            copied = array.copy()
        self.keep_for_graph(copied, array)
        return copied

    def host_values(self, array: Any) -> list[Any]:
        return []

    def launch(
        self, function: Function, names: Names, arrays: Values, options: Values, result: Any, in_place: bool
    ) -> Any:
        super().launch(function, names, arrays, options, result, in_place)
        self.keep_for_graph(*arrays)
        return result

    def keep_for_graph(self, *arrays: Any) -> None:
        release_destroyed()
        stream = self._capturing_stream(storage_of(arrays[0]))
        if not stream:
            return
        used = [part.data.mem for array in arrays for part in parts_of(array) if isinstance(part, self.array_type)]
        # A graph records when stream-ordered memory is freed, and could not be launched twice if it never were.
        pooled = {id(memory): memory for memory in used if not isinstance(memory, self.module.cuda.MemoryAsync)}
        holdings_of(stream).allocations.update(pooled)

    def workspace(self, like: Any, size: int) -> Any:
        stream = self._capturing_stream(like)
        if not stream:
            return super().workspace(like, size)
        workspaces = holdings_of(stream).workspaces
        if stream not in workspaces or workspaces[stream].size < size:
            with allowing_allocation(), self.module.cuda.using_allocator(self.module.get_default_memory_pool().malloc):
                workspaces[stream] = super().workspace(like, size)
            self.keep_for_graph(workspaces[stream])
        return workspaces[stream][:size]

    def _capturing_stream(self, like: Any) -> int:
        """The address of the current stream of the array's device if it is capturing, and otherwise 0."""
        stream = self.module.cuda.get_current_stream(like.data.device_id)
        return stream.ptr if stream.ptr and stream.is_capturing() else 0

    def locate(self, array: Any) -> tuple[int, int]:
        pointer = array.data
        return pointer.ptr, pointer.device_id

    def stream(self, device: int) -> int:
        address: int = self.module.cuda.get_current_stream(device).ptr
        return address
