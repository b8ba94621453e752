"""INT4 weights in groups of 128, and FP4 whose rows of scales are not aligned."""

import copy
from dataclasses import replace

import torch

import plumb
from bench import grouped, quantized
from bench.dense import Problem
from bench.formats import Format
from bench.model import Case, Rival, Set
from bench.report import with_targets
from bench.sets.moe import DECODE

INT4_WEIGHTS: quantized.Formats = (None, "int4")
FP4: tuple[Format, ...] = ("mxfp4", "nvfp4")
ROWS = (1, 16, 32, 64, 128, 512, 4096)


def with_nvfp4(data: quantized.Data) -> Rival:
    return replace(quantized.with_plumb(quantized.Data(data.problem, data.settings, (None, "nvfp4"))), name="NVFP4")


def case(problem: Problem, note: str = "") -> Case:
    return quantized.case(problem, INT4_WEIGHTS, [quantized.with_16_bit_cublas, with_nvfp4], note)


DENSE = [case(Problem(m, n, k)) for n, k in ((28672, 4096), (4096, 4096)) for m in ROWS]
IN_FP16 = [case(Problem(m, 28672, 4096, dtype=torch.float16), "FP16") for m in (1, 64, 4096)]
RIVALS = (grouped.with_plumb, grouped.with_torch, grouped.with_copy)
EXPERTS = [grouped.case(replace(problem, formats=INT4_WEIGHTS), RIVALS) for problem in DECODE]


def with_packed(data: quantized.Data) -> Rival:
    """The same weights, whose scales TMA can read."""
    packed = copy.copy(data)
    packed.operands = [(a, plumb.pack(b) if isinstance(b, plumb.Quantized) else b) for a, b in data.operands]
    return replace(quantized.with_plumb(packed), name="packed")


UNALIGNED = [
    quantized.case(Problem(m, 23040, 2880), (None, form), [with_packed], form.upper())
    for form in FP4
    for m in (32, 64, 128, 512)
]

SETS = [
    Set(
        "int4",
        "INT4 weights by 16-bit activations, beside cuBLAS in 16 bits and Plumb's NVFP4",
        DENSE + IN_FP16,
        with_targets(),
    ),
    Set(
        "moe-int4",
        "the decode cases of moe with INT4 weights, beside torch._grouped_mm in BF16",
        EXPERTS,
        with_targets(),
    ),
    Set(
        "fp4-unaligned",
        "FP4 weights as stored at K = 2880, beside the same after plumb.pack",
        UNALIGNED,
        with_targets(),
    ),
]
