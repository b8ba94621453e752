"""Fits the constants of the cost model to the times that plumb-plans has measured, and prints them."""

import argparse
import csv
import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Numbers = NDArray[np.intp]
HEADER = Path(__file__).resolve().parents[2] / "src/plan/cost_model.hpp"
TILING_COLUMNS = ("tile_m", "tile_n", "stages", "cluster_m", "cluster_n", "cluster_k", "splits", "ways")
PLAN_COLUMNS = ("loop", *TILING_COLUMNS, "swap", "repack_a", "repack_b", "permute")
PULL = 0.06  # Towards today's constants, so that one which no time depends on stays as it is.
FORGIVEN = 0.72  # Of an error that all of a problem's candidates share, and that so changes no choice.
HOLD = 0.35  # Of each estimate to the least squares', while the choices are improved.


def over_best(times: Vector, problems: Numbers) -> Vector:
    """Each time as a multiple of its problem's least."""
    best = np.full(problems.max() + 1, np.inf)
    np.minimum.at(best, problems, times)
    return times / best[problems]


def slopes_of(function: Callable[[Vector], Vector], at: Vector) -> Vector:
    """A column for each of the function's inputs."""
    here = function(at)
    return np.stack([(function(at + nudge) - here) / 1e-4 for nudge in 1e-4 * np.eye(len(at))], axis=1)


def fit(estimate: Callable[[Vector], Vector], start: Vector, times: Vector, problems: Numbers) -> Vector:
    """Least squares on the logarithms of the times and the constants, by damped Gauss-Newton steps.

    The candidates that count are those that are, or that seem, nearly the fastest.
    """

    def residuals(weights: Vector, moves: Vector) -> Vector:
        errors = np.log(estimate(start * np.exp(moves)) / times)
        shared = np.bincount(problems, weights * errors)[problems]
        return np.concatenate([np.sqrt(weights) * (errors - FORGIVEN * shared), PULL * moves])

    moves, damping = np.zeros_like(start), 1.0
    for _ in range(30):
        seeming = over_best(estimate(start * np.exp(moves)), problems)
        weights = 0.03 + np.maximum(over_best(times, problems) ** -12, seeming**-20)
        weighted = partial(residuals, weights / np.bincount(problems, weights)[problems])
        now, slopes = weighted(moves), slopes_of(weighted, moves)
        tried = moves - np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(start)), slopes.T @ now)
        better = np.linalg.norm(weighted(tried)) < np.linalg.norm(now)
        moves, damping = (tried, damping / 3) if better else (moves, damping * 4)
    return start * np.exp(moves)


def improve_choices(
    estimate: Callable[[Vector], Vector], start: Vector, times: Vector, problems: Numbers, importance: Vector
) -> Vector:
    """Lowers the mean loss of a choice that is made at random among nearly equal estimates, by Adam's steps."""
    losses, anchor = np.log(over_best(times, problems)), np.log(estimate(start))
    moves, momentum, power = np.zeros((3, len(start)))

    def logarithms(moves: Vector) -> Vector:
        return np.log(estimate(start * np.exp(moves)))

    for step in range(70):
        now, blur = logarithms(moves), 0.02 if step < 35 else 0.012
        if step % 10 == 0:
            slopes = slopes_of(logarithms, moves)
        chances = over_best(np.exp(now), problems) ** (-1 / blur)
        chances /= np.bincount(problems, chances)[problems]
        regrets = losses - np.bincount(problems, chances * losses)[problems]
        gradient = slopes.T @ (HOLD * (now - anchor) - importance * chances * regrets / blur) + 1.5 * moves
        momentum, power = 0.8 * momentum + 0.2 * gradient, 0.95 * power + 0.05 * gradient**2
        moves -= 0.02 * (1 - step / 80) * momentum / np.sqrt(power / (1 - 0.95 ** (step + 1)) + 1e-9)
    return start * np.exp(moves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="what plumb-plans has printed")
    parser.add_argument("--sms", type=int, default=132, help="the multiprocessors of the GPU that was timed")
    parser.add_argument("--bandwidth", type=float, default=3352, help="its memory's peak in GB/s; an H200's is 4814")
    parser.add_argument("--library", type=Path, default="build/lib/libplumb_estimates.so")
    parser.add_argument("--keep", default="(?!)", metavar="REGEX", help="constants whose names it matches stay")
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
    problems = np.unique([row["problem"] for row in rows], return_inverse=True)[1]

    def estimate(constants: Vector) -> Vector:
        result = np.empty_like(times)
        model.estimate(constants.ctypes, result.ctypes)
        return result

    start = np.empty(model.constant_count())
    model.default_constants(start.ctypes)
    names = re.findall(r"^  double (\w+) =", HEADER.read_text(), re.MULTILINE)
    free = np.array([not re.match(arguments.keep, name) for name in names])
    settings = (dict(word.split("=") for word in row["problem"].split()) for row in rows)
    importance = np.array([float(words.get("importance", 1)) for words in settings])

    def with_kept(freed: Vector) -> Vector:
        constants = start.copy()
        constants[free] = freed
        return constants

    def estimate_freed(freed: Vector) -> Vector:
        return estimate(with_kept(freed))

    squares = fit(estimate_freed, start[free], times, problems)
    fitted = with_kept(improve_choices(estimate_freed, squares, times, problems, importance))
    for name, constants in (("present", start), ("fitted", fitted)):
        miss = np.sqrt(np.mean(np.log(estimate(constants) / times) ** 2))
        loss = np.log(over_best(times, problems)[over_best(estimate(constants), problems) == 1]).mean()
        print(
            f"// The {name} constants miss by {miss:.1%} (RMS), and their choices are {loss:.1%} slower than the best."
        )
    for name, value in zip(names, fitted, strict=True):
        print(f"  double {name} = {value:.3g};")


if __name__ == "__main__":
    main()
