"""Holds a layer's tensors against its scheme and the checkpoint's settings. No weight is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

from plumb._base.formats import FORMATS, Format, Shape
from plumb._checkpoint import int4
from plumb._checkpoint.claims import Block, Claim
from plumb._checkpoint.experts import ExpertOrder
from plumb._checkpoint.files import Stored
from plumb._checkpoint.nvfp4 import Nvfp4Layouts
from plumb._checkpoint.parts import Parts, find_layers
from plumb._checkpoint.schemes import HARMLESS, REFUSED, Nvfp4Layout, Part, Scheme, closest_scheme, foreign_format
from plumb._checkpoint.settings import Settings

# The formats of each family. Where no setting gives the block, the first whose scales have the stored shape is taken.
_FORMATS_OF: dict[str, tuple[Format, ...]] = {
    "fp8": ("fp8_128x128", "fp8_tensor", "fp8_row", "fp8_1x128", "mxfp8"),
    "nvfp4": ("nvfp4",),
    "mxfp4": ("mxfp4",),
}


@dataclass(frozen=True)
class Layer:
    parts: Parts
    scheme: Scheme
    shape: Shape
    """Of the values: [..., N, K]."""
    n_last: bool
    """Codes and scales are stored [..., K, N]."""
    block: Block
    """What a stored scale covers, which is one or several of the format's blocks."""
    format: Format
    zero_offset: int = 0
    """As in Claim."""

    @property
    def codes(self) -> Stored:
        return self.parts[self.scheme.codes.name]

    @property
    def scales(self) -> Stored:
        return self.parts[self.scheme.scales.name]


class Layers:
    """A checkpoint's quantised layers, with those that Plumb cannot use."""

    def __init__(self, folder: Path, tensors: Mapping[str, Stored], nvfp4_layout: Nvfp4Layout | None) -> None:
        self.parts = find_layers(tensors)
        self._settings = Settings(folder, self.parts)
        self._layouts = Nvfp4Layouts(self.parts.values(), nvfp4_layout)
        self._order = ExpertOrder(self.parts, tensors, self._settings.model)

    def describe(self, parts: Parts) -> Layer:
        try:
            return self._describe(parts)
        except ValueError as error:
            raise ValueError(f"the layer '{parts.layer}' cannot be used: {error}") from None

    def _describe(self, parts: Parts) -> Layer:
        if other := foreign_format(parts):
            raise ValueError(f"it is in {other}, which Plumb does not have: {parts.listed()}")
        claims = list(self._settings.claims(parts))
        scheme = closest_scheme(parts, self._layouts.of(parts, self._settings.headers(parts)))
        claims = [_true_of(scheme, alternatives) for alternatives in claims]
        _check_tensors(parts, scheme, claims)
        if scheme.family == "int4":
            shape = int4.value_shape(parts, scheme)
            block = int4.stored_block(parts, scheme, shape, claims)
            return Layer(parts, scheme, shape, False, block, "int4", int4.zero_offset(parts, scheme, claims))
        n_last = self._order.n_last(parts, scheme)
        shape = _value_shape(parts[scheme.codes.name], scheme, n_last)
        scales = parts[scheme.scales.name]
        block = _block(scales, scheme, shape, n_last, claims)
        if (stated := parts.get("weight_shape")) and stated.read().tolist() != list(shape):
            raise ValueError(f"{stated} and holds {stated.read().tolist()}, but the codes hold {list(shape)} values")
        return Layer(parts, scheme, shape, n_last, block, _format(scales, scheme, shape, block))


