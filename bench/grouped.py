"""Grouped problems: their routing, their data, their FP64 reference, and their rivals."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise, starmap

import torch
from torch import Tensor

import plumb
from bench import dense
from bench.formats import BYTES, Format, Operand, decode, store
from bench.model import Case, Rival, Settings
from bench.streaming import copy_of
from bench.timing import input_set_count

DTYPE = torch.bfloat16


@dataclass(frozen=True)
class Problem:
    """X[rows, k] W[experts, n, k]^T with the rows split among the experts, or its weight gradient dY^T X."""

    name: str
    experts: int
    rows: int
    n: int
    k: int
    one_token: bool = False
    """Each row has an expert of its own."""
    weight_gradient: bool = False
    formats: tuple[Format | None, Format | None] = (None, None)
    """Of X and W, if they are quantised."""

    @cached_property
    def offsets(self) -> list[int]:
        draw, experts = random.Random(0), range(self.experts)
        weights = [math.exp(0.5 * draw.gauss(0, 1)) for _ in experts]
        chosen = Counter(
            draw.sample(experts, self.rows) if self.one_token else draw.choices(experts, weights, k=self.rows)
        )
        ends = accumulate(chosen[expert] for expert in experts)
        return [(end + 4) // 8 * 8 if self.weight_gradient else end for end in ends]

    @property
    def spans(self) -> list[slice]:
        return [slice(start, end) for start, end in pairwise([0, *self.offsets])]

    @property
    def input_bytes(self) -> int:
        """An expert without rows is not read."""
        active = sum(span.start < span.stop for span in self.spans)
        left, right = (BYTES[form] for form in self.formats)
        return int(
            left * self.rows * self.k + right * self.n * (self.rows if self.weight_gradient else active * self.k)
        )

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (self.experts, self.n, self.k) if self.weight_gradient else (self.rows, self.n)

    @property
    def output_bytes(self) -> int:
        return DTYPE.itemsize * math.prod(self.result_shape)

    def shrunk(self) -> "Problem":
        return replace(self, experts=min(self.experts, 12), rows=min(self.rows, 48), n=24, k=32)


class Data:
    """A problem's rotating input sets, in normal random numbers. They share their offsets."""

    def __init__(self, problem: Problem, settings: Settings, input_sets: int | None = None) -> None:
        self.problem, self.settings = problem, settings
        self.sets = input_sets or input_set_count(problem.input_bytes, problem.output_bytes, settings)
        self.offs = torch.tensor(problem.offsets, dtype=torch.int32, device=settings.device)
        self.operands = [self._draw() for _ in range(self.sets)]

    def _draw(self) -> tuple[Operand, Operand]:
        problem, normal = self.problem, partial(torch.randn, dtype=DTYPE, device=self.settings.device)
        x = normal(problem.rows, problem.k)
        if problem.weight_gradient:
            return normal(problem.rows, problem.n).T, x
        return store(x, problem.formats[0]), store(normal(problem.experts, problem.n, problem.k), problem.formats[1]).mT

    def outputs(self) -> list[Tensor]:
        return [self.offs.new_empty(self.problem.result_shape, dtype=DTYPE) for _ in self.operands]

    def factors(self, left: Operand, right: Operand) -> list[tuple[Tensor, Tensor]]:
        a, b = decode(left), decode(right)
        if self.problem.weight_gradient:
            return [(a[:, span], b[span]) for span in self.problem.spans]
        return [(a[span], weight) for span, weight in zip(self.problem.spans, b, strict=True)]

    def parts(self, result: Tensor) -> list[Tensor]:
        return list(result) if self.problem.weight_gradient else [result[span] for span in self.problem.spans]

    def error(self, outputs: Sequence[Tensor]) -> float:
        """Sampled rows and columns of every group are compared whole, and every element must be finite."""
        if not all(output.isfinite().all() for output in outputs):
            return math.inf
        parts = [part for output in outputs for part in self.parts(output) if len(part)]
        got = torch.cat(
            [lines.flatten() for part in parts for lines in (part[self._rows(len(part))], part[:, self._cols])]
        )
        want, typical = self.reference
        return dense.worst_error(got, want, typical) / torch.finfo(DTYPE).eps

    @cached_property
    def reference(self) -> tuple[Tensor, Tensor]:
        """The sampled elements, and the typical size of each."""
        pieces = list(self._reference_lines())
        typical = [torch.full_like(lines, math.sqrt(max(depth, 1))) for lines, depth in pieces]
        return torch.cat([lines for lines, _ in pieces]), torch.cat(typical)

    def _reference_lines(self) -> Iterator[tuple[Tensor, int]]:
        for operands in self.operands:
            for a, b in self.factors(*operands):
                if len(a):
                    left, right = a.double(), b.double()
                    yield (left[self._rows(len(a))] @ right).flatten(), len(b)
                    yield (left @ right[:, self._cols]).flatten(), len(b)

    def _rows(self, extent: int) -> Tensor:
        return torch.tensor(dense.sample(extent), device=self.settings.device)

    @cached_property
    def _cols(self) -> Tensor:
        return self._rows(self.problem.result_shape[-1])


def with_plumb(data: Data) -> Rival:
    calls = [
        partial(plumb.grouped_mm, a, b, data.offs, out=out)
        for (a, b), out in zip(data.operands, data.outputs(), strict=True)
    ]
    plan = plumb.explain_grouped(*calls[0].args, **calls[0].keywords)
    return Rival("Plumb", lambda number: calls[number](), data.sets, data.error, plan)


def with_plumb_list(data: Data) -> Rival:
    outputs = data.outputs()
    calls = [
        partial(plumb.grouped_mm, [a for a, _ in groups], [b for _, b in groups], out=data.parts(out))
        for groups, out in zip(starmap(data.factors, data.operands), outputs, strict=True)
    ]

    def call(number: int) -> Tensor:
        calls[number]()
        return outputs[number]

    return Rival("Plumb", call, data.sets, data.error, plumb.explain_grouped(*calls[0].args, **calls[0].keywords))


def with_torch(data: Data) -> Rival:
    """Always in BF16."""
    if any(data.problem.formats):
        data = Data(replace(data.problem, formats=(None, None)), data.settings)
    operands = [(decode(a), decode(b)) for a, b in data.operands]
    return Rival(
        "torch",
        lambda number: torch._grouped_mm(*operands[number], data.offs),
        data.sets,
        lambda outputs: data.error(outputs) / dense.PEER_SLACK,
    )


def with_copy(data: Data) -> Rival:
    return copy_of(data.problem.input_bytes + data.problem.output_bytes, data.settings)


def case(
    problem: Problem, rivals: Sequence[Callable[[Data], Rival]] = (with_plumb, with_torch), group: str = ""
) -> Case:
    def build(settings: Settings) -> list[Rival]:
        data = Data(problem.shrunk() if settings.smoke else problem, settings)
        return [rival(data) for rival in rivals]

    return Case(problem.name, 2 * problem.rows * problem.n * problem.k, build, group)
