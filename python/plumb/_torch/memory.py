"""Torch tensors as plain memory. TVM-FFI reads them and the current stream through DLPack's C exchange API."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from plumb._base.call import default_dtype
from plumb._base.framework import WRITTEN, Framework, Names, Values
from plumb._base.native import Function, Shape, grouped_layout, load_function, matmul_layout
from plumb._base.quantized import Quantized, assemble, parts_of, storage_of
from plumb._torch.modes import PLAIN, needs_dispatcher
from plumb._torch.private import (
    current_gpu,
    dispatch_mode_count,
    empty_on_current_gpu,
    is_any_autocast_enabled,
    is_in_forward_mode,
    is_jit_tracing,
    is_legacy_batched,
    is_wrapped_by_transform,
)

_matmul = load_function("matmul")
_grouped = load_function("grouped")


def empty_beside(like: Tensor, shape: Shape, strides: Shape, dtype: torch.dtype) -> Tensor:
    if like.is_cuda and like.get_device() == current_gpu():
        return empty_on_current_gpu(shape, strides, dtype)  # type: ignore[no-any-return]
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)


def _are_plain_memory(parts: Values) -> bool:
    return all(part is None or (isinstance(part, Tensor) and not part.is_neg()) for part in parts)


def _is_off_its_elements(operand: Any) -> bool:
    """Such tensors come from mapping a safetensors file whose header is not padded, as GPT-2's is not."""
    return any(isinstance(part, Tensor) and part.data_ptr() % part.itemsize for part in parts_of(operand))


def _on_its_elements(operand: Any) -> Any:
    parts = [part.clone() if _is_off_its_elements(part) else part for part in parts_of(operand)]
    if isinstance(operand, Quantized):
        return assemble(operand.format, operand.scale_layout, operand.transposed, *parts)
    return parts[0]


def _with_inputs_realigned(names: Names, arrays: Values) -> Values | None:
    """None if no input needs that."""
    moved = [not name.startswith(WRITTEN) and _is_off_its_elements(x) for name, x in zip(names, arrays, strict=True)]
    copies = tuple(_on_its_elements(x) if move else x for x, move in zip(arrays, moved, strict=True))
    return copies if any(moved) else None


