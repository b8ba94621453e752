"""PyTorch modules whose products run on Plumb. Importing this imports PyTorch, and registers Plumb's operators."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

import plumb._moe_torch
import plumb._operators  # noqa: F401
from plumb._formats import FORMATS, Format, require_choice
from plumb._matmul import matmul
from plumb._quantize import pack, quantize
from plumb._quantized import Quantized, assemble

__all__ = ["Linear", "swap_linears"]

ModuleT = TypeVar("ModuleT", bound=torch.nn.Module)

_PARTS = ("weight", "weight_scale", "weight_scale_2")
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _tf32_allowed() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


# As torch.compiler.assume_constant_result does, without importing the compiler, which guards this setting itself.
_tf32_allowed._dynamo_marked_constant = True  # type: ignore[attr-defined]


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, computed by `plumb.matmul`. Assigning a `Quantized` to `weight` makes it quantised.

    A quantised layer keeps its codes, scales and global scale in the buffers `weight`, `weight_scale` and
    `weight_scale_2`, whose types `to()` leaves alone. It rounds an FP32 input to BF16, and returns FP32 for it.
    """

    _form: tuple[str, str] | None = None

    @property
    def quantized_weight(self) -> Quantized | None:
        """The weight, if it is quantised."""
        if self._form is None:
            return None
        return assemble(self._form[0], self._form[1], False, self.weight, self.weight_scale, self.weight_scale_2)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.quantized_weight
        if weight is None:
            return matmul(input, self.weight.T, bias=self.bias, tf32=input.dtype == torch.float32 and _tf32_allowed())
        if input.dtype == torch.float32 and not torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu"):
            return matmul(input.bfloat16(), weight.mT, bias=self.bias, out_dtype=torch.float32)
        return matmul(input, weight.mT, bias=self.bias)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self._form is None else f", format={self._form[0]}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight" or not isinstance(value, Quantized):
            if name == "weight" and self._form is not None and isinstance(value, torch.nn.Parameter):
                del self._form, self.weight_scale, self.weight_scale_2
            super().__setattr__(name, value)
            return
        if value.transposed or value.offs is not None or value.shape != (self.out_features, self.in_features):
            shape = [self.out_features, self.in_features]
            raise ValueError(f"weight is {value!r}; it must have shape {shape}, with its scales along the second")
        if not isinstance(value.data, Tensor):
            raise TypeError(f"weight holds a {type(value.data).__name__}; it must hold torch tensors")
        del self.weight
        # Checkpoints hold E8M0 as bytes, and torch.export cannot save that type.
        scales = value.scales.view(torch.uint8) if value.format == "mxfp4" else value.scales
        for part, tensor in zip(_PARTS, (value.data, scales, value.global_scale), strict=True):
            self.register_buffer(part, None if tensor is None else tensor.detach())
        self._form = (value.format, value.scale_layout)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Linear":
        before = self.quantized_weight
        if before is None:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            return self
        parts = [part for part in (before.data, before.scales, before.global_scale) if part is not None]

        def keeping_types(x: Tensor) -> Tensor:
            if not any(x is part for part in parts):
                return fn(x)
            bits = x.view(_INTEGERS[x.element_size()])
            moved = fn(bits)  # Only type() casts integers.
            return moved.view(x.dtype) if moved.dtype == bits.dtype else x.to(moved.device)

        super()._apply(keeping_types, recurse)  # type: ignore[no-untyped-call]
        after = self.quantized_weight
        if after and after.scale_layout == "row_major" and _strides(after) != _strides(before):
            self.weight = pack(after)  # type: ignore[assignment]  # The move has dropped the padding between rows.
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._form is not None and not keep_vars:  # The kernels' layout is private, and safetensors refuses it.
            for part in _PARTS[:2]:
                destination[prefix + part] = destination[prefix + part].contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for part in _PARTS[:2] if self._form is not None else ():
            own, given = getattr(self, part), state_dict.get(prefix + part)
            # Copying would convert by value, which turns bytes or unquantised weights into wrong codes.
            if isinstance(given, Tensor) and given.dtype != own.dtype and own.element_size() == 1:
                raise TypeError(f"{prefix}{part} is {given.dtype}; in this quantised layer it must be {own.dtype}")
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _strides(weight: Quantized) -> tuple[Any, ...]:
    return weight.data.stride(), weight.scales.stride()


def swap_linears(model: ModuleT, *, format: Format | None = None, skip: Iterable[str] = ()) -> ModuleT:
    """Turns each `torch.nn.Linear` of a model into a `plumb.nn.Linear`, in place, and returns the model.

    Parameters, ties, hooks and `state_dict` keys stay as they are. Subclasses may compute anything, and are left alone.

    Args:
        format: Quantises the weights that are not quantised yet. A module of another kind that shares one keeps the
            original.
        skip: Modules to leave alone with all that they hold, named as `named_modules()` names them.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    modules = dict(model.named_modules(remove_duplicate=False))
    skip = [skip] if isinstance(skip, str) else list(skip)
    if unknown := [name for name in skip if name not in modules]:
        raise ValueError(f"skip names {unknown[0]!r}, which is no module of the model")
    skipped = {module for name in skip for module in modules[name].modules()}
    layers = {x: name for name, x in modules.items() if type(x) in (torch.nn.Linear, Linear) and x not in skipped}
    # Everything is quantised before anything is changed, so that a failure leaves the model as it was.
    weights = {} if format is None else _quantized_weights(layers, format)
    for layer in layers:
        layer.__class__ = Linear
        if layer.weight in weights:
            layer.weight = weights[layer.weight]
    return model


def _quantized_weights(layers: dict[Any, str], format: Format) -> dict[Any, Any]:
    require_choice("format", format, tuple(FORMATS))
    weights = {}
    for layer, name in layers.items():
        if layer.weight in weights or getattr(layer, "_form", None):
            continue
        try:
            if not isinstance(layer.weight, torch.nn.Parameter):
                raise TypeError("its weight is no parameter, as after pruning or weight_norm")
            weights[layer.weight] = quantize(layer.weight.detach(), format)
        except (TypeError, ValueError) as error:
            raise type(error)(f"layer {name!r} cannot be quantised, so skip it: {error}") from None
    return weights
