"""How the dense product may be sharded along one dimension of a device mesh. Importing this registers the rules."""

from typing import Any

from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from plumb._torch.arguments import Arguments
from plumb._torch.operators import matmul
from plumb._torch.private import is_dtensor_spec


def _shardings(*values: Any) -> list[tuple[list[Placement], list[Placement | None]]]:
    """Each choice is the result's placement, and that of each argument. Quantised operands stay whole."""
    given = Arguments.from_operator(False, values)
    choices = []

    def allow(result: Placement, **placements: Placement) -> None:
        if any(getattr(given, f"{name}_form") and placements.get(name, Replicate()) != Replicate() for name in "ab"):
            return
        each = (
            placements.get(name, Replicate()) if is_dtensor_spec(x) else None for name, x in given._asdict().items()
        )
        choices.append(([result], list(Arguments(*each).for_operator(False)[: len(values)])))

    allow(Replicate())
    # The dimension of each operand that becomes each of the result's, from the last back.
    a_rank, b_rank = given.a.ndim, given.b.ndim
    sources: list[dict[str, int]] = [{"b": b_rank - 1}] * (b_rank > 1) + [{"a": a_rank - 2}] * (a_rank > 1)
    for back in range(3, max(a_rank, b_rank) + 1):
        sources.append(_unbroadcast(given, ("a", "b"), back))
    for back, dimensions in enumerate(sources, start=1):
        if dimensions:
            dimensions = dimensions | _unbroadcast(given, ("bias", "c"), back)
            allow(Shard(len(sources) - back), **{name: Shard(axis) for name, axis in dimensions.items()})
    if given.activation is None:  # Partial sums can be added up afterwards only if the rest is linear.
        allow(Partial(), a=Shard(a_rank - 1), b=Shard(max(b_rank - 2, 0)), bias=Partial(), c=Partial())
    return choices


def _unbroadcast(given: Arguments, names: tuple[str, ...], back: int) -> dict[str, int]:
    """The dimension that is `back` from the end, of those arguments that have it and do not broadcast it."""
    specs = {name: getattr(given, name) for name in names}
    return {
        name: x.ndim - back for name, x in specs.items() if x is not None and x.ndim >= back and x.shape[-back] != 1
    }


register_sharding(matmul)(_shardings)
