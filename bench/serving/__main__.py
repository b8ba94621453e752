"""The command line."""

import argparse
import os
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

import torch

import plumb
from bench.command import check_json_path
from bench.formats import BLOCK_K
from bench.model import Settings
from bench.results import Run
from bench.runner import NoDeviceError
from bench.serving.dense import INT4_GROUP
from bench.serving.pins import PINS
from bench.serving.points import CLASSES, all_points, warm_up_tasks
from bench.serving.problems import MODELS, PROJECTIONS, Model, Projection
from bench.serving.race import Point
from bench.serving.score import report
from bench.serving.workers import run_points, warm_up

REPLAYS = 5
DAY_S = 86400
MAX_PROCESSES = 16  # Each holds weights on the card.
MXFP4_BLOCK = BLOCK_K["mxfp4"]


def _sizes(text: str, form: str) -> list[int]:
    words = text.split(",")
    if len(words) != len(form.split(",")) or not all(word.isdecimal() and int(word) for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' must be {form}, in positive integers")
    return [int(word) for word in words]


def model(text: str) -> Model:
    experts, top_k, hidden, inner = _sizes(text, "E,k,H,I")
    if top_k > experts or hidden % MXFP4_BLOCK or inner % MXFP4_BLOCK:
        raise argparse.ArgumentTypeError(f"in '{text}', k must be at most E, and H and I multiples of {MXFP4_BLOCK}")
    return Model(f"E={experts} k={top_k} H={hidden} I={inner}", experts, top_k, hidden, inner)


def projection(text: str) -> Projection:
    n, k = _sizes(text, "N,K")
    if k % INT4_GROUP:
        raise argparse.ArgumentTypeError(
            f"in '{text}', K must be a multiple of {INT4_GROUP}, the size of INT4's groups"
        )
    return Projection(n, k)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench.serving",
        description="Times Plumb beside serving kernels. Exits with 1 if Plumb fails or a point is not reached.",
    )
    add, default = parser.add_argument, "default: %(default)s"
    add("classes", nargs="*", metavar="CLASS", help=f"of {', '.join(CLASSES)} (default: all)")
    add("--model", type=model, action="append", metavar="E,k,H,I", help="a SwiGLU layer to time instead; may repeat")
    add("--shape", type=projection, action="append", metavar="N,K", help="dense weights to time instead; may repeat")
    add("--only", metavar="TEXT", action="append", help="run points whose name holds TEXT; may repeat")
    add("--json", type=Path, metavar="FILE", help="store every sample, for `python -m bench.serving.score`")
    add("--warm-up-s", type=float, default=180, help=f"the most for compiling in parallel; 0 skips it; {default}")
    add("--deadline-s", type=float, default=900, help=f"the most for the whole run; {default}")
    add("--limit-s", type=float, default=90, help=f"an entry that is silent for longer counts as hung; {default}")
    add("--smoke", action="store_true", help="try the harness on tiny shapes, on the CPU if need be")
    return parser


def chosen_points(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Point]:
    if unknown := [name for name in args.classes if name not in CLASSES]:
        parser.error(f"there is no class '{unknown[0]}'; choose from {', '.join(CLASSES)}")
    points = all_points(list(dict.fromkeys(args.model or MODELS)), list(dict.fromkeys(args.shape or PROJECTIONS)))
    points = [point for point in points if point.kind in (args.classes or CLASSES)]
    if not points:
        parser.error("layer-fp8 needs a model whose H and I are multiples of 128")
    points = [point for point in points if any(text in point.name for text in args.only or [""])]
    if not points:
        parser.error(f"no point's name holds {' or '.join(map(repr, args.only))}")
    return points


def versions() -> dict[str, str]:
    found = {name: next((one.version for one in distributions(name=name)), "absent") for name in (*PINS, "triton")}
    return {"plumb": plumb.__version__, "torch": str(torch.__version__)} | found


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    args = parser.parse_args(arguments)
    if not (0 <= args.warm_up_s <= DAY_S and 0 < args.deadline_s <= DAY_S and 0 < args.limit_s <= DAY_S):
        parser.error(f"--warm-up-s, --deadline-s and --limit-s must be at most {DAY_S}, and only the first may be 0")
    check_json_path(parser, args.json)
    points = chosen_points(parser, args)
    settings = Settings(1, 0, True, args.limit_s) if args.smoke else Settings(REPLAYS, limit_s=args.limit_s)
    method = {"replays": settings.replays, "pause_ms": settings.pause_ms, "smoke": args.smoke}
    unreached = [point.result(failure="the run ended before this point") for point in points]
    run = Run(method | {"warm_up_s": args.warm_up_s}, versions(), unreached)
    start = time.monotonic()

    def log(text: str) -> None:
        print(f"[{time.monotonic() - start:.0f}s] {text}", file=sys.stderr)

    if args.warm_up_s:
        tasks, processes = warm_up_tasks(points), min(MAX_PROCESSES, len(os.sched_getaffinity(0)))
        unfinished = warm_up(tasks, settings, processes, start + min(args.warm_up_s, args.deadline_s))
        log(f"warm-up: {len(tasks) - unfinished} of {len(tasks)} tasks finished")
    try:
        for number, result in enumerate(run_points(points, settings, start + args.deadline_s, run.machine)):
            run.results[number] = result
            log(f"{number + 1}/{len(points)} {result.set} {result.case} {result.failure}".strip())
            if args.json:
                run.save(args.json)
    except NoDeviceError:
        parser.error("there is no CUDA device; --smoke tries the harness without one")
    print(report(run))
    return int(any(result.failure for result in run.results))


if __name__ == "__main__":
    sys.exit(main())
