"""A linear layer's training step in FP8: the forward product, both gradients, and every cast."""

import copy
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from bench.model import Case, Rival, Set, Settings
from bench.report import Target, with_targets

TOKENS = 8192
SHAPES = [(28672, 4096), (4096, 14336), (6144, 4096), (4096, 4096)]  # Llama-3-8B's layers, as outputs and inputs.
FP8_TOLERANCE, BF16_TOLERANCE = 2**-4, 2**-7


def case(outputs: int, inputs: int, format: Literal["fp8_row", "fp8_128x128"], graph: bool = True) -> Case:
    def build(settings: Settings) -> list[Rival]:
        from plumb.nn import swap_linears  # It starts CUDA, after which no worker could be forked.

        m, n, k = (144, 136, 160) if settings.smoke else (TOKENS, outputs, inputs)
        with torch.device(settings.device):
            theirs = nn.Linear(k, n, bias=False, dtype=torch.bfloat16)
            x = torch.randn(m, k, dtype=torch.bfloat16, requires_grad=True)
            dy = torch.randn(m, n, dtype=torch.bfloat16)
        ours = swap_linears(copy.deepcopy(theirs), training_format=format)

        def step(layer: nn.Linear, x: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
            y = layer(x)
            return y.detach(), *torch.autograd.grad(y, (x, layer.weight), dy)

        expected = step(copy.deepcopy(theirs).float(), x.float(), dy.float())

        def rival(name: str, layer: nn.Linear, tolerance: float) -> Rival:
            def error(results: Sequence[Sequence[Tensor]]) -> float:
                pairs = zip(results[0], expected, strict=True)
                errors = [(got - want).norm(dim=1) / want.norm(dim=1) for got, want in pairs]
                return float(torch.cat(errors).max()) / tolerance

            return Rival(name, lambda _: step(layer, x, dy), 1, error, tensors=tuple, graph=graph)

        return [rival("Plumb", ours, FP8_TOLERANCE), rival("BF16", theirs, BF16_TOLERANCE)]

    return Case(f"{outputs}x{inputs} {format}{' eager' * (not graph)}", 6 * TOKENS * outputs * inputs, build, format)


ROWS = [case(*shape, "fp8_row") for shape in SHAPES]
BLOCKS = [case(*shape, "fp8_128x128") for shape in SHAPES]
EAGER = [case(*shape, format, graph=False) for format in ("fp8_row", "fp8_128x128") for shape in SHAPES]

SETS = [
    Set(
        "fp8-training",
        f"a linear layer's forward and backward at {TOKENS} tokens, casts included, beside torch.nn.Linear in BF16",
        ROWS + BLOCKS + EAGER,
        with_targets(Target("by rows", 1.45, ROWS), Target("by blocks", 1.35, BLOCKS), show_means=False),
    )
]
