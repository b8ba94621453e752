"""The public face of a checkpoint."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from plumb._base.quantized import Quantized
from plumb._checkpoint.files import stored_tensors
from plumb._checkpoint.layers import Layer, Layers
from plumb._checkpoint.schemes import Nvfp4Layout
from plumb._checkpoint.weights import read_input_scale, read_stacked, read_weight

Item = TypeVar("Item")


def load_quantized(
    path: str | PathLike[str], *, device: Any = "cpu", nvfp4_layout: Nvfp4Layout | None = None
) -> "Checkpoint":
    """Opens a safetensors file, a folder of them or a sharded index, with the settings in its headers and beside it.

    It knows the FP4 and FP8 of ModelOpt, compressed-tensors, Quark, ComfyUI, gpt-oss and DeepSeek, and the INT4 of
    GPTQ, AWQ and compressed-tensors. It needs torch and safetensors.

    Args:
        device: Where the weights are put.
        nvfp4_layout: For NVFP4 layers whose file leaves it open. Without it they are refused.
    """
    return Checkpoint(path, device=device, nvfp4_layout=nvfp4_layout)


class Checkpoint(Mapping[str, Quantized]):
    """The quantised weights [..., N, K], by the names of their layers.

    Each is checked and read when it is looked up. One that Plumb cannot use is listed too, and raises ValueError then.
    """

    def __init__(
        self, path: str | PathLike[str], *, device: Any = "cpu", nvfp4_layout: Nvfp4Layout | None = None
    ) -> None:
        self._path, self._device = Path(path).expanduser().absolute(), device
        self._tensors = stored_tensors(self._path)
        layers = Layers(self._path if self._path.is_dir() else self._path.parent, self._tensors, nvfp4_layout)
        self._layers, self._describe = layers.parts, layers.describe
        if not self._layers:
            raise ValueError(f"none of the {len(self._tensors)} tensors in {self._path} is an FP8, FP4 or INT4 weight")

    def __getitem__(self, name: str) -> Quantized:
        return Quantized(*read_weight(self._layer(name), self._device))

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
        patterns = (pattern, *more)
        numbers = self._numbers(patterns) if experts is None else list(map(index, experts))
        if not numbers or any(one.count("*") != 1 for one in patterns):
            raise ValueError(f"stack needs an expert, and one * in each pattern; got {patterns} and experts {numbers}")
        table = [[self._expert(one, number) for one in patterns] for number in numbers]
        check_stack(table)
        return Quantized(*read_stacked(table)).to(self._device)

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
        scales = {layer.codes.name: read_input_scale(layer) for layer in layers}
        lacking = [name for name, scale in scales.items() if scale is None]
        if len(lacking) == len(scales):
            return None
        if lacking:
            raise ValueError(f"'{lacking[0]}' has no input scale, and the layers beside it have")
        return torch.stack(list(scales.values())).max().to(self._device)

    def tensor(self, name: str) -> Any:
        """Any tensor as it is stored, such as a bias."""
        return self._look_up(self._tensors, name, "tensor").read().to(self._device)

    def _look_up(self, items: Mapping[str, Item], name: str, kind: str) -> Item:
        if name in items:
            return items[name]
        nearest = get_close_matches(str(name), items, n=1, cutoff=0)[0]
        raise KeyError(f"{self._path} has no {kind} '{name}'; the nearest is '{nearest}'")

    def _layer(self, name: str) -> Layer:
        return self._describe(self._look_up(self._layers, name, "quantised layer"))

    def _expert(self, pattern: str, number: int) -> Layer:
        return self._layer(pattern.replace("*", str(number)))

    def _numbers(self, patterns: Sequence[str]) -> range:
        """Up to the last expert that any pattern has, so that a gap is noticed."""
        expressions = [re.compile(re.escape(one).replace(r"\*", "([0-9]+)")) for one in patterns if "*" in one]
        matches = (expression.fullmatch(name) for expression in expressions for name in self._layers)
        return range(1 + max((int(match[1]) for match in matches if match), default=0))


def check_stack(table: Sequence[Sequence[Layer]]) -> None:
    first = table[0][0]
    for layers in table:
        for layer, above in zip(layers, table[0], strict=True):
            expected = (first.format, first.codes.dtype, first.scales.dtype, (above.shape[-2], first.shape[-1]))
            if (layer.format, layer.codes.dtype, layer.scales.dtype, layer.shape) != expected:
                raise ValueError(
                    f"{layer.codes}, {layer.format} with {layer.scales.dtype} scales; to be stacked it must hold "
                    f"{list(expected[3])} values of {first.format}, in {first.codes.dtype} with {expected[2]} scales"
                )
