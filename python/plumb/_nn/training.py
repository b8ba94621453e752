"""A linear layer whose three products run in FP8, while its weight and its gradients keep their own types."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from plumb._base.call import Call
from plumb._base.formats import Format
from plumb._base.options import Options
from plumb._ops.matmul import matmul
from plumb._torch.forms import Form, multiply_forms, multiply_in_fp8, quantize_forms
from plumb._torch.gradients import column_sums, in_memory, is_column_major
from plumb._torch.modes import refuse_transforms
from plumb._torch.private import without_transforms

TrainingFormat = Literal["fp8_row", "fp8_128x128"]
ACTIVATION_FORMATS: dict[str, Format] = {"fp8_row": "fp8_row", "fp8_128x128": "fp8_1x128"}
"""For each format of the weight, that of the input and of the result's gradient."""


def fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None, format: TrainingFormat) -> Tensor:
    """As `torch.nn.functional.linear`. Under autocast it quantises FP32 operands directly, with no cast before."""
    if x.ndim == 0 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"input has shape {list(x.shape)}; its last dimension must be {weight.shape[1]}")
    refuse_transforms()
    device = "cuda" if x.is_cuda else "cpu"
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    weight_trains = weight.requires_grad and torch.is_grad_enabled()
    rows = x if x.ndim == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])
    record: Any = _Fp8Linear.apply if is_dynamo_compiling() else _record
    y: Tensor = record(rows, weight, bias, format, dtype, weight_trains)
    return y if x.ndim == 2 else y.view(*x.shape[:-1], weight.shape[0])


class _Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        format: TrainingFormat,
        dtype: torch.dtype,
        weight_trains: bool,
    ) -> Tensor:
        y, columns = multiply_in_fp8(x, weight, False, (ACTIVATION_FORMATS[format], format), dtype, bias, weight_trains)
        kept = (columns.data, columns.scales) if weight_trains else ()
        # The weight itself is saved. FSDP frees that between the passes, and could not free an FP8 copy.
        context.save_for_backward(weight, *kept)
        context.format, context.input_dtype = format, x.dtype
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("a layer with a training_format has no second derivative; drop create_graph")
        weight, *kept = context.saved_tensors
        wants_input, wants_weight, wants_bias = context.needs_input_grad[:3]
        format = ACTIVATION_FORMATS[context.format]
        gradient = gradient if torch.compiler.is_compiling() else in_memory(gradient)
        of_input = of_weight = of_bias = None
        if wants_input:
            formats = (format, context.format)
            of_input, columns = multiply_in_fp8(
                gradient, weight, True, formats, context.input_dtype, None, wants_weight
            )
        else:
            _, columns = quantize_forms(gradient, format, False, wants_weight)
        if wants_weight:
            of_weight = _weight_gradient(weight, columns, Form(kept[0], kept[1], format))
        if wants_bias:
            of_bias = column_sums(_multiply, gradient, Options())
        return of_input, of_weight, of_bias, None, None, None


_record = without_transforms(_Fp8Linear)


def _weight_gradient(weight: Tensor, gradient: Form, x: Form) -> Tensor:
    """From the two transposed forms. With the weight's strides, it is accumulated with no copy."""
    if is_column_major(weight):
        return multiply_forms(x, gradient, weight.dtype).mT
    return multiply_forms(gradient, x, weight.dtype)


def _multiply(call: Call) -> Tensor:
    product: Tensor = matmul(call.a, call.b, alpha=1.0)  # See multiply_forms for the alpha.
    return product
