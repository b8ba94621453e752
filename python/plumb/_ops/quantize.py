"""Makes quantised operands, laid out as the kernels read them fastest."""

from math import prod
from numbers import Integral
from typing import Any, Literal, NamedTuple

from plumb._base.formats import (
    FORMATS,
    INT4_GROUPS,
    VALUE_TYPES,
    Format,
    ScaleLayout,
    Shape,
    check_recipe,
    group_sizes,
    only_for,
    require_choice,
    require_type,
    round_up,
    type_name,
)
from plumb._base.framework import Framework, framework_of
from plumb._base.native import load_function
from plumb._base.quantized import Quantized, as_global_scale, assemble, own_offsets, require_beside

_ROUNDINGS = ("ceil", "floor", "even")
_FP8_TYPES = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
_PITCH_BYTES = 16
_USUAL_GROUP, _WHOLE_ROW = 128, -1


class Recipe(NamedTuple):
    """The checked arguments of `quantize`."""

    format: str
    data_type: str = "float8_e4m3fn"
    offs: Any = None
    global_scale: Any = None
    rounding: str = "ceil"
    layout: str = "row_major"
    group_size: int | None = None
    """For INT4, unless a scale covers a whole row."""
    scale_type: str | None = None
    """By default the format's first."""


def quantize(
    x: Any,
    format: Format,
    *,
    group_size: int | None = None,
    dtype: Any = None,
    offs: Any = None,
    global_scale: Any = None,
    rounding: Literal["ceil", "floor", "even"] = "ceil",
    scale_layout: ScaleLayout = "row_major",
) -> Quantized:
    """Quantises BF16, FP16 or FP32 matrices `[..., rows, K]` along K, on the current stream of their device.

    Args:
        x: Has any strides, so `quantize(x.mT, ...)` transposes as it goes.
        format: As in `Quantized`.
        group_size: For INT4, which is quantised without zero points: 32, 64 or 128, which is the default. K or -1
            gives each row one scale.
        dtype: 8-bit codes: E4M3, which is the default, or E5M2. The framework's type, or "e4m3" or "e5m2". For INT4
            it is the scales' type: BF16, or FP16, which is the default for an FP16 `x`.
        offs: For a `grouped_mm` that splits K, the same `offs`: blocks of 128 then restart with each group. The
            result has a copy.
        global_scale: For NVFP4: a number, or FP32 with one element or one for each matrix. By default each matrix
            gets its largest magnitude over 2688.
        rounding: How MXFP4 and MXFP8 pick a scale: "ceil" never clips, "floor" is the OCP rule, and "even" lies
            between.
        scale_layout: "128x4" for FP4's or MXFP8's scales in Blackwell's padded tiles.
    """
    require_choice("format", format, tuple(FORMATS))
    require_choice("rounding", rounding, _ROUNDINGS)
    framework = framework_of(type(x), "x")
    require_type("x", x.dtype, VALUE_TYPES)
    if global_scale is not None or offs is not None:
        global_scale = as_global_scale(framework, x, global_scale)
        require_beside(framework, "x", x, global_scale=global_scale, offs=offs)
    if global_scale is not None and not FORMATS[format].needs_global:
        raise only_for("global_scale", lambda blocks: blocks.needs_global, format)
    if rounding != "ceil" and not FORMATS[format].exponent_scales:
        raise only_for("rounding", lambda blocks: blocks.exponent_scales, format)
    check_recipe("x", x.shape, format, scale_layout, global_scale, offs)
    offs = own_offsets(framework, offs)
    if FORMATS[format].integer:
        size, scale_type = _group_size(x.shape[-1], group_size), _scale_type(framework, x, dtype)
        recipe = Recipe(format, FORMATS[format].data_types[0], group_size=size, scale_type=scale_type)
    elif group_size is not None:
        raise only_for("group_size", lambda blocks: blocks.integer, format)
    else:
        recipe = Recipe(format, _data_type(framework, format, dtype), offs, global_scale, rounding, scale_layout)
    return framework.quantize(x, recipe, run_quantize)  # type: ignore[no-any-return]


def pack(w: Quantized) -> Quantized:
    """Copies an operand into the form that the kernels read without a staging pass. Its values stay the same.

    How the result lies in memory is private and may change, so store the original.
    """
    if not isinstance(w, Quantized):
        raise TypeError(f"w is a {type(w).__name__}; it must be a plumb.Quantized")
    if w.transposed:
        return pack(w.mT).mT
    framework, blocks = framework_of(type(w.data)), FORMATS[w.format]
    recipe = Recipe(w.format, type_name(w.data.dtype), w.offs, w.global_scale)
    if blocks.integer:
        recipe = recipe._replace(group_size=w.group_size, scale_type=type_name(w.scales.dtype))
    packed = allocate(framework, w.data, w.shape, recipe)
    byte = framework.named_dtype("uint8")
    packed.data.view(byte)[...] = w.data.view(byte)
    if blocks.block_scaled:
        scales = w.scales.view(packed.scales.dtype) if w.scales.dtype == byte else w.scales
        scales = _untiled(framework, scales, w) if w.scale_layout == "128x4" else scales
    else:
        scales = w.scales.reshape(() if prod(w.scales.shape) == 1 else packed.scales.shape)
    packed.scales[...] = scales
    if w.zero_points is not None:
        packed.zero_points = framework.empty(w.data, tuple(w.scales.shape), byte)
        packed.zero_points[...] = w.zero_points
    framework.keep_for_graph(packed, w, scales)
    packed.global_scale = w.global_scale
    return packed


