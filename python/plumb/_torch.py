"""Torch tensors. TVM-FFI reads them and the current stream through DLPack's C exchange API."""

from typing import Any, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from plumb._framework import Framework
from plumb._native import Function, grouped_shape, load_function, matmul_shape

_matmul = load_function("matmul")
_grouped = load_function("grouped")
_NO_GRADIENT = (
    "this product has no gradient in Plumb; where none is wanted, detach its arguments or use torch.no_grad()"
)


class _NoGradient(torch.autograd.Function):
    """Joins results to the graph of their inputs, so that inference works and training fails aloud."""

    @staticmethod
    def forward(_context: Any, results: list[Tensor], *_inputs: Any) -> tuple[Tensor, ...]:
        return tuple(results)

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> NoReturn:
        raise NotImplementedError(_NO_GRADIENT)

    @staticmethod
    def jvp(_context: Any, *_tangents: Any) -> NoReturn:
        raise NotImplementedError(_NO_GRADIENT)


class Torch(Framework):
    array_type = Tensor
    dtype_example = "torch.float32"

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
        # Not from the shim's allocator: record_stream silently ignores a tensor that came through DLPack.
        return like.new_empty(size=shape, dtype=dtype)

    def plain_product(self, a: Tensor, b: Any, offs: Any, bias: Any, rest: tuple[Any, ...]) -> Tensor | None:
        if not isinstance(b, Tensor) or a.is_neg() or b.is_neg() or forward_ad._current_level >= 0:
            return None
        if bias is not None and (not isinstance(bias, Tensor) or bias.is_neg()):
            return None
        if is_grad_enabled() and (a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)):
            return None
        if offs is not None and (not isinstance(offs, Tensor) or offs.is_neg()):
            return None
        try:
            if offs is None:
                function, shape = _matmul, matmul_shape(a.shape, b.shape)
            else:
                function, shape = _grouped, grouped_shape(a.shape, b.shape, offs.shape, None)
            out = a.new_empty(size=shape)  # By keyword, it parses 1 us sooner.
            return None if function(None, out, None, a, b, bias, None, *rest) else out
        except (RuntimeError, BufferError):
            return None

    def clear(self, array: Tensor) -> None:
        array.zero_()

    def as_dtype(self, dtype: Any) -> torch.dtype | None:
        return dtype if isinstance(dtype, torch.dtype) else None

    def query(
        self, function: Function, names: tuple[str, ...], arrays: tuple[Any, ...], options: tuple[Any, ...]
    ) -> Any:
        self._check_each(names, arrays)
        return function(None, *arrays, *options)

    def launch(
        self,
        function: Function,
        names: tuple[str, ...],
        arrays: tuple[Any, ...],
        options: tuple[Any, ...],
        result: Any,
        in_place: bool,
    ) -> Any:
        # Names are looked up only once something is known to be wrong.
        tracked = False
        for array in arrays:
            if array is not None and type(array) is not float:
                if not isinstance(array, Tensor) or array.is_neg():
                    self._check_each(names, arrays)
                tracked |= array.requires_grad
        tracked = (tracked and is_grad_enabled()) or forward_ad._current_level >= 0
        if tracked and in_place:
            _refuse_gradients(names, arrays)
        out: Tensor = arrays[0]
        try:
            if missing_bytes := function(None, *arrays, *options):
                function(None, out, out.new_empty(missing_bytes, dtype=torch.uint8), *arrays[2:], *options)
        except (RuntimeError, BufferError):
            self._check_each(names, arrays)
            raise
        if in_place:
            increment_version(result)
        elif tracked:
            inputs = [array for name, array in zip(names, arrays, strict=True) if not name.startswith("out")]
            if isinstance(result, list):
                return list(_NoGradient.apply(result, *inputs))  # type: ignore[no-untyped-call]
            return _NoGradient.apply([result], *inputs)[0]  # type: ignore[no-untyped-call]
        return result

    def _check_each(self, names: tuple[str, ...], arrays: tuple[Any, ...]) -> None:
        # Last to first, since the output takes its faults from the inputs.
        for name, array in zip(reversed(names), reversed(arrays), strict=True):
            if array is None or type(array) is float:
                continue
            if not isinstance(array, Tensor):
                raise self.wrong_kind(name, array)
            if array.layout != torch.strided or array.is_nested or array.is_quantized:
                raise TypeError(f"{name} is sparse, nested or quantized; it must be a plain strided tensor")
            if array.device.type not in ("cpu", "cuda"):
                raise ValueError(f"{name} is on the device '{array.device}'; it must be on the CPU or a CUDA device")
            if array.is_neg():
                raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


def _refuse_gradients(names: tuple[str, ...], arrays: tuple[Any, ...]) -> None:
    for name, array in zip(names, arrays, strict=True):
        if not isinstance(array, Tensor):
            continue
        tangent = forward_ad.unpack_dual(array).tangent
        if (array.requires_grad and is_grad_enabled()) or tangent is not None:
            raise ValueError(f"{name} requires grad, which out= cannot record; detach it or use torch.no_grad()")
