"""A product's arguments as PyTorch's dispatcher and autograd take them: flat, with each tensor by itself."""

from typing import Annotated, Any, NamedTuple

from torch import Tensor

from plumb._base.call import Call
from plumb._base.options import Options
from plumb._base.quantized import Quantized, assemble, modifier_of


class Arguments(NamedTuple):
    """Each has its type in the operators' schemas. Stored programs hold those, so add to the end, with a default.

    It also holds one gradient, or anything else, for each argument.
    """

    a: Annotated[Any, "Tensor"]
    b: Annotated[Any, "Tensor"]
    offs: Annotated[Any, "Tensor?"] = None
    counts: Annotated[Any, "Tensor?"] = None
    # DTensor tells calls apart by their arguments from the first integer on, so sm_limit leads.
    sm_limit: Annotated[Any, "int?"] = None
    pdl: Annotated[Any, "bool"] = True
    batch_invariant: Annotated[Any, "bool"] = False
    tf32: Annotated[Any, "bool"] = False
    activation: Annotated[Any, "str?"] = None
    out_dtype: Annotated[Any, "ScalarType?"] = None
    bias: Annotated[Any, "Tensor?"] = None
    c: Annotated[Any, "Tensor?"] = None
    alpha: Annotated[Any, "float"] = 1.0
    beta: Annotated[Any, "float"] = 0.0
    alpha_tensor: Annotated[Any, "Tensor?"] = None
    beta_tensor: Annotated[Any, "Tensor?"] = None
    a_form: Annotated[Any, "str?"] = None
    """For a Quantized, whose data is `a`: its format, its layout and, if it is transposed, "mT"."""
    a_scales: Annotated[Any, "Tensor?"] = None
    a_global: Annotated[Any, "Tensor?"] = None
    """Or INT4's zero points."""
    b_form: Annotated[Any, "str?"] = None
    b_scales: Annotated[Any, "Tensor?"] = None
    b_global: Annotated[Any, "Tensor?"] = None
    a_offs: Annotated[Any, "Tensor?"] = None
    b_offs: Annotated[Any, "Tensor?"] = None

    @staticmethod
    def from_call(call: Call) -> "Arguments":
        activation, pdl, batch_invariant, sm_limit, tf32 = call.options
        a, b, bias, c, alpha, beta = call[:6]
        alpha_tensor = beta_tensor = None
        if not type(alpha) is type(beta) is float:
            (alpha, alpha_tensor), (beta, beta_tensor) = _number_or_tensor(alpha), _number_or_tensor(beta)
        options = (sm_limit, pdl, batch_invariant, tf32, activation, call.out_dtype)
        rest = (call.offs, call.counts, *options, bias, c, alpha, beta, alpha_tensor, beta_tensor)
        if not isinstance(a, Quantized) and not isinstance(b, Quantized):
            return Arguments(a, b, *rest)
        offs = [x.offs if isinstance(x, Quantized) else None for x in (a, b)]
        a, b = taken_apart(a), taken_apart(b)
        return Arguments(a[0], b[0], *rest, *a[1:], *b[1:], *offs)

    def tensor_places(self) -> list[int]:
        return [place for place in _TENSOR_PLACES if self[place] is not None]

    def as_call(self, grouped: bool) -> Call:
        return Call(
            put_together(self.a, self.a_form, self.a_scales, self.a_global, self.a_offs),
            put_together(self.b, self.b_form, self.b_scales, self.b_global, self.b_offs),
            self.bias,
            self.c,
            self.alpha if self.alpha_tensor is None else self.alpha_tensor,
            self.beta if self.beta_tensor is None else self.beta_tensor,
            offs=self.offs,
            counts=self.counts,
            out_dtype=self.out_dtype,
            options=Options(self.activation, self.pdl, self.batch_invariant, self.sm_limit, self.tf32),
            grouped=grouped,
        )

    @staticmethod
    def from_operator(grouped: bool, values: tuple[Any, ...]) -> "Arguments":
        every = values if grouped else (*values[:2], None, None, *values[2:])
        return Arguments(*every)

    def for_operator(self, grouped: bool) -> tuple[Any, ...]:
        return tuple(self) if grouped else (*self[:2], *self[4:])


def declarations(fields: Any) -> list[str]:
    """As in a schema, for a named tuple whose fields are annotated with their types there."""
    defaults = {name: f"={value}" for name, value in fields._field_defaults.items()}
    return [f"{hint.__metadata__[0]} {name}{defaults.get(name, '')}" for name, hint in fields.__annotations__.items()]


_TENSOR_PLACES = tuple(place for place, text in enumerate(declarations(Arguments)) if text.startswith("Tensor"))


def product_schema(name: str, grouped: bool) -> str:
    declared = Arguments(*declarations(Arguments))
    return f"{name}({', '.join(declared.for_operator(grouped))}) -> Tensor"


def taken_apart(operand: Any) -> tuple[Any, Any, Any, Any]:
    if not isinstance(operand, Quantized):
        return (operand, None, None, None)
    form = f"{operand.format} {operand.scale_layout}{' mT' if operand.transposed else ''}"
    return (operand.data, form, operand.scales, modifier_of(operand))


def _number_or_tensor(value: Any) -> tuple[float, Tensor | None]:
    return (float(value), None) if isinstance(value, float) or not isinstance(value, Tensor) else (1.0, value)


def put_together(data: Any, form: str | None, scales: Any, modifier: Any, offs: Any = None) -> Any:
    if form is None or data is None:
        return data
    format, layout, *transposed = form.split()
    return assemble(format, layout, bool(transposed), data, scales, modifier, offs)
