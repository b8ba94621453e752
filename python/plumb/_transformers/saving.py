"""`save_pretrained` for a model that runs on Plumb."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from plumb._base.quantized import Quantized
from plumb._checkpoint.settings import SETTINGS_FILES
from plumb._checkpoint.writer import config_of, scheme_of, tensors_of
from plumb._nn.mixin import Mixin
from plumb._nn.weight import QuantizedWeight
from plumb._transformers.experts import LAYERS, NUMBERED, split, split_rows
from plumb._transformers.slots import Slot, slots_of


class SavesCompressed(Mixin):
    def save_pretrained(
        self: Any,
        save_directory: str | PathLike[str],
        is_main_process: bool = True,
        state_dict: Mapping[str, Any] | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        """As transformers' own, with quantised weights in compressed-tensors' form. A failure changes no file."""
        with ExitStack() as stack:
            staging = stack.enter_context(_staged(Path(save_directory), options.get("variant")))
            if not self._hf_peft_config_loaded:  # Else only the adapter is saved.
                writer = _Writer(self, self.state_dict() if state_dict is None else state_dict)
                stack.enter_context(_with_settings(self.config, writer.settings()))
                state_dict, options = writer.tensors, options | writer.options
            super().save_pretrained(staging, is_main_process, state_dict, *args, **options)  # type: ignore[misc]


class _Writer:
    """Turns a state_dict into a checkpoint's tensors, and describes them. transformers renames them later."""

    def __init__(self, model: Any, state: Mapping[str, Any]) -> None:
        self.options: dict[str, Any] = {}
        self._model, self._slots, self._modules = model, slots_of(model), dict(model.named_modules())
        self._schemes: dict[str, dict[str, Any]] = {}
        conversions = get_model_conversion_mapping(model, add_legacy=False)
        self._numbered = any("w1" in pattern for one in conversions for pattern in one.source_patterns)
        to_file = [one.reverse_transform() for one in reversed(conversions)]
        self._renamings = [one for one in to_file if isinstance(one, WeightRenaming)]
        self._converters = [one for one in to_file if isinstance(one, WeightConverter)]
        self._quantized = {key: state[key] for key in self._slots if isinstance(state.get(key), QuantizedWeight)}
        self.tensors = {key: value for key, value in state.items() if key not in self._quantized}
        for key, weight in self._quantized.items():
            slot = self._slots[key]
            try:
                (self._add_experts if slot.has_experts else self._add_linear)(slot, weight._operand())
            except ValueError as error:
                raise ValueError(f"the layer '{slot.name}' cannot be saved: {error}") from None

    def settings(self) -> dict[str, Any]:
        """What changes in config.json."""
        if not self._quantized:
            return {}
        ignored = []
        for key, tensor in self.tensors.items():
            if (slot := self._slots.get(key)) and slot.has_experts:
                ignored += [target for layer in self._layers(slot) for target in self._expert_targets(slot, layer)]
            elif key.endswith(".weight") and key not in self._quantized and self._may_be_linear(key, tensor):
                ignored += self._names(key.removesuffix(".weight"))
        untied = {"tie_word_embeddings": False} if self._model.all_tied_weights_keys.keys() & self._quantized else {}
        return {"quantization_config": config_of(self._schemes, ignored)} | untied

    def _may_be_linear(self, key: str, tensor: Tensor) -> bool:
        """A router is a linear layer to other programs."""
        module = self._modules.get(key.removesuffix(".weight"))
        return module is not None and tensor.ndim == 2 and not isinstance(module, torch.nn.Embedding)

    def _add_linear(self, slot: Slot, weight: Quantized) -> None:
        if self._file_key(slot.key)[1] is not None:  # Codes cannot be split or permuted as values are.
            self.options["save_original_format"] = False
        self._schemes |= dict.fromkeys(self._names(slot.name), scheme_of(weight))
        self._add(slot.name, tensors_of(weight))

    def _add_experts(self, slot: Slot, weights: Quantized) -> None:
        module, layers = slot.key.rpartition(".")[0], self._layers(slot)
        bias = self.tensors.pop(f"{slot.key}_bias", None)
        for place, (layer, stack) in enumerate(zip(layers, split(slot, weights), strict=True)):
            self._schemes |= dict.fromkeys(self._expert_targets(slot, layer), scheme_of(stack))
            for number, weight in enumerate(stack):
                own_bias = {} if bias is None else {"bias": split_rows(slot, bias)[place][number].clone()}
                self._add(f"{module}.{number}.{layer}", tensors_of(weight) | own_bias)

    def _add(self, layer: str, parts: Mapping[str, Tensor]) -> None:
        self.tensors |= {f"{layer}.{name}": part for name, part in parts.items()}

    def _layers(self, slot: Slot) -> list[str]:
        return [NUMBERED[layer] if self._numbered else layer for layer in LAYERS[slot.attribute]]

    def _expert_targets(self, slot: Slot, layer: str) -> list[str]:
        names = self._names(f"{slot.key.rpartition('.')[0]}.0.{layer}")
        return ["re:" + r"\.\d+\.".join(map(re.escape, name.rsplit(".0.", 1))) + "$" for name in names]

    def _names(self, layer: str) -> list[str]:
        """Programs look a layer up by its name in their model, or by that in the file."""
        key, converter = self._file_key(f"{layer}.weight")
        return [layer] if converter else list(dict.fromkeys([layer, key.removesuffix(".weight")]))

    def _file_key(self, key: str) -> tuple[str, str | None]:
        return rename_source_key(key, self._renamings, self._converters, reverse=True)


@contextmanager
def _with_settings(config: Any, settings: dict[str, Any]) -> Iterator[None]:
    before = {name: vars(config)[name] for name in settings.keys() & vars(config).keys()}
    vars(config).update(settings)
    try:
        yield
    finally:
        for name in settings:
            del vars(config)[name]
        vars(config).update(before)


@contextmanager
def _staged(folder: Path, variant: str | None) -> Iterator[Path]:
    """An empty folder, whose files replace those of `folder` if all goes well."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        new = Path(scratch, "new", folder.resolve().name)  # push_to_hub names its repository after the folder.
        old = Path(scratch, "old")
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        written = {path.name for path in new.iterdir()}
        tag = re.escape(f".{variant}" if variant else "")
        weights = re.compile(rf"model{tag}(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index{tag}\.json")
        replaced = written
        if any(map(weights.fullmatch, written)):  # Earlier shards and settings would be read with the new ones.
            replaced = written | {*SETTINGS_FILES} | {p.name for p in folder.iterdir() if weights.fullmatch(p.name)}
        moves = [(path, old / path.name) for path in folder.iterdir() if path.name in replaced]
        _move_all([*moves, *((new / name, folder / name) for name in written)])


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    with ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
