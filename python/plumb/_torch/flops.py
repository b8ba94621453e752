"""What PyTorch's FLOP counter counts for each operator: two for each multiply-add that the shapes allow."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter

from plumb._torch.arguments import Arguments
from plumb._torch.private import flop_counter_mode


def _product(grouped: bool, *values: Any, out_val: Tensor) -> Any:
    call = Arguments.from_operator(grouped, values).as_call(grouped)
    splits_k = grouped and call.a.ndim == call.b.ndim == 2
    return 2 * prod(out_val.shape[1:] if splits_k else out_val.shape) * call.a.shape[-1]


def _down_projection(x: Tensor, topk_ids: Tensor, _topk_weights: Tensor, gate_up: Tensor, *_: Any) -> Any:
    """The projection to gate and up is twice this. FP4 halves only the last dimension of the weights."""
    return 2 * topk_ids.numel() * x.shape[-1] * (gate_up.shape[1] // 2)


def _moe(*layer: Any, out_val: Any) -> Any:
    return 3 * _down_projection(*layer)


def _moe_backward(_y: Tensor, _pre_activation: Tensor, wanted: list[bool], *layer: Any, out_val: Any) -> Any:
    x, topk_weights, gate_up, down, gate_up_bias, _ = wanted
    through_down = x or topk_weights or gate_up or gate_up_bias
    return (through_down + down + 2 * x + 2 * gate_up) * _down_projection(*layer)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "matmul": partial(_product, False),
    "grouped_mm": partial(_product, True),
    "moe": _moe,
    "moe_backward": _moe_backward,
}


def register_flops(name: str, library: torch.library.Library) -> None:
    """For an operator that has just been defined, if it multiplies."""
    if name not in _FORMULAS:
        return
    operator = getattr(torch.ops.plumb, name)
    flop_counter.register_flop_formula(operator, get_raw=True)(_FORMULAS[name])

    # A counter copies the formulas when it is made, which may be before the first call has defined the operators.
    def count(mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        mode.counter.flop_registry.setdefault(operator, _FORMULAS[name])
        return mode.__torch_dispatch__(func, types, args, kwargs)

    if mode_class := flop_counter_mode():
        torch.library.register_torch_dispatch(f"plumb::{name}", mode_class, count, lib=library)
