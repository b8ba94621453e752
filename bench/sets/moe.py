"""The experts of real mixtures, beside torch._grouped_mm."""

from dataclasses import replace

from bench.grouped import Problem, case, with_copy, with_plumb, with_plumb_list, with_torch
from bench.model import Set
from bench.report import KernelNames, table
from bench.results import Result

PREFILL = [
    Problem("Mixtral up", 8, 8192, 28672, 4096),
    Problem("Qwen3-30B up", 128, 32768, 1536, 2048),
    Problem("Qwen3-30B down", 128, 32768, 2048, 768),
    Problem("DeepSeek-V3 up", 32, 16384, 4096, 7168),
    Problem("DeepSeek-V3 down", 32, 16384, 7168, 2048),
    Problem("gpt-oss up", 32, 16384, 5760, 2880),
]
DECODE = [
    Problem("Qwen3-30B up, decode", 128, 512, 1536, 2048),
    Problem("Qwen3-30B down, decode", 128, 512, 2048, 768),
    Problem("Qwen3-30B up, one token", 128, 8, 1536, 2048, one_token=True),
    Problem("DeepSeek-V3 up, decode", 32, 256, 4096, 7168),
]


def summary(results: list[Result], kernels: KernelNames) -> list[str]:
    moved = {problem.name: problem.input_bytes + problem.output_bytes for problem in DECODE}
    rates = [f"{moved[result.case] / result.timings[-1].us / 1e3:.0f}" for result in results if result.case in moved]
    note = [f"  x copy is the share of a streaming copy's rate: {', '.join(rates)} GB/s"] if rates else []
    return table(results, kernels) + note


SETS = [
    Set(
        "moe",
        "grouped products, with the rows split by offsets",
        [
            *(case(problem, group="prefill") for problem in PREFILL),
            *(case(problem, (with_plumb, with_torch, with_copy), "decode") for problem in DECODE),
        ],
        summary,
    ),
    Set(
        "moe-wgrad",
        "the weight gradients of the prefill cases",
        [case(replace(problem, weight_gradient=True)) for problem in PREFILL],
    ),
    Set(
        "moe-list",
        "the prefill cases as lists of matrices",
        [case(problem, (with_plumb_list, with_torch)) for problem in PREFILL],
    ),
]
