"""What the dense and the grouped product share: their arguments, and the account of their plans."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Protocol

from plumb._framework import Framework
from plumb._native import load_function, matmul_shape


class Array(Protocol):
    """A torch, CuPy or NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]

NAMES = ("out", "workspace", "a", "b", "bias", "c", "alpha", "beta")


@dataclass(frozen=True)
class Plan:
    """What a product would run. The wording of `kernel` and `reason` is for people, and may change."""

    backend: str
    """Either "cuda" or "cpu"."""
    kernel: str
    reason: str
    workspace_bytes: int
    """What the fastest plan needs; or, given a workspace, how much of it is used."""
    calls: int
    """More than 1 if the batch dimensions do not collapse into one. `kernel` and `reason` are the first call's."""


def query_plan(
    framework: Framework, function: str, names: tuple[str, ...], arrays: tuple[Any, ...], options: tuple[Any, ...]
) -> Plan:
    backend, kernel, reason, workspace_bytes, calls = framework.query(load_function(function), names, arrays, options)
    return Plan(str(backend), str(kernel), str(reason), workspace_bytes, calls)


def product_arrays(
    framework: Framework,
    a: Any,
    b: Any,
    bias: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    out: Any,
    out_dtype: Any,
    workspace: Any,
    result_shape: Callable[..., tuple[int, ...]] = matmul_shape,
    other_shapes: tuple[Any, ...] = (),
) -> tuple[Any, ...]:
    """The arguments in the order of NAMES, with an output allocated if none was given."""
    if not isinstance(b, framework.array_type):
        raise framework.wrong_kind("b", b)
    if out_dtype is not None:
        out_dtype = _as_dtype(framework, out_dtype)
    if out is None:
        out = framework.empty(a, result_shape(a.shape, b.shape, *other_shapes), out_dtype)
    elif not isinstance(out, framework.array_type):
        raise framework.wrong_kind("out", out)
    elif out_dtype is not None and out_dtype != out.dtype:
        raise TypeError(f"out_dtype is {out_dtype} and out is {out.dtype}; they must agree")
    if type(alpha) is not float:
        alpha = _as_scalar(framework, "alpha", alpha)
    if type(beta) is not float:
        beta = _as_scalar(framework, "beta", beta)
    return (out, workspace, a, b, bias, c, alpha, beta)


def _as_dtype(framework: Framework, given: Any) -> Any:
    dtype = framework.as_dtype(given)
    if dtype is None:
        raise TypeError(f"out_dtype is {given!r}; it must be a type such as {framework.dtype_example}")
    return dtype


def _as_scalar(framework: Framework, name: str, value: Any) -> Any:
    if isinstance(value, framework.array_type):
        return value
    if isinstance(value, int | Real):
        return float(value)
    raise TypeError(f"{name} is {value!r}; it must be a real number, or an array of a's kind with one element")
