"""The gradients of `activation(z)`, where `z = alpha * (a @ b) + beta * c + bias`, dense or grouped.

They are made of Plumb's own products and PyTorch's operators, so they can be traced, captured and differentiated again.
Nothing reads the groups' sizes on the host, and every sum has a fixed order.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plumb._base.call import Call
from plumb._base.formats import FORMATS
from plumb._base.options import Options
from plumb._base.quantized import Quantized
from plumb._torch.arguments import Arguments
from plumb._torch.groups import bounds, clamped, clamping_extent, live_rows
from plumb._torch.modes import refuse_transforms
from plumb._torch.ones import row_of_ones
from plumb._torch.private import is_zeros_without_storage

Multiply = Callable[[Call], Tensor]
"""Runs a product, and records it if a second derivative is wanted."""

_FIELDS = Arguments._fields
_A = ("a", "a_scales", "a_global", "a_offs")
_B = ("b", "b_scales", "b_global", "b_offs")
_A_PLACES, _B_PLACES, _BIAS_PLACE, _C_PLACE = (tuple(map(_FIELDS.index, names)) for names in (_A, _B, ["bias"], ["c"]))
_WORTH_A_PRODUCT = 1 << 16  # Values. With fewer, the host is what a layer waits for.
_FLAT = 1e4  # Long before this far from zero, each activation's slope is exactly 0 or 1.


class Outline(NamedTuple):
    """What is kept of a tensor that wants a gradient."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    column_major: bool

    @staticmethod
    def of(x: object) -> "Outline | None":
        if not isinstance(x, Tensor) or not x.requires_grad:
            return None
        return Outline(x.shape, x.dtype, x.device, is_column_major(x))


def is_column_major(x: Tensor) -> bool:
    strides = x.stride()
    return len(strides) > 1 and bool(strides[-2] == 1) and bool(strides[-1] != 1)


def is_broadcast(gradient: Tensor) -> bool:
    """Each product would repack such a gradient, slowly."""
    return any(isinstance(stride, int) and stride == 0 for stride in gradient.stride()[-2:])


def refuse(gradient: Tensor, outline: Outline | None, what: str) -> Any:
    from plumb._torch.library import no_gradient

    return None if outline is None else no_gradient(gradient, outline.shape, outline.dtype, what)


def in_memory(gradient: Tensor) -> Tensor:
    """Autograd may hand over a sparse gradient, a lazily negated one, or zeros that have no storage."""
    if gradient.layout != torch.strided:
        return gradient.to_dense()
    return gradient.clone() if is_zeros_without_storage(gradient) else gradient.resolve_neg()


class _Recorded(torch.autograd.Function):
    """Joins a finished product to the graph of its arguments, at less cost than the dispatcher."""

    @staticmethod
    def forward(context: Any, finished: tuple[Any, ...], *_tensors: Tensor) -> Tensor:
        given, places, grouped, result, clamp_to, context.multiply = finished
        save(context, given, places, grouped, result, clamp_to)
        return result  # type: ignore[no-any-return]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        found = backward(context, gradient, context.multiply)
        return (None, *[found[place] for place in context.places])


def record(call: Call, result: Tensor, multiply: Multiply) -> Tensor:
    refuse_transforms()
    given = Arguments.from_call(call)
    places = given.tensor_places()
    tensors = [given[place] for place in places]
    finished = (given, places, call.grouped, result, None if call.status is None else clamping_extent(call), multiply)
    return _Recorded.apply(finished, *tensors)  # type: ignore[no-any-return, no-untyped-call]


