"""Dense problems: their data, their FP64 reference, and the rivals that the dense sets share."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

import plumb
from bench.model import Case, Rival, Settings
from bench.timing import input_set_count

LAYOUTS = ("nt", "nn", "tn", "tt")
PEER_SLACK = 8  # By default cuBLAS may sum split-K partials in 16 bits, and PyTorch rounds between unfused steps.


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class Problem:
    m: int
    n: int
    k: int
    layout: str = "nt"
    """For A and for B, `n` if row-major and `t` if transposed: `nt` is X[M,K] W[N,K]^T."""
    a_offset: int = 0
    """Elements between an aligned address and A."""
    dtype: torch.dtype = torch.bfloat16
    out_dtype: torch.dtype | None = None
    tf32: bool = False
    bias: bool = False
    add_c: bool = False
    activation: Literal["gelu", "gelu_tanh"] | None = None

    @property
    def name(self) -> str:
        return f"{self.m}x{self.n}x{self.k}" + ("" if self.layout == "nt" else f" {self.layout}")

    @property
    def tolerance(self) -> float:
        """An element may be off by this share of its own size plus a typical element's."""
        summing = 2**-7 if self.tf32 else 2**-14 if self.dtype == torch.float32 else 2**-12
        return max(summing, torch.finfo(self.out_dtype or self.dtype).eps)

    def aligned(self) -> "Problem":
        return replace(self, m=round_up(self.m, 8), n=round_up(self.n, 8), k=round_up(self.k, 8), a_offset=0)

    def shrunk(self) -> "Problem":
        m, n, k = (min(extent, 24 + extent % 8) for extent in (self.m, self.n, self.k))
        return replace(self, m=m, n=n, k=k)


def matrices(sets: int, rows: int, cols: int, order: str, like: Tensor, offset: int = 0) -> Tensor:
    """[sets, rows, cols], uninitialised. Each matrix is `offset` elements from a fresh allocation's alignment."""
    pitch = round_up(rows * cols + offset, 256)
    strides = (pitch, cols, 1) if order == "n" else (pitch, 1, rows)
    return like.new_empty(sets * pitch).as_strided((sets, rows, cols), strides, offset)


def sample(extent: int) -> list[int]:
    """Both ends, both sides of the last tile edges, and a few anywhere."""
    edges = [(extent - 1) // tile * tile - side for tile in (8, 64, 128, 256) for side in (0, 1)]
    anywhere = random.Random(extent).sample(range(extent), min(extent, 12))
    return sorted({0, extent - 1, *(edge for edge in edges if edge >= 0), *anywhere})


def worst_error(got: Tensor, want: Tensor, typical: float | Tensor) -> float:
    """As a share of the element's own size plus a typical element's."""
    return float(((got - want).abs() / (want.abs() + typical)).max())


class Data:
    """A problem's rotating input sets, in normal random numbers."""

    def __init__(self, problem: Problem, settings: Settings, input_sets: int | None = None) -> None:
        self.problem, self.settings = problem, settings
        m, n, k = problem.m, problem.n, problem.k
        like = torch.empty(0, dtype=problem.dtype, device=settings.device)
        self.out_like = like.to(problem.out_dtype or problem.dtype)
        input_bytes = (m * k + k * n + problem.add_c * m * n) * like.itemsize
        self.sets = input_sets or input_set_count(input_bytes, m * n * self.out_like.itemsize, settings)
        self.a = matrices(self.sets, m, k, problem.layout[0], like, problem.a_offset).normal_()
        self.b = matrices(self.sets, k, n, problem.layout[1], like).normal_()
        self.c = matrices(self.sets, m, n, "n", like).normal_() if problem.add_c else None
        self.bias = like.new_empty(n).normal_() if problem.bias else None
        self.rows, self.cols = (torch.tensor(sample(extent), device=like.device) for extent in (m, n))

    def rival(self, name: str, run: Callable[..., Tensor], slack: float = PEER_SLACK) -> Rival:
        """Calls `run(a, b, out=out)`, with `c=` too if the problem has one."""
        outputs = matrices(self.sets, self.problem.m, self.problem.n, "n", self.out_like)
        calls = [partial(run, a, b, out=out) for a, b, out in zip(self.a, self.b, outputs, strict=True)]
        if self.c is not None:
            calls = [partial(call, c=c) for call, c in zip(calls, self.c, strict=True)]
        return Rival(name, lambda number: calls[number](), self.sets, lambda results: self.error(results) / slack)

    def error(self, outputs: Sequence[Tensor]) -> float:
        """Sampled rows and columns are compared whole, and every element must be finite."""
        results = torch.stack(list(outputs)).view(self.sets, self.problem.m, self.problem.n)
        if not results.isfinite().all():
            return math.inf
        typical = math.sqrt(self.problem.k + self.problem.bias + self.problem.add_c)
        pairs = zip((results[:, self.rows], results[:, :, self.cols]), self.reference, strict=True)
        return max(worst_error(got, want, typical) for got, want in pairs) / self.problem.tolerance

    @cached_property
    def reference(self) -> tuple[Tensor, Tensor]:
        a, b = self.a.double(), self.b.double()
        rows, cols = a[:, self.rows] @ b, a @ b[:, :, self.cols]
        if self.c is not None:
            rows, cols = rows + self.c[:, self.rows], cols + self.c[:, :, self.cols]
        if self.bias is not None:
            rows, cols = rows + self.bias, cols + self.bias[self.cols]
        if self.problem.activation:
            form = "tanh" if self.problem.activation == "gelu_tanh" else "none"
            rows, cols = functional.gelu(rows, approximate=form), functional.gelu(cols, approximate=form)
        return rows, cols


def with_plumb(data: Data, name: str = "Plumb", **options: Any) -> Rival:
    problem = data.problem
    options |= {"bias": data.bias, "activation": problem.activation, "tf32": problem.tf32, "beta": float(problem.add_c)}
    c = None if data.c is None else data.c[0]
    plan = plumb.explain(data.a[0], data.b[0], c=c, out_dtype=problem.out_dtype, **options)
    return replace(data.rival(name, partial(plumb.matmul, **options), slack=1), plan=plan)


def with_cublas(data: Data) -> Rival:
    def run(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = data.problem.tf32
        return torch.mm(a, b, out=out)

    return data.rival("cuBLAS", run)


def case(
    problem: Problem,
    rivals: Sequence[Callable[[Data], Rival]] = (with_plumb, with_cublas),
    note: str = "",
    group: str = "",
) -> Case:
    def build(settings: Settings) -> list[Rival]:
        data = Data(problem.shrunk() if settings.smoke else problem, settings)
        return [rival(data) for rival in rivals]

    return Case(f"{problem.name} {note}".strip(), 2 * problem.m * problem.n * problem.k, build, group)
