"""A linear layer whose three products run in FP8, while its weight and its gradients keep their own types."""

from typing import Any, Literal

import torch
from torch import Tensor

from plumb._base.formats import Format
from plumb._base.options import Options
from plumb._base.quantized import Quantized, assemble
from plumb._ops.matmul import matmul
from plumb._torch.forms import quantize_forms
from plumb._torch.gradients import column_sums, in_memory, is_column_major
from plumb._torch.modes import refuse_transforms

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
    y: Tensor = _Fp8Linear.apply(rows, weight, bias, format, dtype, weight_trains)  # type: ignore[no-untyped-call]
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
        inputs = quantize_forms(x, ACTIVATION_FORMATS[format], True, weight_trains)
        kept = (inputs.transposed.data, inputs.transposed.scales) if weight_trains else ()
        # The weight itself is saved. FSDP frees that between the passes, and could not free an FP8 copy.
        context.save_for_backward(weight, *kept)
        context.format, context.input_dtype = format, x.dtype
        return _multiply(inputs.straight, quantize_forms(weight, format, True, False).straight.mT, dtype, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("a layer with a training_format has no second derivative; drop create_graph")
        weight, *kept = context.saved_tensors
        wants_input, wants_weight, wants_bias = context.needs_input_grad[:3]
        format = ACTIVATION_FORMATS[context.format]
        gradient = gradient if torch.compiler.is_compiling() else in_memory(gradient)
        gradients = quantize_forms(gradient, format, wants_input, wants_weight)
        of_input = of_weight = of_bias = None
        if wants_input:
            columns = quantize_forms(weight, context.format, False, True).transposed
            of_input = _multiply(gradients.straight, columns.mT, context.input_dtype)
        if wants_weight:
            of_weight = _weight_gradient(weight, gradients.transposed, assemble(format, "row_major", False, *kept))
        if wants_bias:
            of_bias = column_sums(lambda call: _multiply(call.a, call.b, None), gradient, Options())
        return of_input, of_weight, of_bias, None, None, None


def _weight_gradient(weight: Tensor, gradient: Quantized, x: Quantized) -> Tensor:
    """From the two transposed forms. With the weight's strides, it is accumulated with no copy."""
    if is_column_major(weight):
        return _multiply(x, gradient.mT, weight.dtype).mT
    return _multiply(gradient, x.mT, weight.dtype)


def _multiply(a: Any, b: Any, dtype: torch.dtype | None, bias: Tensor | None = None) -> Tensor:
    # Under dynamic=True, Dynamo makes a default alpha symbolic, and fails when a second autograd.Function meets it.
    product: Tensor = matmul(a, b, bias=bias, alpha=1.0, out_dtype=dtype)
    return product
