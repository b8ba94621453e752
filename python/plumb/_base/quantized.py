"""The quantised operand."""

from collections.abc import Iterator
from math import prod
from numbers import Real
from operator import index
from typing import Any

from plumb._base.formats import (
    FORMATS,
    LAYOUTS,
    VALUE_TYPES,
    Format,
    ScaleLayout,
    check_recipe,
    check_scales,
    check_zero_points,
    require_choice,
    require_type,
    type_name,
    value_shape,
)
from plumb._base.framework import Framework, framework_of
from plumb._base.native import load_function
from plumb._base.options import as_float

_LEAST_FP32, _LARGEST_FP32 = 2.0**-149, 2.0**128 - 2.0**104


class Quantized:
    """Matrices `[..., rows, K]` whose values are `data * scales * global_scale`, with blocks of scales along K.

    INT4's are `(data - zero_points) * scales`, and it is written `Quantized("int4", data, scales, zero_points)`.
    The arrays but `offs` are kept as given, with any strides. uint8 may stand for E4M3 and E8M0.

    Args:
        format: What one scale covers. In "fp8_tensor" a matrix, in "fp8_row" a row, and in "fp8_1x128" and
            "fp8_128x128" a block of that many rows by K. In "nvfp4" 16 values of a row, and in "mxfp4" and
            "mxfp8" 32. In "int4" 32, 64 or 128, or the whole row, as the scales' shape tells.
        data: `[..., rows, K]` of E4M3 or E5M2; or, for 4 bits, uint8 `[..., rows, K / 2]`, low half first.
        scales: `[..., blocks of rows, blocks of K]`. FP32 or BF16 for FP8, BF16 or FP16 for INT4, E4M3 for NVFP4,
            and otherwise E8M0.
        global_scale: For FP4: a number, or FP32 with one element, one for each matrix, or `[..., 2]`, one for
            each half of a matrix's rows. It multiplies.
        zero_points: For INT4: uint8 of the scales' shape. Without them each is 8.
        scale_layout: "128x4" for FP4's or MXFP8's scales in Blackwell's padded tiles.
        offs: The ends of the groups of K with which the blocks restart, as in `quantize`. They are copied.
    """

    __module__ = "plumb"  # Pickles hold this name, so it is the public one.

    format: Format
    data: Any
    scales: Any
    global_scale: Any
    zero_points: Any = None
    scale_layout: ScaleLayout
    offs: Any
    transposed: bool
    """Whether the operand is `[..., K, rows]`. `data` and `scales` are never transposed."""

    def __init__(
        self,
        format: Format,
        data: Any,
        scales: Any,
        global_scale: Any = None,
        *,
        zero_points: Any = None,
        scale_layout: ScaleLayout = "row_major",
        offs: Any = None,
    ) -> None:
        require_choice("format", format, tuple(FORMATS))
        framework = framework_of(type(data), "data")
        if FORMATS[format].integer and zero_points is None and _may_be_zero_points(global_scale):
            global_scale, zero_points = None, global_scale
        global_scale = as_global_scale(framework, data, global_scale)
        framework.checked("scales", scales, "data")
        require_beside(
            framework, "data", data, scales=scales, global_scale=global_scale, zero_points=zero_points, offs=offs
        )
        require_type("data", data.dtype, FORMATS[format].data_types, f" in {format}")
        check_recipe("data", value_shape(FORMATS[format], data), format, scale_layout, global_scale, offs)
        check_scales(format, data, scales, scale_layout, offs)
        if zero_points is not None:
            check_zero_points(format, scales, zero_points)
        for value in () if global_scale is None else framework.host_values(global_scale):
            _check_global_scale(value)
        modifier = global_scale if zero_points is None else zero_points
        _fill(self, format, scale_layout, False, data, scales, modifier, own_offsets(framework, offs))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the values."""
        shape = value_shape(FORMATS[self.format], self.data)
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    @property
    def group_size(self) -> int | None:
        """What an INT4 scale covers of K. None in the other formats."""
        return 2 * self.data.shape[-1] // self.scales.shape[-1] if FORMATS[self.format].integer else None

    @property
    def device(self) -> Any:
        return self.data.device

    @property
    def mT(self) -> "Quantized":  # noqa: N802
        """The same memory, with the last two dimensions swapped."""
        return assemble(self.format, self.scale_layout, not self.transposed, *parts_of(self))

    def dequantize(self, dtype: Any = None) -> Any:
        """The values, as a new array of BF16 (the default), FP16 or FP32."""
        framework = framework_of(type(self.data))
        dtype = framework.named_dtype("bfloat16") if dtype is None else framework.checked_dtype("dtype", dtype)
        require_type("dtype", dtype, VALUE_TYPES)
        if self.transposed:
            return self.mT.dequantize(dtype).swapaxes(-1, -2)
        return framework.dequantize(self, dtype, run_dequantize)

    def to(self, device: Any) -> "Quantized":
        """The operand on another device. For torch tensors."""
        if not hasattr(self.data, "to"):
            raise TypeError("only a Quantized of torch tensors has to(); build another from the moved arrays")
        if framework_of(type(self.data)).as_dtype(device) is not None:
            raise TypeError(f"device is {device}; to() only moves a Quantized, and dequantize() gives another type")
        moved = [None if part is None else part.to(device=device) for part in parts_of(self)]
        return assemble(self.format, self.scale_layout, self.transposed, *moved)

    def __getitem__(self, which: int | slice) -> "Quantized":
        """One or some of the matrices, by their first batch dimension."""
        if self.ndim == 2:
            raise IndexError("a Quantized can be indexed only in its batch dimensions, and this one has none")
        try:
            which = which if isinstance(which, slice) else index(which)
        except TypeError:
            raise TypeError(f"the index is {which!r}; a Quantized takes one integer or one slice") from None
        blocks, scales = FORMATS[self.format], self.scales
        if self.scale_layout == "128x4":
            scales = scales.reshape(blocks.scale_shape(value_shape(blocks, self.data), "128x4"))

        def per_matrix(part: Any) -> Any:
            return part if part is None or prod(part.shape) == 1 else part[which, ...]

        scales = per_matrix(scales) if blocks.rows is None else scales[which]
        modifier = per_matrix(self.global_scale) if self.zero_points is None else self.zero_points[which]
        return assemble(self.format, self.scale_layout, self.transposed, self.data[which], scales, modifier)

    def __iter__(self) -> Iterator["Quantized"]:
        if self.ndim == 2:
            raise TypeError("a Quantized can be iterated only over a batch dimension, and this one has none")
        return iter([self[which] for which in range(self.shape[0])])

    def __repr__(self) -> str:
        return f"Quantized({self.format!r}, shape={self.shape}{', transposed' if self.transposed else ''})"

    def __tvm_ffi_value__(self) -> tuple[Any, ...]:
        """The form in which the shim reads it."""
        layout = LAYOUTS.index(self.scale_layout)
        return (
            self.data,
            self.scales,
            self.global_scale,
            self.offs,
            self.zero_points,
            FORMATS[self.format].code,
            layout,
            self.transposed,
        )


def _fill(
    self: Quantized, format: Any, layout: Any, transposed: bool, data: Any, scales: Any, modifier: Any, offs: Any
) -> Quantized:
    self.format = format
    self.scale_layout = layout
    self.transposed = transposed
    self.data = data
    self.scales = scales
    self.global_scale, self.zero_points = (None, modifier) if format == "int4" else (modifier, None)
    self.offs = offs
    return self


def assemble(
    format: str, layout: str, transposed: bool, data: Any, scales: Any, modifier: Any = None, offs: Any = None
) -> Quantized:
    """From parts that are known to fit."""
    return _fill(object.__new__(Quantized), format, layout, transposed, data, scales, modifier, offs)


def modifier_of(operand: Quantized) -> Any:
    """Its global scale or its zero points, or None. No format has both, so flat forms give them one place."""
    return operand.global_scale if operand.zero_points is None else operand.zero_points


def _may_be_zero_points(fourth: Any) -> bool:
    return getattr(fourth, "ndim", 0) > 1 or type_name(getattr(fourth, "dtype", None)) == "uint8"


def parts_of(operand: Any) -> tuple[Any, ...]:
    """An operand's arrays, some of which may be None."""
    if isinstance(operand, Quantized):
        return (operand.data, operand.scales, modifier_of(operand), operand.offs)
    return (operand,)


