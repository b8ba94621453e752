"""Quantised weights for a module that keeps its experts' matrices in parameters of three dimensions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from plumb._base.quantized import Quantized
from plumb._nn.layer import LinearLayer, stored_parts
from plumb._nn.mixin import Mixin


class Stack(LinearLayer):
    """Holds and moves one projection of all experts. Its parent saves and loads it, under the projection's name."""

    def __init__(self, shape: tuple[int, ...], transposed: bool) -> None:
        super().__init__()
        self.register_parameter("weight", None)
        self.shape, self._transposed = shape, transposed  # type: ignore[misc]

    def _operand_shape(self) -> Any:
        return self.shape

    def _save_to_state_dict(self, *_: Any, **__: Any) -> None:
        pass

    def _load_from_state_dict(self, *_: Any, **__: Any) -> None:
        pass


class QuantizedExperts(Mixin):
    """A quantised projection reads as a `QuantizedWeight`.

    An empty parameter keeps its name, by which peft finds it. peft adapts it with PyTorch's parametrisations, which
    delete that parameter and later register what they read as a buffer. Neither touches the stack.
    """

    def stack_of(self, name: str) -> Stack | None:
        stack: Stack | None = self.__dict__["_modules"].get(_stack_name(name))
        return stack

    def hold(self, name: str, operand: Quantized, dtype: torch.dtype, transposed: bool) -> None:
        """`operand` is `[E, outputs, inputs]`, and `transposed` says that the module has the inputs first."""
        stack = Stack(operand.shape, transposed).train(self.training)
        stack._hold(operand, dtype)
        self._buffers.pop(name, None)
        self._parameters[name] = _empty_like(stack)
        self.add_module(_stack_name(name), stack)

    def __getattr__(self, name: str) -> Any:
        stack = self.stack_of(name)
        return stack.weight if stack is not None and name in self._parameters else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.stack_of(name) is None:
            super().__setattr__(name, value)
        elif value is not self._parameters[name]:  # load_state_dict(assign=True) assigns that one.
            raise TypeError(f"{name} is quantised, so it cannot be replaced; write to it with copy_()")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        if (stack := self.stack_of(name)) is None:
            super().register_buffer(name, tensor, persistent)
        else:
            self._parameters[name] = _empty_like(stack)

    def _stacks(self) -> dict[str, Stack]:
        return {name: stack for name in self._parameters if (stack := self.stack_of(name)) is not None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, stack in self._stacks().items():
            destination[prefix + name] = stack._weight_tensor(in_state_dict=True)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        assign, errors = metadata.get("assign_to_params_buffers", False), rest[-1]
        for name, stack in self._stacks().items():
            if prefix + name not in state_dict:
                continue
            keys = {part: prefix + part.replace("weight", name) for part in stored_parts(stack._operand())}
            given = {part: state_dict.pop(key) for part, key in keys.items() if key in state_dict}
            try:
                stack._load_weight(given, "", assign)
            except ValueError as error:
                errors.append(f"{prefix}{name} cannot be loaded: {error}")
            state_dict[prefix + name] = self._parameters[name] = _empty_like(stack)
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)


def stack_in(module: Module, name: str) -> Stack | None:
    return module.stack_of(name) if isinstance(module, QuantizedExperts) else None


def _empty_like(stack: Stack) -> Parameter:
    return Parameter(stack._operand().data.new_empty(0, dtype=stack._weight_dtype), requires_grad=False)


def _stack_name(projection: str) -> str:
    """It lacks the ending by which adapters target linear layers."""
    return "quantized_" + projection.replace("_proj", "_stack")
