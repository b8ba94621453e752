"""A layer of experts: its data, its FP32 reference, and Plumb's forward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import plumb
from bench.formats import Format, decode
from bench.model import Rival, Settings
from bench.serving.problems import SMOKE_ROWS, Model
from bench.serving.race import Weights, checked, current_weights, normal

OSS_ALPHA, OSS_LIMIT = 1.702, 7.0
TOLERANCE, FP8_TOLERANCE = 0.02, 0.12  # The second is for entries that round each product's input to FP8.
ROUTINGS = 8  # For batches small enough that L2 could keep some of their experts.
MOST_TOKENS_TO_ROTATE = 512


class Experts(Weights):
    def __init__(self, model: Model, device: str, std: float | None = None) -> None:
        super().__init__()
        self.model, self.device = model, device
        shapes = ((2 * model.intermediate, model.hidden), (model.hidden, model.intermediate))
        self.matrices = [normal(model.experts, n, k, device=device, std=std or k**-0.5) for n, k in shapes]
        self.biases = [normal(model.experts, n, device=device, std=0.1) if model.oss_gate else None for n, _ in shapes]

    def stored(self, form: Format | None) -> list[Any]:
        """Gate and up, then down."""
        return self.matrices if form is None else self.prepared(Experts._quantized, form)

    def _quantized(self, form: Format) -> list[plumb.Quantized]:
        return [plumb.quantize(matrices, form) for matrices in self.matrices]

    def apply(self, expert: int, x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        first, second = (0 if bias is None else bias[expert] for bias in self.biases)
        z = x @ gate_up.T + first
        if self.model.oss_gate:
            gate, up = z[:, ::2].clamp(max=OSS_LIMIT), z[:, 1::2].clamp(-OSS_LIMIT, OSS_LIMIT)
            return ((up + 1) * gate * (OSS_ALPHA * gate).sigmoid()) @ down.T + second
        gate, up = z.chunk(2, -1)
        return (functional.silu(gate) * up) @ down.T + second


def reference(
    experts: Experts, form: Format | None, x: Tensor, ids: Tensor, weights: Tensor, dy: Tensor | None = None
) -> list[Tensor]:
    """In FP32, on the dequantised weights. With `dy`, the gradients of x, `weights` and both matrices follow."""
    stored, flat = experts.stored(form), ids.flatten()
    leaves = [x.detach(), weights.detach(), *stored]
    y = torch.zeros_like(x, dtype=torch.float32)
    gradients = [torch.zeros_like(leaf, dtype=torch.float32) for leaf in leaves if dy is not None]
    for expert, slots in enumerate(flat.argsort().split(flat.bincount().tolist())):
        if not len(slots):
            continue
        rows = slots // ids.shape[1]
        places: tuple[Any, ...] = (rows, (rows, slots % ids.shape[1]), expert, expert)
        parts = [
            decode(leaf[place]).float().requires_grad_(dy is not None)
            for leaf, place in zip(leaves, places, strict=True)
        ]
        share = experts.apply(expert, parts[0], *parts[2:]) * parts[1][:, None]
        y[rows] += share.detach()
        if dy is not None:
            found = torch.autograd.grad(share, parts, dy[rows].float())
            for total, place, gradient in zip(gradients, places, found, strict=True):
                total[place] += gradient
    return [y, *gradients]


class Batch:
    """Tokens, and routings to rotate through. With one token, no two routings share an expert."""

    def __init__(self, model: Model, tokens: int, skew: float, settings: Settings) -> None:
        if settings.smoke:
            model, tokens = model.shrunk(), min(tokens, SMOKE_ROWS)
        self.model, self.tokens, self.device = model, tokens, settings.device
        self.experts: Experts = current_weights(Experts, model, self.device)
        popularity = (skew * torch.randn(model.experts, device=self.device)).exp()

        def ranking() -> Tensor:
            return (-torch.rand(tokens, model.experts, device=self.device).log() / popularity).argsort()

        if tokens == 1:
            routings = list(ranking().split(model.top_k, 1))[: model.experts // model.top_k]
        else:
            count = 1 if tokens > MOST_TOKENS_TO_ROTATE or settings.smoke else ROUTINGS
            routings = [ranking()[:, : model.top_k] for _ in range(count)]
        self.ids = [ids.int().contiguous() for ids in routings]
        self.logits = normal(tokens, model.top_k, device=self.device)
        self.weights = self.logits.float().softmax(-1)
        self.x = normal(tokens, model.hidden, device=self.device)
        self._references: dict[Format | None, Tensor] = {}

    def reference(self, form: Format | None) -> Tensor:
        if form not in self._references:
            (self._references[form],) = reference(self.experts, form, self.x, self.ids[0], self.weights)
        return self._references[form]

    def rival(
        self, layer: Callable[[Any], Tensor], form: Format | None, fp8_input: bool, routings: Sequence[Any] = ()
    ) -> Rival:
        """`layer` takes each of `routings`, which by default are the ids."""
        calls = [partial(layer, routing) for routing in routings or self.ids]
        return checked(calls, partial(self.reference, form), FP8_TOLERANCE if fp8_input else TOLERANCE)


def with_plumb(batch: Batch, form: Format | None, fp8_rows: bool = False) -> Rival:
    gate_up, down = batch.experts.stored(form)
    options: dict[str, Any] = {"input_format": "fp8_row" if fp8_rows else None}
    if batch.model.oss_gate:
        options |= {"gate_order": "interleaved", "alpha": OSS_ALPHA, "limit": OSS_LIMIT, "up_offset": 1.0}
        options |= dict(zip(("gate_up_bias", "down_bias"), batch.experts.biases, strict=True))

    def layer(ids: Tensor) -> Tensor:
        return plumb.moe(batch.x, ids, batch.weights, gate_up, down, **options)

    return batch.rival(layer, form, fp8_rows or form == "fp8_128x128")
