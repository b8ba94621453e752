"""The tensors of a safetensors file, a folder of them, or a sharded index."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Stored:
    """A tensor that has not been read yet."""

    name: str
    path: Path
    dtype: str
    """As safetensors spells it."""
    shape: tuple[int, ...]
    file: Any

    def read(self) -> Any:
        return self.file.get_tensor(self.name)

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path} is {self.dtype} {list(self.shape)}"


def stored_tensors(path: Path) -> dict[str, Stored]:
    if not path.is_dir():
        return _indexed(path) if path.suffix.lower() == ".json" else _in_file(path)
    if indexes := _visible(path, "*.safetensors.index.json"):
        if len(indexes) > 1:
            raise ValueError(f"{path} has several indexes, so name one: {', '.join(index.name for index in indexes)}")
        return _indexed(indexes[0])
    if not (files := _visible(path, "*.safetensors")):
        raise FileNotFoundError(f"{path} has no *.safetensors file")
    tensors: dict[str, Stored] = {}
    for file in files:
        for name, tensor in _in_file(file).items():
            if tensors.setdefault(name, tensor) is not tensor:
                raise ValueError(f"'{name}' is in both {tensors[name].path} and {file}; name one file, or an index")
    return tensors


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _in_file(path: Path) -> dict[str, Stored]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        file = safe_open(path, "pt")
    except SafetensorError as error:
        raise ValueError(f"{path} ({path.stat().st_size} bytes) is not a whole safetensors file: {error}") from None
    headers = zip(file.keys(), map(file.get_slice, file.keys()), strict=True)
    return {name: Stored(name, path, header.get_dtype(), tuple(header.get_shape()), file) for name, header in headers}


def _indexed(index: Path) -> dict[str, Stored]:
    try:
        content = json.loads(index.read_bytes())
    except ValueError as error:
        raise ValueError(f"{index} is not JSON: {error}") from None
    homes = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise ValueError(f"{index} must have a 'weight_map' from the names of tensors to the names of files")
    shards = {home: _in_file(index.parent / home) for home in dict.fromkeys(homes.values())}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ValueError(f"{index} puts '{name}' in {home}, which lacks it")
    return {name: shards[home][name] for name, home in homes.items()}
