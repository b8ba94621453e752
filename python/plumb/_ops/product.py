"""What the dense and the grouped product share: their arguments, and the account of their plans."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Protocol

from plumb._base.call import Call, result_dtype
from plumb._base.framework import Framework
from plumb._base.native import grouped_layout, load_function, matmul_layout
from plumb._base.options import as_float
from plumb._base.quantized import storage_of


class Array(Protocol):
    """A torch, CuPy or NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...


if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # Nothing names the result's type if both operands are quantised.
    ArrayT = TypeVar("ArrayT", bound=Array, default=Any)
    OperandT = TypeVar("OperandT", bound=Array | list[Any], default=Any)
else:
    ArrayT = OperandT = Any

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]

NAMES = ("out", "workspace", "a", "b", "bias", "c", "alpha", "beta")
GROUP_NAMES = ("offs", "counts", "status")


@dataclass(frozen=True)
class Plan:
    """What a product would run. The wording of `kernel` and `reason` is for people, and may change."""

    __module__ = "plumb"  # Pickles hold this name, so it is the public one.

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


def explain_product(framework: Framework, call: Call) -> Plan:
    function, names = ("explain_grouped", NAMES + GROUP_NAMES) if call.grouped else ("explain", NAMES)
    return query_plan(framework, function, names, product_arrays(framework, framework.as_planned(call)), call.options)


def run_products(framework: Framework, calls: list[Call]) -> list[Any]:
    return [run_product(framework, call) for call in calls]


def run_product(framework: Framework, call: Call) -> Any:
    arrays = product_arrays(framework, call)
    in_place = call.out is not None
    if call.counts is not None and not in_place:
        framework.clear(arrays[0])
    function, names = ("grouped", NAMES + GROUP_NAMES) if call.grouped else ("matmul", NAMES)
    framework.launch(load_function(function), names, arrays, call.options, arrays[0], in_place)
    if call.status is not None and call.offs is call.counts is None:  # A plain batch is a dense product: no status.
        framework.clear(call.status)
    return arrays[0]


def product_arrays(framework: Framework, call: Call) -> tuple[Any, ...]:
    """The arguments in the order of NAMES and, if grouped, GROUP_NAMES, with an output allocated if none was given."""
    a, b, bias, c, alpha, beta, out, workspace, offs, counts, status, _, _, grouped = call
    framework.checked("b", storage_of(b))
    sizes = (
        None if offs is None else framework.checked("offs", offs).shape,
        None if counts is None else framework.checked("counts", counts).shape,
    )
    dtype = result_dtype(framework, call)
    if out is None:
        shape, _ = grouped_layout(a.shape, b.shape, *sizes) if grouped else matmul_layout(a.shape, b.shape)
        out = framework.empty(storage_of(a), shape, dtype)
    if type(alpha) is not float:
        alpha = as_scalar(framework, "alpha", alpha)
    if type(beta) is not float:
        beta = as_scalar(framework, "beta", beta)
    arrays = (out, workspace, a, b, bias, c, alpha, beta)
    return (*arrays, offs, counts, status) if grouped else arrays


def default_beta(beta: Any, c: Any) -> Any:
    return (0.0 if c is None else 1.0) if beta is None else beta


def as_scalar(framework: Framework, name: str, value: Any) -> Any:
    if isinstance(value, framework.array_type):
        return value
    if isinstance(value, (float, int, Real)):
        return as_float(name, value)
    raise TypeError(f"{name} is {value!r}; it must be a real number, or an array of a's kind with one element")
