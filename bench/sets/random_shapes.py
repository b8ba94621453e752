"""Shapes that nobody chose."""

import random
from collections.abc import Iterator

from bench.dense import LAYOUTS, Problem, case
from bench.model import Case, Set
from bench.report import KernelNames, header, means, row
from bench.results import Result

SHORT_US = 10
FLOOR = 0.7


def cases() -> Iterator[Case]:
    generator = random.Random(0)
    for number in range(200):
        aligned = number % 2 == 0
        multiple = 64 if aligned else 1
        m, n, k = (multiple * max(1, round(16384 ** generator.random() / multiple)) for _ in range(3))
        layout = LAYOUTS[int(generator.random() * len(LAYOUTS))]
        yield case(Problem(m, n, k, layout), group="aligned" if aligned else "any")


def summary(results: list[Result], kernels: KernelNames) -> list[str]:
    ranked = sorted(results, key=lambda result: result.ratios["cuBLAS"])
    long = [result for result in ranked if max(timing.us for timing in result.timings) > SHORT_US]
    short = [result for result in ranked if result not in long]
    slow = sum(result.ratios["cuBLAS"] < FLOOR for result in long)
    return [
        header(results[0]),
        *means(results),
        f"{len(long)} take over {SHORT_US} us, of which {slow} are under {FLOOR}x. The worst of those, then the rest:",
        *(row(result, kernels) for result in long[:8] + short[:3]),
    ]


SETS = [Set("random", "200 seeded shapes, log-uniform in 1..16384, half in multiples of 64", list(cases()), summary)]