def save(
    context: Any, given: Arguments, places: list[int], grouped: bool, result: Tensor, clamp_to: Any = None
) -> None:
    """Keeps only the tensors that the wanted gradients need. A call with a status gives the extent that it split."""
    constants = list(given)
    outlines: list[Outline | None] = [None] * len(given)
    for place in places:
        constants[place] = None
        if given[place].requires_grad:
            outlines[place] = Outline.of(given[place])
    wanted = Arguments._make(outlines)
    unused: tuple[int, ...] = ()
    if given.activation in (None, "relu"):
        unused = _BIAS_PLACE if wanted.beta_tensor else _BIAS_PLACE + _C_PLACE
        unused += () if wanted.b or wanted.alpha_tensor else _A_PLACES
        unused += () if wanted.a or wanted.alpha_tensor else _B_PLACES
    kept = [None if place in unused else given[place] for place in places]
    context.save_for_backward(result if given.activation == "relu" else None, *kept)
    context.places, context.constants, context.wanted, context.grouped = places, constants, wanted, grouped
    context.ranks, context.clamp_to = (given.a.ndim, given.b.ndim), clamp_to


def backward(context: Any, gradient: Tensor, multiply: Multiply) -> Arguments:
    result, *kept = context.saved_tensors
    values = list(context.constants)
    for place, tensor in zip(context.places, kept, strict=True):
        values[place] = tensor
    given = Arguments._make(values)
    wanted: Arguments = context.wanted
    call = given.as_call(context.grouped)
    if given.activation is not None:  # From here on, the call computes z.
        call = call._replace(options=call.options._replace(activation=None))
    if context.clamp_to is not None:
        call = clamped(call, context.clamp_to)
    found: dict[str, Any] = {}
    for form, names in ((given.a_form, _A), (given.b_form, _B)):
        if form is not None:
            what = f"{names[0]}, which is quantised,"
            found |= {name: refuse(gradient, getattr(wanted, name), what) for name in names}
    gradient = in_memory(gradient)
    dz = _before_activation(multiply, call, given.activation, gradient, result)
    if call.counts is not None or wanted.alpha_tensor:
        dz = _where_used(call, context.ranks, dz, 0)
    if call.offs is not None or is_broadcast(dz):  # The grouped kernels do not repack an operand.
        dz = dz.contiguous()
    operand_gradient = _grouped_operand if call.offs is not None or call.counts is not None else _dense_operand
    for side, outline in enumerate((wanted.a, wanted.b)):
        if outline is not None and "ab"[side] not in found:
            found["ab"[side]] = operand_gradient(multiply, call, context.ranks, side, outline, _as_factor(dz, outline))
    if wanted.bias:
        found["bias"] = _bias(multiply, call, context.ranks, wanted.bias, dz)
    if wanted.alpha_tensor:
        bare = call._replace(bias=None, c=None, alpha=1.0, beta=0.0, out_dtype=torch.float32)
        found["alpha_tensor"] = _dot(dz, multiply(bare), wanted.alpha_tensor)
    if (wanted.c or wanted.beta_tensor) and call.offs is not None:
        dz = _where_used(call, context.ranks, dz, gradient)  # Past the last offset, the result is just beta * c.
    if wanted.c:
        found["c"] = (_sum_to(dz, wanted.c.shape) * _scalar(call.beta)).to(wanted.c.dtype)
    if wanted.beta_tensor:
        c = dz.new_zeros(()) if call.c is None else call.c
        c = c if call.counts is None else _where_used(call, context.ranks, c.expand(dz.shape), 0)
        found["beta_tensor"] = _dot(dz, c, wanted.beta_tensor)
    return Arguments._make(map(found.get, _FIELDS))


def _before_activation(multiply: Multiply, call: Call, activation: str | None, gradient: Tensor, result: Tensor) -> Any:
    if activation is None:
        return gradient
    if activation == "relu":
        return torch.ops.aten.threshold_backward(gradient, result, 0)
    return through_activation(activation, gradient, multiply(call._replace(out_dtype=gradient.dtype)))


