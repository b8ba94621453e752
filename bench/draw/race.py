"""The dice, and how a drawn problem becomes a case."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.model import Case, Rival, Settings
from plumb import Plan

ROTATION_BYTES = 120_000_000
MAX_INPUT_SETS = 24
SMOKE_EXTENT = 40


class Dice(random.Random):
    smoke = False

    def extent(self, low: int, high: int, step: int = 1) -> int:
        """Log-uniform, in multiples of `step`."""
        value = math.exp(self.uniform(math.log(low), math.log(high)))
        return max(1, round((min(value, SMOKE_EXTENT) if self.smoke else value) / step)) * step

    def size(self, *choices: int) -> int:
        return min(self.choice(choices), SMOKE_EXTENT if self.smoke else max(choices))


@dataclass(frozen=True)
class Calls:
    """One problem on one set of operands."""

    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    explain: Callable[[], Plan] | None = None


Normal = Callable[..., Tensor]
"""Makes a tensor of this shape, in the problem's type."""


@dataclass(frozen=True)
class Race:
    name: str
    elements: int
    """That the operands and the result hold."""
    make: Callable[[Normal], Calls]
    kind: str = "bf16"
    tolerance: float = 0.02
    """On the norm of the two results' difference, as a share of PyTorch's."""

    @property
    def dtype(self) -> torch.dtype:
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.kind, torch.float32)

    def rivals(self, settings: Settings) -> Sequence[Rival]:
        torch.backends.cuda.matmul.allow_tf32 = self.kind == "tf32"
        count = min(
            1 if settings.smoke else MAX_INPUT_SETS, math.ceil(ROTATION_BYTES / self.elements / self.dtype.itemsize)
        )
        sets = [
            self.make(lambda *shape: torch.randn(shape, dtype=self.dtype, device=settings.device)) for _ in range(count)
        ]
        first = sets[0]
        ours, theirs = ((x if isinstance(x, Tensor) else x[-1]).float() for x in (first.ours(), first.theirs()))
        error = float((ours - theirs).norm() / theirs.norm()) / self.tolerance
        plan = first.explain() if first.explain else None
        return [
            Rival("Plumb", lambda number: sets[number].ours(), count, lambda _: error, plan, tensors=lambda _: ()),
            Rival("PyTorch", lambda number: sets[number].theirs(), count, lambda _: 0, tensors=lambda _: ()),
        ]

    def case(self, group: str = "") -> Case:
        return Case(self.name, 0, self.rivals, group)
