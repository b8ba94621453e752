"""PyTorch modules whose products run on Plumb. Importing this imports PyTorch, and registers Plumb's operators."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.nn import Module

import plumb._torch.moe
import plumb._torch.operators  # noqa: F401
from plumb._base.formats import FORMATS, Format, only_for, require_choice
from plumb._base.quantized import Quantized
from plumb._nn.layer import LinearLayer, change_class, quantized_for, stored_parts
from plumb._nn.training import ACTIVATION_FORMATS, TrainingFormat
from plumb._nn.weight import QuantizedWeight

__all__ = ["Linear", "QuantizedWeight", "quantized_state_dict", "swap_linears"]

ModuleT = TypeVar("ModuleT", bound=Module)

if TYPE_CHECKING:
    from plumb._nn.conv1d import Conv1D as Conv1D
else:

    def __getattr__(name: str) -> Any:
        """Conv1D needs transformers, so it is imported at its first use."""
        if name != "Conv1D":
            raise AttributeError(f"module 'plumb.nn' has no attribute {name!r}")
        from plumb._nn.conv1d import Conv1D

        return Conv1D


class Linear(LinearLayer, torch.nn.Linear):
    """`torch.nn.Linear`, computed by `plumb.matmul`. Assigning a `Quantized` to `weight` makes it quantised.

    A quantised layer keeps its codes, scales and global scale in the buffers `weight_codes`, `weight_scale` and
    `weight_scale_2`, or INT4's zero points in `weight_zero_point`, and its `weight` is a `QuantizedWeight`.
    It rounds an FP32 input to BF16, and returns FP32 for it.
    """

    def _operand_shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features


def swap_linears(
    model: ModuleT,
    *,
    format: Format | None = None,
    group_size: int | None = None,
    training_format: TrainingFormat | None = None,
    skip: Iterable[str] = (),
) -> ModuleT:
    """Turns each `torch.nn.Linear` and transformers' `Conv1D` of a model into Plumb's, in place, and returns the model.

    Parameters, ties, hooks and `state_dict` keys stay as they are. Subclasses may compute anything, and are left alone.
    It warns if most of the model's weights are in other kinds of module.

    Args:
        format: Quantises the weights that are not quantised yet, except those of adapters. A module of another kind
            that shares one keeps the original.
        group_size: For INT4, as in `plumb.quantize`.
        training_format: Runs the forward product and both gradients' in FP8, with a scale for each row or for each
            block, while the weights keep their type. Adapters and quantised layers are left out. None turns it off.
        skip: Modules to leave alone with all that they hold, named as `named_modules()` names them.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    if group_size is not None and format != "int4":
        raise only_for("group_size", lambda blocks: blocks.integer, str(format))
    if training_format is not None:
        require_choice("training_format", training_format, tuple(ACTIVATION_FORMATS))
        if format is not None:
            raise ValueError("format freezes the weights, and training_format trains them; give only one of the two")
    modules = dict(model.named_modules(remove_duplicate=False))
    skip = [skip] if isinstance(skip, str) else list(skip)
    if unknown := [name for name in skip if name not in modules]:
        raise ValueError(f"skip names {unknown[0]!r}, which is no module of the model")
    skipped = {module for name in skip for module in modules[name].modules()}
    names: dict[Any, str] = {module: name for name, module in modules.items() if module not in skipped}
    classes = _plumb_classes()
    layers = {module: classes[type(module)] for module in names if type(module) in classes}
    # Everything is quantised before anything is changed, so that a failure leaves the model as it was.
    operands = {} if format is None else _quantized_operands(model, layers, names, format, group_size)
    trained_in_fp8 = set() if training_format is None else set(_base_layers(model, layers))
    _warn_of_other_weights(names, layers)
    for layer, kind in layers.items():
        change_class(layer, kind)
        layer._training_format = training_format if layer in trained_in_fp8 else None
        if layer in operands:
            layer._hold(operands[layer], layer.weight.dtype)
    return model


