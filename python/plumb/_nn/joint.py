"""One product for linear layers that share their input, such as q, k and v, in compiled inference.

The layers stay as they are, but their codes and scales lie one after another in memory. Each call checks that they
still do. Plain weights are not moved, since programs that save parameters take those in one storage for tied. The last
two of them, such as k and v, run as a batch whose stride is the distance between them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn import Module, Parameter

from plumb._base.formats import FORMATS
from plumb._base.native import load_function
from plumb._base.options import Options
from plumb._base.quantized import Quantized, assemble
from plumb._nn.layer import LinearLayer
from plumb._nn.mixin import Mixin
from plumb._ops.matmul import matmul
from plumb._torch.library import define
from plumb._torch.private import constant_when_traced, is_any_autocast_enabled, shares_storage

SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_MOST_ROWS = 128  # With more, a launch no longer counts, and an FP32 result would.


def sibling_names(parent: Module) -> tuple[str, ...]:
    children = dict(parent.named_children())
    return next((names for names in SIBLINGS if all(name in children for name in names)), ())


def join_siblings(parent: Any) -> None:
    """For a module that does not write to its first argument before it gives that to its layers."""
    layers = [getattr(parent, name) for name in sibling_names(parent)]
    if _joinable_parts(layers) or _plain_pair(layers):
        JointProjections.add_to(parent)
        parent._lay_out()


class JointProjections(Mixin):
    _sibling_names: tuple[str, ...]

    def _lay_out(self) -> None:
        self._sibling_names = sibling_names(self)
        for parts in zip(*_joinable_parts(self._siblings()), strict=True):
            if _as_one(parts) is None:
                _lay_side_by_side(parts)

    def _siblings(self) -> list[Any]:
        return [getattr(self, name) for name in self._sibling_names]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "JointProjections":
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._lay_out()
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not is_compiled_inference():
            return super().forward(*args, **kwargs)
        x: Any = args[0] if args else kwargs.get("hidden_states")
        parts = _joinable_parts(self._siblings())
        layers = self._siblings() if parts else _plain_pair(self._siblings())
        if not layers or not _is_few_rows(x) or not (parts or _kind_of(layers[0].weight) == _kind_of(x)):
            return super().forward(*args, **kwargs)
        for layer, y in zip(layers, _results(x, layers, parts), strict=True):
            layer._known = (x, y)
        try:
            return super().forward(*args, **kwargs)
        finally:
            for layer in layers:
                layer._known = None


def is_compiled_inference() -> bool:
    return is_dynamo_compiling() and not (_is_exporting() or torch.is_grad_enabled() or is_any_autocast_enabled())


@constant_when_traced  # The compiler itself would always say yes.
def _is_exporting() -> bool:
    return is_exporting()


def _is_few_rows(x: Any) -> bool:
    return isinstance(x, Tensor) and x.element_size() == 2 and x.numel() <= _MOST_ROWS * x.shape[-1]


def _joinable_parts(layers: Sequence[Any]) -> list[list[Tensor]]:
    """Each layer's codes, scales and any zero points. Empty unless those can be joined along their rows."""
    weights = [layer.quantized_weight if isinstance(layer, LinearLayer) else None for layer in layers]
    parts = [[] if weight is None else _parts(weight) for weight in weights]
    if not all(parts):
        return []
    outlines = [
        (layer._form, [(part.dtype, part.device, part.shape[1]) for part in own])
        for layer, own in zip(layers, parts, strict=True)
    ]
    return parts if all(outline == outlines[0] for outline in outlines) else []


