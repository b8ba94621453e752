"""The mixture-of-experts layer under autograd, autocast and tracing."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from plumb._base.formats import type_name
from plumb._base.native import load_function
from plumb._base.quantized import Quantized
from plumb._ops.moe import NAMES, Layer, forward, pre_activation_shape
from plumb._torch.arguments import declarations, put_together, taken_apart
from plumb._torch.gradients import Outline, in_memory, refuse
from plumb._torch.library import define
from plumb._torch.memory import MEMORY
from plumb._torch.modes import autocast, needs_dispatcher, needs_gradient, refuse_transforms, tensors_in
from plumb._torch.private import is_any_autocast_enabled, is_graph_retained

_ARRAYS = len(Layer._fields)
_DIFFERENTIABLE = tuple(name for name in Layer._fields if name != "topk_ids")
_BACKWARD_NAMES = (*NAMES, *(f"{name}'s gradient" for name in _DIFFERENTIABLE))

# An operator takes a Quantized as its data, in the layer, and its form, scales and modifier, in _SCALINGS.
_LAYER = (
    "Tensor x, Tensor topk_ids, Tensor topk_weights, Tensor gate_up, Tensor down, Tensor? gate_up_bias, "
    "Tensor? down_bias"
)
_SCALINGS = ", ".join(f"str? {w}_form, Tensor? {w}_scales, Tensor? {w}_global" for w in ("gate_up", "down"))
_ARRAYS_AND_SCALINGS = _ARRAYS + 6
_PLACES_OF_WEIGHTS = {
    name: (Layer._fields.index(name), *range(first, first + 3))
    for name, first in (("gate_up", _ARRAYS), ("down", _ARRAYS + 3))
}


class _Options(NamedTuple):
    """The dispatcher drops a last argument that has its default."""

    activation: Annotated[Any, "str"]
    gate_order: Annotated[Any, "str"]
    alpha: Annotated[Any, "float"]
    limit: Annotated[Any, "float?"]
    up_offset: Annotated[Any, "float"]
    pdl: Annotated[Any, "bool"]
    sm_limit: Annotated[Any, "int?"]
    batch_invariant: Annotated[Any, "bool"] = False
    input_format: Annotated[Any, "str?"] = None


_OPTIONS = ", ".join(declarations(_Options))


def run_torch(layer: Layer, options: tuple[Any, ...]) -> Any:
    if is_any_autocast_enabled():
        layer = autocast(layer, ("x", "gate_up", "down", "gate_up_bias", "down_bias"), ("topk_weights",))
    tensors = tensors_in(layer)
    recorded = needs_gradient(tensors)
    if needs_dispatcher(tensors):
        return _forward_operator(*_flattened(layer, recorded, options))[0]
    if recorded:
        refuse_transforms()
        return _Recorded.apply(*_flattened(layer, recorded, options))  # type: ignore[no-untyped-call]
    return forward(MEMORY, layer, options)


def run_into(layer: Layer, options: tuple[Any, ...], out: Tensor) -> Any:
    """As in PyTorch, autocast leaves a call with `out` alone."""
    for name, value in (*layer._asdict().items(), ("out", out)):
        if needs_gradient(tensors_in([value])):
            raise ValueError(f"{name} requires grad, which out= cannot record; detach it or use torch.no_grad()")
    if not needs_dispatcher(tensors_in((*layer, out))):
        return forward(MEMORY, layer, options, out)
    if out.shape != layer.x.shape:
        raise ValueError(f"out has shape {list(out.shape)}; it must be [T, H], which is {list(layer.x.shape)}")
    if out.dtype != layer.x.dtype:
        raise TypeError(f"out is {type_name(out.dtype)}; it must be x's type, {type_name(layer.x.dtype)}")
    return out.copy_(_forward_operator(*_flattened(layer, False, options))[0])


def _flattened(layer: Layer, keep: bool, options: tuple[Any, ...]) -> tuple[Any, ...]:
    gate_up, down = taken_apart(layer.gate_up), taken_apart(layer.down)
    return (*layer._replace(gate_up=gate_up[0], down=down[0]), *gate_up[1:], *down[1:], keep, *options)


def _layer_in(arguments: Sequence[Any]) -> Layer:
    weights = {name: put_together(*[arguments[at] for at in places]) for name, places in _PLACES_OF_WEIGHTS.items()}
    return Layer(*arguments[:_ARRAYS])._replace(**weights)


def _unflattened(arguments: Sequence[Any]) -> tuple[Layer, bool, tuple[Any, ...]]:
    keep, *options = arguments[_ARRAYS_AND_SCALINGS:]
    return _layer_in(arguments), keep, _Options(*options)


def _empty_pre_activation(layer: Layer, keep: bool) -> Tensor:
    kept: Tensor = layer.x.new_empty(pre_activation_shape(layer) if keep else (0,))
    return kept


def _run_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    layer, keep, options = _unflattened(arguments)
    pre_activation = _empty_pre_activation(layer, keep)
    return forward(MEMORY, layer, options, None, pre_activation if keep else None), pre_activation


def _fake_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    layer, keep, _ = _unflattened(arguments)
    return layer.x.new_empty(layer.x.shape), _empty_pre_activation(layer, keep)


def _empty_gradients(_y: Tensor, _pre_activation: Tensor, wanted: Sequence[bool], *rest: Any) -> list[Tensor]:
    """Each has its argument's layout, so that autograd need not copy it."""
    layer = Layer(*rest[:_ARRAYS])
    return [torch.empty_like(getattr(layer, name)) for name, want in zip(_DIFFERENTIABLE, wanted, strict=True) if want]