def quantized_state_dict(model: Module) -> dict[str, Any]:
    """`model.state_dict()` in plain tensors, for a safetensors file that is as small as the model.

    Each quantised layer gives its codes, `[outputs, inputs]`, as `weight`, and its scales as `weight_scale` and
    `weight_scale_2` or `weight_zero_point`. Load it only into a model that is quantised alike.
    """
    state = {}
    for key, value in model.state_dict().items():
        if not isinstance(value, QuantizedWeight):
            state[key] = value
            continue
        for name, part in stored_parts(value._operand()).items():
            if part is not None:  # The kernels' layout is private, and savers refuse it or take neighbours for tied.
                part = part.clone() if part.untyped_storage().nbytes() > part.nbytes else part
                state[key + name.removeprefix("weight")] = part.contiguous()
    return state


def _plumb_classes() -> dict[type, type[LinearLayer]]:
    classes: dict[type, type[LinearLayer]] = {torch.nn.Linear: Linear, Linear: Linear}
    if loaded := sys.modules.get("transformers.pytorch_utils"):
        from plumb._nn.conv1d import Conv1D

        classes |= {loaded.Conv1D: Conv1D, Conv1D: Conv1D}
    return classes


def _quantized_operands(
    model: Module, layers: dict[Any, type[LinearLayer]], names: dict[Any, str], format: Format, group_size: int | None
) -> dict[Any, Quantized]:
    require_choice("format", format, tuple(FORMATS))
    hooked = any(hasattr(module, "_hf_hook") for module in model.modules())
    operands, of_weight = {}, {}
    for layer in _base_layers(model, layers):
        weight, transposed = layer.weight, layers[layer]._transposed
        try:
            if not isinstance(weight, torch.nn.Parameter):
                raise TypeError("its weight is no parameter, as after pruning or weight_norm")
            if weight.is_meta and hooked:
                raise ValueError("its weight is offloaded; quantise the model before it is dispatched")
            if (id(weight), transposed) not in of_weight:
                of_weight[id(weight), transposed] = quantized_for(transposed, weight, format, group_size)
        except (TypeError, ValueError) as error:
            raise type(error)(f"layer {names[layer]!r} cannot be quantised, so skip it: {error}") from None
        operands[layer] = of_weight[id(weight), transposed]
    return operands


def _base_layers(model: Module, layers: Iterable[Any]) -> list[Any]:
    """Those that are neither quantised nor adapters."""
    unquantized = [layer for layer in layers if getattr(layer, "_form", None) is None]
    adapters = _adapters(model, unquantized)
    return [layer for layer in unquantized if layer not in adapters]


def _adapters(model: Module, layers: list[Any]) -> set[Any]:
    """The layers that peft has added, and those that train while most of the others' weights are frozen."""
    found: set[Any] = set()
    for module in model.modules():
        for name in getattr(module, "adapter_layer_names", ()):
            if isinstance(holder := getattr(module, name, None), Module):
                found.update(holder.modules())
    trained = {layer for layer in layers if layer.weight.requires_grad}
    if 2 * sum(layer.weight.numel() for layer in trained) < sum(layer.weight.numel() for layer in layers):
        found |= trained
    return found


def _warn_of_other_weights(modules: Iterable[Module], layers: dict[Any, Any]) -> None:
    swapped = {id(weight): weight for weight in (layer.weight for layer in layers)}
    seen, others = set(swapped), Counter[str]()
    for module in modules:
        for weight in () if module in layers else module.parameters(recurse=False):
            if id(weight) not in seen and not torch.nn.parameter.is_lazy(weight) and weight.ndim > 1:
                seen.add(id(weight))
                others[type(module).__name__] += weight.numel()
    total = others.total() + sum(weight.numel() for weight in swapped.values())
    if 2 * others.total() > total:
        warnings.warn(
            f"swap_linears left {others.total() / total:.0%} of the model's weights alone, since they are in no linear "
            f"layer; the largest share is in {others.most_common(1)[0][0]}",
            stacklevel=3,
        )
