"""The tensors of a safetensors file, a folder of them, or a sharded index."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class File:
    """An open safetensors file. Tensors are copied out of it, since a mapping would follow later writes."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        self.path, self._opened = path, path.stat()
        try:
            self.handle = safe_open(path, "pt", backend="pread")
        except SafetensorError as error:
            raise ValueError(
                f"{path} ({self._opened.st_size} bytes) is not a whole safetensors file: {error}"
            ) from None
        self.header: dict[str, str] = self.handle.metadata() or {}

    def read(self, name: str) -> Any:
        try:
            return self.handle.get_tensor(name)
        finally:
            if self._was_overwritten():
                raise ValueError(f"{self.path} has changed since it was opened, so open it again")

    def _was_overwritten(self) -> bool:
        """A file that was deleted, or replaced by a rename, is still whole behind the handle."""
        if not self.path.exists():
            return False
        then, now = self._opened, self.path.stat()
        return now.st_ino == then.st_ino and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)


@dataclass(frozen=True)
class Stored:
    """A tensor that has not been read yet."""

    name: str
    dtype: str
    """As safetensors spells it."""
    shape: tuple[int, ...]
    file: File

    def read(self) -> Any:
        return self.file.read(self.name)

    def __str__(self) -> str:
        return f"'{self.name}' in {self.file.path} is {self.dtype} {list(self.shape)}"


def parse_json(text: str | bytes, source: object) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{source} is not JSON: {error}") from None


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
                first = tensors[name].file.path
                raise ValueError(f"'{name}' is in both {first} and {file}; name one file, or an index")
    return tensors


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _in_file(path: Path) -> dict[str, Stored]:
    file = File(path)
    entries = zip(file.handle.keys(), map(file.handle.get_slice, file.handle.keys()), strict=True)
    return {name: Stored(name, entry.get_dtype(), tuple(entry.get_shape()), file) for name, entry in entries}


def _indexed(index: Path) -> dict[str, Stored]:
    content = parse_json(index.read_bytes(), index)
    homes = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise ValueError(f"{index} must have a 'weight_map' from the names of tensors to the names of files")
    shards = {home: _in_file(index.parent / home) for home in dict.fromkeys(homes.values())}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ValueError(f"{index} puts '{name}' in {home}, which lacks it")
    # A tensor that the index leaves out may still belong to a layer.
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    return tensors | {name: shards[home][name] for name, home in homes.items()}
