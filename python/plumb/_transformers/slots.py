"""The weights of a model that Plumb can hold quantised: those of linear layers, and projections of experts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers.pytorch_utils import Conv1D

from plumb._base.quantized import Quantized
from plumb._nn.experts import QuantizedExperts, stack_in
from plumb._nn.layer import LinearLayer, change_class
from plumb._transformers.own_forwards import own_forward_for, takes_implementation
from plumb.nn import Linear, swap_linears

_PROJECTIONS = ("gate_up_proj", "up_proj", "down_proj")
_FALCONS = ("transformers.models.falcon.modeling_falcon", "FalconLinear")
_ROUTERS = ("gate", "router", "shared_expert_gate")


@dataclass(frozen=True)
class Slot:
    key: str
    """In the state_dict."""
    module: Any
    shape: tuple[int, ...]
    """`[outputs, inputs]`, after the number of experts if it has them."""
    transposed: bool
    """Whether the module has the inputs first."""

    @property
    def name(self) -> str:
        return self.key.removesuffix(".weight")

    @property
    def attribute(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def has_experts(self) -> bool:
        return len(self.shape) == 3

    @property
    def tensor(self) -> Any:
        return getattr(self.module, self.attribute)

    @property
    def operand(self) -> Quantized | None:
        holder = stack_in(self.module, self.attribute) or self.module
        return holder.quantized_weight if isinstance(holder, LinearLayer) else None

    def oriented(self, tensor: Tensor) -> Tensor:
        return tensor.detach().mT if self.transposed else tensor.detach()

    def prepare(self) -> None:
        """Gives the module its class. A hook that wraps its `forward` should come later."""
        if self.has_experts:
            (own_forward_for(self.module) or QuantizedExperts).add_to(self.module)
        elif _is_linear_in_all_but_name(self.module):
            change_class(self.module, Linear)
        else:
            swap_linears(self.module)

    def hold(self, operand: Quantized) -> None:
        """Takes the operand itself, which must be laid out as `plumb.pack` does."""
        if operand.scales.dtype == torch.float8_e8m0fnu:
            operand.scales = operand.scales.view(torch.uint8)  # As a layer keeps them.
        if self.has_experts:
            self.module.hold(self.attribute, operand, self.tensor.dtype, self.transposed)
        else:
            self.module._hold(operand, self.tensor.dtype)


def slots_of(model: Module) -> dict[str, Slot]:
    """By their keys. Subclasses of linear layers may compute anything, and adapters are no part of the model."""
    adapters = {
        layer
        for module in model.modules()
        for name in getattr(module, "adapter_layer_names", ())
        if isinstance(holder := getattr(module, name, None), Module)
        for layer in holder.modules()
    }
    slots = {}
    for name, module in model.named_modules():
        attributes: tuple[str, ...]
        if _is_linear(module) and module not in adapters:
            attributes, transposed = ("weight",), isinstance(module, Conv1D)
        elif takes_implementation(module):
            attributes, transposed = _PROJECTIONS, bool(module.is_transposed)
        elif own := own_forward_for(module):
            attributes, transposed = own.projections, own.inputs_first
        else:
            continue
        for attribute in attributes:
            tensor, key = getattr(module, attribute, None), f"{name}.{attribute}"
            if not isinstance(tensor, Tensor):
                continue
            shape = (*tensor.shape[:-2], *tensor.shape[-2:][:: -1 if transposed else 1])
            slots[key] = Slot(key, module, shape, transposed)
    return slots


def is_router(name: str) -> bool:
    """Of a module in a model with experts."""
    return any(part in _ROUTERS for part in name.split("."))


def _is_linear(module: Module) -> bool:
    own = isinstance(module, LinearLayer) and isinstance(module, (torch.nn.Linear, Conv1D))
    return own or type(module) in (torch.nn.Linear, Conv1D) or _is_linear_in_all_but_name(module)


def _is_linear_in_all_but_name(module: Module) -> bool:
    return (type(module).__module__, type(module).__name__) == _FALCONS
