"""The path that each call on torch tensors takes.

A call on plain memory goes straight to the shim, and is joined to autograd's graph afterwards. Only one that PyTorch
must see, because it is traced or has tensor subclasses, pays for the dispatcher, and for defining the operators.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from plumb._base.call import Call
from plumb._base.framework import Framework, Values
from plumb._base.options import Options
from plumb._ops.product import run_products
from plumb._torch.activated import record_activated
from plumb._torch.affine import are_affine, is_affine, record_affine
from plumb._torch.gradients import record
from plumb._torch.memory import TorchMemory
from plumb._torch.modes import autocast, needs_dispatcher, needs_gradient, refuse_transforms, tensors_in
from plumb._torch.private import (
    constant_when_traced,
    dispatch_mode_count,
    is_any_autocast_enabled,
    is_in_forward_mode,
    is_in_transform,
    is_jit_tracing,
)

Run = Callable[[Framework, list[Call]], list[Any]]


def _autocast_product(call: Call, convert: Callable[..., Tensor] = Tensor.to) -> Call:
    """As in PyTorch, a call with `out` is left alone."""
    return autocast(call, ("a", "b"), ("bias", "c"), convert) if call.out is None else call


def _refuse_gradients(call: Call, suffix: str = "") -> None:
    for name, value in zip(Call._fields, call, strict=True):
        for tensor in tensors_in([value]):
            dual = is_in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None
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


@constant_when_traced  # The compiler cannot safely trace `sys.modules`.
def _register_sharding_rules() -> None:
    if "torch.distributed.tensor" in sys.modules:
        import plumb._torch.dtensor  # noqa: F401


def _uncast_products(calls: list[Call], run: Run) -> list[Any]:
    tensors = []
    for call in calls:
        tensors += tensors_in(call.arrays())
    if calls[0].out is not None and (is_in_forward_mode() or needs_gradient(tensors)):
        for index, call in enumerate(calls):
            _refuse_gradients(call, f"[{index}]" if len(calls) > 1 else "")
    recorded = needs_gradient(tensors)
    if needs_dispatcher(tensors):
        from plumb._torch.operators import dispatch_products

        _register_sharding_rules()
        return dispatch_products(calls)
    if recorded and run is run_products and len(calls) == 1 and is_affine(calls[0]):
        refuse_transforms()
        if calls[0].options.activation is None:
            return [record_affine(*calls[0][:3], (_multiply, calls[0].options, False), None)]
        if (result := record_activated(calls[0], _multiply)) is not None:
            return [result]
    results = run(TORCH, calls)
    if recorded:
        for index, call in enumerate(calls):
            results[index] = record(call, results[index], _multiply)
    return results


def _multiply(call: Call) -> Tensor:
    """A product within autograd, whatever autocast says."""
    a, b, bias, c, alpha, beta = call[:6]
    result = None
    if call.offs is not None or not call.grouped:
        groups = () if call.offs is None else (call.offs, None, None)
        result = TORCH.plain_product(a, b, None, call.out_dtype, (None, bias, c, alpha, beta), groups, call.options)
    if result is None:
        result = _uncast_products([call], run_products)[0]
    return result


_OPTIONS = {False: Options(), True: Options(tf32=True)}


def recorded_linear(x: Any, weight: Any, bias: Any, turned: bool, tf32: bool) -> Tensor | None:
    """A short cut for a layer's eager call that needs a gradient, or else None. If `turned`, it is `x @ weight.T`."""
    if is_dynamo_compiling() or not is_grad_enabled() or dispatch_mode_count() or is_jit_tracing():
        return None
    if is_any_autocast_enabled() or is_in_forward_mode() or is_in_transform():
        return None
    if not are_affine(x, weight, bias, turned) or x.is_meta or not (weight.requires_grad or x.requires_grad):
        return None
    return record_affine(x, weight, bias, (_multiply, _OPTIONS[tf32], turned), None)


class Torch(TorchMemory):
    def as_planned(self, call: Call) -> Call:
        return _autocast_product(call, torch.empty_like)

    def products(self, calls: list[Call], run: Run) -> list[Any]:
        if is_any_autocast_enabled():
            calls = [_autocast_product(call) for call in calls]
        return _uncast_products(calls, run)

    def quantize(self, x: Any, recipe: Any, run: Callable[..., Any]) -> Any:
        if _conversion_needs_dispatcher(x, recipe.offs, recipe.global_scale):
            from plumb._torch.operators import dispatch_quantize

            return dispatch_quantize(x, recipe)
        return run(self, x, recipe)

    def dequantize(self, operand: Any, dtype: Any, run: Callable[..., Any]) -> Any:
        if _conversion_needs_dispatcher(operand):
            from plumb._torch.operators import dispatch_dequantize

            return dispatch_dequantize(operand, dtype)
        return run(self, operand, dtype)

    def moe(self, layer: Any, options: Values, out: Any, run: Callable[..., Any]) -> Any:
        from plumb._torch.moe import run_into, run_torch

        return run_torch(layer, options) if out is None else run_into(layer, options, out)


TORCH = Torch()
