"""What a benchmark set is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from bench.report import Summary, table
from plumb import Plan


@dataclass(frozen=True)
class Settings:
    replays: int = 7
    pause_ms: float = 20
    smoke: bool = False
    """Shrink every problem, to try the harness."""
    limit_s: float = 40
    """A case that takes longer counts as hung."""
    device: str = "cuda"


@dataclass(frozen=True)
class Rival:
    name: str
    call: Callable[[int], Any]
    """Runs the operation on the input set of this number, and returns its output."""
    input_sets: int
    error: Callable[[Sequence[Any]], float]
    """From each input set's output, the worst error as a share of its bound."""
    plan: Plan | None = None
    time_scale: float = 1
    """Multiplies its times, if it does more or less work than the case."""
    tensors: Callable[[Any], Iterable[Tensor]] = lambda output: (output,)
    """The tensors that make up an output."""
    graph: bool = True
    """If not, it runs eagerly, as a training step does, and its peak memory is measured too."""


@dataclass(frozen=True)
class Case:
    name: str
    flops: int
    rivals: Callable[[Settings], Sequence[Rival]]
    """Allocates the data. Plumb comes first."""
    group: str = ""
    """Each group of a set gets a geometric mean of its own."""


@dataclass(frozen=True)
class Set:
    name: str
    description: str
    cases: Sequence[Case]
    summary: Summary = table
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set before Plumb loads, in a process of the set's own."""
    eager: bool = False
    """Time the host in eager calls, not the GPU in a graph."""
