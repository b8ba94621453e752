"""INT4 weights as GPTQ, AWQ and compressed-tensors store them: eight codes to an int32, the first in the lowest bits.

                    codes           scales      zero points
GPTQ                [K / 8, N]      [G, N]      [G, N / 8], less one in its first format
AWQ                 [K, N / 8]      [G, N]      [G, N / 8]; in both, the even columns of eight come first
compressed-tensors  [N, K / 8]      [N, G]      [N / 8, G], or signed bytes [N, G], or none
"""

from collections.abc import Iterable, Sequence
from typing import Any

from plumb._base.formats import DEFAULT_ZERO_POINT, Shape, group_sizes
from plumb._checkpoint.claims import Block, Claim
from plumb._checkpoint.parts import Parts
from plumb._checkpoint.schemes import Scheme

_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
_ONES = 0x11111111


def value_shape(parts: Parts, scheme: Scheme) -> Shape:
    codes, scales = parts[scheme.codes.name], parts[scheme.scales.name]
    if len(codes.shape) < 2 or (len(codes.shape) > 2 and scheme.packing != "compressed-tensors"):
        raise ValueError(f"{codes}; in {scheme.name} it must be a matrix")
    *batch, rows, cols = codes.shape
    if scheme.packing == "gptq":
        return cols, 8 * rows
    if scheme.packing == "awq":
        if scales.shape[1:] != (8 * cols,):
            raise ValueError(
                f"{codes}, and {scales}; GPTQ's and AWQ's are read with 4 bits, as [K / 8, N] or [K, N / 8]"
            )
        return 8 * cols, rows
    stated = parts["weight_shape"].read().flatten().tolist()[-1:] if "weight_shape" in parts else []
    k = stated[0] if stated else 8 * cols
    if _words(k) != cols or k % 2:
        raise ValueError(f"{codes}, for K = {k}; Plumb reads integers of 4 bits, and an even K")
    return *batch, rows, k


def stored_block(parts: Parts, scheme: Scheme, shape: Shape, claims: Iterable[Sequence[Claim]]) -> Block:
    """Without a setting, the groups are taken to divide K."""
    scales, k = parts[scheme.scales.name], shape[-1]
    given = scales.shape if scheme.packing == "compressed-tensors" else scales.shape[::-1]
    if given[:-1] != shape[:-1] or given[-1] < 1:
        raise ValueError(
            f"{scales}; for {list(shape)} values of {scheme.name} each of the {shape[-2]} rows needs scales"
        )
    size = None if k % given[-1] else k // given[-1]
    for alternatives in claims:
        stated = [claim.block[1] or k for claim in alternatives if claim.block]
        if len(stated) == len(alternatives):
            size = next((min(one, k) for one in stated if -(-k // one) == given[-1]), None)
            if size is None:
                raise ValueError(f"{scales}, for K = {k}; {alternatives[0].source} gives it groups of {stated[0]}")
    if not size:
        raise ValueError(f"{scales}; nothing shows how K = {k} is cut into {given[-1]} groups")
    if not held_group(k, [size]):
        raise ValueError(f"{scales}, with groups of {size} for K = {k}; Plumb needs both to be multiples of 32")
    _check_order(parts, scheme, k, size)
    return 1, size


def held_group(k: int, stored: Iterable[int | None]) -> int | None:
    """The largest of Plumb's groups that lies within all of these."""
    sizes = [size or k for size in stored]
    return max((own for own in group_sizes(k) if all(size % own == 0 for size in sizes)), default=None)


def _check_order(parts: Parts, scheme: Scheme, k: int, size: int) -> None:
    import torch

    if not (stored := parts.get(scheme.group_index or "")):
        return
    index = stored.read().long()
    unused = scheme.packing == "compressed-tensors" and bool((index == -1).all())
    if not unused and not index.equal(torch.arange(k) // size):
        raise ValueError(
            f"{stored}, and it is not k // {size}; g_idx is a reordering of the input channels (desc_act, or actorder "
            "'group'), which Plumb does not apply"
        )


def zero_offset(parts: Parts, scheme: Scheme, claims: Iterable[Sequence[Claim]]) -> int:
    if scheme.packing != "gptq":
        return 0
    stated = {claim.zero_offset for alternatives in claims for claim in alternatives} - {None}
    if not stated:  # Those of a symmetric weight are all 8.
        words = parts["qzeros"].read().long() % 2**32
        stated = {offset for offset in (0, 1) if (words == (DEFAULT_ZERO_POINT - offset) * _ONES).all()}
    if len(stated) != 1:
        raise ValueError(
            f"{parts['qzeros']}; no one checkpoint_format says whether these zero points are stored less one. Keep the "
            "model's config.json beside it"
        )
    return stated.pop() or 0


def read_codes(parts: Parts, scheme: Scheme, shape: Shape, device: Any) -> Any:
    import torch

    words = parts[scheme.codes.name].read().to(device)
    if scheme.packing == "awq":
        codes = _nibbles(words, scheme)
        return (codes[::2] | codes[1::2] << 4).T.contiguous()
    words = words.T if scheme.packing == "gptq" else words
    return words.flatten().view(torch.uint8).view(*shape[:-1], -1)[..., : shape[-1] // 2].contiguous()


def read_scales(parts: Parts, scheme: Scheme) -> Any:
    import torch

    stored = parts[scheme.scales.name]
    scales = stored.read() if scheme.packing == "compressed-tensors" else stored.read().T
    if not scales.isfinite().all():
        raise ValueError(f"{stored}, and {int((~scales.isfinite()).sum())} of its scales are NaN or infinite")
    for dtype in (torch.bfloat16, torch.float16):
        if scales.dtype == dtype or (scales.dtype == torch.float32 and scales.to(dtype).float().equal(scales)):
            return scales.to(dtype).contiguous()
    raise ValueError(f"{stored}; INT4's scales are BF16 or FP16, and neither holds these")


def read_zero_points(parts: Parts, scheme: Scheme, shape: Shape, offset: int) -> Any:
    """Of the scales' `shape`. None if all are 8, which spares the kernels reading them."""
    import torch

    if not (stored := parts.get(scheme.zero_points or "")):
        return None
    *batch, rows, groups = shape
    packs_rows = scheme.packing == "compressed-tensors"
    packed = (*batch, _words(rows), groups) if packs_rows else (groups, _words(rows))
    if packs_rows and stored.dtype == "I8" and stored.shape == shape:
        signed = stored.read()
        if (signed < -DEFAULT_ZERO_POINT).any():
            raise ValueError(f"{stored} and holds {int(signed.min())}; a zero point of INT4 is at least -8")
        zero_points = (signed.short() + DEFAULT_ZERO_POINT).to(torch.uint8)
    elif stored.dtype == "I32" and stored.shape == packed:
        # GPTQModel takes the ones from the whole word, so a zero point of 0 has borrowed from its neighbour.
        words = stored.read() + offset * _ONES
        zero_points = _nibbles(words.mT if packs_rows else words, scheme)[..., :rows].mT
    else:
        raise ValueError(f"{stored}; for {rows} rows of {scheme.name}, with 4 bits, it must be I32 {list(packed)}")
    return None if (zero_points == DEFAULT_ZERO_POINT).all() else zero_points.contiguous()


def _nibbles(words: Any, scheme: Scheme) -> Any:
    """Each int32 becomes eight bytes, in the order of their values."""
    import torch

    pairs = words.flatten().view(torch.uint8).view(*words.shape, 4)
    eights = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    return (eights[..., _AWQ_PLACES] if scheme.packing == "awq" else eights).flatten(-2)


def _words(codes: int) -> int:
    return -(-codes // 8)
