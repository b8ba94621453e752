"""The quantised formats: what a scale covers, and which types and shapes the parts of an operand may have."""

from math import prod
from typing import Any, Literal, NamedTuple

Format = Literal["fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4"]
ScaleLayout = Literal["row_major", "128x4"]
Shape = tuple[int, ...]


class Blocks(NamedTuple):
    """A format. Of its types, `quantize` writes the first."""

    code: int
    """The plumb_format."""
    rows: int | None
    depth: int | None
    """With `rows`, the extent of the block that one scale covers. None is the whole matrix's."""
    per_byte: int
    data_types: tuple[str, ...]
    scale_types: tuple[str, ...]

    @property
    def fp4(self) -> bool:
        return self.per_byte == 2

    def scale_shape(self, shape: Shape, layout: str = "row_major", groups: int | None = None) -> Shape:
        """For values of `shape`, whose blocks restart in each of `groups` parts of K."""
        rows = 1 if self.rows is None else round_up(shape[-2], self.rows) // self.rows
        if self.depth is None:
            cols = 1
        else:
            cols = round_up(shape[-1], self.depth) // self.depth if groups is None else shape[-1] // self.depth + groups
        return (*shape[:-2], *((round_up(rows, 128), round_up(cols, 4)) if layout == "128x4" else (rows, cols)))


_FP8 = (1, ("float8_e4m3fn", "float8_e5m2", "uint8"), ("float32", "bfloat16"))
_FP4 = (2, ("uint8", "float4_e2m1fn_x2"))
FORMATS = {
    "fp8_tensor": Blocks(1, None, None, *_FP8),
    "fp8_row": Blocks(2, 1, None, *_FP8),
    "fp8_1x128": Blocks(3, 1, 128, *_FP8),
    "fp8_128x128": Blocks(4, 128, 128, *_FP8),
    "nvfp4": Blocks(5, 1, 16, *_FP4, ("float8_e4m3fn", "uint8")),
    "mxfp4": Blocks(6, 1, 32, *_FP4, ("float8_e8m0fnu", "uint8")),
}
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


def check_recipe(name: str, shape: Shape, format: str, layout: str, global_scale: Any, offs: Any) -> None:
    """Checks that the argument `name`, whose values have `shape`, can be held in this way."""
    blocks = FORMATS[format]
    require_choice("scale_layout", layout, LAYOUTS)
    if len(shape) < 2:
        raise ValueError(f"{name} has {len(shape)} dimensions; it must be [..., rows, K]")
    if blocks.fp4 and blocks.depth and shape[-1] % blocks.depth:
        raise ValueError(f"{name} has K = {shape[-1]}; in {format} it must be a multiple of {blocks.depth}")
    if not blocks.fp4 and (layout == "128x4" or global_scale is not None):
        given = "scale_layout '128x4'" if global_scale is None else "global_scale"
        raise ValueError(f"{given} is for nvfp4 and mxfp4, not {format}")
    if global_scale is not None:
        require_type("global_scale", global_scale.dtype, ("float32",))
        if not _one_for_each_matrix(tuple(global_scale.shape), shape):
            each = f", or have shape {list(shape[:-2])}" if len(shape) > 2 else ""
            raise ValueError(f"global_scale has shape {list(global_scale.shape)}; it must hold one element{each}")
    if offs is not None:
        require_type("offs", offs.dtype, ("int32", "int64"))
        if blocks.depth != 128:
            raise ValueError(f"offs is for fp8_1x128 and fp8_128x128, whose blocks can restart, not {format}")
        if len(shape) != 2 or offs.ndim != 1:
            raise ValueError(f"{name} has {len(shape)} dimensions and offs has {offs.ndim}; they must have 2 and 1")


def check_scales(format: str, data: Any, scales: Any, layout: str, offs: Any) -> None:
    groups = None if offs is None else offs.shape[0]
    blocks = FORMATS[format]
    if type_name(scales.dtype) in blocks.scale_types and _shape_fits(blocks, data, scales, layout, groups):
        return
    expected = list(blocks.scale_shape(value_shape(blocks, data), layout, groups))
    remark = _other_fits(data, scales)
    require_type("scales", scales.dtype, blocks.scale_types, f" in {format}, with shape {expected}{remark}")
    raise ValueError(
        f"scales has shape {list(scales.shape)}; for {format} data of shape {list(data.shape)} it must be "
        f"{expected}{remark}"
    )


def value_shape(blocks: Blocks, data: Any) -> Shape:
    shape = tuple(data.shape)
    return (*shape[:-1], shape[-1] * 2) if blocks.fp4 and shape else shape


def _one_for_each_matrix(given: Shape, shape: Shape) -> bool:
    return given == (*shape[:-2], 1, 1)[: max(len(given), len(shape) - 2)] or prod(given) == 1


def _shape_fits(blocks: Blocks, data: Any, scales: Any, layout: str, groups: int | None) -> bool:
    shape, given = value_shape(blocks, data), tuple(scales.shape)
    expected = blocks.scale_shape(shape, layout, groups)
    if layout == "128x4":
        return prod(given) == prod(expected)
    if blocks.rows is None:
        return _one_for_each_matrix(given, shape)
    return given == expected or (blocks.depth is None and given == expected[:-1])


def _other_fits(data: Any, scales: Any) -> str:
    fits = []
    for format, blocks in FORMATS.items():
        if type_name(data.dtype) in blocks.data_types and type_name(scales.dtype) in blocks.scale_types:
            if _shape_fits(blocks, data, scales, "row_major", None):
                fits.append(format)
            elif blocks.fp4 and _shape_fits(blocks, data, scales, "128x4", None):
                fits.append(f"{format} with scale_layout='128x4'")
            elif scales.ndim > 1 and _shape_fits(blocks, data, scales.swapaxes(-1, -2), "row_major", None):
                fits.append(f"{format} if transposed")
    return f". These scales would fit {', or '.join(fits)}" if fits else ""
