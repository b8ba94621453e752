"""The forward and backward pass of a layer of experts."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

import plumb
from bench.model import Rival, Settings
from bench.serving import layer
from bench.serving.problems import Model
from bench.serving.race import normal, row_error

TOLERANCE = 0.04

Layer = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
"""Takes x, the ids, the routing weights, gate and up, and down."""


def both_passes(
    forward: Callable[[], Tensor], leaves: Sequence[Tensor], dy: Tensor, reference: Callable[[], Sequence[Tensor]]
) -> Rival:
    def call(_number: int) -> tuple[Tensor, ...]:
        y = forward()
        return (y.detach(), *torch.autograd.grad(y, leaves, dy))

    def error(outputs: Sequence[Sequence[Tensor]]) -> float:
        return max(row_error(got, want) for got, want in zip(outputs[0], reference(), strict=True)) / TOLERANCE

    return Rival("", call, 1, error, tensors=tuple, graph=False)


class Step:
    def __init__(self, model: Model, tokens: int, settings: Settings) -> None:
        self.batch = batch = layer.Batch(model, tokens, 0, settings)
        self.leaves = [one.detach().requires_grad_() for one in (batch.x, batch.weights, *batch.experts.matrices)]
        self.dy = normal(*batch.x.shape, device=settings.device)

    @cached_property
    def reference(self) -> list[Tensor]:
        batch = self.batch
        return layer.reference(batch.experts, None, batch.x, batch.ids[0], batch.weights, self.dy)

    def rival(self, run: Layer) -> Rival:
        x, weights, gate_up, down = self.leaves
        ids = self.batch.ids[0]
        return both_passes(lambda: run(x, ids, weights, gate_up, down), self.leaves, self.dy, lambda: self.reference)


def with_plumb(step: Step) -> Rival:
    return step.rival(plumb.moe)
