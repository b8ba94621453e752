"""The tables. Each ratio is Plumb's speed as a multiple of a rival's."""

from collections.abc import Callable, Mapping
from statistics import geometric_mean

from bench.results import Result, Run

NAME_WIDTH = 29
MAX_FAILURES_SHOWN = 8


class KernelNames:
    """Short names for kernels, so that a row stays short."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def short(self, kernel: str) -> str:
        return f"k{self.numbers.setdefault(kernel, len(self.numbers) + 1)}"

    def legend(self) -> list[str]:
        return [f"k{number}: {kernel}" for kernel, number in self.numbers.items()]


Summary = Callable[[list[Result], KernelNames], list[str]]


def header(result: Result) -> str:
    rivals = "".join(f"{'x ' + rival:>10}" for rival in result.ratios)
    return f"{result.set.upper():<{NAME_WIDTH}}{'us':>8}{'TFLOP/s' if result.flops else '':>8}{rivals}"


def row(result: Result, kernels: KernelNames) -> str:
    ours = result.timings[0]
    speed = f"{result.tflops(ours):.0f}" if result.flops else ""
    ratios = "".join(f"{ratio:10.3f}" for ratio in result.ratios.values())
    return f"{result.case:<{NAME_WIDTH}}{ours.us:8.1f}{speed:>8}{ratios} {kernels.short(ours.kernel)}"


def means(results: list[Result]) -> list[str]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        if result.group:
            groups.setdefault(result.group, []).append(result)
    lines = []
    for group, members in (groups | {"all": results}).items():
        if len(members) > 1:
            columns = [[member.ratios[rival] for member in members] for rival in members[0].ratios]
            label = f"  geomean of {len(members)}, {group}"
            figures = "".join(f"{geometric_mean(column):10.3f}" for column in columns)
            lines.append(f"{label:<{NAME_WIDTH + 16}}{figures} (min {min(columns[0]):.3f})")
    return lines


def table(results: list[Result], kernels: KernelNames) -> list[str]:
    widest = max(results, key=lambda result: len(result.timings))
    return [header(widest), *(row(result, kernels) for result in results), *means(results)]


def progress(result: Result) -> str:
    times = ", ".join(f"{timing.rival} {timing.us:.1f}" for timing in result.timings)
    return f"{result.set} {result.case}: " + (f"FAILED: {result.failure}" if result.failure else f"{times} us")


def report(run: Run, summaries: Mapping[str, Summary]) -> str:
    kernels = KernelNames()
    lines = ["; ".join(f"{key} {value}" for key, value in (run.machine | run.method).items())]
    for name, results in run.by_set().items():
        if good := [result for result in results if not result.failure]:
            lines += summaries[name](good, kernels)
        if len(good) < len(results):
            lines.append(f"{name}: {len(results) - len(good)} of {len(results)} cases FAILED, and are in no mean")
    failures = [progress(result)[:200] for result in run.results if result.failure]
    return "\n".join([*lines, *kernels.legend(), *failures[:MAX_FAILURES_SHOWN]])