def storage_of(operand: Any) -> Any:
    """An array that shows the operand's framework and device."""
    return operand.data if isinstance(operand, Quantized) else operand


def as_global_scale(framework: Framework, like: Any, value: Any) -> Any:
    if not isinstance(value, (float, int, Real)):
        return value
    _check_global_scale(as_float("global_scale", value))
    array = framework.empty(like, (), framework.named_dtype("float32"))
    framework.fill(array, float(value))
    return array


def _check_global_scale(value: float) -> None:
    if not _LEAST_FP32 <= value <= _LARGEST_FP32:
        raise ValueError(f"global_scale is {value}; it must be positive and finite in FP32")


def own_offsets(framework: Framework, offs: Any) -> Any:
    """A copy, since a router refills its buffer for each batch, and the scales mean nothing with other offsets."""
    return None if offs is None else framework.copy(offs)


def require_beside(framework: Framework, first_name: str, first: Any, **others: Any) -> None:
    """Requires those that are not None to be arrays of the first's kind and device."""
    for name, array in others.items():
        if array is None:
            continue
        framework.checked(name, array, first_name)
        if getattr(array, "device", None) != getattr(first, "device", None):
            raise ValueError(f"{name} is on {array.device} and {first_name} is on {first.device}; they must agree")


def run_dequantize(framework: Framework, operand: Quantized, dtype: Any) -> Any:
    values = framework.empty(operand.data, operand.shape, dtype)
    arrays = (values, None, operand)
    return framework.launch(load_function("dequantize"), ("out", "workspace", "data"), arrays, (), values, False)
