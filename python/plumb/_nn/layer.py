"""What Plumb's linear layers share: the product, and how a quantised weight is held, moved, saved and loaded."""

import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from plumb._base.formats import FORMATS
from plumb._base.quantized import Quantized, assemble, modifier_of, parts_of
from plumb._nn.training import TrainingFormat, fp8_linear
from plumb._nn.weight import QuantizedWeight, store
from plumb._ops.matmul import matmul
from plumb._ops.quantize import pack, quantize
from plumb._torch.framework import recorded_linear
from plumb._torch.private import constant_when_traced

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _buffer_names(format: str) -> tuple[str, str, str]:
    return "weight_codes", "weight_scale", "weight_zero_point" if format == "int4" else "weight_scale_2"


def stored_parts(operand: Quantized) -> dict[str, Any]:
    """The same three, some of which may be None, by their keys in a dictionary of codes."""
    return dict(zip(("weight", *_buffer_names(operand.format)[1:]), parts_of(operand)[:3], strict=True))


@constant_when_traced  # The compiler guards this setting itself.
def _tf32_allowed() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


class LinearLayer(Module):
    """Comes first among the bases of a class, before a module that has a `weight` and a `bias`.

    A quantised layer holds plain buffers, so that its product meets no tensor subclass, whether eager or compiled.
    `weight` is made from them when it is asked for.
    """

    weight: Any
    bias: Any
    _transposed: ClassVar[bool] = False
    """Whether `weight` is `[inputs, outputs]`."""
    _known: tuple[Tensor, Tensor] | None = None
    """An input and its result, while the layer's parent runs a joint product."""
    _form: tuple[str, str] | None = None
    _weight_dtype: torch.dtype
    _training_format: TrainingFormat | None = None

    def _operand_shape(self) -> tuple[int, int]:
        """The numbers of outputs and of inputs."""
        raise NotImplementedError

    @property
    def quantized_weight(self) -> Quantized | None:
        """The weight as `[outputs, inputs]`, if it is quantised."""
        return None if self._form is None else self._operand()

    def _operand(self) -> Quantized:
        assert self._form is not None
        parts, (codes, scales, modifier) = self._buffers, _buffer_names(self._form[0])
        return assemble(*self._form, False, parts[codes], parts[scales], parts[modifier])

    def forward(self, input: Tensor) -> Tensor:
        if (known := self._known) is not None and known[0] is input:
            return known[1]
        if self._training_format is not None:
            weight = self.weight.T if self._transposed else self.weight
            return fp8_linear(input, weight, self.bias, self._training_format)
        if self._form is None:
            weight, bias, tf32 = self.weight, self.bias, input.dtype == torch.float32 and _tf32_allowed()
            if (result := recorded_linear(input, weight, bias, not self._transposed, tf32)) is not None:
                return result
            return matmul(input, weight if self._transposed else weight.T, bias=bias, tf32=tf32)
        if input.dtype == torch.float32 and not torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu"):
            return matmul(input.bfloat16(), self._operand().mT, bias=self.bias, out_dtype=torch.float32)
        return matmul(input, self._operand().mT, bias=self.bias)

    def extra_repr(self) -> str:
        formats = {"format": self._form and self._form[0], "training_format": self._training_format}
        return super().extra_repr() + "".join(f", {name}={format}" for name, format in formats.items() if format)

    def __getattr__(self, name: str) -> Any:
        parameters = self.__dict__.get("_parameters", ())
        if name in parameters:  # As the base class would, without a second call in each forward.
            return parameters[name]
        if name != "weight" or self._form is None:
            return super().__getattr__(name)
        return self._weight_tensor(in_state_dict=False)

    def _weight_tensor(self, in_state_dict: bool) -> Tensor:
        operand = self._operand()
        form = (operand.format, operand.scale_layout, self._transposed, self._weight_dtype)
        return QuantizedWeight(operand.data, operand.scales, modifier_of(operand), form, None, in_state_dict)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, QuantizedWeight):
            if value._view is not None or value._form[2] != self._transposed:
                raise ValueError("weight is a view of a quantised weight; assign a Parameter of its clone() instead")
            self._hold(self._checked(value._operand()), value.dtype)
        elif isinstance(value, Quantized):
            self._hold(_private_copy(self._checked(value)), self.weight.dtype)
        else:
            if self._form is not None:
                if not isinstance(value, Parameter):
                    raise TypeError(f"weight is a {type(value).__name__}; it must be a Parameter or a plumb.Quantized")
                for part in (*_buffer_names(self._form[0]), "_form", "_weight_dtype"):
                    delattr(self, part)
            super().__setattr__(name, value)

    def _checked(self, operand: Quantized) -> Quantized:
        if operand.transposed or operand.offs is not None or operand.shape != self._operand_shape():
            shape = list(self._operand_shape())
            raise ValueError(f"weight is {operand!r}; it must have shape {shape}, with its scales along the second")
        if not isinstance(operand.data, Tensor):
            raise TypeError(f"weight holds a {type(operand.data).__name__}; it must hold torch tensors")
        return operand

    def _hold(self, operand: Quantized, dtype: torch.dtype) -> None:
        delattr(self, "weight" if self._form is None else _buffer_names(self._form[0])[-1])
        for name, part in zip(_buffer_names(operand.format), parts_of(operand)[:3], strict=True):
            self.register_buffer(name, part, persistent=False)  # A state_dict has them within `weight`.
        self._form, self._weight_dtype = (operand.format, operand.scale_layout), dtype
        self._training_format = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self._form is not None and "weight" in self._buffers:  # Version 0.1.0 kept the codes there, and no type.
            self._buffers["weight_codes"] = self._buffers.pop("weight")
            self._non_persistent_buffers_set.update(_buffer_names(self._form[0]))
            self._weight_dtype = torch.float32 if self.bias is None else self.bias.dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LinearLayer":
        before = self.quantized_weight
        if before is None:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            return self
        parts = [part for part in parts_of(before) if part is not None]

        def keeping_types(x: Tensor) -> Tensor:
            if not any(x is part for part in parts):
                return fn(x)
            bits = x.view(_INTEGERS[x.element_size()])
            moved = fn(bits)  # Only type() casts integers.
            return moved.view(x.dtype) if moved.dtype == bits.dtype else x.to(moved.device)

        dtype = fn(before.data.new_empty(0, dtype=self._weight_dtype)).dtype
        super()._apply(keeping_types, recurse)  # type: ignore[no-untyped-call]
        self._weight_dtype = dtype
        after = self._operand()
        if _strides(after) != _strides(before):
            self.weight = after  # The move has dropped the padding between rows.
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._form is not None:
            destination[prefix + "weight"] = self._weight_tensor(in_state_dict=True)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key, assign = prefix + "weight", local_metadata.get("assign_to_params_buffers", False)
        if self._form is None and assign and isinstance(state_dict.get(key), QuantizedWeight):
            self.weight = state_dict[key]
        if self._form is None and _has_codes(state_dict, prefix):
            raise TypeError(f"{key} holds codes, and this layer is not quantised; give swap_linears their format first")
        unexpected: list[str] = []
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, missing_keys, unexpected, error_msgs)
        taken = []
        if self._form is not None and key not in state_dict:
            missing_keys += [key] * strict
        elif self._form is not None:
            taken = [prefix + part for part in stored_parts(self._operand())]
            try:
                self._load_weight(state_dict, prefix, assign)
            except ValueError as error:
                error_msgs.append(f"{key} cannot be loaded: {error}")
        unexpected_keys += [name for name in unexpected if name not in taken]

    @torch.no_grad()
    def _load_weight(self, state_dict: dict[str, Any], prefix: str, assign: bool) -> None:
        own, given = self._operand(), state_dict[prefix + "weight"]
        if not isinstance(given, Tensor):
            raise ValueError(f"it is a {type(given).__name__}, and no tensor")
        if own.data.is_meta and not given.is_meta and not assign:
            warnings.warn(f"{prefix}weight is on the meta device, so it loads only with assign=True", stacklevel=2)
        if _has_codes(state_dict, prefix):
            operand = self._checked(_operand_in(state_dict, prefix, own))
            if assign:
                self.weight = operand
            else:
                store(own, operand)
        elif given.shape != self.weight.shape:
            raise ValueError(f"it has shape {list(given.shape)}, and the layer's has {list(self.weight.shape)}")
        elif not assign:
            self.weight.copy_(given)
        elif isinstance(given, QuantizedWeight):
            self.weight = given
        else:
            self._hold(quantized_for(self._transposed, given, own.format, own.group_size), given.dtype)


