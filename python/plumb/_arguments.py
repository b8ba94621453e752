"""A product's arguments as PyTorch's dispatcher and autograd take them: flat, with each tensor by itself."""

from typing import Any, NamedTuple

from torch import Tensor

from plumb._product import Call
from plumb._quantized import Quantized, assemble

# DTensor tells calls apart by their arguments from the first integer on, so sm_limit leads.
SCHEMA = (
    "int? sm_limit=None, bool pdl=True, bool batch_invariant=False, bool tf32=False, str? activation=None, "
    "ScalarType? out_dtype=None, Tensor? bias=None, Tensor? c=None, float alpha=1.0, float beta=0.0, "
    "Tensor? alpha_tensor=None, Tensor? beta_tensor=None, str? a_form=None, Tensor? a_scales=None, "
    "Tensor? a_global=None, str? b_form=None, Tensor? b_scales=None, Tensor? b_global=None"
)


class Arguments(NamedTuple):
    """Also holds one gradient, or anything else, for each argument."""

    a: Any
    b: Any
    offs: Any = None
    counts: Any = None
    sm_limit: Any = None
    pdl: Any = True
    batch_invariant: Any = False
    tf32: Any = False
    activation: Any = None
    out_dtype: Any = None
    bias: Any = None
    c: Any = None
    alpha: Any = 1.0
    beta: Any = 0.0
    alpha_tensor: Any = None
    beta_tensor: Any = None
    a_form: Any = None
    """For a Quantized, whose data is `a`: its format, its layout and, if it is transposed, "mT"."""
    a_scales: Any = None
    a_global: Any = None
    b_form: Any = None
    b_scales: Any = None
    b_global: Any = None

    @staticmethod
    def from_call(call: Call) -> "Arguments":
        activation, pdl, batch_invariant, sm_limit, tf32 = call.options
        (a, *a_rest), (b, *b_rest) = taken_apart(call.a), taken_apart(call.b)
        alpha, alpha_tensor = _number_or_tensor(call.alpha)
        beta, beta_tensor = _number_or_tensor(call.beta)
        options = (sm_limit, pdl, batch_invariant, tf32, activation, call.out_dtype)
        terms = (call.bias, call.c, alpha, beta, alpha_tensor, beta_tensor)
        return Arguments(a, b, call.offs, call.counts, *options, *terms, *a_rest, *b_rest)

    def tensor_places(self) -> list[int]:
        return [place for place in _TENSOR_PLACES if self[place] is not None]

    def as_call(self, grouped: bool) -> Call:
        return Call(
            put_together(self.a, self.a_form, self.a_scales, self.a_global),
            put_together(self.b, self.b_form, self.b_scales, self.b_global),
            self.bias,
            self.c,
            self.alpha if self.alpha_tensor is None else self.alpha_tensor,
            self.beta if self.beta_tensor is None else self.beta_tensor,
            offs=self.offs,
            counts=self.counts,
            out_dtype=self.out_dtype,
            options=(self.activation, self.pdl, self.batch_invariant, self.sm_limit, self.tf32),
            grouped=grouped,
        )

    @staticmethod
    def from_operator(grouped: bool, values: tuple[Any, ...]) -> "Arguments":
        every = values if grouped else (*values[:2], None, None, *values[2:])
        return Arguments(*every)

    def for_operator(self, grouped: bool) -> tuple[Any, ...]:
        return tuple(self) if grouped else (*self[:2], *self[4:])


_TENSOR_PLACES = tuple(
    place for place, name in enumerate(Arguments._fields) if place < 4 or f"Tensor? {name}=" in SCHEMA
)


def taken_apart(operand: Any) -> tuple[Any, ...]:
    if not isinstance(operand, Quantized):
        return (operand, None, None, None)
    form = f"{operand.format} {operand.scale_layout}{' mT' if operand.transposed else ''}"
    return (operand.data, form, operand.scales, operand.global_scale)


def _number_or_tensor(value: Any) -> tuple[float, Tensor | None]:
    return (float(value), None) if isinstance(value, float) or not isinstance(value, Tensor) else (1.0, value)


def put_together(data: Any, form: str | None, scales: Any, global_scale: Any) -> Any:
    if form is None or data is None:
        return data
    format, layout, *transposed = form.split()
    return assemble(format, layout, bool(transposed), data, scales, global_scale)
