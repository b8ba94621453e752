"""The experts of one Qwen3-30B layer in transformers: routing, both products, the activation and the combine."""

import copy
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.dense import PEER_SLACK, worst_error
from bench.model import Case, Rival, Set, Settings
from bench.report import Target, with_targets
from bench.timing import input_set_count

TOP_K = 8
TOLERANCE = 2**-4  # Each result passes through several roundings to BF16.


@dataclass(frozen=True)
class Layer:
    experts: int = 128
    hidden: int = 2048
    intermediate: int = 768

    @property
    def expert_size(self) -> int:
        return 3 * self.hidden * self.intermediate


def typical_size(values: Tensor) -> Tensor:
    """Of an element in each row. Routing weights make some rows larger than the rest."""
    squares = values.square().mean(-1, keepdim=True)
    return squares.maximum(squares.mean()).sqrt()


class Data:
    """One layer's weights, and rotating tokens with uniform routing."""

    def __init__(self, layer: Layer, tokens: int, training: bool, settings: Settings) -> None:
        # Imported here because it takes seconds, and the other sets do without it.
        from transformers.models.qwen3_moe import Qwen3MoeConfig, modeling_qwen3_moe

        importlib.import_module("plumb.transformers")
        config = Qwen3MoeConfig(
            num_experts=layer.experts, hidden_size=layer.hidden, moe_intermediate_size=layer.intermediate
        )
        self.training = training
        input_bytes = 2 * layer.expert_size * min(layer.experts, tokens * TOP_K)
        self.sets = input_set_count(input_bytes, 2 * tokens * layer.hidden, settings)
        with torch.device(settings.device):
            self.module = modeling_qwen3_moe.Qwen3MoeExperts(config).to(torch.bfloat16).requires_grad_(training)
            for weight in self.module.parameters():
                nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
            order = torch.rand(tokens, layer.experts).argsort()
            self.ids = [ids.contiguous() for ids in order.split(TOP_K, -1)[: self.sets]]  # No two share an expert.
            self.weights = torch.randn(tokens, TOP_K).softmax(-1).bfloat16().requires_grad_(training)
            self.x = torch.randn(tokens, layer.hidden, dtype=torch.bfloat16, requires_grad=training)
            self.dy = torch.randn_like(self.x)

    def rival(self, name: str, implementation: str, slack: float) -> Rival:
        module: Any = copy.copy(self.module)  # It shares the weights.
        module.config = copy.copy(module.config)
        module.config._experts_implementation = implementation
        leaves = (self.x, self.weights, module.gate_up_proj, module.down_proj)

        def call(number: int) -> tuple[Tensor, ...]:
            y = module(self.x, self.ids[number], self.weights)
            return (y.detach(), *torch.autograd.grad(y, leaves, self.dy)) if self.training else (y,)

        return Rival(
            name, call, self.sets, lambda outputs: self.error(outputs) / slack, tensors=tuple, graph=not self.training
        )

    def error(self, outputs: Sequence[Sequence[Tensor]]) -> float:
        """Every element of the result and of the four gradients."""
        errors = [
            worst_error(got, want, typical_size(want))
            for results, references in zip(outputs, self.references, strict=True)
            for got, want in zip(results, references, strict=True)
        ]
        return float(torch.tensor(errors).max()) / TOLERANCE  # Unlike max(), this keeps a NaN.

    @cached_property
    def references(self) -> list[list[Tensor]]:
        return [self._reference(ids) for ids in self.ids]

    def _reference(self, ids: Tensor) -> list[Tensor]:
        """Each expert works in FP64."""
        leaves = (self.x, self.weights, self.module.gate_up_proj, self.module.down_proj)
        y = torch.zeros_like(self.x, dtype=torch.float32)
        gradients = [torch.zeros_like(leaf, dtype=torch.float32) for leaf in leaves if self.training]
        for expert in ids.unique().tolist():
            rows, slots = torch.where(ids == expert)
            places: tuple[Any, ...] = (rows, (rows, slots), expert, expert)
            parts = [
                leaf.detach()[place].double().requires_grad_(self.training)
                for leaf, place in zip(leaves, places, strict=True)
            ]
            x, weights, gate_up, down = parts
            gate, up = (x @ gate_up.mT).chunk(2, -1)
            share = (functional.silu(gate) * up) @ down.mT * weights[:, None]
            y[rows] += share.detach().float()
            if self.training:
                found = torch.autograd.grad(share, parts, self.dy[rows].double())
                for total, place, gradient in zip(gradients, places, found, strict=True):
                    total[place] += gradient.float()
        return [y, *gradients]


def case(tokens: int, training: bool = False) -> Case:
    def build(settings: Settings) -> list[Rival]:
        layer, count = (Layer(16, 64, 32), min(tokens, 96)) if settings.smoke else (Layer(), tokens)
        data = Data(layer, count, training, settings)
        return [data.rival("Plumb", "plumb", 1), data.rival("grouped", "grouped_mm", PEER_SLACK)]

    flops = (6 if training else 2) * tokens * TOP_K * Layer().expert_size
    return Case(f"T={tokens} {'training' if training else 'forward'}", flops, build)


FORWARD = [case(tokens) for tokens in (1, 64, 4096, 16384)]
TRAINING = [case(tokens, training=True) for tokens in (4096, 16384)]

SETS = [
    Set(
        "layer",
        "a Qwen3-30B MoE layer in transformers, beside its grouped_mm experts",
        FORWARD + TRAINING,
        with_targets(
            Target("one token", 1.8, FORWARD[:1]),
            Target("64 tokens", 1.2, FORWARD[1:2]),
            Target("worst from 4096 tokens", 2.0, FORWARD[2:], min),
            Target("worst in training", 1.6, TRAINING, min),
            Target("their peak memory over ours", 1.0, TRAINING, min, lambda result: result.memory_ratio),
            show_means=False,
        ),
    )
]
