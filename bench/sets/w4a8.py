"""FP8 activations, with a scale for each row, by MXFP4 and INT4 weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import plumb
from bench import quantized
from bench.dense import Problem
from bench.formats import BYTES, Format, decode, encode
from bench.model import Case, Rival, Set, Settings
from bench.report import with_targets
from bench.timing import input_set_count

WEIGHTS: tuple[Format, ...] = ("mxfp4", "int4")
MOST_DISTANCE = 0.1  # Each product's input is rounded to four significant bits.
SAMPLED_TOKENS = 64


def distance(got: Tensor, want: Tensor) -> float:
    """That of the worst row, as a share of its bound."""
    return float(((got - want).norm(dim=-1) / want.norm(dim=-1)).max()) / MOST_DISTANCE


def with_quantising(data: quantized.Data) -> Rival:
    """Plumb from 16-bit activations, as other libraries time it."""
    rows = [a.bfloat16() for a in data.a]

    def call(number: int) -> Tensor:
        return plumb.matmul(plumb.quantize(rows[number], "fp8_row"), data.operands[number][1])

    def error(outputs: Sequence[Tensor]) -> float:
        return distance(torch.stack(list(outputs))[:, :SAMPLED_TOKENS], data.a[:, :SAMPLED_TOKENS] @ data.b)

    return Rival("quantising", call, data.sets, error)


def with_16_bit_rows(form: Format, data: quantized.Data) -> Rival:
    return replace(quantized.with_plumb(quantized.Data(data.problem, data.settings, (None, form))), name="W4A16")


def dense_case(problem: Problem, form: Format) -> Case:
    peers: list[Callable[[quantized.Data], Rival]] = [with_quantising, partial(with_16_bit_rows, form)]
    return quantized.case(problem, ("fp8_row", form), peers, form.upper(), form.upper())


class Layer:
    """One layer's weights, and rotating tokens with uniform routing."""

    def __init__(self, sizes: tuple[int, int, int, int], tokens: int, form: Format, settings: Settings) -> None:
        experts, top_k, hidden, inner = sizes
        input_bytes = BYTES[form] * 3 * hidden * inner * min(experts, tokens * top_k)
        sets = input_set_count(int(input_bytes), 2 * tokens * hidden, settings)
        with torch.device(settings.device):
            self.gate_up = encode(torch.randn(experts, 2 * inner, hidden, dtype=torch.bfloat16) * hidden**-0.5, form)
            self.down = encode(torch.randn(experts, hidden, inner, dtype=torch.bfloat16) * inner**-0.5, form)
            order = torch.rand(tokens, experts).argsort()
            self.ids = [ids.contiguous() for ids in order.split(top_k, -1)[:sets]]  # No two share an expert.
            self.weights = torch.randn(tokens, top_k).softmax(-1)
            self.x = torch.randn(tokens, hidden, dtype=torch.bfloat16)
        self.sample = slice(None, None, -(-tokens // SAMPLED_TOKENS))

    def rival(self, name: str, rounds: bool) -> Rival:
        moe = partial(plumb.moe, input_format="fp8_row" if rounds else None)
        return Rival(
            name,
            lambda number: moe(self.x, self.ids[number], self.weights, self.gate_up, self.down),
            len(self.ids),
            lambda outputs: distance(torch.stack(list(outputs))[:, self.sample], self.reference()),
        )

    def reference(self) -> Tensor:
        """Of the sampled tokens, in FP32."""
        gate, up = (self.x[self.sample].float() @ decode(self.gate_up).mT).chunk(2, -1)
        rows = (functional.silu(gate) * up @ decode(self.down).mT).transpose(0, 1)
        weights = self.weights[self.sample, :, None]
        return torch.stack([(rows.take_along_dim(ids[self.sample, :, None], 1) * weights).sum(1) for ids in self.ids])


def layer_case(model: str, sizes: tuple[int, int, int, int], tokens: int, form: Format) -> Case:
    def build(settings: Settings) -> list[Rival]:
        data = (
            Layer((16, 4, 256, 128), min(tokens, 48), form, settings)
            if settings.smoke
            else Layer(sizes, tokens, form, settings)
        )
        return [data.rival("Plumb", True), data.rival("W4A16", False)]

    _, top_k, hidden, inner = sizes
    return Case(f"{model} T={tokens} {form.upper()}", 6 * tokens * top_k * hidden * inner, build, form.upper())


# Experts, top-k, H and I.
QWEN3, GPT_OSS = (128, 8, 2048, 768), (32, 4, 2880, 2880)
LAYERS: tuple[tuple[str, tuple[int, int, int, int], Format], ...] = (
    ("Qwen3-30B", QWEN3, "mxfp4"),
    ("gpt-oss-20b", GPT_OSS, "mxfp4"),
    ("Qwen3-30B", QWEN3, "int4"),
)

SETS = [
    Set(
        "w4a8",
        "FP8 activations by 4-bit weights, beside the same with its quantising, and with BF16 activations",
        [
            dense_case(Problem(m, n, k), form)
            for form in WEIGHTS
            for n, k in ((28672, 4096), (4096, 4096))
            for m in (16, 32, 64, 128, 512, 4096)
        ],
        with_targets(),
    ),
    Set(
        "layer-w4a8",
        "layers of 4-bit experts with input_format='fp8_row', beside the same without",
        [
            layer_case(model, sizes, tokens, form)
            for model, sizes, form in LAYERS
            for tokens in (1, 16, 64, 512, 4096, 16384)
        ],
        with_targets(),
    ),
]
