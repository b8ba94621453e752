"""The fused mixture-of-experts layer."""

from math import prod
from numbers import Real
from types import NoneType
from typing import Any, Literal, NamedTuple

from plumb._base.framework import Framework, framework_of
from plumb._base.native import load_function
from plumb._base.options import as_float, refuse_containers
from plumb._base.quantized import Quantized, storage_of
from plumb._ops.product import ArrayT


class Layer(NamedTuple):
    """The arrays, in the shim's order."""

    x: Any
    topk_ids: Any
    topk_weights: Any
    gate_up: Any
    down: Any
    gate_up_bias: Any
    down_bias: Any


NAMES = ("out", "workspace", "pre_activation", *Layer._fields)


def moe(
    x: ArrayT,
    topk_ids: ArrayT,
    topk_weights: ArrayT,
    gate_up: ArrayT | Quantized,
    down: ArrayT | Quantized,
    *,
    activation: Literal["swiglu", "geglu_tanh"] = "swiglu",
    gate_order: Literal["gate_first", "up_first", "interleaved"] = "gate_first",
    gate_up_bias: ArrayT | None = None,
    down_bias: ArrayT | None = None,
    alpha: float = 1.0,
    limit: float | None = None,
    up_offset: float = 0.0,
    input_format: Literal["fp8_row"] | None = None,
    out: ArrayT | None = None,
    pdl: bool = True,
    sm_limit: int | None = None,
    batch_invariant: bool = False,
) -> ArrayT:
    """Sends each token through its chosen experts, and returns the weighted sums `[T, H]`.

    An expert computes `gate(x @ gate_up[e].T + gate_up_bias[e]) @ down[e].T + down_bias[e]`. Any strides are legal,
    the host never waits for the device, and the same arguments give the same bits, gradients included.

    Args:
        x: `[T, H]` of BF16, FP16 or FP32.
        topk_ids: `[T, k]` of int32 or int64. An id outside `0..E-1` adds zero and gets a zero gradient.
        topk_weights: `[T, k]` of FP32 or x's type.
        gate_up: `[E, 2I, H]` of x's type, or a Quantized, which itself gets no gradient.
        down: `[E, H, I]`, likewise.
        activation: With `g = min(gate, limit)` and `u = clamp(up, -limit, limit)`, the gate's result is
            `(u + up_offset) * act(alpha * g) / alpha`, where `act` is SiLU or the tanh form of GELU.
        gate_order: Where gate and up lie among the 2I rows. Interleaved, gate has the even ones.
        gate_up_bias: `[E, 2I]` of x's type.
        down_bias: `[E, H]` of x's type.
        input_format: Beside MXFP4 or INT4 weights, quantises each product's input, which Hopper multiplies faster. It
            costs accuracy.
        out: `[T, H]` of x's type, which receives the result. It shares no memory with another argument.
        pdl: Lets each kernel start while the one before it finishes.
        sm_limit: Occupies at most this many multiprocessors.
        batch_invariant: Makes a token's bits independent of the other tokens.
    """
    framework = framework_of(type(x), "x")
    framework.checked("topk_ids", topk_ids, "x")
    framework.checked("topk_weights", topk_weights, "x")
    framework.checked("gate_up", storage_of(gate_up), "x")
    framework.checked("down", storage_of(down), "x")
    for name, array in (("gate_up_bias", gate_up_bias), ("down_bias", down_bias), ("out", out)):
        if array is not None:
            framework.checked(name, array, "x")
    layer = Layer(x, topk_ids, topk_weights, gate_up, down, gate_up_bias, down_bias)
    named = isinstance(activation, str) and isinstance(gate_order, str) and isinstance(input_format, (str, NoneType))
    switches = isinstance(pdl, bool) and isinstance(batch_invariant, bool)
    if not (named and switches and (sm_limit is None or isinstance(sm_limit, int))):
        refuse_containers(
            activation=activation,
            gate_order=gate_order,
            input_format=input_format,
            pdl=pdl,
            sm_limit=sm_limit,
            batch_invariant=batch_invariant,
        )
    limit = None if limit is None else _number("limit", limit)
    gate = (activation, gate_order, _number("alpha", alpha), limit, _number("up_offset", up_offset))
    y: ArrayT = framework.moe(layer, (*gate, pdl, sm_limit, batch_invariant, input_format), out, forward)
    return y


def _number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, Real):
        raise TypeError(f"{name} is {value!r}; it must be a real number")
    return as_float(name, value)


def pre_activation_shape(layer: Layer) -> tuple[int, int]:
    """The shim refuses whatever has the wrong rank."""
    shape = layer.gate_up.shape
    return prod(layer.topk_ids.shape), shape[1] if len(shape) == 3 else 0


def forward(
    framework: Framework, layer: Layer, options: tuple[Any, ...], out: Any = None, pre_activation: Any = None
) -> Any:
    y = framework.empty(layer.x, layer.x.shape, None) if out is None else out
    return framework.launch(load_function("moe"), NAMES, (y, None, pre_activation, *layer), options, y, out is not None)