def _kind_of(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, x.device


def _plain_pair(layers: Sequence[Any]) -> list[Any]:
    """The last two, if their weights are parameters and alike. Otherwise none."""
    pair = list(layers[-2:])
    for layer in pair:
        plain = isinstance(layer, LinearLayer) and layer._form is None and layer._training_format is None
        if not plain or layer._transposed or type(layer.weight) is not Parameter:
            return []
    outlines = [(layer.weight.shape, _kind_of(layer.weight)) for layer in pair]
    return pair if pair and outlines[0] == outlines[1] else []


def _parts(weight: Quantized) -> list[Tensor]:
    block_rows = FORMATS[weight.format].rows
    has_halves = weight.global_scale is not None and weight.global_scale.numel() > 1
    if block_rows is None or weight.shape[0] % block_rows or weight.scale_layout != "row_major" or has_halves:
        return []
    return [part for part in (weight.data, weight.scales, weight.zero_points) if part is not None]


def _results(x: Tensor, layers: Sequence[Any], parts: list[list[Tensor]]) -> list[Tensor]:
    """Global scales and biases are applied to FP32 sums, by code that the compiler fuses into what follows."""
    weights = [layer.quantized_weight if parts else layer.weight for layer in layers]
    scales = [weight.global_scale if parts else None for weight in weights]
    terms = [(scale, layer.bias) for scale, layer in zip(scales, layers, strict=True)]
    dtype = torch.float32 if any(term is not None for pair in terms for term in pair) else x.dtype
    if parts:
        sums = _joint_linear(x, [part for own in parts for part in own], len(layers), weights[0].format, dtype)
    else:
        sums = _paired_linear(x, *weights, dtype)
    results = []
    for (scale, bias), y in zip(terms, sums.split([weight.shape[0] for weight in weights], -1), strict=True):
        y = y if scale is None else y * scale
        results.append((y if bias is None else y + bias).to(x.dtype).contiguous())
    return results


def _as_one(parts: Sequence[Tensor]) -> Tensor | None:
    """The matrix that has the rows of all of these, if it lies in memory."""
    first, rows = parts[0], 0
    for part in parts:
        offset = first.storage_offset() + rows * first.stride(0)
        if not shares_storage(part, first) or (part.stride(), part.storage_offset()) != (first.stride(), offset):
            return None
        rows += len(part)
    return first.as_strided((rows, first.shape[1]), first.stride())


@torch.no_grad()
def _lay_side_by_side(parts: Sequence[Tensor]) -> None:
    """Keeps the pitch of the rows, or their being adjacent, which the kernels want of some scales."""
    first, rows = parts[0], [len(part) for part in parts]
    if first.stride(1) == 1:
        whole = first.new_empty(sum(rows), max(first.stride(0), first.shape[1]))[:, : first.shape[1]]
    else:
        whole = first.new_empty(first.shape[1], sum(rows)).T
    for part, place in zip(parts, whole.split(rows), strict=True):
        part.data = place.copy_(part)


def _run(x: Tensor, flat: list[Tensor], layers: int, format: str, out_dtype: torch.dtype) -> Tensor:
    def product(parts: Sequence[Any]) -> Tensor:
        return matmul(x, assemble(format, "row_major", True, *parts), out_dtype=out_dtype)

    each = len(flat) // layers
    joined = [_as_one(flat[kind::each]) for kind in range(each)]
    if all(part is not None for part in joined):
        return product(joined)
    return torch.cat([product(flat[first : first + each]) for first in range(0, len(flat), each)], -1)


def _fake(x: Tensor, flat: list[Tensor], layers: int, _format: str, out_dtype: torch.dtype) -> Tensor:
    return x.new_empty((*x.shape[:-1], sum(part.shape[0] for part in flat[:: len(flat) // layers])), dtype=out_dtype)


_joint_linear = define(
    "joint_linear(Tensor x, Tensor[] parts, int layers, str format, ScalarType out_dtype) -> Tensor", _run, _fake
)


def _empty_for_pair(x: Tensor, first: Tensor, _second: Tensor, out_dtype: torch.dtype) -> Tensor:
    return x.new_empty((*x.shape[:-1], 2 * first.shape[0]), dtype=out_dtype)


def _run_pair(x: Tensor, first: Tensor, second: Tensor, out_dtype: torch.dtype) -> Tensor:
    result = _empty_for_pair(x, first, second, out_dtype)
    with suppress(RuntimeError, BufferError, ValueError):  # The single products explain it, or run.
        if load_function("product_of_pair")(None, result, x, first, second, *Options()):
            return result
    return torch.cat([matmul(x, weight.T, out_dtype=out_dtype) for weight in (first, second)], -1)


_paired_linear = define(
    "paired_linear(Tensor x, Tensor first, Tensor second, ScalarType out_dtype) -> Tensor", _run_pair, _empty_for_pair
)
