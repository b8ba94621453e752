"""Quantised experts for the models that take no `experts_implementation`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from plumb._nn.experts import QuantizedExperts
from plumb._ops.matmul import matmul
from plumb._transformers.forward import in_16_bits, projection_of, unfused


class OwnForward(QuantizedExperts):
    projections: tuple[str, ...] = ("gate_up_proj", "down_proj")
    has_bias = False
    inputs_first = False
    """Not `is_transposed`, which would make peft lay its adapters out otherwise than for the plain model."""

    def _gated(self, gate_up: Tensor) -> Any:
        gate, up = gate_up.chunk(2, -1)
        return self.act_fn(gate) * up


class Llama4Experts(OwnForward):
    """It gives each expert all tokens, with zeros for those of others."""

    inputs_first = True

    def forward(self, hidden_states: Tensor) -> Tensor:
        def project(name: str, x: Tensor) -> Tensor:
            weights, _, adapter = projection_of(self, name)
            y: Tensor = matmul(x, weights.mT)
            return y if adapter is None else y.add(x @ adapter.first @ adapter.second, alpha=adapter.scaling)

        with in_16_bits(self, hidden_states):
            gate_up = project("gate_up_proj", hidden_states.view(self.num_experts, -1, self.hidden_size))
            return project("down_proj", self._gated(gate_up)).flatten(0, 1).to(hidden_states.dtype)


class LongcatExperts(OwnForward):
    """The experts that have no down projection return their input."""

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        count = self.num_routed_experts
        up, down = (projection_of(self, name).of_first(count) for name in self.projections)
        with in_16_bits(self, hidden_states):
            y = unfused(self, hidden_states, top_k_index, top_k_weights, up, down, self._gated)
        unchanged = torch.where(top_k_index >= count, top_k_weights, 0).sum(-1, keepdim=True)
        return (y + hidden_states * unchanged).to(hidden_states.dtype)


class SortedRows(OwnForward):
    """One projection of all experts. It is given rows in their experts' order, and the number that each has."""

    projections = ("weight",)

    def forward(self, rows: Tensor, sizes: Tensor | list[int]) -> Tensor:
        offs = torch.as_tensor(sizes, device=rows.device).cumsum(0)
        with in_16_bits(self, rows):
            return projection_of(self, "weight").of_groups(rows, offs).to(rows.dtype)


class SortedRowsTransposed(SortedRows):
    inputs_first = True


_BY_CLASS: dict[str, type[OwnForward]] = {
    "Llama4TextExperts": Llama4Experts,
    "LongcatFlashExperts": LongcatExperts,
    "JetMoeParallelExperts": SortedRows,
    "AriaGroupedExpertsGemm": SortedRowsTransposed,
}


def takes_implementation(module: Module) -> bool:
    return hasattr(module, "is_concatenated")


def own_forward_for(module: Module) -> type[OwnForward] | None:
    return None if takes_implementation(module) else _BY_CLASS.get(type(module).__name__)