def _spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if want else None for want in wanted]


def _run_backward(
    y: Tensor, pre_activation: Tensor, wanted: Sequence[bool], *rest: Any, is_last: bool = False
) -> list[Tensor]:
    """The last one overwrites the pre-activation."""
    gradients = _empty_gradients(y, pre_activation, wanted, *rest)
    arrays = (y, None, pre_activation, *rest[:_ARRAYS], *_spread(gradients, wanted))
    function = load_function("moe_last_backward" if is_last else "moe_backward")
    MEMORY.launch(function, _BACKWARD_NAMES, arrays, _Options(*rest[_ARRAYS:]), None, False)
    return gradients


def _remember(ctx: Any, inputs: Sequence[Any], pre_activation: Tensor) -> None:
    layer, _, ctx.options = _unflattened(inputs)
    arguments = inputs[:_ARRAYS_AND_SCALINGS]
    ctx.forms = [value if isinstance(value, str) else None for value in arguments]
    ctx.save_for_backward(pre_activation, *(None if isinstance(value, str) else value for value in arguments))
    # Nothing that a Quantized is made of has a gradient.
    ctx.frozen = {
        place: (name, Outline.of(inputs[place]))
        for name, places in _PLACES_OF_WEIGHTS.items()
        if isinstance(getattr(layer, name), Quantized)
        for place in places
    }


def _set_up_operator(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # It would fill a gradient as large as the pre-activation with zeros.
    _remember(ctx, inputs, output[1])


def _as_values(weights: Any, dtype: torch.dtype, is_read: bool) -> Any:
    """The backward's products run along the weights' rows, where they have no scales, so it takes their values."""
    if not isinstance(weights, Quantized):
        return weights
    return weights.dequantize(dtype) if is_read else weights.data.new_empty((), dtype=dtype).expand(weights.shape)


def _may_run_again(y: Tensor) -> bool:
    return is_graph_retained() or (y.is_cuda and torch.cuda.is_current_stream_capturing())


def _backward(ctx: Any, y: Tensor | None, *_unused: Any, is_sole_owner: bool = False) -> tuple[Tensor | None, ...]:
    """`is_sole_owner` says that only `ctx` has the pre-activation, which the operator returns to its caller too."""
    needed = ctx.needs_input_grad
    if y is None:
        return (None,) * len(needed)
    y, (pre_activation, *saved) = in_memory(y), ctx.saved_tensors
    layer = _layer_in([form or tensor for form, tensor in zip(ctx.forms, saved, strict=True)])
    if pre_activation.ndim == 1:  # The call was traced or exported when nothing needed a gradient.
        pre_activation = _forward_operator(*_flattened(layer, True, ctx.options))[1]
    computed = [need and place not in ctx.frozen for place, need in enumerate(needed)]
    wanted = [computed[Layer._fields.index(name)] for name in _DIFFERENTIABLE]
    layer = layer._replace(
        gate_up=_as_values(layer.gate_up, layer.x.dtype, wanted[0]), down=_as_values(layer.down, layer.x.dtype, True)
    )
    rest = (*layer, *ctx.options)
    # The operator also makes a second derivative fail aloud.
    if torch.is_grad_enabled() or needs_dispatcher([y, *tensors_in(layer)]):
        results = _backward_operator(y, pre_activation, wanted, *rest)
    else:
        results = _run_backward(y, pre_activation, wanted, *rest, is_last=is_sole_owner and not _may_run_again(y))
    gradients = _spread(results, computed)
    for place, (name, outline) in ctx.frozen.items():
        gradients[place] = refuse(y, outline, f"{name}, which is quantised,")
    return tuple(gradients)


class _Recorded(torch.autograd.Function):
    """The forward operator without the dispatcher's cost."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        y, pre_activation = _run_forward(*arguments)
        _remember(ctx, arguments, pre_activation)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return _backward(ctx, *gradients, is_sole_owner=True)


def _refuse_second_derivative(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    outlines = ctx.outlines[: len(ctx.needs_input_grad)]
    return tuple(refuse(gradients[0], outline, "the backward of plumb.moe") for outline in outlines)


def _set_up_backward_operator(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.outlines = [Outline.of(value) for value in inputs]


_forward_operator = define(
    f"moe({_LAYER}, {_SCALINGS}, bool keep, {_OPTIONS}) -> (Tensor, Tensor)",
    _run_forward,
    _fake_forward,
    _backward,
    _set_up_operator,
)
_backward_operator = define(
    f"moe_backward(Tensor y, Tensor pre_activation, bool[] wanted, {_LAYER}, {_OPTIONS}) -> Tensor[]",
    _run_backward,
    _empty_gradients,
    _refuse_second_derivative,
    _set_up_backward_operator,
)
