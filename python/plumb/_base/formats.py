"""The quantised formats: what a scale covers, and which types and shapes the parts of an operand may have."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal, NamedTuple

Format = Literal["fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4", "mxfp8", "int4"]
ScaleLayout = Literal["row_major", "128x4"]
Shape = tuple[int, ...]


class Blocks(NamedTuple):
    """A row of kFormats in plumb/core/format.hpp. Of its types, `quantize` writes the first."""

    code: int
    """The plumb_format."""
    data_types: tuple[str, ...]
    bits: int
    rows: int | None
    depth: int | None
    """With `rows`, the extent of the block that one scale covers. None is the whole matrix's."""
    scale_types: tuple[str, ...]
    may_have_global: bool
    may_be_tiled: bool
    partner: str | None
    """What a 16-bit operand beside it is quantised to, if anything."""

    @property
    def fp4(self) -> bool:
        return self.data_types == _E2M1

    @property
    def integer(self) -> bool:
        """INT4: its scales' shape gives the block, and it may have zero points."""
        return self.data_types == _U4

    @property
    def block_scaled(self) -> bool:
        """FP4 and MXFP8: a scale is a byte, and K is a whole number of blocks."""
        return self.scale_types in (_E4M3, _E8M0)

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def restarts(self) -> bool:
        """Whether groups can split K, and its blocks then start again with each."""
        return not self.block_scaled and self.depth is not None

    @property
    def needs_global(self) -> bool:
        """Whether its scales lack the range for real values, so that `quantize` adds a global one."""
        return self.scale_types == _E4M3

    @property
    def exponent_scales(self) -> bool:
        return self.scale_types == _E8M0

    def scale_shape(self, shape: Shape, layout: str = "row_major", groups: int | None = None) -> Shape:
        """For values of `shape`, whose blocks restart in each of `groups` parts of K."""
        rows = 1 if self.rows is None else round_up(shape[-2], self.rows) // self.rows
        if self.depth is None:
            cols = 1
        else:
            cols = round_up(shape[-1], self.depth) // self.depth if groups is None else shape[-1] // self.depth + groups
        return (*shape[:-2], *((round_up(rows, 128), round_up(cols, 4)) if layout == "128x4" else (rows, cols)))


_FP8 = ("float8_e4m3fn", "float8_e5m2", "uint8")
_E2M1 = ("uint8", "float4_e2m1fn_x2")
_U4 = ("uint8",)
_FLOATS = ("float32", "bfloat16")
_HALVES = ("bfloat16", "float16")
_E4M3 = ("float8_e4m3fn", "uint8")
_E8M0 = ("float8_e8m0fnu", "uint8")
# A copy, since importing plumb loads no library.
FORMATS = {
    "fp8_tensor": Blocks(1, _FP8, 8, None, None, _FLOATS, False, False, "fp8_row"),
    "fp8_row": Blocks(2, _FP8, 8, 1, None, _FLOATS, False, False, "fp8_row"),
    "fp8_1x128": Blocks(3, _FP8, 8, 1, 128, _FLOATS, False, False, "fp8_1x128"),
    "fp8_128x128": Blocks(4, _FP8, 8, 128, 128, _FLOATS, False, False, "fp8_1x128"),
    "nvfp4": Blocks(5, _E2M1, 4, 1, 16, _E4M3, True, True, None),
    "mxfp4": Blocks(6, _E2M1, 4, 1, 32, _E8M0, True, True, None),
    "mxfp8": Blocks(7, _FP8, 8, 1, 32, _E8M0, False, True, "mxfp8"),
    "int4": Blocks(8, _U4, 4, 1, None, _HALVES, False, False, None),
}
INT4_GROUPS = (32, 64, 128)
"""What an INT4 scale may cover of K, besides all of it."""
DEFAULT_ZERO_POINT = 8
LAYOUTS = ("row_major", "128x4")
VALUE_TYPES = ("bfloat16", "float16", "float32")


def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


def type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")


def require_type(name: str, dtype: Any, choices: tuple[str, ...], remark: str = "") -> None:
    if type_name(dtype) not in choices:
        raise TypeError(f"{name} is {type_name(dtype)}; it must be {' or '.join(choices)}{remark}")


def only_for(argument: str, takes_it: Callable[[Blocks], bool], format: str, remark: str = "") -> ValueError:
    formats = " and ".join(name for name, blocks in FORMATS.items() if takes_it(blocks))
    return ValueError(f"{argument} is for {formats}{remark}, not {format}")


