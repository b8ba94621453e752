"""Finds the quantised layers of a checkpoint for each of a model's weights. No weight is read until it is asked for."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.core_model_loading import WeightConverter, rename_source_key

from plumb._base.quantized import Quantized
from plumb._checkpoint.files import Stored, stored_tensors
from plumb._checkpoint.layers import Layer, Layers
from plumb._checkpoint.reader import check_stack
from plumb._checkpoint.weights import read_stacked, read_weight
from plumb._ops.quantize import pack
from plumb._transformers.experts import LAYERS, NUMBERED, interleaved, interleaved_rows, is_interleaved
from plumb._transformers.slots import Slot, is_router

_EXPERT = re.compile(r"(.+)\.(\d+)\.(\w+)")
_USUAL_NAMES = {numbered: usual for usual, numbered in NUMBERED.items()}


class Source(NamedTuple):
    read: Callable[[torch.device], Quantized | Tensor]
    nbytes: int


class Sources(dict[str, Source]):
    """By the keys of the model's state_dict. What transformers can load by itself is left out."""

    def __init__(self, model: Any, slots: Mapping[str, Slot], files: Sequence[Path], conversions: Any) -> None:
        self._tensors = {name: tensor for file in files for name, tensor in stored_tensors(file).items()}
        self._layers = Layers(files[0].parent, self._tensors, None)
        self._state, self._prefix, self._slots = model.state_dict(), model.base_model_prefix, slots
        self._converters = [one for one in conversions if isinstance(one, WeightConverter)]
        self._renamings = [one for one in conversions if not isinstance(one, WeightConverter)]
        self.modules: set[str] = set()
        """The names, in the file and in the model, of the modules whose tensors are read here."""
        experts: dict[str, dict[tuple[int, str], Layer]] = {}
        for name in self._layers.parts:
            self._place(name, experts)
        for key, layers in experts.items():
            self._add_stack(slots[key], layers)

    def check_complete(self, tied: Mapping[str, str]) -> None:
        """transformers would fill the gap with random numbers."""
        quantized = {tensor.name for parts in self._layers.parts.values() for tensor in parts.values()}
        found = {*self, *tied, *tied.values()}
        for name in self._tensors.keys() - quantized:
            key, pattern = self._renamed(name, self._converters)
            targets = next((one.target_patterns for one in self._converters if pattern in one.source_patterns), [""])
            found |= {name, *(key.replace(targets[0], target) for target in targets)}
        if missing := next((slot for key, slot in self._slots.items() if key not in found), None):
            raise ValueError(f"the checkpoint has no weight for the layer '{missing.name}'")

    def _renamed(self, key: str, converters: Any = ()) -> tuple[str, str | None]:
        return rename_source_key(key, self._renamings, converters, self._prefix, self._state)

    def _in_model(self, key: str) -> str | None:
        names = (key, f"{self._prefix}.{key}", key.removeprefix(f"{self._prefix}."))
        return next((name for name in names if name in self._state), None)

    def _place(self, name: str, experts: dict[str, dict[tuple[int, str], Layer]]) -> None:
        """A layer that the model lacks, such as one for speculation, is passed over."""
        renamed = self._renamed(f"{name}.weight")[0].removesuffix(".weight")
        converted, converter = self._renamed(f"{name}.weight", self._converters)
        owners = [name, renamed]
        if key := self._in_model(renamed):  # All experts in one tensor.
            self._add_layer(key, name)
            owners = [one.rpartition(".")[0] for one in owners]
        elif (expert := _EXPERT.fullmatch(renamed)) and (key := self._stack_for(expert[1], expert[3])):
            place = int(expert[2]), _USUAL_NAMES.get(expert[3], expert[3])
            experts.setdefault(key, {})[place] = self._describe(name)
            owners = [one.rsplit(".", 2)[0] for one in owners]
        elif converter is not None and converted in self._state:
            raise ValueError(f"the layer '{name}' cannot be used: transformers rearranges it into '{converted}'")
        elif key := self._in_model(f"{renamed}.weight") or self._in_model(f"{name}.weight"):
            self._add_layer(key, name)
        else:
            return
        self.modules |= {*owners, key.rpartition(".")[0]}

    def _stack_for(self, module: str, layer: str) -> str | None:
        stacks = [stack for stack, layers in LAYERS.items() if _USUAL_NAMES.get(layer, layer) in layers]
        return next((key for stack in stacks if (key := self._in_model(f"{module}.{stack}")) in self._slots), None)

    def _describe(self, name: str) -> Layer:
        return self._layers.describe(self._layers.parts[name])

    def _add_layer(self, key: str, name: str) -> None:
        layer, like = self._describe(name), self._state[key]
        if key in self._slots:
            _check_shape(layer, self._slots[key].shape)
            self[key] = Source(partial(_read_layer, layer), _bytes([layer]))
        elif is_router(key):  # It is small, and its module reads the weight by itself.
            _check_shape(layer, tuple(like.shape))
            self[key] = Source(lambda device: _read_layer(layer, device).dequantize(like.dtype), like.nbytes)
        else:
            raise ValueError(
                f"the layer '{name}' cannot be used: it is quantised, and in the model it is neither a plain linear "
                "layer nor experts that Plumb runs"
            )

    def _add_stack(self, slot: Slot, layers: dict[tuple[int, str], Layer]) -> None:
        (count, rows, depth), names = slot.shape, LAYERS[slot.attribute]
        wanted = {(number, name) for number in range(count) for name in names}
        for number, name in sorted(wanted ^ layers.keys())[:1]:
            fault = "is beyond them" if number >= count else "is missing, or not quantised as the others are"
            raise ValueError(f"'{slot.name}' has {count} experts in one stack, and expert {number}'s {name} {fault}")
        table = [[layers[number, name] for name in names] for number in range(count)]
        for layer in layers.values():
            _check_shape(layer, (rows // len(names), depth))
        check_stack(table)
        if is_interleaved(slot) and (part := table[0][0].scheme.global_scale):
            for gate, up in table:
                if not gate.parts[part].read().equal(up.parts[part].read()):
                    raise ValueError(f"{up.parts[part]}; it must equal the gate's, since the model interleaves them")
        self[slot.key] = Source(partial(_read_stack, slot, table), _bytes(list(layers.values())))
        bias = self._state.get(f"{slot.key}_bias")
        if bias is not None and all("bias" in layer.parts for layer in layers.values()):
            stored = [layer.parts["bias"] for row in table for layer in row]
            self[f"{slot.key}_bias"] = Source(partial(_read_bias, slot, stored), bias.nbytes)


def _check_shape(layer: Layer, shape: tuple[int, ...]) -> None:
    if layer.shape != shape:
        raise ValueError(
            f"the layer '{layer.parts.layer}' cannot be used: it holds {list(layer.shape)} values, and config.json "
            f"makes it {list(shape)}"
        )


def _bytes(layers: Sequence[Layer]) -> int:
    tensors = [tensor for layer in layers for tensor in layer.parts.values()]
    return sum(prod(tensor.shape) * int(re.findall(r"\d+", tensor.dtype)[0]) // 8 for tensor in tensors)


def _packed(weight: Quantized) -> Quantized:
    """A write gives each matrix a global scale of its own."""
    if weight.global_scale is not None and weight.global_scale.ndim == 0:
        weight.global_scale = weight.global_scale.expand(weight.shape[:-2]).contiguous()
    return pack(weight)


def _read_layer(layer: Layer, device: torch.device) -> Quantized:
    return _packed(Quantized(*read_weight(layer, device)))


def _read_stack(slot: Slot, table: Sequence[Sequence[Layer]], device: torch.device) -> Quantized:
    stack = Quantized(*read_stacked(table))
    return _packed((interleaved(stack) if is_interleaved(slot) else stack).to(device))


def _read_bias(slot: Slot, stored: Sequence[Stored], device: torch.device) -> Tensor:
    biases = torch.cat([one.read() for one in stored]).view(slot.shape[:2])
    return (interleaved_rows(biases) if is_interleaved(slot) else biases).to(device)
