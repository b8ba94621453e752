"""The weight of a quantised layer as a tensor: codes and scales in memory, and their values to every reader.

It stands for a contiguous matrix of values, or a stack of experts' matrices, that is never kept. A view is a size,
strides and an offset into it.
An operator that reads is given the values. One that writes is given them too, and they are quantised again afterwards.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling, is_exporting

from plumb._base.formats import DEFAULT_ZERO_POINT, FORMATS, VALUE_TYPES, type_name
from plumb._base.quantized import Quantized, assemble, parts_of
from plumb._ops.quantize import quantize
from plumb._torch.private import (
    converting_copy,
    is_recording_graph,
    make_wrapper_subclass,
    refuse_data_pointer,
    shares_storage,
    tree_leaves,
    tree_map_only,
    version_of,
    without_subclass_overrides,
    written_arguments,
)

_aten = torch.ops.aten
_UNMAPPED = 1 << 55  # Above any process's or GPU's addresses, and below the top byte, which Arm ignores.
_PARTS = ("_codes", "_scales", "_modifier")

Form = tuple[str, str, bool, torch.dtype]
"""The format, the layout of the scales, whether the matrix is `[K, rows]`, and the type of its values."""
Geometry = tuple[tuple[int, ...], tuple[int, ...], int, torch.dtype]
"""A view's size, strides, offset and type."""


