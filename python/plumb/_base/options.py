"""The arguments that are not arrays, and what Python must check before they can be handed to the shim."""

from typing import Any, NamedTuple


class Options(NamedTuple):
    """Those of a product, in the shim's order."""

    activation: str | None = None
    pdl: bool = True
    batch_invariant: bool = False
    sm_limit: int | None = None
    tf32: bool = False


def product_options(activation: Any, pdl: Any, batch_invariant: Any, sm_limit: Any, tf32: Any) -> tuple[Any, ...]:
    """The fields of Options. The eager short cut takes them bare, since making a named tuple would show in its time."""
    if not (
        (activation is None or isinstance(activation, str))
        and (pdl is True or pdl is False)
        and (batch_invariant is False or batch_invariant is True)
        and (sm_limit is None or isinstance(sm_limit, int))
        and (tf32 is False or tf32 is True)
    ):
        refuse_containers(activation=activation, pdl=pdl, batch_invariant=batch_invariant, sm_limit=sm_limit, tf32=tf32)
    return (activation, pdl, batch_invariant, sm_limit, tf32)


def refuse_containers(**options: Any) -> None:
    """TVM-FFI would convert one by recursion, and overflow the stack if it held itself."""
    for name, value in options.items():
        if isinstance(value, (list, tuple, dict)):
            raise TypeError(f"{name} is a {type(value).__name__}; it must be a single value")


def as_float(name: str, number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        raise ValueError(f"{name} is too large for FP64; it must lie within FP32's range") from None
