"""Torch tensors. TVM-FFI reads them and the current stream through DLPack's C exchange API.

A call on plain memory goes straight to the shim, and is joined to autograd's graph afterwards. Only one that PyTorch
must see, because it is traced or has tensor subclasses, pays for the dispatcher and goes through plumb._operators.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_any_autocast_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from plumb._framework import Framework, Names, Values
from plumb._native import Function, grouped_shape, load_function, matmul_shape
from plumb._product import Call, default_dtype
from plumb._quantized import Quantized, parts_of, storage_of

_matmul = load_function("matmul")
_grouped = load_function("grouped")
_PLAIN = (Tensor, torch.nn.Parameter)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if value is None or type(value) is float:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, Quantized):
            found += _tensors(parts_of(value))
    return found


def _needs_dispatcher(tensors: list[Tensor]) -> bool:
    if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing():
        return True
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            return True
    return tensors[0].is_meta and all(tensor.is_meta for tensor in tensors)


def _needs_gradient(tensors: list[Tensor]) -> bool:
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("this call has no gradient in forward mode; use backward(), or detach its arguments")
    if is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


def _autocast(call: Call) -> Call:
    """As in PyTorch, a call with `out` is left alone. A bias and C may stay in FP32."""
    device = storage_of(call.a).device.type
    if call.out is not None or device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return call
    dtype = torch.get_autocast_dtype(device)

    def cast(value: Any, *others: torch.dtype) -> Any:
        eligible = isinstance(value, Tensor) and value.dtype in (torch.bfloat16, torch.float16, *others)
        return value.to(dtype) if eligible else value

    return call._replace(
        a=cast(call.a, torch.float32), b=cast(call.b, torch.float32), bias=cast(call.bias), c=cast(call.c)
    )


def _refuse_gradients(call: Call, suffix: str = "") -> None:
    for name, value in zip(Call._fields, call, strict=True):
        for tensor in _tensors([value]):
            dual = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
            if dual or (tensor.requires_grad and is_grad_enabled()):
                raise ValueError(
                    f"{name}{suffix} requires grad, which out= cannot record; detach it or use torch.no_grad()"
                )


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
        if type(a) in _PLAIN and type(b) in _PLAIN:
            if a.is_neg() or b.is_neg() or ((a.requires_grad or b.requires_grad) and is_grad_enabled()):
                return None
        elif b is None:
            return None
        else:
            like, others = storage_of(a), parts_of(a) + parts_of(b)
        if not type(alpha) is type(beta) is float:
            if alpha is None or beta is None:
                return None
            alpha, beta = float(alpha) if type(alpha) is int else alpha, float(beta) if type(beta) is int else beta
            others += (None if type(alpha) is float else alpha, None if type(beta) is float else beta)
        if others or groups or not out is workspace is bias is c is None:
            for x in (out, workspace, bias, c) + groups + others:  # noqa: RUF005
                if x is not None and (type(x) not in _PLAIN or x.is_neg() or (x.requires_grad and is_grad_enabled())):
                    return None
        try:
            result: Tensor = out
            if out is None:
                if groups:
                    shape = grouped_shape(a.shape, b.shape, groups[0].shape, None)
                else:
                    shape = matmul_shape(a.shape, b.shape)
                if dtype is None and like is a:
                    result = a.new_empty(size=shape)  # By keyword, it parses 1 us sooner.
                else:
                    result = like.new_empty(size=shape, dtype=dtype or default_dtype(self, a, b))
            arguments = (None, result, workspace, a, b, bias, c, alpha, beta) + groups + options  # noqa: RUF005
            if (_grouped if groups else _matmul)(*arguments):
                return None
        except (RuntimeError, BufferError):
            return None
        if out is not None:
            increment_version(out)
        return result

    def products(self, calls: list[Call], run: Callable[[Framework, list[Call]], list[Any]]) -> list[Any]:
        return self.uncast_products([_autocast(call) for call in calls] if _is_any_autocast_enabled() else calls, run)

    def uncast_products(self, calls: list[Call], run: Callable[[Framework, list[Call]], list[Any]]) -> list[Any]:
        tensors = []
        for call in calls:
            tensors += _tensors(call.arrays())
        if calls[0].out is not None and (forward_ad._current_level >= 0 or _needs_gradient(tensors)):
            for index, call in enumerate(calls):
                _refuse_gradients(call, f"[{index}]" if len(calls) > 1 else "")
        recorded = _needs_gradient(tensors)
        if _needs_dispatcher(tensors):
            from plumb._operators import dispatch_product

            return [dispatch_product(call) for call in calls]
        results = run(self, calls)
        if not recorded:
            return results
        return list(map(_recorder(), calls, results))

    def quantize(self, x: Any, recipe: Any, run: Callable[..., Any]) -> Any:
        tensors = _tensors((x, recipe.offs, recipe.global_scale))
        if _needs_gradient(tensors) or _needs_dispatcher(tensors):
            from plumb._operators import dispatch_quantize

            return dispatch_quantize(x, recipe)
        return run(self, x, recipe)

    def dequantize(self, operand: Any, dtype: Any, run: Callable[..., Any]) -> Any:
        tensors = _tensors([operand])
        if _needs_gradient(tensors) or _needs_dispatcher(tensors):
            from plumb._operators import dispatch_dequantize

            return dispatch_dequantize(operand, dtype)
        return run(self, operand, dtype)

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
            if not isinstance(array, Quantized) or any(part.is_neg() for part in _tensors([array])):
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
                if array.is_neg():
                    raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


TORCH = Torch()
