"""Sorts a checkpoint's tensors into layers, by name. Nothing is judged here, so that no layer can spoil another."""

import re
from collections.abc import Iterator, Mapping

from plumb._checkpoint.files import Stored

# The tensors that show a layer to be quantised: a name, whose group is the prefix of all its tensors, and a type.
_SIGNS = [
    (re.compile(name), re.compile(dtype))
    for name, dtype in (
        (r"(|.*[._])(?:weight_(?:packed|scale|scale_2|scale_inv|global_scale)|qweight)", ".*"),
        (r"(|.*[._])weight", "F[468](_.*)?|[UI]8|U32"),
        (r"(.+_)scale_inv", ".*"),
        (r"(.+\.)scale", "F8_E8M0"),
        (r"(.+[._])(?:blocks|scales)", "U8"),
    )
]
# What a module of packed experts may hold besides its quantised layers: weights that are not, and biases.
_PLAIN_IN_EXPERTS = re.compile(r"\w*(proj|weight|bias)|w\d+")


class Parts(dict[str, Stored]):
    """All of a layer's tensors, by what follows its name: `weight`, `weight_scale`, `bias`, `v_input.weight`."""

    def __init__(self, layer: str) -> None:
        self.layer = layer

    def add(self, part: str, tensor: Stored) -> None:
        self[tensor.name if part in self else part] = tensor

    @property
    def is_parameter(self) -> bool:
        """Whether the codes have the layer's own name, as in `experts.down_proj`, and are no Linear's `weight`."""
        return "weight" in self and self["weight"].name == self.layer and not self.layer.endswith("weight")

    def listed(self) -> str:
        return "; ".join(f"'{tensor.name}' is {tensor.dtype} {list(tensor.shape)}" for tensor in self.values())


def find_layers(tensors: Mapping[str, Stored]) -> dict[str, Parts]:
    names = {prefix: _layer_name(prefix, tensors) for prefix in map(_prefix, tensors.values()) if prefix is not None}
    layers = {name: Parts(name) for name in sorted(names.values())}
    packed: dict[str, list[Parts]] = {}
    for prefix, name in names.items():
        if prefix.endswith("_") and (module := name.rpartition(".")[0]).endswith("experts"):
            packed.setdefault(f"{module}.", []).append(layers[name])

    for name, tensor in tensors.items():
        for module in _prefixes(name, "."):
            if (owner := names.get(module, module[:-1])) in layers:
                layers[owner].add(name.removeprefix(module), tensor)
        leaf = name.rfind(".") + 1
        nearest_first = (f"{name}_", *reversed(list(_prefixes(name, "_", leaf))), *([] if leaf else [""]))
        if (nearest := next((one for one in nearest_first if one in names), None)) is not None:
            part = name[len(nearest) :]
            layers[names[nearest]].add({"": "weight", "scale_inv": "weight_scale_inv"}.get(part, part), tensor)
            continue
        for module in _prefixes(name, "."):
            if module in packed and not _PLAIN_IN_EXPERTS.fullmatch(name.removeprefix(module)):
                for parts in packed[module]:
                    parts.add(name, tensor)
    return layers


def _prefix(tensor: Stored) -> str | None:
    matches = (name.fullmatch(tensor.name) for name, dtype in _SIGNS if dtype.fullmatch(tensor.dtype))
    return next((match[1] for match in matches if match), None)


def _layer_name(prefix: str, tensors: Mapping[str, Stored]) -> str:
    """`fc` for `fc.weight`, `fc_blocks` and `fc` itself, but `w2_weight` for `w2_weight`."""
    keeps_weight = not prefix.endswith(".") and any(prefix + part in tensors for part in ("weight", "weight_packed"))
    return f"{prefix}weight" if keeps_weight or not prefix else prefix[:-1]


def _prefixes(name: str, separator: str, start: int = 0) -> Iterator[str]:
    return (name[: match.end()] for match in re.compile(re.escape(separator)).finditer(name, start))
