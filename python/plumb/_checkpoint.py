"""Quantised weights from safetensors checkpoints."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from math import prod
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from plumb._checkpoint_files import Stored, stored_tensors
from plumb._checkpoint_layers import Layer, find_layers
from plumb._formats import FORMATS, Format
from plumb._quantized import Quantized

Item = TypeVar("Item")


def load_quantized(path: str | PathLike[str], *, device: Any = "cpu") -> "Checkpoint":
    """Opens a safetensors file, a folder of them or a sharded index, and checks the types and shapes of its weights.

    It knows the FP4 and FP8 of ModelOpt, compressed-tensors, gpt-oss and DeepSeek. It needs torch and safetensors.
    """
    return Checkpoint(path, device=device)


class Checkpoint(Mapping[str, Quantized]):
    """The quantised weights [..., N, K], by the names of their layers. Each is read when it is looked up."""

    def __init__(self, path: str | PathLike[str], *, device: Any = "cpu") -> None:
        self._path, self._device = Path(path).expanduser(), device
        self._tensors = stored_tensors(self._path)
        self._layers = find_layers(self._tensors)
        if not self._layers:
            raise ValueError(f"none of the {len(self._tensors)} tensors in {self._path} is an FP8 or FP4 weight")

    def __getitem__(self, name: str) -> Quantized:
        layer = self._look_up(self._layers, name, "quantised layer")
        return Quantized(layer.format, *_read(layer)).to(self._device)

    def get(self, name: str, default: Any = None) -> Any:
        # Mapping's own would search all names for the nearest, which takes seconds in a large model.
        return self[name] if name in self._layers else default

    def __contains__(self, name: object) -> bool:
        return name in self._layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def stack(self, pattern: str, *more: str, experts: Iterable[int] | None = None) -> Quantized:
        """One operand [E, N, K] from experts that are stored singly. In a pattern, `*` stands for the expert's number.

        With several patterns, such as gate and up, each expert's rows are joined in that order. `experts` defaults to
        all. Each expert keeps its own global scale.
        """
        import torch

        patterns = (pattern, *more)
        numbers = self._numbers(patterns) if experts is None else list(map(index, experts))
        if not numbers or any(one.count("*") != 1 for one in patterns):
            raise ValueError(f"stack needs an expert, and one * in each pattern; got {patterns} and experts {numbers}")
        table = [[self._expert(one, number) for one in patterns] for number in numbers]
        _check_stack(table)
        form = _joined_format(table[0])
        parts = zip(*(_joined(layers, form) for layers in table), strict=True)
        codes, scales, whole = (None if part[0] is None else torch.stack(part) for part in parts)
        return Quantized(form, codes, scales, whole).to(self._device)

    def input_scale(self, pattern: str, *more: str) -> Any:
        """The calibrated scale of a layer's input, as an FP32 multiplier, or None if the checkpoint has none.

        Of several layers, or of experts (see `stack`), it is the largest, since they share their input.
        """
        import torch

        layers = [
            self._expert(one, number)
            for one in (pattern, *more)
            for number in (self._numbers([one]) if "*" in one else [0])
        ]
        found = [_multiplier(layer.input_scale, layer.divides).max() for layer in layers if layer.input_scale]
        if not found:
            return None
        if lacking := next((layer for layer in layers if not layer.input_scale), None):
            raise ValueError(f"'{lacking.codes.name}' has no input scale, and the layers beside it have")
        return torch.stack(found).max().to(self._device)

    def tensor(self, name: str) -> Any:
        """Any tensor as it is stored, such as a bias."""
        return self._look_up(self._tensors, name, "tensor").read().to(self._device)

    def _look_up(self, items: Mapping[str, Item], name: str, kind: str) -> Item:
        if name in items:
            return items[name]
        nearest = get_close_matches(str(name), items, n=1, cutoff=0)[0]
        raise KeyError(f"{self._path} has no {kind} '{name}'; the nearest is '{nearest}'")

    def _expert(self, pattern: str, number: int) -> Layer:
        return self._look_up(self._layers, pattern.replace("*", str(number)), "quantised layer")

    def _numbers(self, patterns: Sequence[str]) -> range:
        """Up to the last expert that any pattern has, so that a gap is noticed."""
        expressions = [re.compile(re.escape(one).replace(r"\*", "([0-9]+)")) for one in patterns if "*" in one]
        matches = (expression.fullmatch(name) for expression in expressions for name in self._layers)
        return range(1 + max((int(match[1]) for match in matches if match), default=0))


def _multiplier(stored: Stored, divides: bool) -> Any:
    value = stored.read().float()
    multiplier = value.reciprocal() if divides else value
    if not (usable := multiplier.isfinite() & (multiplier > 0)).all():
        raise ValueError(f"{stored} and holds {value[~usable][0].item():g}; it must be positive and finite")
    return multiplier


def _read(layer: Layer) -> tuple[Any, Any, Any]:
    """The codes, the scales and the global scale, as Quantized takes them."""
    import torch

    *batch, n, k = layer.shape
    codes, scales, whole = layer.codes.read(), layer.scales.read(), None
    if layer.transposed:
        codes, scales = codes.mT, scales.mT
    if layer.format == "mxfp4":
        codes, scales = codes.view(torch.uint8).reshape(*batch, n, k // 2), scales.view(torch.uint8)
    elif layer.format != "nvfp4":
        shape = FORMATS[layer.format].scale_shape(layer.shape)
        scales = scales if scales.dtype == torch.bfloat16 else scales.float()
        scales = scales.flatten().expand(prod(shape)).reshape(shape)  # One value may serve all matrices.
    if layer.global_scale:
        whole = _multiplier(layer.global_scale, layer.divides)
        whole = whole.reshape(() if whole.numel() == 1 else batch)
    return codes, scales, whole


def _check_stack(table: Sequence[Sequence[Layer]]) -> None:
    first = table[0][0]
    for layers in table:
        for layer, above in zip(layers, table[0], strict=True):
            expected = (first.format, first.codes.dtype, first.scales.dtype, (above.shape[-2], first.shape[-1]))
            if (layer.format, layer.codes.dtype, layer.scales.dtype, layer.shape) != expected:
                raise ValueError(
                    f"{layer.codes}, {layer.format} with {layer.scales.dtype} scales; to be stacked it must hold "
                    f"{list(expected[3])} values of {first.format}, in {first.codes.dtype} with {expected[2]} scales"
                )


def _joined_format(layers: Sequence[Layer]) -> Format:
    """Where one scale would span two layers, each row gets scales of its own."""
    form = layers[0].format
    if form == "fp8_tensor" and len(layers) > 1:
        return "fp8_row"
    if form == "fp8_128x128" and any(layer.shape[0] % 128 for layer in layers[:-1]):
        return "fp8_1x128"
    return form


def _joined(layers: Sequence[Layer], form: Format) -> tuple[Any, Any, Any]:
    import torch

    codes, scales, wholes = zip(*map(_read, layers), strict=True)
    for layer, whole in zip(layers[1:], wholes[1:], strict=True):
        if whole is not None and not torch.equal(whole, wholes[0]):
            raise ValueError(
                f"'{layers[0].codes.name}' and '{layer.codes.name}' cannot be joined: "
                f"their global scales must be equal, and are {wholes[0].item():.9g} and {whole.item():.9g}"
            )
    if form != layers[0].format:
        height = FORMATS[layers[0].format].rows
        scales = tuple(
            part.repeat_interleave(height or len(rows), 0)[: len(rows)]
            for part, rows in zip(scales, codes, strict=True)
        )
    return torch.cat(codes), torch.cat(scales), wholes[0]
