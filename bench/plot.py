"""Draws a stored run, one picture for each set. Needs neither a GPU nor torch."""

import argparse
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.report import distribution
from bench.results import Result, Run, load_or_exit


def draw_ratios(axes: Axes, results: list[Result]) -> None:
    rivals = list(results[0].ratios)
    height = 0.8 / len(rivals)
    for number, rival in enumerate(rivals):
        places = [place - 0.4 + (number + 0.5) * height for place in range(len(results))]
        bars = axes.barh(places, [result.ratios[rival] for result in results], height, label=f"beside {rival}")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.set_yticks(range(len(results)), [result.case for result in results])
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("Plumb's speed as a multiple of its rival's")


def draw_sweep(axes: Axes, results: list[Result]) -> None:
    sizes = [int(result.case.partition("x")[0]) for result in results]
    for number, timing in enumerate(results[0].timings):
        axes.plot(sizes, [result.tflops(result.timings[number]) for result in results], "o-", label=timing.rival)
    axes.set_xticks(sizes[::2])
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel="M = N = K, in BF16", ylabel="TFLOP/s")


def draw_scatter(axes: Axes, results: list[Result]) -> None:
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        times = [member.timings[1].us for member in members]
        axes.scatter(times, [member.ratios["cuBLAS"] for member in members], s=14, label=group)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", yscale="log", xlabel="cuBLAS's time (us)", ylabel="Plumb's speed as a multiple of cuBLAS's")


def draw_sorted(axes: Axes, results: list[Result]) -> None:
    ranked = sorted(results, key=lambda result: result.ratio)
    for group in sorted({result.group for result in ranked}):
        places = [place for place, result in enumerate(ranked) if result.group == group]
        axes.scatter(places, [ranked[place].ratio for place in places], s=8, label=group)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.text(0.02, 0.93, distribution([result.ratio for result in ranked]), transform=axes.transAxes)
    axes.set(xlabel="Random problems, slowest first", ylabel="Plumb's speed as a multiple of PyTorch's")


def plot(run: Run, folder: Path, suffix: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, everything in run.by_set().items():
        results = [result for result in everything if not result.failure]
        if not results:
            continue
        draw = (
            draw_sorted
            if "seed" in run.method
            else {"sweep": draw_sweep, "random": draw_scatter}.get(name, draw_ratios)
        )
        height = 1.5 + len(results) * (0.15 + 0.15 * len(results[0].ratios)) if draw is draw_ratios else 4
        figure = Figure(figsize=(8, height), layout="constrained")
        axes = figure.subplots()
        draw(axes, results)
        failed = f" ({len(everything) - len(results)} failed cases left out)" if results != everything else ""
        smoke = " (shrunk shapes: the times mean nothing)" if run.method["smoke"] else ""
        axes.set_title(f"{name}, on {run.machine['device']}{failed}{smoke}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(folder / f"{name}.{suffix}", dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plot", description=__doc__)
    parser.add_argument("json", type=Path, help="a file from `python -m bench --json`")
    parser.add_argument("folder", type=Path, help="receives SET.svg or SET.png")
    parser.add_argument("--format", choices=("svg", "png"), default="svg")
    args = parser.parse_args()
    plot(load_or_exit(parser, Run.load, args.json), args.folder, args.format)


if __name__ == "__main__":
    main()
