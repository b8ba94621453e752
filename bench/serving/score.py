"""Prints a stored run: every time, and Plumb's speed over the best rival's. Needs neither a GPU nor torch."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.report import MAX_FAILURES_SHOWN
from bench.results import Result, Run, Timing, load_or_exit
from bench.serving.problems import SONIC_MOE

PUBLISHED = {shape.model.name: shape for shape in SONIC_MOE}

Figure = Callable[[Result], float | None]
"""More is better for Plumb. None if there is nothing to compare it with."""


def _rivals(result: Result) -> list[Timing]:
    return [timing for timing in result.timings[1:] if timing.right]


def speed(result: Result) -> float | None:
    rivals = _rivals(result)
    return min(timing.us for timing in rivals) / result.timings[0].us if rivals else None


def memory(result: Result) -> float | None:
    peaks, ours = [timing.peak_bytes for timing in _rivals(result)], result.timings[0].peak_bytes
    return min(peaks) / ours if peaks and ours else None


def sonic_forward(result: Result) -> float | None:
    return result.tflops(result.timings[0]) / PUBLISHED[result.case].forward


def sonic_backward(result: Result) -> float | None:
    """The backward pass takes what both passes take beyond the forward one."""
    forward, both = result.timings
    us = both.us - forward.us
    return 2 * result.flops / us / 1e6 / PUBLISHED[result.case].backward if us > 0 else None


FIGURES: dict[str, dict[str, Figure]] = {
    "training": {"speed": speed, "memory": memory},
    "sonic": {"forward": sonic_forward, "backward": sonic_backward},
}


def _figures(kind: str) -> dict[str, Figure]:
    return FIGURES.get(kind, {"speed": speed})


@dataclass(frozen=True)
class Score:
    points: int
    ratios: dict[str, float]
    """Of the points that have one."""
    absent: list[str]
    """The rivals that any point lacks."""

    @property
    def mean(self) -> float | None:
        """Only if every point has a ratio, since those that are missing may be the worst."""
        return geometric_mean(self.ratios.values()) if len(self.ratios) == self.points else None

    def __str__(self) -> str:
        without = f"; WITHOUT {', '.join(self.absent)}" if self.absent else ""
        if self.mean is None:
            return f"no score: {len(self.ratios)} of {self.points} points could be compared{without}"
        worst = min(self.ratios, key=self.ratios.__getitem__)
        return f"n={self.points:<3} mean {self.mean:.2f}, worst {self.ratios[worst]:.2f} ({worst}){without}"


def _absences(results: Sequence[Result]) -> dict[str, list[Timing]]:
    found: dict[str, list[Timing]] = {}
    for timing in (timing for result in results for timing in result.timings):
        if not timing.right and not timing.rival.startswith("Plumb"):
            found.setdefault(timing.rival, []).append(timing)
    return found


def score(results: Sequence[Result], figure: Figure = speed) -> Score:
    ratios = {result.case: figure(result) for result in results if not result.failure}
    return Score(len(results), {case: ratio for case, ratio in ratios.items() if ratio}, list(_absences(results)))


def _cell(timing: Timing) -> str:
    if not timing.right:
        return "absent"
    return f"{timing.us:.1f}" + (f"/{timing.peak_bytes / 1e6:.0f}MB" if timing.peak_bytes else "")


def _table(kind: str, results: Sequence[Result]) -> Iterator[str]:
    names = list(dict.fromkeys(timing.rival for result in results for timing in result.timings))
    scores = {label: score(results, figure) for label, figure in _figures(kind).items()}
    rows = [[f"{kind.upper()}, us", *names, *(f"x {label}" for label in scores)]]
    for result in results:
        cells = {timing.rival: _cell(timing) for timing in result.timings}
        ratios = [f"{one.ratios[result.case]:.2f}" if result.case in one.ratios else "-" for one in scores.values()]
        rows.append([result.case, *(cells.get(name, "-") for name in names), *ratios])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for case, *others in rows:
        yield "  ".join([case.ljust(widths[0]), *map(str.rjust, others, widths[1:])])
    for name, timings in _absences(results).items():
        yield f"  {name} is absent at {len(timings)} of {len(results)} points: {timings[0].reason}"


def report(run: Run) -> str:
    lines = ["; ".join(f"{key} {value}" for key, value in (run.machine | run.method).items())]
    for kind, results in run.by_set().items():
        lines += ["", *_table(kind, results)]
    failures = [f"{result.set} {result.case} FAILED: {result.failure}" for result in run.results if result.failure]
    if failures:
        lines += ["", f"{len(failures)} points failed:", *failures[:MAX_FAILURES_SHOWN]]
    lines += ["", "Plumb over the best rival at each point (sonic: over the rates published for an H100)"]
    for kind, results in run.by_set().items():
        lines += [f"{f'{kind} {label}':<20}{score(results, figure)}" for label, figure in _figures(kind).items()]
    if run.method["smoke"]:
        lines.append("The shapes were shrunk, so these figures mean nothing.")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving.score", description=__doc__)
    parser.add_argument("json", type=Path, help="a file from `python -m bench.serving --json`")
    path = parser.parse_args(arguments).json
    run = load_or_exit(parser, Run.load, path)
    if "warm_up_s" not in run.method:
        parser.error(f"{path} is not a run of `python -m bench.serving`")
    print(report(run))


if __name__ == "__main__":
    main()
