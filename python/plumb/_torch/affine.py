"""`a @ b + bias` under autograd, as a linear layer calls it.

gradients.py gives the same results, but its generality takes the host longer than a small layer takes the GPU.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from plumb._base.call import Call
from plumb._base.native import Layout, contiguous_layout, load_function
from plumb._base.options import Options
from plumb._torch.gradients import Multiply, column_sums, in_memory, is_broadcast, is_column_major
from plumb._torch.memory import empty_beside
from plumb._torch.modes import PLAIN
from plumb._torch.private import dispatch_mode_count, is_in_forward_mode, is_jit_tracing, without_transforms

How = tuple[Multiply, Options, bool]
"""The general product, its options, and whether `b` is given as `[outputs, inputs]`."""

_product_of_rows = load_function("product_of_rows")


def are_affine(a: Any, b: Any, bias: Any, turned: bool) -> bool:
    """Whether these are plain rows, a matrix, and at most a bias for each column, in their type."""
    if type(a) not in PLAIN or type(b) not in PLAIN or b.ndim != 2 or a.ndim < 2 or not a.is_contiguous():
        return False
    return bias is None or (type(bias) in PLAIN and bias.shape == (b.shape[not turned],) and bias.dtype is a.dtype)


def is_affine(call: Call) -> bool:
    """Up to its activation."""
    a, b, bias, c, alpha, beta, out, workspace, _, _, _, out_dtype, _, grouped = call
    if grouped or not c is out is workspace is out_dtype is None:
        return False
    return type(alpha) is type(beta) is float and (alpha, beta) == (1, 0) and are_affine(a, b, bias, False)


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])


@lru_cache(maxsize=4096)
def _layout(x: torch.Size, y: torch.Size, turns_x: bool, turns_y: bool) -> Layout:
    return contiguous_layout((*(x[-1:] if turns_x else x[:-1]), y[0] if turns_y else y[-1]))


def plain_products(
    x: Tensor, y: Tensor, bias: Tensor | None, turns_x: bool, turns_y: bool, options: Options
) -> tuple[Tensor, Any] | None:
    """The result and its activation's input, if any. None leaves the product, and its errors, to the general path."""
    if type(x) not in PLAIN or type(y) not in PLAIN or x.is_neg() or y.is_neg() or (bias is not None and bias.is_neg()):
        return None
    result = empty_beside(x, *_layout(x.shape, y.shape, turns_x, turns_y), x.dtype)
    kept = None if options.activation is None else torch.empty_like(result)
    try:
        return (result, kept) if _product_of_rows(None, result, x, y, bias, kept, turns_x, turns_y, *options) else None
    except (RuntimeError, BufferError, ValueError):
        return None


def _product(x: Tensor, y: Tensor, bias: Tensor | None, turns_x: bool, turns_y: bool, how: How) -> Tensor:
    """`x @ y + bias`, with either transposed. If `x` is, all but the last dimension of both are summed over."""
    multiply, options, _ = how
    watched = is_grad_enabled() or dispatch_mode_count() or is_jit_tracing() or is_in_forward_mode()
    if not watched and (results := plain_products(x, y, bias, turns_x, turns_y, options)):
        return results[0]
    if turns_x:
        x, y = _as_matrix(x).mT, _as_matrix(y)
    return multiply(Call(x, y.mT if turns_y else y, bias, options=options))


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, a: Tensor, b: Tensor, bias: Tensor | None, how: How, finished: list[Tensor] | None
    ) -> Tensor:
        result = finished[0] if finished else _product(a, b, bias, False, how[2], how)
        context.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        context.how, context.column_major = how, is_column_major(b)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), how = context.saved_tensors, context.how
        multiply, options, turned = how
        gradient = in_memory(gradient)
        if not gradient.is_contiguous() and is_broadcast(gradient):
            gradient = gradient.contiguous()
        of_a = None if b is None else _product(gradient, b, None, False, not turned, how)
        of_b = of_bias = None
        if a is not None:  # With b's strides, it is accumulated with no copy.
            x, y = (a, gradient) if context.column_major == turned else (gradient, a)
            of_b = _product(x, y, None, True, False, how)
            of_b = of_b.mT if context.column_major else of_b
        if context.needs_input_grad[2]:
            of_bias = column_sums(multiply, gradient, options)
        return of_a, of_b, of_bias, None, None


record_affine = without_transforms(_Affine)
