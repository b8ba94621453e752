"""Four-bit weights as checkpoints store them, beside the same products in 16 bits."""

from dataclasses import replace

import torch

from bench import grouped, quantized
from bench.dense import Problem
from bench.model import Case, Set
from bench.report import Target, with_targets
from bench.sets.moe import DECODE

NVFP4_WEIGHTS: quantized.Formats = (None, "nvfp4")


def case(problem: Problem, formats: quantized.Formats = NVFP4_WEIGHTS, note: str = "") -> Case:
    return quantized.case(problem, formats, [quantized.with_16_bit_cublas], note)


def up(m: int) -> Problem:
    return Problem(m, 28672, 4096)


SMALL = [case(up(1)), case(up(16)), case(Problem(16, 4096, 14336))]
MEDIUM = [case(up(64))]
LARGE = [case(up(m)) for m in (128, 256, 512, 1024, 4096)]
BOTH = [case(Problem(4096, 4096, 4096), ("nvfp4", "nvfp4"), "both FP4")]
OTHER_TYPES = [case(up(16), (None, "mxfp4"), "MXFP4"), case(replace(up(16), dtype=torch.float16), note="FP16")]

RIVALS = (grouped.with_plumb, grouped.with_torch, grouped.with_copy)
EXPERTS = [grouped.case(replace(problem, formats=NVFP4_WEIGHTS), RIVALS) for problem in DECODE]
OVER_100_US = [case for case, problem in zip(EXPERTS, DECODE, strict=True) if not problem.one_token]

SETS = [
    Set(
        "fp4",
        "NVFP4 weights by BF16 activations, beside cuBLAS in BF16",
        SMALL + MEDIUM + LARGE + BOTH + OTHER_TYPES,
        with_targets(
            Target("geomean, M up to 16", 2.6, SMALL),
            Target("M = 64", 1.8, MEDIUM),
            Target("worst at larger M", 0.85, LARGE, min),
            Target("both FP4", 0.75, BOTH),
            show_means=False,
        ),
    ),
    Set(
        "moe-fp4",
        "the decode cases of moe with NVFP4 weights, beside torch._grouped_mm in BF16",
        EXPERTS,
        with_targets(Target("worst but one token", 2.5, OVER_100_US, min)),
    ),
]