def through_activation(activation: str, gradient: Tensor, z: Tensor) -> Any:
    """The gradient of `z`, for GELU or SiLU."""
    if z.dtype == torch.float16:
        z = z.clamp(-_FLAT, _FLAT)  # It may have overflowed, and the slopes' formulas give NaN for an infinity.
    if activation != "silu":
        return torch.ops.aten.gelu_backward(gradient, z, approximate="tanh" if activation == "gelu_tanh" else "none")
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(gradient, z)  # It has no derivative of its own.
    sigmoid = z.float().sigmoid()
    return (gradient * sigmoid * (1 + z * (1 - sigmoid))).to(gradient.dtype)


def _where_used(call: Call, ranks: tuple[int, int], x: Tensor, elsewhere: Any) -> Tensor:
    """For `x` of the result's shape. It selects, since multiplying by zero would keep a NaN."""
    if call.counts is not None:
        return torch.where(live_rows(call.counts, x.shape[1]), x, elsewhere)
    if call.offs is None or ranks == (2, 2):
        return x
    end = bounds(call.offs)[-1]
    return torch.where(live_rows(end, x.shape[0]) if ranks[0] == 2 else live_rows(end, x.shape[1]).T, x, elsewhere)


def _as_factor(dz: Tensor, operand: Outline) -> Tensor:
    """In the operand's type, unless that has less range."""
    return dz if operand.dtype == torch.float16 else dz.to(operand.dtype)


def _other_operand(call: Call, ranks: tuple[int, int], side: int, dtype: torch.dtype) -> Any:
    other = call[1 - side]
    if not isinstance(other, Quantized):
        return other
    blocks_run_along_k = FORMATS[other.format].restarts and other.transposed == (side == 0)
    if call.offs is not None and ranks == (2, 2) and blocks_run_along_k and other.offs is None:
        other.offs = call.offs
    return other.dequantize(torch.float32 if dtype == torch.float16 else dtype)  # Scales reach beyond FP16.


def _product(multiply: Multiply, call: Call, x: Tensor, y: Tensor, dtype: torch.dtype, transposed: bool) -> Tensor:
    """`alpha * (x @ y)` in the call's groups. A gradient with its operand's strides is accumulated with no copy."""
    if transposed:
        return _product(multiply, call, y.mT, x.mT, dtype, False).mT
    offs, counts = call.offs, call.counts
    grouped = offs is not None or counts is not None
    product = Call(x, y, None, None, call.alpha, 0.0, None, None, offs, counts, None, dtype, call.options, grouped)
    if x.dtype == y.dtype and dtype in (x.dtype, torch.float32):
        return multiply(product)
    # BF16 has FP32's range, and two of them have more digits than FP16. The product of the low parts is negligible.
    (x_high, x_low), (y_high, y_low) = _high_and_low(x), _high_and_low(y)
    product = product._replace(out_dtype=torch.float32)
    total = multiply(product._replace(a=x_low, b=y_high))
    for a, b in ((x_high, y_low), (x_high, y_high)):
        total = multiply(product._replace(a=a, b=b, c=total, beta=1.0))
    return total.to(dtype)


