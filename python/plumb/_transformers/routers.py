"""Routers in compiled inference, where PyTorch's kernels for a few tokens' product and top k take a fifth of a layer.

A router keeps its own code, which differs from model to model. Only those two calls are replaced.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, functional
from torch.overrides import TorchFunctionMode

from plumb._nn.joint import is_compiled_inference
from plumb._nn.mixin import Mixin
from plumb._ops.matmul import matmul

_MOST_COMPARISONS = 1 << 22


def is_router_module(module: Module) -> bool:
    return type(module).__name__.endswith("Router")


class QuickRouter(Mixin):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not is_compiled_inference():
            return super().forward(*args, **kwargs)
        with _Replacements():
            return super().forward(*args, **kwargs)


class _Replacements(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear:
            return _linear(*args, **(kwargs or {}))
        if func is torch.topk or func is Tensor.topk:
            return _top_k(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if type(weight) not in (Tensor, Parameter) or input.dtype != weight.dtype or input.element_size() > 4:
        return functional.linear(input, weight, bias)
    return matmul(input, weight.T, bias=bias)


def _top_k(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Ranks each score by comparing it with all, in code that the compiler can fuse. The first of equals wins."""
    count = input.shape[-1]
    if not largest or dim not in (-1, input.ndim - 1) or k > count or input.numel() * count > _MOST_COMPARISONS:
        return torch.topk(input, k, dim, largest, sorted)
    places = torch.arange(count, device=input.device)
    scores = torch.where(input.isnan(), torch.inf, input)
    own, other = scores[..., None], scores[..., None, :]
    ranks = torch.where(places < places[:, None], other >= own, other > own).sum(-1)
    indices = torch.where(ranks[..., None, :] == places[:k, None], places, 0).sum(-1)
    return torch.return_types.topk((input.gather(-1, indices), indices))
