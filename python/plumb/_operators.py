"""Plumb's calls as operators of PyTorch's dispatcher, for tracers, tensor subclasses and autograd."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from plumb import _gradients, _overlap
from plumb._arguments import Arguments, product_schema
from plumb._fake import fake_product
from plumb._flops import register_flops
from plumb._groups import clamped, clamping_extent, live_rows, status_word
from plumb._product import Call, as_scalar, result_dtype, run_product
from plumb._quantize import Recipe, allocate, run_quantize
from plumb._quantized import Quantized, assemble, run_dequantize, storage_of
from plumb._torch import TORCH

_library = torch.library.Library("plumb", "FRAGMENT")


def define(schema: str, kernel: Any, fake: Any, backward: Any = None, setup_context: Any = None) -> Any:
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"plumb::{name}", fake, lib=_library)
    register_flops(name, _library)
    if backward is not None:
        torch.library.register_autograd(f"plumb::{name}", backward, setup_context=setup_context, lib=_library)
    return getattr(torch.ops.plumb, name).default


def _define_product(name: str, grouped: bool) -> Any:
    read = partial(Arguments.from_operator, grouped)

    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        return _gradients.backward(context, gradient).for_operator(grouped)

    return define(
        product_schema(name, grouped),
        lambda *values: run_product(TORCH, read(values).as_call(grouped)),
        lambda *values: fake_product(read(values).as_call(grouped)),
        backward,
        lambda ctx, inputs, output: _gradients.save(ctx, read(inputs), grouped, output),
    )


matmul = _define_product("matmul", grouped=False)
_grouped_mm = _define_product("grouped_mm", grouped=True)
define(_overlap.SCHEMA, _overlap.find_overlap, _overlap.find_overlap)


def _checked(call: Call) -> Call:
    """With Plumb's messages for what the dispatcher would refuse in its own words."""
    TORCH.checked("b", storage_of(call.b))
    for name in ("bias", "c", "offs", "counts", "status", "workspace"):
        if getattr(call, name) is not None:
            TORCH.checked(name, getattr(call, name))
    alpha, beta = as_scalar(TORCH, "alpha", call.alpha), as_scalar(TORCH, "beta", call.beta)
    return call._replace(alpha=alpha, beta=beta, out_dtype=result_dtype(TORCH, call))


def dispatch_products(calls: list[Call]) -> list[Tensor]:
    """The operators write to none of their arguments, so `out` and `status` are filled once all has been read."""
    if "torch.distributed.tensor" in sys.modules:
        import plumb._dtensor  # noqa: F401
    calls = [_checked(call) for call in calls]
    _overlap.refuse_overlap(calls)
    given, extent = calls[0], clamping_extent(calls[0])
    if extent is not None:
        calls = [clamped(given, extent)]
    results = [_dispatch_product(call) for call in calls]
    if given.status is not None:
        _write_status(given.status, None if extent is None else status_word(given, calls[0]))
    return [
        result if call.out is None else _write_out(call, result) for call, result in zip(calls, results, strict=True)
    ]


def _dispatch_product(call: Call) -> Tensor:
    values = Arguments.from_call(call).for_operator(call.grouped)
    result: Tensor = (_grouped_mm if call.grouped else matmul)(*values)
    if call.out is not None and call.out.shape != result.shape:
        raise ValueError(f"out has shape {list(call.out.shape)}; it must have the result's shape, {list(result.shape)}")
    return result


def _write_out(call: Call, result: Tensor) -> Tensor:
    if call.counts is not None:
        bad = ((call.counts < 0) | (call.counts > result.shape[1])).any()  # Then a GPU has made it all NaN.
        result = torch.where(live_rows(call.counts, result.shape[1]) | bad, result, call.out)
    call.out.copy_(result)
    return call.out  # type: ignore[no-any-return]


def _write_status(status: Tensor, word: Tensor | None) -> None:
    if status.dtype != torch.int32:
        raise TypeError(f"status is {status.dtype}; it must be int32")
    if status.numel() != 1:
        raise ValueError(f"status has shape {list(status.shape)}; it must hold one element")
    if word is None:
        status.zero_()
    else:
        status.copy_(word)


def _quantize_with(make: Any, x: Tensor, *recipe: Any) -> list[Tensor]:
    """The parts that the call itself has made."""
    given = Recipe(*recipe)
    result = make(given, x)
    return [result.data, result.scales, *([] if result.global_scale is given.global_scale else [result.global_scale])]


def _define_conversion(schema: str, kernel: Any, fake: Any) -> Any:
    name = schema.partition("(")[0]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.inputs = [_gradients.Outline.of(value) for value in inputs]

    def backward(context: Any, gradients: Any) -> tuple[Any, ...]:
        gradient = gradients if isinstance(gradients, Tensor) else gradients[1]
        return tuple(_gradients.refuse(gradient, outline, f"plumb.{name}") for outline in context.inputs)

    return define(schema, kernel, fake, backward, save)


_quantize = _define_conversion(
    "quantize(Tensor x, str format, str data_type, Tensor? offs, Tensor? global_scale, str rounding, str layout)"
    " -> Tensor[]",
    partial(_quantize_with, lambda recipe, x: run_quantize(TORCH, x, recipe)),
    partial(_quantize_with, lambda recipe, x: allocate(TORCH, x, x.shape, recipe)),
)


def _operand(format: str, layout: str, *parts: Any) -> Quantized:
    return assemble(format, layout, False, *parts)


_dequantize = _define_conversion(
    "dequantize(ScalarType dtype, str format, str layout, Tensor data, Tensor scales, Tensor? global_scale,"
    " Tensor? offs) -> Tensor",
    lambda dtype, *parts: run_dequantize(TORCH, _operand(*parts), dtype),
    lambda dtype, *parts: parts[2].new_empty(_operand(*parts).shape, dtype=dtype),
)


def dispatch_quantize(x: Tensor, recipe: Recipe) -> Quantized:
    data, scales, *made = _quantize(x, *recipe)
    return _operand(recipe.format, recipe.layout, data, scales, made[0] if made else recipe.global_scale, recipe.offs)


def dispatch_dequantize(q: Quantized, dtype: torch.dtype) -> Any:
    return _dequantize(dtype, q.format, q.scale_layout, q.data, q.scales, q.global_scale, q.offs)


def _no_gradient(_gradient: Tensor, _size: list[int], _dtype: torch.dtype, what: str) -> Tensor:
    raise NotImplementedError(f"{what} has no gradient; detach what it is made from, or use torch.no_grad()")


# An operator, so that a compiled graph fails when its backward runs, and not when that is merely traced.
define(
    "no_gradient(Tensor gradient, SymInt[] size, ScalarType dtype, str what) -> Tensor",
    _no_gradient,
    lambda gradient, size, dtype, _what: gradient.new_empty(size, dtype=dtype),
)
