"""What one eager call costs the host."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

import plumb
from bench import grouped
from bench.dense import PEER_SLACK, Data, Problem
from bench.formats import decode
from bench.model import Case, Rival, Set, Settings

Call = Callable[[int], Tensor]
SMALL = Problem(128, 128, 128)


def plain(a: Tensor, b: Tensor, _bias: Tensor | None) -> tuple[Call, Call]:
    return lambda _: plumb.matmul(a, b), lambda _: torch.mm(a, b)


def into_out(a: Tensor, b: Tensor, _bias: Tensor | None) -> tuple[Call, Call]:
    ours, theirs = a @ b, a @ b
    return lambda _: plumb.matmul(a, b, out=ours), lambda _: torch.mm(a, b, out=theirs)


def linear(a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Call, Call]:
    x, weight = a.unflatten(0, (4, -1)), b.T
    return lambda _: plumb.matmul(x, b, bias=bias), lambda _: functional.linear(x, weight, bias)


def batched(a: Tensor, b: Tensor, _bias: Tensor | None) -> tuple[Call, Call]:
    x = a.unflatten(0, (4, -1))
    return lambda _: plumb.matmul(x, b), lambda _: torch.matmul(x, b)


def case(problem: Problem, note: str, calls: Callable[[Tensor, Tensor, Tensor | None], tuple[Call, Call]]) -> Case:
    def build(settings: Settings) -> list[Rival]:
        data = Data(problem, settings, input_sets=1)
        a, b = data.a[0], data.b[0]
        ours, theirs = calls(a, b, data.bias)
        return [
            Rival("Plumb", ours, 1, data.error, plumb.explain(a, b, bias=data.bias)),
            Rival("torch", theirs, 1, lambda outputs: data.error(outputs) / PEER_SLACK),
        ]

    return Case(f"{problem.name} {note}".strip(), 0, build)


def experts(settings: Settings) -> list[Rival]:
    data = grouped.Data(grouped.Problem("", 8, 128, 128, 128), settings, input_sets=1)
    (a, b), offs = map(decode, data.operands[0]), data.offs
    return [
        replace(grouped.with_plumb(data), call=lambda _: plumb.grouped_mm(a, b, offs)),
        replace(grouped.with_torch(data), call=lambda _: torch._grouped_mm(a, b, offs)),
    ]


def training(batch: tuple[int, ...], bias: bool) -> Case:
    def build(settings: Settings) -> list[Rival]:
        from plumb.nn import swap_linears  # It starts CUDA, after which no worker could be forked.

        with torch.device(settings.device):
            theirs = nn.Linear(SMALL.k, SMALL.n, bias, dtype=torch.bfloat16)
            x = torch.randn(*batch, SMALL.k, dtype=torch.bfloat16, requires_grad=True)
            dy = torch.randn(*batch, SMALL.n, dtype=torch.bfloat16)

        def step(layer: nn.Linear, x: Tensor, dy: Tensor) -> Callable[[int], tuple[Tensor, ...]]:
            leaves = (x, *layer.parameters())
            return lambda _: torch.autograd.grad(layer(x), leaves, dy)

        expected = step(copy.deepcopy(theirs).float(), x.float(), dy.float())(0)

        def error(results: Sequence[Sequence[Tensor]]) -> float:
            pairs = zip(results[0], expected, strict=True)
            return float(torch.stack([(got - want).norm() / want.norm() for got, want in pairs]).max()) / 2**-7

        layers = {"Plumb": swap_linears(copy.deepcopy(theirs)), "torch": theirs}
        return [Rival(name, step(layer, x, dy), 1, error, tensors=tuple) for name, layer in layers.items()]

    return Case(f"{SMALL.name} {len(batch) + 1}-D Linear{' with bias' * bias}, forward and backward", 0, build)


SETS = [
    Set(
        "host",
        "the host's time in an eager call, beside torch's",
        [
            case(SMALL, "", plain),
            case(SMALL, "out=", into_out),
            case(SMALL, "3-D", batched),
            case(replace(SMALL, bias=True), "3-D linear", linear),
            case(Problem(16, 256, 8192), "long K", plain),
            case(Problem(127, 127, 127), "", plain),
            case(Problem(767, 767, 767), "", plain),
            Case("128x128x128 in 8 groups", 0, experts),
            training((SMALL.m,), bias=False),
            training((4, SMALL.m // 4), bias=True),
        ],
        eager=True,
    )
]