def check_recipe(name: str, shape: Shape, format: str, layout: str, global_scale: Any, offs: Any) -> None:
    """Checks that the argument `name`, whose values have `shape`, can be held in this way."""
    blocks = FORMATS[format]
    require_choice("scale_layout", layout, LAYOUTS)
    if len(shape) < 2:
        raise ValueError(f"{name} has {len(shape)} dimensions; it must be [..., rows, K]")
    if blocks.depth and shape[-1] % blocks.depth and blocks.block_scaled:
        raise ValueError(f"{name} has K = {shape[-1]}; in {format} it must be a multiple of {blocks.depth}")
    if shape[-1] % blocks.per_byte:
        raise ValueError(f"{name} has K = {shape[-1]}; in {format} it must be even")
    if layout == "128x4" and not blocks.may_be_tiled:
        raise only_for("scale_layout '128x4'", lambda other: other.may_be_tiled, format)
    if global_scale is not None:
        if not blocks.may_have_global:
            raise only_for("global_scale", lambda other: other.may_have_global, format)
        require_type("global_scale", global_scale.dtype, ("float32",))
        given, halves = tuple(global_scale.shape), (*shape[:-2], 2)
        if given != halves and not _one_for_each_matrix(given, shape):
            each = f", or have shape {list(shape[:-2])}" if len(shape) > 2 else ""
            each += f"; {list(halves)} gives one to each half of the rows"
            raise ValueError(f"global_scale has shape {list(global_scale.shape)}; it must hold one element{each}")
    if offs is not None:
        require_type("offs", offs.dtype, ("int32", "int64"))
        if not blocks.restarts:
            raise only_for("offs", lambda other: other.restarts, format, ", whose blocks can restart")
        if len(shape) != 2 or offs.ndim != 1:
            raise ValueError(f"{name} has {len(shape)} dimensions and offs has {offs.ndim}; they must have 2 and 1")


def check_scales(format: str, data: Any, scales: Any, layout: str, offs: Any) -> None:
    groups = None if offs is None else offs.shape[0]
    blocks = FORMATS[format]
    if type_name(scales.dtype) in blocks.scale_types and _shape_fits(blocks, data, scales, layout, groups):
        return
    shape = value_shape(blocks, data)
    expected = str(list(blocks.scale_shape(shape, layout, groups)))
    if blocks.integer:
        sizes = group_sizes(shape[-1])[:-1]
        choices = [f"{[*shape[:-1], shape[-1] // size]} for groups of {size}" for size in sizes]
        expected = ", or ".join([*choices, f"{expected} for whole rows"])
    remark = _other_fits(data, scales)
    require_type("scales", scales.dtype, blocks.scale_types, f" in {format}, with shape {expected}{remark}")
    raise ValueError(
        f"scales has shape {list(scales.shape)}; for {format} data of shape {list(data.shape)} it must be "
        f"{expected}{remark}"
    )


def check_zero_points(format: str, scales: Any, zero_points: Any) -> None:
    if not FORMATS[format].integer:
        raise only_for("zero_points", lambda other: other.integer, format)
    require_type("zero_points", zero_points.dtype, ("uint8",), f", with the scales' shape, {list(scales.shape)}")
    if tuple(zero_points.shape) != tuple(scales.shape):
        raise ValueError(
            f"zero_points has shape {list(zero_points.shape)}; it must have the scales' shape, {list(scales.shape)}"
        )


def group_sizes(k: int) -> list[int]:
    """Those that an INT4 operand may have. The last is its whole row."""
    return [*(size for size in INT4_GROUPS if k % size == 0 and size < k), k]


def value_shape(blocks: Blocks, data: Any) -> Shape:
    shape = tuple(data.shape)
    return (*shape[:-1], shape[-1] * 2) if blocks.bits == 4 and shape else shape


def _one_for_each_matrix(given: Shape, shape: Shape) -> bool:
    return given == (*shape[:-2], 1, 1)[: max(len(given), len(shape) - 2)] or prod(given) == 1


def _shape_fits(blocks: Blocks, data: Any, scales: Any, layout: str, groups: int | None) -> bool:
    shape, given = value_shape(blocks, data), tuple(scales.shape)
    expected = blocks.scale_shape(shape, layout, groups)
    if layout == "128x4":
        return prod(given) == prod(expected)
    if blocks.integer:
        return given[:-1] == shape[:-1] and (
            given == expected or any(given[-1] * size == shape[-1] > 0 for size in INT4_GROUPS)
        )
    if blocks.rows is None:
        return _one_for_each_matrix(given, shape)
    return given == expected or (blocks.depth is None and given == expected[:-1])


def _other_fits(data: Any, scales: Any) -> str:
    fits = []
    for format, blocks in FORMATS.items():
        if type_name(data.dtype) in blocks.data_types and type_name(scales.dtype) in blocks.scale_types:
            if _shape_fits(blocks, data, scales, "row_major", None):
                fits.append(format)
            elif blocks.may_be_tiled and _shape_fits(blocks, data, scales, "128x4", None):
                fits.append(f"{format} with scale_layout='128x4'")
            elif scales.ndim > 1 and _shape_fits(blocks, data, scales.swapaxes(-1, -2), "row_major", None):
                fits.append(f"{format} if transposed")
    return f". These scales would fit {', or '.join(fits)}" if fits else ""
