"""A product's arguments, and the type of its result."""

from typing import Any, NamedTuple

from plumb._base.framework import Framework
from plumb._base.options import Options
from plumb._base.quantized import Quantized


class Call(NamedTuple):
    """The arguments of a product, or of one product of a list, as they were given."""

    a: Any
    b: Any
    bias: Any = None
    c: Any = None
    alpha: Any = 1.0
    beta: Any = 0.0
    out: Any = None
    workspace: Any = None
    offs: Any = None
    counts: Any = None
    status: Any = None
    out_dtype: Any = None
    options: Options = Options()
    grouped: bool = False

    def arrays(self) -> tuple[Any, ...]:
        """The arguments that may be arrays."""
        return self[:11]


def result_dtype(framework: Framework, call: Call) -> Any:
    dtype = None if call.out_dtype is None else framework.checked_dtype("out_dtype", call.out_dtype)
    if call.out is None:
        return default_dtype(framework, call.a, call.b) if dtype is None else dtype
    out = framework.checked("out", call.out)
    if dtype is not None and dtype != out.dtype:
        raise TypeError(f"out_dtype is {dtype} and out is {out.dtype}; they must agree")
    return out.dtype


def default_dtype(framework: Framework, a: Any, b: Any) -> Any:
    if not isinstance(a, Quantized):
        return a.dtype
    return framework.named_dtype("bfloat16") if isinstance(b, Quantized) else b.dtype
