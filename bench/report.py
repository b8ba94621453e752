"""The tables. Each ratio is Plumb's speed as a multiple of a rival's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Protocol

from bench.results import Result, Run

NAME_WIDTH = 29
MAX_FAILURES_SHOWN = 8
SLOW = 0.9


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
    peaks = " against ".join(f"{timing.peak_bytes / 1e6:.0f}" for timing in result.timings)
    notes = [kernels.short(ours.kernel)] if ours.kernel else []
    notes += [f"peak {peaks} MB"] if ours.peak_bytes else []
    return " ".join([f"{result.case:<{NAME_WIDTH}}{ours.us:8.1f}{speed:>8}{ratios}", *notes])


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


def rows(results: list[Result], kernels: KernelNames) -> list[str]:
    widest = max(results, key=lambda result: len(result.timings))
    return [header(widest), *(row(result, kernels) for result in results)]


def table(results: list[Result], kernels: KernelNames) -> list[str]:
    return rows(results, kernels) + means(results)


def distribution(ratios: Sequence[float]) -> str:
    slow = sum(ratio < SLOW for ratio in ratios) / len(ratios)
    return f"mean {geometric_mean(ratios):.2f}x, {slow:.0%} under {SLOW}x, worst {min(ratios):.2f}x"


def spread(results: list[Result], kernels: KernelNames) -> list[str]:
    """For cases that are too many to list: their ratios' distribution, each group's, and the worst few."""
    ranked = sorted(results, key=lambda result: result.ratio)
    groups = {group: [one for one in ranked if one.group == group] for group in sorted({one.group for one in ranked})}
    lines = [
        f"  {len(members)} in {group}: {distribution([one.ratio for one in members])}"
        for group, members in ({"all": ranked} | (groups if len(groups) > 1 else {})).items()
    ]
    return [header(results[0]), *(row(result, kernels) for result in ranked[: 1 + len(ranked) // 30]), *lines]


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Target:
    """The least that a figure over some of a set's cases should be."""

    label: str
    least: float
    cases: Sequence[Named]
    combine: Callable[[list[float]], float] = geometric_mean
    figure: Callable[[Result], float] = lambda result: result.ratio

    def verdict(self, results: list[Result]) -> list[str]:
        names = {case.name for case in self.cases}
        figures = [self.figure(result) for result in results if result.case in names]
        if not figures:
            return []
        value = self.combine(figures)
        word = "met" if value >= self.least else "MISSED"
        if len(figures) < len(names):
            word = f"only {len(figures)} of {len(names)} cases"
        return [f"{'  ' + self.label:<{NAME_WIDTH + 16}}{value:10.3f} (target {self.least}: {word})"]


def with_targets(*targets: Target, show_means: bool = True) -> Summary:
    def summary(results: list[Result], kernels: KernelNames) -> list[str]:
        lines = table(results, kernels) if show_means else rows(results, kernels)
        return lines + [line for target in targets for line in target.verdict(results)]

    return summary


def progress(result: Result) -> str:
    times = ", ".join(f"{timing.rival} {timing.us:.1f} us" for timing in result.timings)
    note = f"FAILED: {result.failure}" if result.failure else result.timings[0].kernel
    return f"{result.set} {result.case}: " + "; ".join(filter(None, (times, note)))


def report(run: Run, summaries: Mapping[str, Summary]) -> str:
    kernels = KernelNames()
    lines = ["; ".join(f"{key} {value}" for key, value in (run.machine | run.method).items())]
    for name, results in run.by_set().items():
        if good := [result for result in results if not result.failure]:
            lines += summaries[name](good, kernels)
        if len(good) < len(results):
            lines.append(f"{name}: {len(results) - len(good)} of {len(results)} cases FAILED, and are in no mean")
    failures = [progress(result)[:300] for result in run.results if result.failure]
    return "\n".join([*lines, *kernels.legend(), *failures[:MAX_FAILURES_SHOWN]])