class QuantizedWeight(Tensor):
    """What a quantised layer gives as its `weight`. It shares the layer's memory, and never requires grad."""

    __module__ = "plumb.nn"  # Pickles hold this name and the first four arguments.

    _codes: Tensor
    _scales: Tensor
    _modifier: Tensor | None
    _form: Form
    _view: Geometry | None
    _in_state_dict: bool
    _made_in_export: bool
    _copy_in_memory: Tensor | None = None

    @staticmethod
    def __new__(
        cls: type["QuantizedWeight"],
        codes: Tensor,
        scales: Tensor,
        modifier: Tensor | None,
        form: Form,
        view: Geometry | None = None,
        in_state_dict: bool = True,
    ) -> "QuantizedWeight":
        whole = _whole_geometry(codes, form)
        size, strides, offset, dtype = view or whole
        self = make_wrapper_subclass(cls, size, strides, offset, dtype=dtype, device=codes.device)
        refuse_data_pointer(self)  # An extension would read from address 0.
        self._codes, self._scales, self._modifier = codes, scales, modifier
        self._form, self._view, self._in_state_dict = form, None if view == whole else view, in_state_dict
        self._made_in_export = is_exporting() and is_recording_graph()
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Having this at all keeps PyTorch's transformer layers off their fused path, which would pass Plumb by."""
        if not is_dynamo_compiling() and is_exporting():
            return _export(func, args, kwargs or {})
        with without_subclass_overrides():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        # Under inference_mode, operators such as reshape arrive whole, and only their parts say if they make a view.
        if func.is_view and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.namespace == "c10d" or torch.Tag.inplace_view in func.tags:
            raise NotImplementedError(f"a quantised weight does not support {func}; use a clone() of it")
        if func.is_view and isinstance(args[0], cls):
            return args[0]._viewed(lambda outline: func(outline, *args[1:], **kwargs))
        if func is converting_copy and _only_moves(args[0], kwargs):
            return args[0]._with_parts(lambda part: part.to(kwargs["device"], copy=True))
        if func is _aten.copy_.default and isinstance(args[0], cls):
            if _same_form(args[0], args[1]):
                store(args[0]._operand(), args[1]._operand())
                return args[0]
            if isinstance(args[1], Tensor) and args[1].element_size() == 1:
                raise TypeError(f"a quantised weight is written with its values, and these are {args[1].dtype}")
        return _run_on_values(func, args, kwargs)

    def _operand(self) -> Quantized:
        format, layout, _, _ = self._form
        return assemble(format, layout, False, self._codes, self._scales, self._modifier)

    def _matrix(self) -> Tensor:
        """The values of the whole weight, whatever this tensor views."""
        return values_of(self._operand(), *self._form[2:])

    def _within(self, matrix: Tensor) -> Tensor:
        if self._view is None:
            return matrix
        size, strides, offset, dtype = self._view
        return matrix.view(-1).view(dtype).as_strided(size, strides, offset)

    def _write(self, matrix: Tensor) -> None:
        format, _, transposed, dtype = self._form
        own = self._operand()
        if FORMATS[format].needs_global and own.global_scale is None:
            raise ValueError(
                f"this {format} weight has no global scale to fit new values; assign the layer a Quantized"
            )
        stored_type: Any = "e5m2" if own.data.dtype == torch.float8_e5m2 else None
        stored_type = own.scales.dtype if FORMATS[format].integer else stored_type
        values = (matrix.mT if transposed else matrix).to(_kernel_type(dtype))
        new = quantize(values, own.format, group_size=own.group_size, dtype=stored_type, scale_layout=own.scale_layout)
        if new.global_scale is not None and own.global_scale.numel() == 2 * new.global_scale.numel():
            new.global_scale = torch.stack([new.global_scale] * 2, -1)  # Gate and up each had one.
        store(own, new)

    def _viewed(self, view: Callable[[Tensor], Any]) -> Any:
        size, _, _, dtype = _whole_geometry(self._codes, self._form)
        whole = torch.empty(size, dtype=dtype, device="meta")
        return tree_map_only(Tensor, self._view_like, view(self._within(whole)))

    def _view_like(self, x: Tensor) -> Tensor:
        """The view of this weight that `x` is of its matrix."""
        geometry = (tuple(x.shape), x.stride(), int(x.storage_offset()), x.dtype)
        with torch.inference_mode(self.is_inference()):  # A view is of its base's kind, whatever the mode.
            return QuantizedWeight(self._codes, self._scales, self._modifier, self._form, geometry, self._in_state_dict)

    def _with_parts(self, change: Callable[[Tensor], Tensor]) -> "QuantizedWeight":
        codes, scales, modifier = tree_map_only(Tensor, change, (self._codes, self._scales, self._modifier))
        return QuantizedWeight(codes, scales, modifier, self._form, self._view, self._in_state_dict)

    # What follows does not reach the dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if (values.shape, values.dtype, values.device) != (self.shape, self.dtype, self.device):
            raise ValueError(
                f"a quantised weight's data must stay {list(self.shape)} of {self.dtype} on {self.device}; "
                "use the layer's to(), or assign it another weight"
            )
        self.copy_(values.detach())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad" and value:
            self.requires_grad_()
        super().__setattr__(name, value)

    def requires_grad_(self, requires_grad: bool = True) -> "QuantizedWeight":
        if requires_grad:
            raise NotImplementedError("a quantised weight cannot require grad; make a parameter of its clone()")
        return self

    def dequantize(self) -> Tensor:
        return self.clone()

    def tolist(self) -> Any:
        return self.clone().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False  # A write would not reach the layer.
        return array

    def __dlpack__(self, **options: Any) -> Any:
        raise BufferError("a quantised weight has no values in memory to share; use a clone() of it")

    def data_ptr(self) -> int:
        """In a state_dict, that of a copy of the values, since safetensors writes a file from addresses.

        A layer's `weight` dies with its expression, and so would a copy. Its address only tells ties, as peft asks.
        """
        if not self._in_state_dict:
            return _UNMAPPED + self._codes.data_ptr()
        if self._copy_in_memory is None:
            self._copy_in_memory = self._matrix()
        else:
            self._copy_in_memory.data.copy_(self._matrix())  # The layer may have been written since.
        return self._within(self._copy_in_memory).data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        if self._in_state_dict and self._copy_in_memory is None:
            self._copy_in_memory = self._matrix()
        return super().untyped_storage() if self._copy_in_memory is None else self._copy_in_memory.untyped_storage()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"QuantizedWeight({self._form[0]!r}, {self.clone()!r})"

    def __format__(self, specification: str) -> str:
        return format(self.item() if self.ndim == 0 else repr(self), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._view is not None:
            return self.clone().__reduce_ex__(protocol)
        return QuantizedWeight, (self._codes, self._scales, self._modifier, self._form)

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuantizedWeight":
        return self._with_parts(lambda part: deepcopy(part, memo))

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        if self._made_in_export:  # Only an output is taken apart there, to become a constant without values.
            raise NotImplementedError("an exported program cannot return a quantised weight; return a clone() of it")
        return [name for name in _PARTS if getattr(self, name) is not None], (self._form, self._view)

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], rest: Any, _size: Any, _strides: Any) -> "QuantizedWeight":
        form, view = rest
        return QuantizedWeight(parts["_codes"], parts["_scales"], parts.get("_modifier"), form, view, False)


