"""How each producer names and shapes a quantised weight. Everything here is decided from the files' headers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from plumb._checkpoint_files import Stored
from plumb._formats import FORMATS, Format

FP8_CODES = ("F8_E4M3", "F8_E5M2")
FLOATS = ("F32", "BF16", "F16")
FP8_SCALES = (*FLOATS, "F8_E8M0")
EXPONENTS = ("U8", "F8_E8M0")
WEIGHT_PART = re.compile(r"(.*weight)_(?:packed|scale|scale_2|global_scale)|(.+)_scale_inv")
GPT_OSS_PART = re.compile(r"(.+[._])(?:blocks|scales)")


@dataclass(frozen=True)
class Layer:
    format: Format
    codes: Stored
    scales: Stored
    shape: tuple[int, ...]
    """Of the values: [..., N, K]."""
    global_scale: Stored | None = None
    input_scale: Stored | None = None
    divides: bool = False
    """The two above are stored as reciprocals."""
    transposed: bool = False
    """Codes and scales are stored with N last."""


def find_layers(tensors: Mapping[str, Stored]) -> dict[str, Layer]:
    weights, gpt_oss = set(), set()
    for name, tensor in tensors.items():
        if part := WEIGHT_PART.fullmatch(name):
            weights.add(part[1] or part[2])
        elif name.endswith("weight") and tensor.dtype in (*FP8_CODES, "U8"):
            weights.add(name)
        elif name.endswith(".scale") and tensor.dtype == "F8_E8M0":
            weights.add(name.removesuffix("scale") + "weight")
        elif (part := GPT_OSS_PART.fullmatch(name)) and tensor.dtype == "U8":
            gpt_oss.add(part[1])
    each = (_Weight(tensors, stem).layer() for stem in sorted(weights))
    found = [(layer.codes.name.removesuffix("_packed").removesuffix(".weight"), layer) for layer in each]
    found += [(stem[:-1], _Weight(tensors, stem).gpt_oss()) for stem in sorted(gpt_oss)]
    layers: dict[str, Layer] = {}
    for name, layer in sorted(found, key=lambda pair: pair[0]):
        if layers.setdefault(name, layer) is not layer:
            raise ValueError(f"'{name}' is ambiguous: it has both '{layers[name].codes.name}' and '{layer.codes.name}'")
    return layers


def _check(tensor: Stored, role: str, dtypes: Sequence[str], shape: Sequence[int]) -> Stored:
    if tensor.dtype not in dtypes or tensor.shape != tuple(shape):
        raise ValueError(f"{tensor}; {role} must be {' or '.join(dtypes)} {list(shape)}")
    return tensor


def _per_matrix(tensor: Stored, batch: Sequence[int]) -> Stored:
    if tensor.dtype in FLOATS and _one_for_each(tensor.shape, batch):
        return tensor
    each = f", or one for each of {list(batch)}" if batch else ""
    raise ValueError(f"{tensor}; it must be one {' or '.join(FLOATS)} value{each}")


def _one_for_each(shape: tuple[int, ...], batch: Sequence[int]) -> bool:
    """One value for all matrices or one for each, with any dimensions of 1 after that."""
    return math.prod(shape) == 1 or (shape[: len(batch)] == tuple(batch) and math.prod(shape[len(batch) :]) == 1)


def _fp8_format(scales: tuple[int, ...], values: tuple[int, ...]) -> Format | None:
    *batch, rows, cols = FORMATS["fp8_128x128"].scale_shape(values)
    if scales in ((*batch, rows, cols), (*batch, rows, 1, cols, 1)):  # The second is ModelOpt's.
        return "fp8_128x128"
    if _one_for_each(scales, batch):
        return "fp8_tensor"
    if scales in (values[:-1], (*values[:-1], 1)):
        return "fp8_row"
    return "fp8_1x128" if scales == (*values[:-1], cols) else None


def _swapped(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-2], *reversed(shape[-2:]))


class _Weight:
    """The tensors whose names start with `stem`, such as `model.layers.0.mlp.up_proj.weight`."""

    def __init__(self, tensors: Mapping[str, Stored], stem: str) -> None:
        self.tensors, self.stem = tensors, stem
        # Where ModelOpt stores all experts in one tensor, that is `up_proj`, beside `up_proj_weight_scale`.
        self.fused = None if stem in tensors else tensors.get(stem.removesuffix("_weight"))

    def layer(self) -> Layer:
        for tensor in (self._sibling("pre_quant_scale"), self._part("_g_idx")):
            if tensor:
                raise ValueError(f"{tensor}; it rescales or reorders the channels of '{self.stem}', which Plumb cannot")
        self._at_most_one("", "_packed")
        self._at_most_one("_scale", "_scale_inv")
        self._at_most_one("_scale_2", "_global_scale", "_scale_inv")
        if self._part("_packed") or self._part("_global_scale"):
            return self._compressed_tensors()
        codes = self.fused or self._required("", "the codes")
        scales = self._part("_scale") or self._part("_scale_inv") or self._sibling("scale")
        if codes.dtype in ("U8", "I8") and scales and scales.dtype in EXPONENTS:
            return self._mxfp4(codes, scales)
        if codes.dtype == "U8" or self._part("_scale_2"):
            return self._nvfp4(codes, "ModelOpt's NVFP4", "_scale_2", "input_scale", divides=False)
        return self._fp8(codes, scales or self._required("_scale_inv", "FP8"))

    def gpt_oss(self) -> Layer:
        codes, scales = (self._required(part, "gpt-oss's MXFP4") for part in ("blocks", "scales"))
        if codes.dtype != "U8" or len(codes.shape) < 3 or codes.shape[-1] != 16:
            raise ValueError(f"{codes}; gpt-oss's MXFP4 codes must be U8 [..., N, K / 32, 16]")
        _check(scales, "its MXFP4 scales", EXPONENTS, codes.shape[:-1])
        return Layer("mxfp4", codes, scales, (*codes.shape[:-2], 32 * codes.shape[-2]))

    def _compressed_tensors(self) -> Layer:
        codes, scales = (self._required(part, "compressed-tensors' FP4") for part in ("_packed", "_scale"))
        if scales.dtype == "F8_E4M3" or self._part("_global_scale"):
            return self._nvfp4(codes, "compressed-tensors' NVFP4", "_global_scale", "input_global_scale", divides=True)
        return self._mxfp4(codes, scales)

    def _mxfp4(self, codes: Stored, scales: Stored) -> Layer:
        if other := self._part("_scale_2"):
            raise ValueError(f"{other}; MXFP4, which '{scales.name}' implies, has no global scale")
        return self._fp4("mxfp4", codes, ("U8", "I8"), scales, EXPONENTS)

    def _nvfp4(self, codes: Stored, scheme: str, global_part: str, input_name: str, divides: bool) -> Layer:
        layer = self._fp4("nvfp4", codes, ("U8",), self._required("_scale", scheme), ("F8_E4M3",))
        global_scale = _per_matrix(self._required(global_part, scheme), layer.shape[:-2])
        input_scale = self._input_scale(input_name, layer.shape)
        return replace(layer, global_scale=global_scale, input_scale=input_scale, divides=divides)

    def _fp4(
        self, form: Format, codes: Stored, code_types: Sequence[str], scales: Stored, scale_types: Sequence[str]
    ) -> Layer:
        block = 16 if form == "nvfp4" else 32
        transposed = bool(self.fused) and scales.shape[-1:] == codes.shape[-1:]
        stored = _swapped(codes.shape) if transposed else codes.shape
        if codes.dtype not in code_types or len(stored) < 2 or 2 * stored[-1] % block:
            raise ValueError(f"{codes}; FP4 codes must be U8 [..., N, K / 2], with K a multiple of {block}")
        shape = (*stored[:-1], 2 * stored[-1])
        expected = FORMATS[form].scale_shape(shape)
        _check(scales, f"{form.upper()} scales", scale_types, _swapped(expected) if transposed else expected)
        return Layer(form, codes, scales, shape, transposed=transposed)

    def _fp8(self, codes: Stored, scales: Stored) -> Layer:
        if codes.dtype not in FP8_CODES or len(codes.shape) < 2:
            raise ValueError(f"{codes}; it has scales, so it must be {' or '.join(FP8_CODES)} [..., N, K], or U8")
        form = _fp8_format(scales.shape, codes.shape)
        if form is None or scales.dtype not in FP8_SCALES:
            raise ValueError(
                f"{scales}; for {list(codes.shape)} codes it must be {' or '.join(FP8_SCALES)}, with one scale for "
                f"each matrix, row, 128 of a row, or 128 x 128 block, which makes "
                f"{list(FORMATS['fp8_128x128'].scale_shape(codes.shape))}"
            )
        if self.fused and form in ("fp8_row", "fp8_1x128"):
            raise ValueError(f"{scales}; it is ambiguous, since '{codes.name}' may be stored with N or with K last")
        return Layer(form, codes, scales, codes.shape, input_scale=self._input_scale("input_scale", codes.shape))

    def _input_scale(self, name: str, shape: tuple[int, ...]) -> Stored | None:
        (other_name,) = {"input_scale", "input_global_scale"} - {name}
        if other := self._sibling(other_name):
            raise ValueError(f"{other}; it is ambiguous, since the producer of '{self.stem}' writes '{name}'")
        found = self._sibling(name)
        return found and _per_matrix(found, shape[:-2])

    def _part(self, suffix: str) -> Stored | None:
        return self.tensors.get(self.stem + suffix)

    def _sibling(self, name: str) -> Stored | None:
        return self.tensors.get(self.stem.removesuffix("weight") + name)

    def _required(self, suffix: str, purpose: str) -> Stored:
        if found := self._part(suffix):
            return found
        present = "; ".join(str(tensor) for name, tensor in self.tensors.items() if name.startswith(self.stem))
        raise ValueError(f"'{self.stem}{suffix}' is missing, and is needed for {purpose}: {present}")

    def _at_most_one(self, *suffixes: str) -> None:
        names = [f"'{tensor.name}'" for tensor in map(self._part, suffixes) if tensor]
        if len(names) > 1:
            raise ValueError(f"'{self.stem}' is ambiguous: expected one of {' and '.join(names)}")