def _high_and_low(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two BF16 tensors that add up to `x`, to 16 bits."""
    high = x.bfloat16()
    return high, (x - high).bfloat16()


def _grouped_operand(
    multiply: Multiply, call: Call, ranks: tuple[int, int], side: int, outline: Outline, dz: Tensor
) -> Tensor:
    other = _other_operand(call, ranks, side, outline.dtype)
    if side == 0:
        return _product(multiply, call, dz, other.mT, outline.dtype, outline.column_major and call.counts is None)
    other = other if call.counts is None else _where_used(call, ranks, other, 0)
    return _product(multiply, call._replace(counts=None), other.mT, dz, outline.dtype, outline.column_major)


def _dense_operand(
    multiply: Multiply, call: Call, ranks: tuple[int, int], side: int, outline: Outline, dz: Tensor
) -> Tensor:
    other, shape = _other_operand(call, ranks, side, outline.dtype), tuple(outline.shape)
    if ranks[1] == 1:
        dz = dz.unsqueeze(-1)
    if ranks[0] == 1:
        dz = dz.unsqueeze(-2)
    if other.ndim == 1:
        other = other.unsqueeze(1 - side)
    x, y = (dz, other.mT) if side == 0 else (other.mT, dz)
    if len(shape) <= 2 < dz.ndim and _can_flatten(other) and _can_flatten(dz):
        x, y = x.mT.flatten(0, -2).mT, y.flatten(0, -2)  # The batch joins the dimension that is summed.
    if shape[:-2] == tuple((x, y)[side].shape[:-2]):
        found = _product(multiply, call, x, y, outline.dtype, outline.column_major)
        return found.squeeze(side) if len(shape) == 1 else found
    found = _product(multiply, call, x, y, torch.float32, False)
    return _sum_to(found.squeeze(side - 2) if len(shape) == 1 else found, shape).to(outline.dtype)


def _can_flatten(x: Any) -> bool:
    """A DTensor's dimensions merge only if none but the first is sharded, and that one evenly."""
    sharded = [placement.dim for placement in getattr(x, "placements", ()) if placement.is_shard()]
    return all(dim == x.ndim - 1 or (dim == 0 and x.shape[0] % x.device_mesh.size() == 0) for dim in sharded)


def _bias(multiply: Multiply, call: Call, ranks: tuple[int, int], outline: Outline, dz: Tensor) -> Tensor:
    shape = tuple(outline.shape)
    if not call.grouped and type(dz) is Tensor and dz.ndim == 2 and (shape, outline.dtype) == (dz.shape[1:], dz.dtype):
        return column_sums(multiply, dz, call.options)
    if call.grouped:
        shape = (shape[0], 1, shape[1]) if len(shape) == 2 else (*[1] * (3 - len(shape)), *shape)
    if call.offs is not None and ranks != (2, 2):
        split_rows = ranks[0] == 2
        dz = (
            _by_group(multiply, call, dz, shape[1] != 1)
            if split_rows
            else _by_group(multiply, call, dz.T, shape[2] != 1).mT
        )
    return _sum_to(dz, shape).to(outline.dtype).reshape(outline.shape)


def column_sums(multiply: Multiply, x: Tensor, options: Options) -> Tensor:
    """Over all but the last dimension. On a GPU, PyTorch's sum takes two or three times as long as this product."""
    if not x.is_cuda or x.numel() < _WORTH_A_PRODUCT:
        return x.sum(tuple(range(x.ndim - 1)))
    x = x.flatten(0, -2)
    return multiply(Call(row_of_ones(x, x.shape[0]), x, options=options._replace(tf32=False))).squeeze(0)


def _by_group(multiply: Multiply, call: Call, dz: Tensor, each_row: bool) -> Tensor:
    """Sums of `dz`, whose rows are split: `[G, rows, 1]` if each row has its own, or else `[G, 1, columns]`."""
    if each_row:
        before = live_rows(bounds(call.offs), dz.shape[0])
        return torch.where(before[1:] & ~before[:-1], dz.sum(1, keepdim=True, dtype=torch.float32), 0)
    ones = dz.new_ones(dz.shape[0], 8).T  # Eight fill 16 bytes, which the fast kernels need.
    return _product(multiply, call._replace(alpha=1.0), ones, dz, torch.float32, False)[:, :1]


def _sum_to(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undoes broadcasting, in FP32."""
    extra = x.ndim - len(shape)
    summed = [axis for axis in range(x.ndim) if axis < extra or (shape[axis - extra] == 1 and x.shape[axis] != 1)]
    return x.sum(summed, dtype=torch.float32).reshape(shape) if summed else x.float()


def _scalar(value: Any) -> Any:
    return value.reshape(()) if isinstance(value, Tensor) else value


def _dot(x: Tensor, y: Tensor, outline: Outline) -> Tensor:
    return (x.float() * y).sum().to(outline.device, outline.dtype).reshape(outline.shape)
