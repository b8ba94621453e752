"""Torch tensors. TVM-FFI reads them and the current stream through DLPack's C exchange API.

A call on plain memory goes straight to the shim, and is joined to autograd's graph afterwards. Only one that PyTorch
must see, because it is traced or has tensor subclasses, pays for the dispatcher and goes through plumb._operators.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_any_autocast_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from plumb._framework import Framework, Names, Values
from plumb._native import Function, grouped_layout, load_function, matmul_layout
from plumb._product import Call, default_dtype
from plumb._quantized import Quantized, parts_of, storage_of
from plumb._torch_modes import PLAIN, autocast, needs_dispatcher, needs_gradient, refuse_transforms, tensors_in

# What compiled code allocates with. It skips the dispatcher, and knows only the current device.
_empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
_matmul = load_function("matmul")
_grouped = load_function("grouped")


def _autocast_product(call: Call, convert: Callable[..., Tensor] = Tensor.to) -> Call:
    """As in PyTorch, a call with `out` is left alone."""
    return autocast(call, ("a", "b"), ("bias", "c"), convert) if call.out is None else call


def _refuse_gradients(call: Call, suffix: str = "") -> None:
    for name, value in zip(Call._fields, call, strict=True):
        for tensor in tensors_in([value]):
            dual = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
            if dual or (tensor.requires_grad and is_grad_enabled()):
                raise ValueError(
                    f"{name}{suffix} requires grad, which out= cannot record; detach it or use torch.no_grad()"
                )


def _conversion_needs_dispatcher(*values: Any) -> bool:
    """One that is recorded needs it too, since the operator's backward says that there is no gradient."""
    tensors = tensors_in(values)
    if not needs_gradient(tensors):
        return needs_dispatcher(tensors)
    refuse_transforms()
    return True


def _are_plain_memory(parts: Values) -> bool:
    return all(part is None or (isinstance(part, Tensor) and not part.is_neg()) for part in parts)


@cache
def _recorder() -> Callable[[Call, Tensor], Tensor]:
    from plumb._gradients import record

    return record


class Torch(Framework):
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
        if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing() or _is_any_autocast_enabled():
            return None
        if forward_ad._current_level >= 0 or (
            dtype is not None and (out is not None or type(dtype) is not torch.dtype)
        ):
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
                if like.is_cuda and like.get_device() == torch._C._cuda_getDevice():
                    result = _empty_on_current_gpu(shape, strides, dtype)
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
        except (RuntimeError, BufferError):
            return None
        if out is not None:
            increment_version(out)
        return result

    def as_planned(self, call: Call) -> Call:
        return _autocast_product(call, torch.empty_like)

    def products(self, calls: list[Call], run: Callable[[Framework, list[Call]], list[Any]]) -> list[Any]:
        if _is_any_autocast_enabled():
            calls = [_autocast_product(call) for call in calls]
        return self.uncast_products(calls, run)

    def uncast_products(self, calls: list[Call], run: Callable[[Framework, list[Call]], list[Any]]) -> list[Any]:
        tensors = []
        for call in calls:
            tensors += tensors_in(call.arrays())
        if calls[0].out is not None and (forward_ad._current_level >= 0 or needs_gradient(tensors)):
            for index, call in enumerate(calls):
                _refuse_gradients(call, f"[{index}]" if len(calls) > 1 else "")
        recorded = needs_gradient(tensors)
        if needs_dispatcher(tensors):
            from plumb._operators import dispatch_products

            return dispatch_products(calls)
        results = run(self, calls)
        if not recorded:
            return results
        return list(map(_recorder(), calls, results))

    def quantize(self, x: Any, recipe: Any, run: Callable[..., Any]) -> Any:
        if _conversion_needs_dispatcher(x, recipe.offs, recipe.global_scale):
            from plumb._operators import dispatch_quantize

            return dispatch_quantize(x, recipe)
        return run(self, x, recipe)

    def dequantize(self, operand: Any, dtype: Any, run: Callable[..., Any]) -> Any:
        if _conversion_needs_dispatcher(operand):
            from plumb._operators import dispatch_dequantize

            return dispatch_dequantize(operand, dtype)
        return run(self, operand, dtype)

    def moe(self, layer: Any, options: Values, run: Callable[..., Any]) -> Any:
        from plumb._moe_torch import run_torch

        return run_torch(layer, options)

    def query(self, function: Function, names: Names, arrays: Values, options: Values) -> Any:
        self._check_each(names, arrays)
        return function(None, *arrays, *options)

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
                workspace = storage_of(out).new_empty(missing_bytes, dtype=torch.uint8)
                function(None, out, workspace, *arrays[2:], *options)
        except (RuntimeError, BufferError):
            self._check_each(names, arrays)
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
                if torch._C._functorch.is_functorch_wrapped_tensor(array):
                    raise NotImplementedError(f"{name} is inside a torch.func transform, which Plumb does not support")
                if torch._C._functorch.is_legacy_batchedtensor(array):
                    raise NotImplementedError("Plumb does not support is_grads_batched=True or vectorize=True")
                if array.is_neg():
                    raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


TORCH = Torch()