def allocate(framework: Framework, like: Any, shape: Shape, recipe: Recipe) -> Quantized:
    """An operand with nothing written to it yet."""
    blocks = FORMATS[recipe.format]

    def empty(extents: Shape, dtype: str) -> Any:
        return framework.empty(like, extents, framework.named_dtype(dtype))

    def pitched(extents: Shape, dtype: str) -> Any:
        if extents[-1] % _PITCH_BYTES == 0:
            return empty(extents, dtype)
        return empty((*extents[:-1], round_up(extents[-1], _PITCH_BYTES)), dtype)[..., : extents[-1]]

    data = pitched((*shape[:-1], shape[-1] * blocks.bits // 8), recipe.data_type)
    extents = blocks.scale_shape(shape, recipe.layout, None if recipe.offs is None else recipe.offs.shape[0])
    if recipe.scale_type is not None:
        scales = empty((*shape[:-1], shape[-1] // recipe.group_size if recipe.group_size else 1), recipe.scale_type)
    elif blocks.depth and blocks.rows == 1 and not blocks.block_scaled:
        # Rows are contiguous, across the batch too, so that it can fold into them.
        scales = empty((extents[-1], prod(extents[:-1])), blocks.scale_types[0]).T
        scales = scales if len(extents) == 2 else scales.reshape(extents)
    else:
        scales = (pitched if blocks.block_scaled and recipe.layout == "row_major" else empty)(
            extents, blocks.scale_types[0]
        )
    global_scale = recipe.global_scale
    if global_scale is None and blocks.needs_global:
        global_scale = empty(tuple(shape[:-2]), "float32")
    return assemble(recipe.format, recipe.layout, False, data, scales, global_scale, recipe.offs)


def run_quantize(framework: Framework, x: Any, recipe: Recipe) -> Quantized:
    shape = x.shape
    result = allocate(framework, x, shape, recipe)
    if result.global_scale is not recipe.global_scale and 0 in shape:  # The library would leave it unwritten.
        framework.fill(result.global_scale, 1)
    if recipe.scale_type is not None and shape[-1] == 0:
        framework.clear(result.scales)
    options = (_ROUNDINGS.index(recipe.rounding), recipe.global_scale is not None)
    framework.launch(
        load_function("quantize"), ("the result", "workspace", "x"), (result, None, x), options, None, False
    )
    return result


def _group_size(k: int, given: Any) -> int | None:
    size = _USUAL_GROUP if given is None else given
    if not isinstance(size, Integral) or isinstance(size, bool):
        raise TypeError(f"group_size is {given!r}; it must be an integer")
    if size in (k, _WHOLE_ROW) or (k == 0 and size in INT4_GROUPS):
        return None
    if size not in group_sizes(k):
        choices = "".join(f"{choice}, " for choice in group_sizes(k)[:-1])
        raise ValueError(f"group_size is {size}; for K = {k} it must be {choices}{k} or -1, which are the whole row")
    return int(size)


def _scale_type(framework: Framework, x: Any, dtype: Any) -> str:
    if dtype is None:
        return "float16" if type_name(x.dtype) == "float16" else "bfloat16"
    dtype = framework.checked_dtype("dtype", dtype)
    require_type("dtype", dtype, FORMATS["int4"].scale_types, ", the type of int4's scales")
    return type_name(dtype)


def _data_type(framework: Framework, format: str, dtype: Any) -> str:
    if dtype is None:
        return FORMATS[format].data_types[0]
    if FORMATS[format].fp4:
        raise ValueError(f"dtype is for the FP8 formats and int4, not {format}")
    if isinstance(dtype, str) and dtype in _FP8_TYPES:
        return _FP8_TYPES[dtype]
    name = type_name(framework.as_dtype(dtype))
    if name not in _FP8_TYPES.values():
        raise TypeError(f"dtype is {dtype!r}; it must be 'e4m3' or 'e5m2', or the type float8_e4m3fn or float8_e5m2")
    return name


def _untiled(framework: Framework, tiles: Any, w: Quantized) -> Any:
    blocks = FORMATS[w.format]
    *batch, rows, cols = blocks.scale_shape(w.shape, "128x4")
    tiles = tiles.reshape(*batch, rows // 128, cols // 4, 32, 4, 4)
    framework.keep_for_graph(tiles)
    padded = tiles.swapaxes(-4, -2).reshape(*batch, rows, cols)
    rows, cols = blocks.scale_shape(w.shape)[-2:]
    return padded[..., :rows, :cols]