torch.serialization.add_safe_globals([QuantizedWeight])


def values_of(operand: Quantized, transposed: bool, dtype: torch.dtype) -> Tensor:
    values: Tensor = operand.dequantize(_kernel_type(dtype)).to(dtype)
    return values.mT.contiguous() if transposed else values


def store(own: Quantized, new: Quantized) -> None:
    """Overwrites an operand with one of its form. In place, since graphs and tied layers hold the addresses."""
    for target, source in zip(parts_of(own), parts_of(new), strict=True):
        if target is None:
            continue
        if source is None:
            target.fill_(DEFAULT_ZERO_POINT if target is own.zero_points else 1)
        elif target.element_size() == 1:  # Bytes may stand for codes on either side.
            target.view(torch.uint8).copy_(source.view(torch.uint8).reshape(target.shape))
        else:
            target.copy_(source.reshape(target.shape))
        increment_version(target)


def _whole_geometry(codes: Tensor, form: Form) -> Geometry:
    format, _, transposed, dtype = form
    rows, columns = (codes.shape[-2], codes.shape[-1] * FORMATS[format].per_byte)[:: -1 if transposed else 1]
    return (*codes.shape[:-2], rows, columns), (rows * columns, columns, 1)[-codes.ndim :], 0, dtype


def _kernel_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if type_name(dtype) in VALUE_TYPES else torch.float32


def _only_moves(weight: QuantizedWeight, options: dict[str, Any]) -> bool:
    same_type = options.get("dtype") in (None, weight.dtype) and options.get("layout") in (None, torch.strided)
    return weight._view is None and same_type and options.get("device") not in (None, weight.device)


def _same_form(target: QuantizedWeight, source: Any) -> bool:
    """Whether the codes and scales of one can be those of the other."""

    def outline(x: QuantizedWeight) -> tuple[Any, ...]:
        groups = (x._scales.shape, x._scales.dtype) if FORMATS[x._form[0]].integer else None
        return x._form[:3], x.shape, x._codes.dtype, groups, None if x._modifier is None else x._modifier.numel()

    return (
        isinstance(source, QuantizedWeight)
        and source._view is target._view is None
        and outline(source) == outline(target)
    )


def _run_on_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    matrices: dict[
        tuple[int, Form], Tensor
    ] = {}  # Views of one weight share one, so that each sees the others' writes.
    stand_ins: dict[Tensor, QuantizedWeight] = {}

    def identity(weight: QuantizedWeight) -> tuple[int, Form]:
        return id(weight._codes), weight._form

    def values(weight: QuantizedWeight) -> Tensor:
        if identity(weight) not in matrices:
            matrices[identity(weight)] = weight._matrix()
        plain = weight._within(matrices[identity(weight)])
        stand_ins[plain] = weight
        return plain

    plain_args, plain_kwargs = tree_map_only(QuantizedWeight, values, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    if any(plain.shape != weight.shape for plain, weight in stand_ins.items()):
        raise ValueError(f"a quantised weight cannot be resized to the result of {func}")
    targets = tree_leaves(list(written_arguments(func, args, kwargs)))
    written = {identity(x): x for x in targets if isinstance(x, QuantizedWeight)}
    for key, weight in written.items():
        weight._write(matrices[key])
    return tree_map_only(Tensor, lambda x: stand_ins.get(x, x), result) if written else result


def _export(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An exported program cannot hold a tensor subclass, so the tracer sees only the values, and no write to them."""
    read: list[tuple[QuantizedWeight, Tensor, int]] = []

    def values(weight: QuantizedWeight) -> Tensor:
        with torch.inference_mode(False):  # An inference tensor does not count its writes.
            plain = weight._within(weight._matrix())
        read.append((weight, plain, version_of(plain)))
        return plain

    def guarded(x: Tensor) -> Tensor:
        with without_subclass_overrides():
            return next((weight._view_like(x) for weight, plain, _ in read if shares_storage(x, plain)), x)

    plain_args, plain_kwargs = tree_map_only(QuantizedWeight, values, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    if any(version_of(plain) != version for _, plain, version in read):
        raise NotImplementedError("an exported program cannot write to a quantised weight; do so before exporting")
    return tree_map_only(Tensor, guarded, result)
