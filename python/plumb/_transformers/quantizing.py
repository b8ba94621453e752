"""Which of a model's weights are quantised, and how."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from math import prod
from typing import Any

import torch
from torch import Tensor
from transformers.utils.logging import is_progress_bar_enabled

from plumb._base.formats import FORMATS, INT4_GROUPS, Format, only_for, require_choice
from plumb._base.quantized import Quantized, parts_of
from plumb._checkpoint.claims import Targets, lineage
from plumb._nn.joint import join_siblings, sibling_names
from plumb._nn.layer import LinearLayer
from plumb._nn.weight import QuantizedWeight
from plumb._ops.quantize import quantize
from plumb._transformers.routers import QuickRouter, is_router_module
from plumb._transformers.saving import SavesCompressed
from plumb._transformers.slots import Slot, is_router, slots_of

_NVFP4_RANGE, _LEAST_GLOBAL_SCALE = 2688, 2.0**-100


@dataclass(frozen=True)
class Report:
    """What quantising did to a model. It prints as one line."""

    __module__ = "plumb.transformers"

    format: str
    changed: tuple[str, ...]
    """The names of the layers, and of the experts' projections, that were quantised."""
    kept: tuple[str, ...]
    """The names of the matrices that are not quantised."""
    bytes_before: int
    bytes_after: int

    def __str__(self) -> str:
        kinds = Counter(name.rpartition(".")[2] for name in self.kept)
        kept = ", ".join(kind if count == 1 else f"{count} {kind}" for kind, count in kinds.items())
        sizes = f"{self.bytes_before / 1e6:,.1f} MB before, {self.bytes_after / 1e6:,.1f} MB after"
        return f"Quantised {len(self.changed)} weights to {self.format}: {sizes}. Left as they were: {kept or 'none'}."


class Recipe:
    def __init__(self, format: Format, group_size: int | None, skip: Iterable[str]) -> None:
        require_choice("format", format, tuple(FORMATS))
        if group_size is not None and format != "int4":
            raise only_for("group_size", lambda blocks: blocks.integer, format)
        self.format, self._group_size = format, group_size
        self._skip = {pattern: _targets(pattern) for pattern in ([skip] if isinstance(skip, str) else skip)}

    def choose(self, model: Any, slots: Mapping[str, Slot]) -> list[list[Slot]]:
        """The weights to quantise, with siblings together. Each is known to fit the format."""
        names = {name for name, _ in model.named_modules()} | {slot.name for slot in slots.values()}
        for pattern, targets in self._skip.items():
            if not any(name in targets for name in names):
                raise ValueError(f"skip has {pattern!r}, which matches no module of the model")
        wide = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
        skipped = [*self._skip.values(), *map(_targets, wide)]
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        routes = any("expert" in name for name in names)
        groups: dict[str, list[Slot]] = {}
        for slot in slots.values():
            usual = slot.module is model.get_output_embeddings() or (routes and is_router(slot.name))
            named = any(name in targets for name in lineage(slot.name) for targets in skipped)
            if not (usual or named or slot.key in tied or slot.operand is not None):
                parent, _, leaf = slot.name.rpartition(".")
                together = leaf in sibling_names(model.get_submodule(parent))
                groups.setdefault(parent if together else slot.key, []).append(slot)
                self.bytes_of(slot)  # It raises if the slot does not fit.
        return list(groups.values())

    def bytes_of(self, slot: Slot) -> int:
        try:
            return _bytes(self._quantized(torch.empty(slot.shape, dtype=slot.tensor.dtype, device="meta"), None))
        except (TypeError, ValueError) as error:
            raise type(error)(f"the layer '{slot.name}' cannot be quantised, so skip it: {error}") from None

    def apply(self, slots: Sequence[Slot], tensors: Sequence[Tensor]) -> list[Quantized]:
        values = [slot.oriented(tensor) for slot, tensor in zip(slots, tensors, strict=True)]
        scale = _shared_global_scale(values) if FORMATS[self.format].needs_global else None
        return [self._quantized(one, None if scale is None else scale.to(one.device, copy=True)) for one in values]

    def _quantized(self, values: Tensor, global_scale: Tensor | None) -> Quantized:
        size = self._group_size
        if size is None and self.format == "int4":
            size = max((one for one in INT4_GROUPS if values.shape[-1] % one == 0), default=-1)
        return quantize(values, self.format, group_size=size, global_scale=global_scale)


def _targets(pattern: str) -> Targets:
    if not isinstance(pattern, str):
        raise TypeError(f"skip has {pattern!r}; it must hold strings")
    return Targets([pattern if pattern.startswith("re:") else rf"re:(.*\.)?{translate(pattern)}"], "skip")


def _shared_global_scale(values: Sequence[Tensor]) -> Tensor:
    """Servers that fuse siblings need one for all. It is rounded to a number whose reciprocal a file holds exactly."""
    largest = [torch.linalg.vector_norm(one, torch.inf, (-2, -1)) for one in values]
    if not all(one.is_meta or one.isfinite().all() for one in largest):
        largest = [one.nan_to_num(0, 0, 0).abs().amax((-2, -1)) for one in values]
    amax = torch.stack([one.to(largest[0].device, torch.float64) for one in largest]).amax(0)
    reciprocal = (amax / _NVFP4_RANGE).clamp(min=_LEAST_GLOBAL_SCALE).reciprocal().float()
    return reciprocal.double().reciprocal().float()


def _bytes(weight: Any) -> int:
    return sum(part.nbytes for part in parts_of(weight) if part is not None)


def _weights_of(model: Any) -> dict[str, Any]:
    """Tied ones appear once."""
    distinct: dict[int, tuple[str, Any]] = {}
    for key, value in model.state_dict(keep_vars=True).items():
        distinct.setdefault(id(value), (key, value))
    return dict(distinct.values())


class WholeModel(SavesCompressed):
    def num_parameters(self, only_trainable: bool = False, exclude_embeddings: bool = False) -> int:
        """As transformers' own. Quantised weights are frozen, and count by their values."""
        count: int = super().num_parameters(only_trainable, exclude_embeddings)  # type: ignore[misc]
        weights = [layer.quantized_weight for layer in self.modules() if isinstance(layer, LinearLayer)]
        distinct = {id(weight.data): prod(weight.shape) for weight in weights if weight is not None}
        return count if only_trainable else count + sum(distinct.values())


def finish(model: Any) -> None:
    """Puts what is not quantised on Plumb too, and gives the model its joint products, routers and saving."""
    for slot in slots_of(model).values():
        if not slot.has_experts:
            slot.prepare()
    model.set_experts_implementation("plumb")
    for module in model.modules():
        if type(module).__module__.startswith("transformers.models."):  # Other code may write to its input.
            join_siblings(module)
            if is_router_module(module):
                QuickRouter.add_to(module)
    WholeModel.add_to(model)


def report(model: Any, format: str, changed: Sequence[Slot]) -> None:
    weights = _weights_of(model)
    after = sum(_bytes(one._operand() if isinstance(one, QuantizedWeight) else one) for one in weights.values())
    saved = sum(slot.tensor.nbytes - _bytes(slot.operand) for slot in changed)
    plain = [key for key, one in weights.items() if one.ndim > 1 and not isinstance(one, QuantizedWeight)]
    kept = tuple(key.removesuffix(".weight") for key in plain if not key.endswith("bias"))
    model.quantization_report = Report(format, tuple(slot.name for slot in changed), kept, after + saved, after)
    if is_progress_bar_enabled():
        print(model.quantization_report, file=sys.stderr)
