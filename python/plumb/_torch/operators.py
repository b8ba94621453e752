"""Plumb's calls as operators of PyTorch's dispatcher, for tracers, tensor subclasses and autograd."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from plumb._base.call import Call, result_dtype
from plumb._base.quantized import Quantized, assemble, parts_of, run_dequantize, storage_of
from plumb._ops.product import as_scalar, run_product
from plumb._ops.quantize import Recipe, allocate, run_quantize
from plumb._torch import gradients, overlap
from plumb._torch.arguments import Arguments, product_schema
from plumb._torch.fake import fake_product
from plumb._torch.groups import clamped, clamping_extent, live_rows, status_word
from plumb._torch.library import define
from plumb._torch.memory import MEMORY


def _define_product(name: str, grouped: bool) -> Any:
    read = partial(Arguments.from_operator, grouped)

    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        return gradients.backward(context, gradient, _dispatch_product).for_operator(grouped)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        given = read(inputs)
        gradients.save(ctx, given, given.tensor_places(), grouped, output)

    return define(
        product_schema(name, grouped),
        lambda *values: run_product(MEMORY, read(values).as_call(grouped)),
        lambda *values: fake_product(read(values).as_call(grouped)),
        backward,
        save,
    )


matmul = _define_product("matmul", grouped=False)
_grouped_mm = _define_product("grouped_mm", grouped=True)
define(overlap.SCHEMA, overlap.find_overlap, overlap.find_overlap)


def _checked(call: Call) -> Call:
    """With Plumb's messages for what the dispatcher would refuse in its own words."""
    MEMORY.checked("b", storage_of(call.b))
    for name in ("bias", "c", "offs", "counts", "status", "workspace"):
        if getattr(call, name) is not None:
            MEMORY.checked(name, getattr(call, name))
    alpha, beta = as_scalar(MEMORY, "alpha", call.alpha), as_scalar(MEMORY, "beta", call.beta)
    return call._replace(alpha=alpha, beta=beta, out_dtype=result_dtype(MEMORY, call))


def dispatch_products(calls: list[Call]) -> list[Tensor]:
    """The operators write to none of their arguments, so `out` and `status` are filled once all has been read."""
    calls = [_checked(call) for call in calls]
    overlap.refuse_overlap(calls)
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
        ctx.inputs = [gradients.Outline.of(value) for value in inputs]

    def backward(context: Any, incoming: Any) -> tuple[Any, ...]:
        gradient = incoming if isinstance(incoming, Tensor) else incoming[1]
        given = context.inputs[: len(context.needs_input_grad)]  # PyTorch drops trailing defaults.
        return tuple(gradients.refuse(gradient, outline, f"plumb.{name}") for outline in given)

    return define(schema, kernel, fake, backward, save)


_quantize = _define_conversion(
    "quantize(Tensor x, str format, str data_type, Tensor? offs, Tensor? global_scale, str rounding, str layout,"
    " int? group_size=None, str? scale_type=None) -> Tensor[]",
    partial(_quantize_with, lambda recipe, x: run_quantize(MEMORY, x, recipe)),
    partial(_quantize_with, lambda recipe, x: allocate(MEMORY, x, x.shape, recipe)),
)


def _operand(format: str, layout: str, *parts: Any) -> Quantized:
    return assemble(format, layout, False, *parts)


_dequantize = _define_conversion(
    "dequantize(ScalarType dtype, str format, str layout, Tensor data, Tensor scales, Tensor? global_scale,"
    " Tensor? offs) -> Tensor",
    lambda dtype, *parts: run_dequantize(MEMORY, _operand(*parts), dtype),
    lambda dtype, *parts: parts[2].new_empty(_operand(*parts).shape, dtype=dtype),
)


def dispatch_quantize(x: Tensor, recipe: Recipe) -> Quantized:
    data, scales, *made = _quantize(x, *recipe)
    return _operand(recipe.format, recipe.layout, data, scales, made[0] if made else recipe.global_scale, recipe.offs)


def dispatch_dequantize(q: Quantized, dtype: torch.dtype) -> Any:
    return _dequantize(dtype, q.format, q.scale_layout, *parts_of(q))
