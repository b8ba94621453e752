"""Plumb by the method of SonicMoE's paper: the router is included, and the load is sustained."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn import functional

import plumb
from bench.model import Rival, Settings
from bench.results import Timing
from bench.serving import layer
from bench.serving.problems import SMOKE_ROWS, Published
from bench.serving.race import checked, current_weights, normal
from bench.serving.rivals import vllm_moe
from bench.serving.training import both_passes
from bench.timing import measure

INPUT_STD, WEIGHT_STD = 0.2, 0.02
REST_S, WARM_UP_MS, LOAD_MS = 0.2, 5, 500


class Step:
    def __init__(self, shape: Published, settings: Settings) -> None:
        self.model, tokens = (shape.model.shrunk(), SMOKE_ROWS) if settings.smoke else (shape.model, shape.tokens)
        self.experts: layer.Experts = current_weights(layer.Experts, self.model, settings.device, WEIGHT_STD)
        x, self.dy = (normal(tokens, self.model.hidden, device=settings.device, std=INPUT_STD) for _ in range(2))
        router = normal(self.model.experts, self.model.hidden, device=settings.device, std=WEIGHT_STD)
        self.leaves = [one.detach().requires_grad_() for one in (x, router, *self.experts.matrices)]

    def choose(self, logits: Tensor) -> Tensor:
        """SonicMoE's rates include a top-k kernel of its own. Plumb has none, and takes vLLM's on a GPU."""
        top_k = self.model.top_k
        return vllm_moe.top_k(logits, top_k) if logits.is_cuda else logits.topk(top_k).indices

    def forward(self) -> Tensor:
        x, router, gate_up, down = self.leaves
        logits = functional.linear(x, router)
        ids = self.choose(logits.detach())
        return plumb.moe(x, ids, logits.gather(1, ids.long()).softmax(-1, dtype=torch.float32), gate_up, down)

    @cached_property
    def reference(self) -> list[Tensor]:
        ids = self.choose(functional.linear(*self.leaves[:2]).detach())  # From the same rounded logits as Plumb's.
        x, router = (leaf.detach().float().requires_grad_() for leaf in self.leaves[:2])
        weights = functional.linear(x, router).gather(1, ids.long()).softmax(-1)
        y, dx, d_weights, *d_matrices = layer.reference(self.experts, None, x, ids, weights, self.dy)
        dx_through_router, d_router = torch.autograd.grad(weights, (x, router), d_weights)
        return [y, dx + dx_through_router, d_router, *d_matrices]


def forward(step: Step) -> Rival:
    """It keeps what the backward pass would need."""
    return replace(checked([lambda: step.forward().detach()], lambda: step.reference[0], layer.TOLERANCE), graph=False)


def both(step: Step) -> Rival:
    return both_passes(step.forward, step.leaves, step.dy, lambda: step.reference)


def sustained(rivals: Sequence[Rival], settings: Settings) -> list[Timing]:
    """Triton's `do_bench`, whose one sample is a mean."""
    if settings.device == "cpu":
        return measure(rivals, settings, eager=False)
    from triton.testing import do_bench

    timings = []
    for rival in rivals:
        error = rival.error([rival.call(0)])
        time.sleep(REST_S)
        ms = do_bench(partial(rival.call, 0), warmup=WARM_UP_MS, rep=LOAD_MS)
        timings.append(Timing(rival.name, [1e3 * ms], 1, 1, error))
    return timings
