"""`a @ b + bias` under autograd, as a linear layer calls it.

gradients.py gives the same results, but its generality takes the host longer than a small layer takes the GPU.
"""

from typing import Any

import torch
from torch import Tensor

from plumb._base.call import Call
from plumb._base.options import Options
from plumb._torch.gradients import Multiply, column_sums, in_memory, is_broadcast, is_column_major
from plumb._torch.modes import PLAIN


def is_affine(call: Call) -> bool:
    """Whether the call is rows by a matrix, in one type, and asks for no more than a bias for each column."""
    a, b, bias, c, alpha, beta, out, workspace, _, _, _, out_dtype, options, grouped = call
    if grouped or not c is out is workspace is out_dtype is options.activation is None:
        return False
    if not (type(a) in PLAIN and type(b) in PLAIN and type(alpha) is type(beta) is float and (alpha, beta) == (1, 0)):
        return False
    if b.ndim != 2 or a.ndim < 2 or not a.is_contiguous():
        return False
    return bias is None or (type(bias) in PLAIN and bias.shape == b.shape[1:] and bias.dtype == a.dtype)


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])


class Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, bias: Tensor | None, how: tuple[Multiply, Options]) -> Tensor:
        multiply, options = how
        result = multiply(Call(a, b, bias, options=options))
        context.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        context.how, context.column_major = how, is_column_major(b)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), (multiply, options) = context.saved_tensors, context.how
        gradient = in_memory(gradient)
        if is_broadcast(gradient):
            gradient = gradient.contiguous()
        rows = _as_matrix(gradient)
        of_a = None if b is None else multiply(Call(gradient, b.mT, options=options))
        of_b = None
        if a is not None:  # With b's strides, it is accumulated with no copy.
            x, y = (rows, _as_matrix(a)) if context.column_major else (_as_matrix(a), rows)
            of_b = multiply(Call(x.mT, y, options=options))
            of_b = of_b.mT if context.column_major else of_b
        return of_a, of_b, column_sums(multiply, rows, options) if context.needs_input_grad[2] else None, None
