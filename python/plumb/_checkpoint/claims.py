"""What a checkpoint's settings say of a layer, in terms that all producers share."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import translate
from typing import Any, NamedTuple

Block = tuple[int | None, int | None]
"""The rows and the K that one scale covers. None is the whole matrix's."""

Known = Mapping[str, type | tuple[object, ...]]
"""The settings that Plumb understands, each with its type or its values."""

ANY = object
COMMON: Known = {
    **dict.fromkeys(("ignore", "ignored_layers", "modules_to_not_convert", "modules_to_convert"), list),
    "quant_method": str,
    "dequantize": bool,
    "packed_modules_mapping": dict,
}


class Claim(NamedTuple):
    source: str
    families: tuple[str, ...] = ()
    """As in Scheme, or the name of a format that Plumb does not have. Empty, it leaves the format open."""
    block: Block | None = None
    refusal: str | None = None
    """Why a layer of which this is true cannot be read."""
    asymmetric: bool = False
    zero_offset: int | None = None
    """How much less than its value a GPTQ zero point is stored."""


Rule = Callable[[str], Sequence[Claim]]
"""Gives the claims of which one is true of the layer with that name, or none if it says nothing of the layer."""


def always(*claims: Claim) -> Rule:
    return lambda _: claims


def understood(settings: Any, known: Known, source: str) -> dict[str, Any]:
    """The settings that are set. Any of them might change what the tensors mean, so an unknown one is an error."""
    if not isinstance(settings, dict):
        raise ValueError(f"{source} is {shown(settings)}; it must be a JSON object")
    found = {key: value for key, value in settings.items() if value not in (None, {}, [])}
    for key, value in found.items():
        if (allowed := known.get(key)) is None:
            raise ValueError(f"{source} sets {key} to {shown(value)}, and Plumb does not know that setting")
        if isinstance(allowed, type) and not isinstance(value, allowed):
            raise ValueError(f"{source} sets {key} to {shown(value)}; it must be of the type {allowed.__name__}")
        if isinstance(allowed, tuple) and value not in allowed:
            raise ValueError(f"{source} sets {key} to {shown(value)}; Plumb reads {' or '.join(map(shown, allowed))}")
    return found


def claim_or_refusal(read: Callable[[Any, str], Claim], settings: Any, source: str) -> Claim:
    """A fault in the settings of some layers is theirs alone."""
    try:
        return read(settings, source)
    except ValueError as error:
        return Claim(source, refusal=str(error))


def block_of(extents: Any, source: str) -> Block:
    if not isinstance(extents, list) or len(extents) != 2 or any(type(one) is not int or one < 1 for one in extents):
        raise ValueError(f"{source} has blocks of {shown(extents)}; they must be two positive integers")
    return extents[0], extents[1]


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else f"{text[:100]}..."


class Targets:
    """Some layers, by their names or by compressed-tensors' `re:` and a regular expression."""

    def __init__(self, targets: Iterable[Any], source: str) -> None:
        self.names = frozenset(map(str, targets))
        try:
            self.patterns = [re.compile(name[3:]) for name in self.names if name.startswith("re:")]
        except re.error as error:
            raise ValueError(f"{source} has the target {error.pattern!r}, which is not valid: {error}") from None
        # A checkpoint does not record its layers' classes, so a class may be any layer's.
        self.has_class = any(name.isidentifier() and name[0].isupper() for name in self.names)

    def __contains__(self, layer: str) -> bool:
        return layer in self.names or any(pattern.match(layer) for pattern in self.patterns)


def wildcards(patterns: Sequence[Any]) -> Targets:
    """One expression serves for all, since a large model has hundreds."""
    expression = "|".join(translate(one) for one in map(str, patterns) if "*" in one)
    return Targets([*patterns, f"re:{expression}"] if expression else patterns, "a wildcard")


def lineage(layer: str) -> list[str]:
    """The layer, and then each module that it lies in."""
    return [layer.rsplit(".", levels)[0] for levels in range(layer.count(".") + 1)]