def change_class(layer: Any, kind: type[LinearLayer]) -> None:
    """Wrappers such as accelerate's hooks keep the bound `forward` among the layer's attributes."""
    old_forward, layer.__class__ = type(layer).forward, kind
    for name, value in vars(layer).items():
        if isinstance(value, MethodType) and value.__func__ is old_forward and value.__self__ is layer:
            vars(layer)[name] = MethodType(kind.forward, layer)


def quantized_for(transposed: bool, values: Tensor, format: Any, group_size: int | None) -> Quantized:
    """A layer's weight, quantised as the layer holds it."""
    return _with_plain_scales(
        quantize(values.detach().mT if transposed else values.detach(), format, group_size=group_size)
    )


def _with_plain_scales(operand: Quantized) -> Quantized:
    if FORMATS[operand.format].exponent_scales:  # Checkpoints hold E8M0 as bytes, and torch.export cannot save it.
        operand.scales = operand.scales.view(torch.uint8)
    return operand


@torch.no_grad()
def _private_copy(operand: Quantized) -> Quantized:
    """A write to the layer changes its scales, which the caller may have given to other operands too."""
    if operand.scale_layout == "row_major":
        packed = pack(operand)
        codes, scales = packed.data, packed.scales
    else:
        codes, scales = operand.data.clone(), operand.scales.clone()
    scales = scales.view(operand.scales.dtype) if FORMATS[operand.format].block_scaled else scales
    modifier = modifier_of(operand)
    modifier = None if modifier is None else modifier.clone(memory_format=torch.contiguous_format)
    return _with_plain_scales(assemble(operand.format, operand.scale_layout, False, codes, scales, modifier))