class TorchMemory(Framework):
    """It knows nothing of tracers or gradients, except when to leave a call to them."""

    array_type = Tensor
    dtype_example = "torch.float32"

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
        # Not from the shim's allocator: record_stream silently ignores a tensor that came through DLPack.
        return like.new_empty(size=shape, dtype=dtype)

    def fill(self, array: Tensor, value: float) -> None:
        array.fill_(value)

    def clear(self, array: Tensor) -> None:
        array.zero_()

    def copy(self, array: Tensor) -> Tensor:
        return array.clone(memory_format=torch.contiguous_format)

    def host_values(self, array: Tensor) -> list[Any]:
        readable = array.is_cpu and not needs_dispatcher([array])
        return array.detach().reshape(-1).tolist() if readable else []

    def as_dtype(self, dtype: Any) -> torch.dtype | None:
        return dtype if isinstance(dtype, torch.dtype) else None

    def named_dtype(self, name: str) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, name)
        return dtype

    def plain_product(
        self, a: Any, b: Any, out: Any, dtype: Any, terms: Values, groups: Values, options: Values
    ) -> Tensor | None:
        # It is all one function, since each call of another would add a percent to the host's time.
        if is_dynamo_compiling() or dispatch_mode_count() or is_jit_tracing() or is_any_autocast_enabled():
            return None
        if is_in_forward_mode() or (dtype is not None and (out is not None or type(dtype) is not torch.dtype)):
            return None
        workspace, bias, c, alpha, beta = terms
        like = a
        others: Values = ()
        if type(a) in PLAIN and type(b) in PLAIN:
            if a.is_neg() or b.is_neg() or ((a.requires_grad or b.requires_grad) and is_grad_enabled()):
                return None
        elif b is None:
            return None
        else:
            like, others = storage_of(a), parts_of(a) + parts_of(b)
        if not type(alpha) is type(beta) is float:
            if alpha is None:
                return None
            try:
                alpha, beta = float(alpha) if type(alpha) is int else alpha, float(beta) if type(beta) is int else beta
            except OverflowError:
                return None
            others += (None if type(alpha) is float else alpha, None if type(beta) is float else beta)
        if others or groups or not out is workspace is bias is c is None:
            for x in (out, workspace, bias, c) + groups + others:  # noqa: RUF005
                if x is not None and (type(x) not in PLAIN or x.is_neg() or (x.requires_grad and is_grad_enabled())):
                    return None
        try:
            result: Tensor = out
            if out is None:
                if groups:
                    shape, strides = grouped_layout(a.shape, b.shape, groups[0].shape, None)
                else:
                    shape, strides = matmul_layout(a.shape, b.shape)
                if dtype is None:
                    dtype = a.dtype if like is a else default_dtype(self, a, b)
                if like.is_cuda and like.get_device() == current_gpu():
                    result = empty_on_current_gpu(shape, strides, dtype)
                else:
                    result = like.new_empty(size=shape, dtype=dtype)
            # Joining tuples to spread them would cost more than naming each value.
            act, pdl, invariant, sms, tf32 = options
            if groups:
                offs, counts, status = groups
                missing_bytes = _grouped(
                    None, result, workspace, a, b, bias, c, alpha, beta, offs, counts, status,
                    act, pdl, invariant, sms, tf32,
                )  # fmt: skip
            else:
                missing_bytes = _matmul(
                    None, result, workspace, a, b, bias, c, alpha, beta, act, pdl, invariant, sms, tf32
                )
            if missing_bytes:
                return None
        except (RuntimeError, BufferError, ValueError):
            return None
        if out is not None:
            increment_version(out)
        return result

    def query(self, function: Function, names: Names, arrays: Values, options: Values) -> Any:
        self._check_each(names, arrays)
        return function(None, *(_with_inputs_realigned(names, arrays) or arrays), *options)

    def launch(
        self, function: Function, names: Names, arrays: Values, options: Values, result: Any, in_place: bool
    ) -> Any:
        # Names are looked up only once something is known to be wrong.
        for array in arrays:
            if array is None or type(array) is float or (isinstance(array, Tensor) and not array.is_neg()):
                continue
            if not isinstance(array, Quantized) or not _are_plain_memory(parts_of(array)):
                self._check_each(names, arrays)
        out = arrays[0]
        try:
            if missing_bytes := function(None, *arrays, *options):
                workspace = storage_of(arrays[2] if out is None else out).new_empty(missing_bytes, dtype=torch.uint8)
                function(None, out, workspace, *arrays[2:], *options)
        except (RuntimeError, BufferError):
            self._check_each(names, arrays)
            raise
        except ValueError:  # Looking only now costs other calls nothing.
            if realigned := _with_inputs_realigned(names, arrays):
                return self.launch(function, names, realigned, options, result, in_place)
            raise
        if in_place:
            increment_version(result)
        return result

    def _check_each(self, names: Names, arrays: Values) -> None:
        # Last to first, since the output takes its faults from the inputs.
        for name, value in zip(reversed(names), reversed(arrays), strict=True):
            for array in parts_of(value):
                if array is None or type(array) is float:
                    continue
                if not isinstance(array, Tensor):
                    raise self.wrong_kind(name, array)
                if array.layout != torch.strided or array.is_nested or array.is_quantized:
                    raise TypeError(f"{name} is sparse, nested or quantized; it must be a plain strided tensor")
                if array.device.type not in ("cpu", "cuda"):
                    raise ValueError(
                        f"{name} is on the device '{array.device}'; it must be on the CPU or a CUDA device"
                    )
                if is_wrapped_by_transform(array):
                    raise NotImplementedError(f"{name} is inside a torch.func transform, which Plumb does not support")
                if is_legacy_batched(array):
                    raise NotImplementedError("Plumb does not support is_grads_batched=True or vectorize=True")
                if array.is_neg():
                    raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


MEMORY = TorchMemory()
