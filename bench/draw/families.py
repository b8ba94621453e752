"""The main draw, and the families of calls that it would seldom meet."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

import plumb
from bench.draw.race import Calls, Dice, Normal, Race
from bench.formats import Format

MODEL_SHAPES = [(5760, 2880), (2880, 2880), (4864, 896), (896, 4864), (2688, 1856), (11008, 4096)]


def dense(kind: str, layout: str, batch: int, m: int, n: int, k: int) -> Race:
    lead = (batch,) * (batch > 1)

    def make(normal: Normal) -> Calls:
        a = normal(*lead, m, k) if layout[0] == "n" else normal(*lead, k, m).mT
        b = normal(*lead, k, n) if layout[1] == "n" else normal(*lead, n, k).mT
        return Calls(
            partial(plumb.matmul, a, b, out=a.new_empty(*lead, m, n), tf32=kind == "tf32"),
            partial(torch.matmul, a, b, out=a.new_empty(*lead, m, n)),
            partial(plumb.explain, a, b, tf32=kind == "tf32"),
        )

    name = f"{kind} {layout} {f'{batch} x ' * (batch > 1)}{m}x{n}x{k}"
    return Race(name, batch * (m * k + n * k + m * n), make, kind)


def main(dice: Dice) -> Race:
    kind = dice.choice(["bf16"] * 3 + ["fp16", "fp32", "tf32"])
    while True:
        batch, step = dice.extent(2, 512) if dice.random() < 0.25 else 1, dice.choice([64, 64, 64, 8, 1])
        top = 32768 if batch == 1 else 4096
        m, n, k = dice.extent(1, top), dice.extent(16, top, step), dice.extent(16, top, step)
        m = math.ceil(m / step) * step if m > 64 and dice.random() < 0.7 else m
        affordable = 1e6 <= batch * m * n * k <= (4e10 if kind in ("fp32", "tf32") else 4e11)
        if dice.smoke or (affordable and batch * max(m * n, m * k, n * k) <= 3e8):
            return dense(kind, dice.choice(["nn", "nt", "tn", "tt"]), batch, m, n, k)


def attention(dice: Dice) -> Race:
    keys = dice.size(64, 128, 197, 256, 512, 577, 1024, 2048)
    depth, heads, queries = dice.choice([32, 64, 80, 128]), dice.extent(8, 256), dice.choice([keys, keys, 1])
    layout, n, k = dice.choice([("nt", keys, depth), ("nn", depth, keys)])
    return dense("bf16", layout, heads, queries, n, k)


def tiny_batches(dice: Dice) -> Race:
    m, n, k = (dice.choice([3, 4, 8, 16, 32]) for _ in range(3))
    return dense(dice.choice(["bf16", "fp32"]), "nn", dice.extent(1000, 60000), m, n, k)


def vectors(dice: Dice) -> Race:
    big, k = dice.extent(1024, 32768, 64), dice.extent(256, 8192, 64)
    kind, layout = dice.choice(["bf16", "fp32"]), dice.choice(["nn", "nt"])
    return dense(kind, layout, 1, *dice.choice([(1, big, k), (big, 1, k), (1, 1, big * 32)]))


def lora(dice: Dice) -> Race:
    tokens, rank, hidden = dice.extent(512, 32768, 8), dice.choice([4, 8, 16, 32, 64]), dice.size(768, 2048, 4096)
    forward = [("nt", tokens, rank, hidden), ("nt", tokens, hidden, rank)]
    layout, m, n, k = dice.choice([*forward, ("tn", rank, hidden, tokens), ("tn", hidden, rank, tokens)])
    return dense("bf16", layout, 1, m, n, k)


def strided_heads(dice: Dice) -> Race:
    """[B, S, H, D] seen as [B, H, S, D], and grouped queries: batch dimensions that do not fold."""
    batch, heads, keys, depth = dice.extent(2, 64), dice.size(8, 12, 32), dice.extent(32, 512, 16), 64
    grouped, queries = dice.random() < 0.4, dice.choice([keys, 1])

    def make(normal: Normal) -> Calls:
        q = normal(batch, queries, heads, depth).transpose(1, 2)
        k = normal(batch, keys, heads // 4 if grouped else heads, depth).permute(0, 2, 3, 1)
        if grouped:
            q, k = q.unflatten(1, (heads // 4, 4)), k[:, :, None]
        return Calls(partial(plumb.matmul, q, k), partial(torch.matmul, q, k), partial(plumb.explain, q, k))

    name = f"q k^T B={batch} H={heads} S={queries}x{keys} D={depth}{' gqa' * grouped}"
    return Race(name, batch * heads * ((queries + keys) * depth + queries * keys), make)


def linear_training(dice: Dice) -> Race:
    m, n, k = dice.extent(256, 16384, 8), dice.extent(256, 8192, 64), dice.extent(256, 8192, 64)
    activations: list[Literal["gelu", "relu"] | None] = [None, None, "gelu", "relu"]
    activation, summed = dice.choice(activations), dice.random() < 0.3
    activate = getattr(functional, activation) if activation else lambda y: y

    def make(normal: Normal) -> Calls:
        x, w, bias = inputs = [one.requires_grad_() for one in (normal(m, k), normal(n, k), normal(n))]
        gradient = normal(1, 1).expand(m, n) if summed else normal(m, n)
        return Calls(
            lambda: torch.autograd.grad(plumb.matmul(x, w.T, bias=bias, activation=activation), inputs, gradient),
            lambda: torch.autograd.grad(activate(functional.linear(x, w, bias)), inputs, gradient),
        )

    return Race(f"linear {activation} {m}x{n}x{k}{' of a sum' * summed}", 2 * (m * k + n * k + m * n), make)


def grouped(dice: Dice, odd: bool = False, kind: str = "bf16") -> Race:
    """The rival is a loop on the host wherever torch._grouped_mm refuses."""
    usual = kind == "bf16" and not odd
    while True:
        groups, rows = dice.extent(2, 256 if usual else 32), dice.extent(16, 65536, 8)
        n = dice.extent(128, 8192, 64) + odd * dice.choice([0, 1, 4])
        k = dice.extent(128, 8192, 64) + odd * dice.choice([1, 2, 4])
        if rows * n * k < (2e11 if kind == "bf16" else 2e10) and groups * n * k < 4e8:
            break
    how = dice.choice(["nt", "nt", "nn", "k"])
    shares, step = list(accumulate(math.exp(dice.gauss(0, 0.7)) for _ in range(groups))), 8 if how == "k" else 1
    ends = [round(rows * share / shares[-1] / step) * step for share in shares]

    def make(normal: Normal) -> Calls:
        a = normal(rows, n).T if how == "k" else normal(rows, k)
        b = normal(rows, k) if how == "k" else normal(groups, n, k).mT if how == "nt" else normal(groups, k, n)
        offs = torch.tensor(ends, dtype=torch.int32, device=a.device)
        out = a.new_zeros((groups, n, k) if how == "k" else (rows, n))

        def in_a_loop() -> Tensor:
            for group, (begin, end) in enumerate(pairwise([0, *ends])):
                if how == "k":
                    torch.mm(a[:, begin:end], b[begin:end], out=out[group])
                else:
                    torch.mm(a[begin:end], b[group], out=out[begin:end])
            return out

        return Calls(
            partial(plumb.grouped_mm, a, b, offs, tf32=kind == "tf32"),
            partial(torch._grouped_mm, a, b, offs) if usual and a.is_cuda else in_a_loop,
            partial(plumb.explain_grouped, a, b, offs, tf32=kind == "tf32"),
        )

    return Race(f"{kind} {how} G={groups} {rows}x{n}x{k}", rows * (n + k) + groups * n * k, make, kind)


def quantized_weights(dice: Dice, formats: list[Format]) -> Race:
    """As a checkpoint stores them, beside the product in BF16."""
    m, n, k = dice.extent(1, 8192), dice.extent(512, 16384, 128), dice.extent(512, 16384, 128)
    form = dice.choice(formats)
    if dice.random() < 0.3 and not dice.smoke:
        n, k = dice.choice(MODEL_SHAPES)

    def make(normal: Normal) -> Calls:
        x, w = normal(m, k), normal(n, k)
        made = plumb.quantize(w, form)
        stored = plumb.Quantized(form, made.data.contiguous(), made.scales.contiguous(), made.global_scale).mT
        return Calls(partial(plumb.matmul, x, stored), partial(torch.mm, x, w.T), partial(plumb.explain, x, stored))

    return Race(f"{form} {m}x{n}x{k}", m * (n + k) + n * k // 4, make, tolerance=0.2)


def fp8_pair(dice: Dice) -> Race:
    m, n, k = dice.extent(1, 16384), dice.extent(256, 16384, 128), dice.extent(256, 16384, 128)

    def make(normal: Normal) -> Calls:
        a, b = plumb.quantize(normal(m, k), "fp8_row"), plumb.quantize(normal(n, k), "fp8_row")

        def theirs() -> Tensor:
            if not a.data.is_cuda:
                return torch.mm(a.dequantize(), b.dequantize().T)
            return torch._scaled_mm(a.data, b.data.T, a.scales, b.scales.view(1, n), out_dtype=torch.bfloat16)

        return Calls(partial(plumb.matmul, a, b.mT), theirs, partial(plumb.explain, a, b.mT))

    return Race(f"fp8_row {m}x{n}x{k}", (m + n) * k // 2 + m * n, make)


def epilogues(dice: Dice) -> Race:
    m, n, k = dice.extent(16, 16384, 8), dice.extent(256, 8192, 64), dice.extent(128, 8192, 64)
    what = dice.choice(["bias", "gelu_tanh", "accumulate"])

    def make(normal: Normal) -> Calls:
        x, w, bias, c = normal(m, k), normal(n, k), normal(n), normal(m, n)
        if what == "accumulate":
            return Calls(partial(plumb.matmul, x, w.T, c=c, out=c), partial(c.clone().addmm_, x, w.T))
        if what == "bias":
            return Calls(partial(plumb.matmul, x, w.T, bias=bias), partial(functional.linear, x, w, bias))
        return Calls(
            partial(plumb.matmul, x, w.T, bias=bias, activation="gelu_tanh"),
            partial(torch._addmm_activation, bias, x, w.T, use_gelu=True),
        )

    return Race(f"{what} {m}x{n}x{k}", m * k + n * k + m * n, make)


def decode_chain(dice: Dice) -> Race:
    """Four decoder layers' products in a row, back to back or with a small kernel between them."""
    hidden, m, between = dice.size(2048, 3072, 4096, 5120, 8192), dice.extent(1, 128), dice.random() < 0.5
    inner = round(hidden * dice.uniform(2.6, 5) / 128) * 128
    shapes = [(hidden * 3 // 2, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)] * 4

    def make(normal: Normal) -> Calls:
        weights, inputs = [normal(*shape) for shape in shapes], {k: normal(m, k) for k in (hidden, inner)}

        def chain(multiply: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
            products = (multiply(inputs[w.shape[1]], w.T) for w in weights)
            return [y.relu_() if between else y for y in products]

        return Calls(partial(chain, plumb.matmul), partial(chain, torch.mm))

    name = f"M={m} H={hidden} I={inner}{' with a kernel between' * between}"
    return Race(name, sum(n * k for n, k in shapes), make)


FAMILIES: dict[str, Callable[[Dice], Race]] = {
    "decode_chain": decode_chain,
    "fp8_pair": fp8_pair,
    "epilogues": epilogues,
    "attention": attention,
    "tiny_batches": tiny_batches,
    "vectors": vectors,
    "lora": lora,
    "strided_heads": strided_heads,
    "linear_training": linear_training,
    "grouped": grouped,
    "grouped_odd": partial(grouped, odd=True),
    "grouped_fp32": lambda dice: grouped(dice, kind=dice.choice(["fp32", "tf32"])),
    "fp8_weights": partial(quantized_weights, formats=["fp8_128x128", "fp8_row", "fp8_tensor"]),
    "fp4_weights": partial(quantized_weights, formats=["nvfp4", "mxfp4"]),
}
