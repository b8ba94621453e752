"""What a run found, and its JSON form. Needs no torch, so that reports and plots can be made anywhere."""

import json
import math
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import TypeVar

FORMAT_VERSION = 1

RunT = TypeVar("RunT")


@dataclass
class Timing:
    rival: str
    samples_us: list[float]
    """The time of one call, in each replay."""
    calls: int
    input_sets: int
    error: float | None
    """The worst error as a share of its bound, or None if an element was not finite."""
    kernel: str = ""
    reason: str = ""
    peak_bytes: int = 0
    """The most that an eager call holds, beyond its inputs. 0 if it was not measured."""

    @property
    def us(self) -> float:
        return median(self.samples_us)

    @property
    def right(self) -> bool:
        return self.error is not None and self.error <= 1


@dataclass
class Result:
    set: str
    case: str
    flops: int
    group: str = ""
    timings: list[Timing] = field(default_factory=list)
    """Plumb's first, then its rivals'."""
    failure: str = ""

    @property
    def ratios(self) -> dict[str, float]:
        """Plumb's speed as a multiple of each rival's."""
        return {timing.rival: timing.us / self.timings[0].us for timing in self.timings[1:]}

    @property
    def ratio(self) -> float:
        """Beside the first rival."""
        return self.timings[1].us / self.timings[0].us

    @property
    def memory_ratio(self) -> float:
        """The first rival's peak memory as a multiple of Plumb's."""
        ours, theirs = self.timings[:2]
        return theirs.peak_bytes / ours.peak_bytes if ours.peak_bytes else math.nan

    def tflops(self, timing: Timing) -> float:
        return self.flops / timing.us / 1e6


@dataclass
class Run:
    method: dict[str, float]
    machine: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def by_set(self) -> dict[str, list[Result]]:
        sets: dict[str, list[Result]] = {}
        for result in self.results:
            sets.setdefault(result.set, []).append(result)
        return sets

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(self)}) + "\n")

    @staticmethod
    def load(path: Path) -> "Run":
        stored = json.loads(path.read_text())
        if stored.get("version") != FORMAT_VERSION:
            raise ValueError(f"{path} has version {stored.get('version')}; this release reads {FORMAT_VERSION}")
        results = [
            Result(**result | {"timings": [Timing(**timing) for timing in result["timings"]]})
            for result in stored["results"]
        ]
        return Run(stored["method"], stored["machine"], results)


def load_or_exit(parser: ArgumentParser, load: Callable[[Path], RunT], path: Path) -> RunT:
    """The errors are those of a file that is missing, is not JSON, or holds something else."""
    try:
        return load(path)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        parser.error(f"cannot read {path}: {error}")