def grid(shape: Shape, block: Block) -> Shape:
    """The shape of the scales."""
    counts = (1 if size is None else -(-extent // size) for extent, size in zip(shape[-2:], block, strict=True))
    return (*shape[:-2], *counts)


def one_for_each(shape: Shape, batch: Sequence[int]) -> bool:
    """One value for all matrices or one for each, with any dimensions of 1 after that."""
    return prod(shape) == 1 or (shape[: len(batch)] == tuple(batch) and prod(shape[len(batch) :]) == 1)


def block_of_format(form: Format) -> Block:
    return FORMATS[form].rows, FORMATS[form].depth


def _formats(scheme: Scheme, scales: Stored) -> tuple[Format, ...]:
    """Those that can hold these scales. Only MXFP8's exponents are stored as plain bytes."""
    forms = _FORMATS_OF[scheme.family]
    if scheme.family != "fp8" or scales.dtype == "F8_E8M0":
        return forms
    return tuple(form for form in forms if FORMATS[form].exponent_scales == (scales.dtype == "U8"))


def _true_of(scheme: Scheme, alternatives: Sequence[Claim]) -> Sequence[Claim]:
    fitting = [claim for claim in alternatives if scheme.family in claim.families or not claim.families]
    if not fitting:
        said = " or ".join(alternatives[0].families).upper()
        raise ValueError(f"{alternatives[0].source} says that it is {said}, but its tensors are those of {scheme.name}")
    if refusal := next((claim.refusal for claim in fitting if claim.refusal), None):
        raise ValueError(refusal)
    return fitting


def _check_tensors(parts: Parts, scheme: Scheme, claims: Iterable[Sequence[Claim]]) -> None:
    own = [part for part in (scheme.codes.name, scheme.scales.name, scheme.global_scale) if part]
    if scheme.packing in ("gptq", "awq"):
        own.append("qzeros")
    if missing := next((part for part in own if part not in parts), None):
        raise ValueError(f"its {missing} is missing, which {scheme.name} needs: {parts.listed()}")
    _check_type(parts, scheme, scheme.codes)
    _check_type(parts, scheme, scheme.scales)
    if scheme.zero_points not in (None, *parts) and any(all(one.asymmetric for one in some) for some in claims):
        raise ValueError(f"its {scheme.zero_points} is missing, and its settings are not symmetric: {parts.listed()}")
    for part, tensor in parts.items():
        if part in (scheme.zero_points, scheme.group_index):
            continue
        if part == "weight_zero_point":  # Early compressed-tensors wrote zeros for a symmetric weight.
            if tensor.dtype == "U8" or tensor.read().float().any():
                raise ValueError(f"{tensor}, and {scheme.name} has no zero point in Plumb")
        elif part in REFUSED:
            raise ValueError(f"{tensor}; it is {REFUSED[part]}, which Plumb does not apply")
        elif part not in HARMLESS and part not in (*own, "comfy_quant", "weight_shape"):
            raise ValueError(f"{tensor}; it is no part of {scheme.name}, and may change what the weight means")


def _check_type(parts: Parts, scheme: Scheme, part: Part) -> None:
    if parts[part.name].dtype not in part.dtypes:
        raise ValueError(f"{parts[part.name]}; in {scheme.name} it must be {' or '.join(part.dtypes)}")


def _value_shape(codes: Stored, scheme: Scheme, n_last: bool) -> Shape:
    shape = _swapped(codes.shape) if n_last else codes.shape
    if scheme.in_blocks:
        if len(shape) < 3 or shape[-1] != 16:
            raise ValueError(f"{codes}; in {scheme.name} it must be [..., N, K / 32, 16]")
        return (*shape[:-2], 32 * shape[-2])
    if len(shape) < 2:
        raise ValueError(f"{codes}; it must be [..., N, K]")
    blocks = FORMATS[_FORMATS_OF[scheme.family][0]]
    k = blocks.per_byte * shape[-1]
    if blocks.fp4 and blocks.depth and k % blocks.depth:
        raise ValueError(f"{codes}; FP4 codes must be [..., N, K / 2], with K a multiple of {blocks.depth}")
    return (*shape[:-1], k)


def _block(scales: Stored, scheme: Scheme, shape: Shape, n_last: bool, claims: Iterable[Sequence[Claim]]) -> Block:
    """Shapes alone can mislead: blocks of 96 and of 128 both give two scales for K = 192."""
    if n_last and len(scales.shape) == 5:
        raise ValueError(f"{scales}; ModelOpt mixes up the blocks' scales of experts that have N last")
    if scheme.family == "fp8" and len(scales.shape) < len(shape) and one_for_each(scales.shape, shape[:-2]):
        return None, None  # It has one reading. ModelOpt writes it for experts and small layers, whatever it says.
    usual = [block_of_format(form) for form in _formats(scheme, scales)]

    def fitting(blocks: Sequence[Block], reason: str) -> list[Block]:
        if found := [block for block in blocks if _fits(scales.shape, scheme, shape, n_last, block)]:
            return found
        expected = " or ".join(dict.fromkeys(str(list(_scale_shape(scheme, shape, n_last, one))) for one in blocks))
        raise ValueError(f"{scales}; for {list(shape)} values of {scheme.name}{reason} it must be {expected}")

    stated: list[Block] = []
    for alternatives in claims:
        blocks = [claim.block for claim in alternatives if claim.block]
        if len(blocks) == len(alternatives):
            stated += fitting(blocks, f", in the blocks that {alternatives[0].source} gives,")
    if len({_clipped(shape, block) for block in stated}) > 1:
        raise ValueError(f"{scales}; the settings give it blocks of both {' and '.join(map(_words, set(stated)))}")
    return (stated or fitting(usual, ""))[0]


def _scale_shape(scheme: Scheme, shape: Shape, n_last: bool, block: Block) -> Shape:
    if scheme.swizzled:
        return FORMATS[scheme.family].scale_shape(shape, "128x4")
    return _swapped(grid(shape, block)) if n_last else grid(shape, block)


def _fits(stored: Shape, scheme: Scheme, shape: Shape, n_last: bool, block: Block) -> bool:
    if scheme.swizzled and block != (1, 16):
        return False
    if block == (None, None):
        return one_for_each(stored, shape[:-2])
    *batch, rows, cols = grid(shape, block)
    if block == (1, None) and stored == (*batch, rows):
        return not n_last or shape[-2] != shape[-1]  # Else nothing shows that they are not along K.
    modelopts = (*batch, rows, 1, cols, 1)
    return stored in (modelopts, _scale_shape(scheme, shape, n_last, block))


def _format(scales: Stored, scheme: Scheme, shape: Shape, block: Block) -> Format:
    """One whose blocks lie within the stored ones, so that the values stay the same."""
    forms = _formats(scheme, scales)
    if forms == ("mxfp8",) and block[1] != 32:
        raise ValueError(f"{scales}, with blocks of {_words(block)}; bytes are read as MXFP8's, one for each 32 of K")
    for form in sorted(forms, key=lambda form: block_of_format(form) != block):
        sizes = zip(shape[-2:], block, block_of_format(form), strict=True)
        if all(outer is None or outer >= extent or (inner and outer % inner == 0) for extent, outer, inner in sizes):
            if form == "mxfp8" and shape[-1] % 32:
                raise ValueError(f"{scales}, for K = {shape[-1]}; in MXFP8 it must be a multiple of 32")
            return form
    step = FORMATS[forms[-1]].depth
    raise ValueError(f"{scales}, with blocks of {_words(block)}; Plumb needs a multiple of {step} along K")


def _clipped(shape: Shape, block: Block) -> Shape:
    return tuple(min(extent, size or extent) for extent, size in zip(shape[-2:], block, strict=True))


def _words(block: Block) -> str:
    return f"{block[0] or 'N'} x {block[1] or 'K'}"


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-2], *reversed(shape[-2:]))
