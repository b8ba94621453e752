"""Dense problems with quantised operands, and their rivals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import plumb
from bench import dense
from bench.formats import BYTES, Format, decode, store
from bench.model import Case, Rival, Settings
from bench.timing import input_set_count

Formats = tuple[Format | None, Format | None]


class Data(dense.Data):
    """`operands` holds what the products read, and `a` and `b` its values, for the reference."""

    def __init__(self, problem: dense.Problem, settings: Settings, formats: Formats) -> None:
        left, right = formats
        input_bytes = problem.k * (problem.m * BYTES[left] + problem.n * BYTES[right])
        super().__init__(problem, settings, input_set_count(int(input_bytes), 2 * problem.m * problem.n, settings))
        self.operands = [(store(a, left), store(b.mT, right).mT) for a, b in zip(self.a, self.b, strict=True)]
        self.a, self.b = (torch.stack([decode(one) for one in side]) for side in zip(*self.operands, strict=True))


def with_plumb(data: Data) -> Rival:
    outputs = dense.matrices(data.sets, data.problem.m, data.problem.n, "n", data.out_like)
    calls = [partial(plumb.matmul, a, b, out=out) for (a, b), out in zip(data.operands, outputs, strict=True)]
    plan = plumb.explain(*calls[0].args, **calls[0].keywords)
    return Rival("Plumb", lambda number: calls[number](), data.sets, data.error, plan)


def scaled_mm_arguments(data: Data, number: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a, b = data.operands[number]
    assert isinstance(a, plumb.Quantized)
    assert isinstance(b, plumb.Quantized)
    return a.data, b.data.mT, a.scales, b.scales.mT


def with_cublaslt(data: Data) -> Rival:
    """On the same codes and scales as Plumb."""
    arguments = [scaled_mm_arguments(data, number) for number in range(data.sets)]

    def call(number: int) -> Tensor:
        if data.settings.device == "cpu":  # PyTorch has block scales on GPUs alone.
            return (data.a[number] @ data.b[number]).to(data.out_like.dtype)
        return torch._scaled_mm(*arguments[number], out_dtype=data.out_like.dtype)

    return Rival("cuBLAS", call, data.sets, lambda outputs: data.error(outputs) / dense.PEER_SLACK)


def with_16_bit_cublas(data: Data) -> Rival:
    return dense.with_cublas(dense.Data(data.problem, data.settings))


def with_cublaslt_on_hopper(data: Data) -> Rival:
    """PyTorch refuses FP32 block scales on other GPUs, so there the rival is cuBLAS in BF16."""
    if data.settings.device == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        return replace(with_16_bit_cublas(data), name="BF16")
    return with_cublaslt(data)


def case(
    problem: dense.Problem, formats: Formats, peers: Sequence[Callable[[Data], Rival]], note: str = "", group: str = ""
) -> Case:
    def build(settings: Settings) -> list[Rival]:
        data = Data(replace(problem.shrunk(), n=144, k=160) if settings.smoke else problem, settings, formats)
        return [rival(data) for rival in (with_plumb, *peers)]

    return Case(f"{problem.name} {note}".strip(), 2 * problem.m * problem.n * problem.k, build, group)
