"""`activation(a @ b + bias)` under autograd, where one kernel can also keep the activation's input for the backward."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from plumb._base.call import Call
from plumb._torch.affine import plain_products, record_affine
from plumb._torch.gradients import Multiply, in_memory, through_activation
from plumb._torch.private import without_transforms


@cache
def _writes_both(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


class _Activated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor, activation: str, finished: list[Tensor]) -> Tensor:
        context.save_for_backward(z)
        context.activation = activation
        return finished[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        return through_activation(context.activation, in_memory(gradient), *context.saved_tensors), None, None


_record_activation = without_transforms(_Activated)


def record_activated(call: Call, multiply: Multiply) -> Tensor | None:
    """For an affine call. None where keeping would take a second product, or ReLU's result does as well."""
    a, b, bias = call[:3]
    activation = call.options.activation
    if activation == "relu" or a.itemsize != 2 or b.shape[1] % 8 != 0 or not _writes_both(a.device):
        return None
    if (results := plain_products(a, b, bias, False, False, call.options)) is None:
        return None
    z = record_affine(a, b, bias, (multiply, call.options._replace(activation=None), False), [results[1]])
    return _record_activation(z, activation, [results[0]])
