"""Fits the constants of the cost model to the times that plumb-plans has measured, and prints them."""

import argparse
import csv
import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
HEADER = Path(__file__).resolve().parents[2] / "src/plan/cost_model.hpp"
PLAN_COLUMNS = (
    "loop",
    "tile_m",
    "tile_n",
    "cluster_m",
    "cluster_n",
    "cluster_k",
    "swap",
    "repack_a",
    "repack_b",
    "splits",
    "ways",
)
PULL = 0.05  # Towards today's constants, so that one which no time depends on stays as it is.


def fit(estimate: Callable[[Vector], Vector], start: Vector, times: Vector) -> Vector:
    """Least squares on the logarithms of the times and the constants, by damped Gauss-Newton steps."""

    def residuals(moves: Vector) -> Vector:
        return np.concatenate([np.log(estimate(start * np.exp(moves)) / times), PULL * moves])

    moves, damping = np.zeros_like(start), 1.0
    for _ in range(50):
        now = residuals(moves)
        slopes = np.stack([(residuals(moves + nudge) - now) / 1e-4 for nudge in 1e-4 * np.eye(len(start))], axis=1)
        tried = moves - np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(start)), slopes.T @ now)
        better = np.linalg.norm(residuals(tried)) < np.linalg.norm(now)
        moves, damping = (tried, damping / 3) if better else (moves, damping * 4)
    return start * np.exp(moves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="what plumb-plans has printed")
    parser.add_argument("--sms", type=int, default=132, help="the multiprocessors of the GPU that was timed")
    parser.add_argument("--bandwidth", type=float, default=3352, help="its memory's peak in GB/s; an H200's is 4814")
    parser.add_argument("--library", type=Path, default="build/lib/libplumb_estimates.so")
    arguments = parser.parse_args()
    model = ctypes.CDLL(str(arguments.library.resolve()))
    model.add_candidate.restype = ctypes.c_bool

    with arguments.csv.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        words = " ".join([row["problem"], *(f"{column}={row[column]}" for column in PLAN_COLUMNS)])
        if not model.add_candidate(words.encode(), arguments.sms, ctypes.c_double(1e3 * arguments.bandwidth)):
            parser.error(f"the planner has no such candidate on {arguments.sms} multiprocessors: {words}")
    if not rows:
        parser.error(f"{arguments.csv} has no rows")
    times = np.array([float(row["us"]) for row in rows])

    def estimate(constants: Vector) -> Vector:
        result = np.empty_like(times)
        model.estimate(constants.ctypes, result.ctypes)
        return result

    start = np.empty(model.constant_count())
    model.default_constants(start.ctypes)
    fitted = fit(estimate, start, times)
    for name, constants in (("present", start), ("fitted", fitted)):
        print(
            f"// The {name} constants miss by {np.sqrt(np.mean(np.log(estimate(constants) / times) ** 2)):.1%} (RMS)."
        )
    for name, value in zip(re.findall(r"^  double (\w+) =", HEADER.read_text(), re.MULTILINE), fitted, strict=True):
        print(f"  double {name} = {value:.3g};")


if __name__ == "__main__":
    main()