def _strides(operand: Quantized) -> tuple[Any, ...]:
    return operand.data.stride(), operand.scales.stride()


def _has_codes(state_dict: dict[str, Any], prefix: str) -> bool:
    """Codes that were cast to a wider type are still known by the scales beside them."""
    weight = state_dict.get(prefix + "weight")
    scaled = any(prefix + name in state_dict for name in ("weight_scale", "weight_scale_2", "weight_scale_inv"))
    return isinstance(weight, Tensor) and (scaled or weight.element_size() == 1)


def _operand_in(state_dict: dict[str, Any], prefix: str, own: Quantized) -> Quantized:
    """Nothing in a dictionary of codes names their format, so they must be just like the layer's own."""
    codes, scales, modifier = parts = [state_dict.get(prefix + name) for name in stored_parts(own)]
    for (name, part), given in zip(stored_parts(own).items(), parts, strict=True):
        if (given is None) != (part is None):
            raise ValueError(f"it holds codes, and {prefix}{name} is {'missing' if given is None else 'unexpected'}")
        if (
            given is not None
            and (part.element_size() == 1 or FORMATS[own.format].integer)
            and given.dtype != part.dtype
        ):
            raise TypeError(f"{prefix}{name} is {given.dtype}; in this quantised layer it must be {part.dtype}")
    operand = Quantized(own.format, codes, scales, modifier, scale_layout=own.scale_layout)
    if operand.group_size != own.group_size:
        raise ValueError(f"it has groups of {operand.group_size}, and the layer has groups of {own.group_size}")
    return operand
