"""What PyTorch's current modes ask of a call: tracing, gradients, transforms and autocast."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from plumb._base.framework import Names
from plumb._base.quantized import Quantized, parts_of, storage_of
from plumb._torch.private import dispatch_mode_count, is_in_forward_mode, is_in_transform, is_jit_tracing

PLAIN = (Tensor, torch.nn.Parameter)
_16_BITS = (torch.bfloat16, torch.float16)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if value is None or type(value) is float:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, Quantized):
            found += tensors_in(parts_of(value))
    return found


def needs_dispatcher(tensors: list[Tensor]) -> bool:
    if is_dynamo_compiling() or dispatch_mode_count() or is_jit_tracing():
        return True
    for tensor in tensors:
        if type(tensor) not in PLAIN:
            return True
    return tensors[0].is_meta and all(tensor.is_meta for tensor in tensors)


def needs_gradient(tensors: list[Tensor]) -> bool:
    if is_in_forward_mode() and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("this call has no gradient in forward mode; use backward(), or detach its arguments")
    if is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


def refuse_transforms() -> None:
    if is_in_transform():
        raise NotImplementedError("this call is inside a torch.func transform, which Plumb does not support")


def autocast(arguments: Any, operands: Names, terms: Names, convert: Callable[..., Tensor] = Tensor.to) -> Any:
    """A named tuple with these fields in autocast's type, if it is on for the first. `terms` may stay in FP32."""
    first = storage_of(arguments[0])
    device = first.device.type if isinstance(first, Tensor) else None
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return arguments
    dtype, cast = torch.get_autocast_dtype(device), {}
    for name in operands + terms:
        x = getattr(arguments, name)
        if isinstance(x, Tensor) and (x.dtype in _16_BITS or (x.dtype == torch.float32 and name in operands)):
            cast[name] = convert(x, dtype=dtype)
    return arguments._replace(**cast)
