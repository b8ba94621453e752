"""FP8 products on DeepSeek-V3's shapes, beside cuBLASLt and beside the experts in BF16."""

from dataclasses import replace

from bench import grouped, quantized
from bench.dense import Problem
from bench.model import Case, Set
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


def dense_cases(formats: quantized.Formats) -> list[Case]:
    return [
        quantized.case(problem, formats, [quantized.with_cublaslt], group=group)
        for group, problems in SHAPES.items()
        for problem in problems
    ]


BLOCKWISE, PER_TENSOR = dense_cases(BLOCKS), dense_cases(("fp8_tensor", "fp8_tensor"))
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
    Set(
        "moe-fp8",
        "the set moe with block scales, beside torch._grouped_mm in BF16",
        EXPERTS,
        with_targets(Target("geomean", 1.75, EXPERTS)),
    ),
]
