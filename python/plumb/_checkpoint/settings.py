"""Finds what a checkpoint says of itself: in the files beside it, in its headers, and in ComfyUI's tensors."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from plumb._checkpoint.claims import Claim, Rule, shown
from plumb._checkpoint.files import File, parse_json
from plumb._checkpoint.parts import Parts
from plumb._checkpoint.producers import gptq, method_of, rules_of
from plumb._checkpoint.producers.comfyui import comfy_claim, comfy_layers

IN_CONFIG = ("quantization_config", "compression_config", "quantization")
_OWN_FILES = ("hf_quant_config.json", "quantization_config.json")
_GPTQ_FILE = "quantize_config.json"
SETTINGS_FILES = (*_OWN_FILES, _GPTQ_FILE)
"""Those beside config.json."""
_CONFIG_KEY, _COMFY_KEY = "quantization_config", "_quantization_metadata"
# A header also holds titles, licences and the like, so only a key like these counts as a setting.
_SETTING_KEY = re.compile(r"quant(?!i[sz]ed_(by|with|on|at)\b)|swizzl|layout|nibble", re.IGNORECASE)


class Header:
    """The settings in one safetensors file, which hold for the layers in it."""

    def __init__(self, file: File, layers: Collection[str]) -> None:
        self.source = f"the header of {file.path}"
        for key, value in file.header.items():
            if key not in (_CONFIG_KEY, _COMFY_KEY) and _SETTING_KEY.search(key):
                raise ValueError(f"{self.source} sets {key} to {shown(value)}, and Plumb does not know that setting")
        config, comfy = (
            parse_json(file.header[key], f"{key} in {self.source}") if key in file.header else None
            for key in (_CONFIG_KEY, _COMFY_KEY)
        )
        self.rules = [] if config is None else rules_of(config, f"{self.source}: {_CONFIG_KEY}", layers)
        self.by_modelopt = method_of(config) == "modelopt"
        self.comfy_layers = None if comfy is None else comfy_layers(comfy, f"{self.source}: {_COMFY_KEY}")

    def comfy_entry(self, layer: str) -> Any:
        """The header may leave out the first components of a name, such as `model.diffusion_model`."""
        endings = (layer.split(".", skipped)[-1] for skipped in range(layer.count(".") + 1))
        entries = self.comfy_layers or {}
        return next((entries[name] for name in endings if name in entries), None)


class Settings:
    def __init__(self, folder: Path, layers: Collection[str]) -> None:
        config = _read(folder / "config.json")
        self.model: dict[str, Any] = {}
        """config.json, in which a multimodal model's language part comes first."""
        self._layers = layers
        self._rules: list[Rule] = []
        self._headers: dict[File, Header] = {}
        text = config.get("text_config")
        for prefix, level in (("", config), ("text_config.", text if isinstance(text, dict) else {})):
            self.model |= level
            for key in filter(level.get, IN_CONFIG):
                self._rules += rules_of(level[key], f"{folder / 'config.json'}: {prefix}{key}", layers)
        for name in _OWN_FILES:
            if content := _read(folder / name):
                self._rules += rules_of(content, str(folder / name), layers)
        if content := _read(folder / _GPTQ_FILE):
            self._rules += rules_of(gptq.with_method(content), str(folder / _GPTQ_FILE), layers)

    def headers(self, parts: Parts) -> list[Header]:
        files = dict.fromkeys(tensor.file for tensor in parts.values())
        self._headers |= {file: Header(file, self._layers) for file in files if file not in self._headers}
        return [self._headers[file] for file in files]

    def claims(self, parts: Parts) -> Iterator[Sequence[Claim]]:
        """For each setting that speaks of the layer, the claims of which one must be true."""
        yield from _applied(self._rules, parts.layer)
        for header in self.headers(parts):
            yield from _applied(header.rules, parts.layer)
            if (entry := header.comfy_entry(parts.layer)) is not None:
                yield [comfy_claim(entry, f"{header.source}: {_COMFY_KEY}")]
        if marker := parts.get("comfy_quant"):
            if marker.dtype != "U8" or len(marker.shape) != 1:
                raise ValueError(f"{marker}; it must be the bytes of a JSON object")
            source = f"'{marker.name}' in {marker.file.path}"
            yield [comfy_claim(parse_json(bytes(marker.read().tolist()).rstrip(b"\0"), source), source)]


def _applied(rules: Iterable[Rule], layer: str) -> Iterator[Sequence[Claim]]:
    return filter(None, (rule(layer) for rule in rules))


def _read(path: Path) -> dict[str, Any]:
    # A link to nothing, as an unfinished download leaves, is an error and not a checkpoint without settings.
    content = parse_json(path.read_bytes(), path) if path.exists() or path.is_symlink() else {}
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return content
