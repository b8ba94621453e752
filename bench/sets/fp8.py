"""FP8 products on DeepSeek-V3's shapes, beside cuBLASLt and beside the experts in BF16."""

from collections.abc import Callable
from dataclasses import replace

from bench import grouped, quantized
from bench.dense import Problem
from bench.model import Case, Rival, Set
from bench.report import Target, with_targets
from bench.sets.moe import DECODE, PREFILL

SHAPES = {
    "large": [
        Problem(4096, 7168, 16384),
        Problem(4096, 4096, 7168),
        Problem(4096, 24576, 1536),
        Problem(4096, 7168, 2048),
    ],
    "small": [Problem(128, 7168, 16384), Problem(64, 4096, 7168)],
}
BLOCKS: quantized.Formats = ("fp8_1x128", "fp8_128x128")


def dense_cases(formats: quantized.Formats, peer: Callable[[quantized.Data], Rival]) -> list[Case]:
    return [
        quantized.case(problem, formats, [peer], group=group)
        for group, problems in SHAPES.items()
        for problem in problems
    ]


BLOCKWISE = dense_cases(BLOCKS, quantized.with_cublaslt_on_hopper)
PER_TENSOR = dense_cases(("fp8_tensor", "fp8_tensor"), quantized.with_cublaslt)
MXFP8 = dense_cases(("mxfp8", "mxfp8"), quantized.with_16_bit_cublas)
EXPERTS = [
    grouped.case(replace(problem, formats=BLOCKS), group=group)
    for group, problems in (("prefill", PREFILL), ("decode", DECODE))
    for problem in problems
]

SETS = [
    Set(
        "fp8",
        "1x128 by 128x128 scales, beside cuBLASLt's",
        BLOCKWISE,
        with_targets(Target("geomean", 1.18, BLOCKWISE), Target("large", 1.08, BLOCKWISE[:4])),
    ),
    Set(
        "fp8-tensor",
        "one scale for each operand, beside cuBLASLt's",
        PER_TENSOR,
        with_targets(Target("geomean", 0.97, PER_TENSOR)),
    ),
    Set("mxfp8", "MXFP8 on both sides, beside cuBLAS in BF16", MXFP8),
    Set(
        "moe-fp8",
        "the set moe with block scales, beside torch._grouped_mm in BF16",
        EXPERTS,
        with_targets(Target("geomean", 1.75, EXPERTS)),
    ),
]
