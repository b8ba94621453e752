"""How each producer names and shapes a quantised weight. Everything here is decided from the files' headers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plumb._checkpoint_files import Stored
from plumb._formats import Format

FP8_CODES = ("F8_E4M3", "F8_E5M2")
FLOATS = ("F32", "BF16", "F16")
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


def find_layers(tensors: Mapping[str, Stored]) -> dict[str, Layer]:
    weights, gpt_oss = set(), set()
    for name, tensor in tensors.items():
        if part := WEIGHT_PART.fullmatch(name):
            weights.add(part[1] or part[2])
        elif name.endswith("weight") and tensor.dtype in (*FP8_CODES, "U8"):
            weights.add(name)
        elif (part := GPT_OSS_PART.fullmatch(name)) and tensor.dtype == "U8":
            gpt_oss.add(part[1])
    found = [(stem.removesuffix(".weight"), _Weight(tensors, stem).layer()) for stem in weights]
    found += [(stem[:-1], _Weight(tensors, stem).gpt_oss()) for stem in gpt_oss]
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
    """One value for all matrices or one for each, with any dimensions of 1 after that."""
    if tensor.dtype in FLOATS and (math.prod(tensor.shape) == 1 or _is_batch(tensor.shape, batch)):
        return tensor
    each = f", or one for each of {list(batch)}" if batch else ""
    raise ValueError(f"{tensor}; it must be one {' or '.join(FLOATS)} value{each}")


def _is_batch(shape: tuple[int, ...], batch: Sequence[int]) -> bool:
    return shape[: len(batch)] == tuple(batch) and math.prod(shape[len(batch) :]) == 1


class _Weight:
    """The tensors whose names start with `stem`, such as `model.layers.0.mlp.up_proj.weight`."""

    def __init__(self, tensors: Mapping[str, Stored], stem: str) -> None:
        self.tensors, self.stem = tensors, stem

    def layer(self) -> Layer:
        for tensor in (self._sibling("pre_quant_scale"), self._part("_g_idx")):
            if tensor:
                raise ValueError(f"{tensor}; it rescales or reorders the channels of '{self.stem}', which Plumb cannot")
        self._at_most_one("", "_packed")
        self._at_most_one("_scale", "_scale_inv")
        self._at_most_one("_scale_2", "_global_scale", "_scale_inv")
        if self._part("_packed") or self._part("_global_scale"):
            return self._compressed_tensors()
        codes = self._required("", "the codes")
        if codes.dtype == "U8" or self._part("_scale_2"):
            return self._nvfp4(codes, "ModelOpt's NVFP4", "_scale_2", "input_scale", divides=False)
        return self._fp8(codes)

    def gpt_oss(self) -> Layer:
        codes, scales = (self._required(part, "gpt-oss's MXFP4") for part in ("blocks", "scales"))
        if codes.dtype != "U8" or len(codes.shape) < 3 or codes.shape[-1] != 16:
            raise ValueError(f"{codes}; gpt-oss's MXFP4 codes must be U8 [..., N, K / 32, 16]")
        _check(scales, "its MXFP4 scales", ("U8", "F8_E8M0"), codes.shape[:-1])
        return Layer("mxfp4", codes, scales, (*codes.shape[:-2], 32 * codes.shape[-2]))

    def _compressed_tensors(self) -> Layer:
        codes, scales = (self._required(part, "compressed-tensors' FP4") for part in ("_packed", "_scale"))
        if scales.dtype == "F8_E4M3" or self._part("_global_scale"):
            return self._nvfp4(codes, "compressed-tensors' NVFP4", "_global_scale", "input_global_scale", divides=True)
        if other := self._part("_scale_2"):
            raise ValueError(f"{other}; MXFP4, which '{scales.name}' implies, has no global scale")
        *outer, k = shape = self._fp4_shape(codes, 32)
        return Layer("mxfp4", codes, _check(scales, "MXFP4 scales", ("U8", "F8_E8M0"), (*outer, k // 32)), shape)

    def _nvfp4(self, codes: Stored, scheme: str, global_part: str, input_name: str, divides: bool) -> Layer:
        *outer, k = shape = self._fp4_shape(codes, 16)
        scales = _check(self._required("_scale", scheme), "NVFP4 scales", ("F8_E4M3",), (*outer, k // 16))
        global_scale = _per_matrix(self._required(global_part, scheme), shape[:-2])
        return Layer("nvfp4", codes, scales, shape, global_scale, self._input_scale(input_name, shape), divides)

    def _fp8(self, codes: Stored) -> Layer:
        if codes.dtype not in FP8_CODES or len(codes.shape) < 2:
            raise ValueError(f"{codes}; it has scales, so it must be {' or '.join(FP8_CODES)} [..., N, K], or U8")
        *batch, n, k = codes.shape
        blocks = (*batch, -(-n // 128), -(-k // 128))
        input_scale = self._input_scale("input_scale", codes.shape)
        scales = self._part("_scale") or self._required("_scale_inv", "FP8")
        form: Format = "fp8_128x128"
        if scales.name.endswith("_scale") and scales.dtype in FLOATS and scales.shape != blocks:
            if _is_batch(scales.shape, batch):
                form = "fp8_tensor"
            elif _is_batch(scales.shape, (*batch, n)):
                form = "fp8_row"
        if form == "fp8_128x128":
            _check(scales, f"the 128 x 128 block scales of {list(codes.shape)} codes", FLOATS, blocks)
        return Layer(form, codes, scales, codes.shape, input_scale=input_scale)

    @staticmethod
    def _fp4_shape(codes: Stored, block: int) -> tuple[int, ...]:
        if codes.dtype != "U8" or len(codes.shape) < 2 or 2 * codes.shape[-1] % block:
            raise ValueError(f"{codes}; FP4 codes must be U8 [..., N, K / 2], with K a multiple of {block}")
        return (*codes.shape[:-1], 2 * codes.shape[-1])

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
