"""The namespace `plumb::` of PyTorch's dispatcher."""

from typing import Any

import torch
from torch import Tensor

from plumb._torch.flops import register_flops

_library = torch.library.Library("plumb", "FRAGMENT")


def define(schema: str, kernel: Any, fake: Any, backward: Any = None, setup_context: Any = None) -> Any:
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"plumb::{name}", fake, lib=_library)
    register_flops(name, _library)
    if backward is not None:
        torch.library.register_autograd(f"plumb::{name}", backward, setup_context=setup_context, lib=_library)
    return getattr(torch.ops.plumb, name).default


def _no_gradient(_gradient: Tensor, _size: list[int], _dtype: torch.dtype, what: str) -> Tensor:
    raise NotImplementedError(f"{what} has no gradient; detach what it is made from, or use torch.no_grad()")


# An operator, so that a compiled graph fails when its backward runs, and not when that is merely traced.
no_gradient = define(
    "no_gradient(Tensor gradient, SymInt[] size, ScalarType dtype, str what) -> Tensor",
    _no_gradient,
    lambda gradient, size, dtype, _what: gradient.new_empty(size, dtype=dtype),
)
