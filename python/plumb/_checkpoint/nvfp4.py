"""Three layouts of NVFP4 share ModelOpt's names, and for most sizes its shapes too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from plumb._base.formats import require_choice, round_up
from plumb._checkpoint.files import File
from plumb._checkpoint.parts import Parts
from plumb._checkpoint.schemes import Nvfp4Layout
from plumb._checkpoint.settings import Header


class Nvfp4Layouts:
    def __init__(self, layers: Iterable[Parts], given: Nvfp4Layout | None) -> None:
        if given is not None:
            require_choice("nvfp4_layout", given, get_args(Nvfp4Layout))
        self._given = given
        # A file is swizzled as a whole or not at all, so one layer that does not fill its tiles speaks for the rest.
        self._swizzled: dict[File, set[bool]] = defaultdict(set)
        for parts in layers:
            if (shown := _shows_swizzle(parts)) is not None:
                self._swizzled[parts["weight_scale"].file].add(shown)

    def of(self, parts: Parts, headers: Sequence[Header]) -> Nvfp4Layout:
        if "comfy_quant" in parts:
            return "comfyui"
        if not _has_shared_names(parts):
            return "modelopt"
        scales = parts["weight_scale"]
        swizzled = self._swizzled[scales.file]
        possible: set[Nvfp4Layout] = set()
        for header in headers:
            if header.by_modelopt:  # It writes the same header whether it swizzles, pads or only merges.
                possible |= {"modelopt", "modelopt_swizzled"}
            if header.comfy_layers is not None:
                possible |= {"comfyui"} if header.comfy_entry(parts.layer) else {"comfyui", "modelopt"}
        if not possible:
            possible = set(get_args(Nvfp4Layout)) if True in swizzled else {"modelopt"}
        if len(swizzled) == 1 or _shows_swizzle(parts) is False:
            tiles = swizzled == {True}
            possible = {layout for layout in possible if (layout != "modelopt") == tiles} or possible
        if len(possible) == 1:
            return possible.pop()
        if self._given in possible:
            return self._given
        raise ValueError(
            f"{scales}, and the file does not say whether its scales are swizzled, or which half of a byte comes "
            f"first. If you know, pass nvfp4_layout={' or '.join(map(repr, sorted(possible)))}"
        )


def _has_shared_names(parts: Parts) -> bool:
    return {"weight", "weight_scale", "weight_scale_2"} <= parts.keys()


def _shows_swizzle(parts: Parts) -> bool | None:
    if "comfy_quant" in parts or not _has_shared_names(parts):
        return None
    codes, scales = parts["weight"].shape, parts["weight_scale"].shape
    if len(codes) != 2 or len(scales) != 2:
        return None
    if scales[0] % 128 or scales[1] % 4:
        return False if scales[0] == codes[0] else None
    # More columns prove nothing, since ModelOpt can pad those of scales that it does not swizzle.
    return True if codes[0] != scales[0] == round_up(codes[0], 128) else None
