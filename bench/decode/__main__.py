"""The command line."""

import argparse
import gc
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.command import check_json_path
from bench.decode.models import CONFIGS, PLAIN, build, weight_bytes
from bench.decode.results import STOCK, Measurement, Run
from bench.decode.step import STEPS, Decoder
from bench.results import load_or_exit
from plumb._base.formats import FORMATS

USUAL_FORMATS = (STOCK, PLAIN, "fp8_row", "fp8_128x128", "nvfp4", "int4")
MOST_ERROR = 0.25  # Rounding sends some tokens to other experts. Unrelated logits would be at 1.4.
MOST_NOISE = 0.4  # It is allowed on top, since FP8 activations magnify a rounding in each layer.


def measure(model: Any, result: Measurement, args: argparse.Namespace) -> None:
    decoder = Decoder(model, result.batch, args.context, result.experts, args.backend)
    if args.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    decoder.compile()
    error = decoder.error()
    result.error, result.noise = (one if math.isfinite(one) else None for one in (error, decoder.noise))
    result.samples_ms = [round(decoder.step_ms(), 4) for _ in range(args.samples + 1)][1:]
    if not error <= MOST_ERROR + min(decoder.noise, MOST_NOISE):
        result.failure = f"the logits differ from those of the model's forward by {error:.2f} of their norm"
    if args.device == "cuda":
        result.peak_bytes = torch.cuda.max_memory_allocated()
        result.kernels = decoder.kernels() if args.kernels else {}


def measurements(name: str, format: str, args: argparse.Namespace) -> Iterator[Measurement]:
    model = build(name, format, args.depth, args.device)
    has_choice = format == STOCK and "num_experts" in CONFIGS[name]
    for batch in args.batches:
        for experts in ("batched_mm", "grouped_mm") if has_choice else (None,):
            result = Measurement(name, format, batch, experts, weight_bytes=weight_bytes(model))
            try:
                measure(model, result, args)
            except Exception as error:  # The other cases may still run.
                result.failure = f"{type(error).__name__}: {error}"[:2000]
            free_memory()
            yield result


def free_memory() -> None:
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.decode",
        description="Times a step of decoding on Plumb beside transformers alone. Exits with 1 if a case fails.",
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=CONFIGS, default=["qwen3-8b", "qwen3-30b"])
    add("--formats", nargs="+", choices=(STOCK, PLAIN, *FORMATS), default=USUAL_FORMATS, help=f"'{STOCK}' is the rival")
    add("--batches", nargs="+", type=int, default=[1, 16])
    add("--depth", type=int, help="the number of layers (default: the model's)")
    add("--context", type=int, default=128, help="the length of the static cache; default: %(default)s")
    add("--samples", type=int, default=5, help=f"each of {STEPS} steps; default: %(default)s")
    add("--kernels", action="store_true", help="store each kernel's launches and time in the JSON")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="the CPU only tries the harness")
    add("--backend", default="inductor", help="torch.compile's")
    add("--json", type=Path, metavar="FILE", help="written after each case")
    add("--plot", type=Path, metavar="FILE", help="an SVG or PNG of speed and memory")
    add("--load", type=Path, nargs="+", metavar="FILE", help="report these earlier runs together, and measure nothing")
    args = parser.parse_args(arguments)
    if min(*args.batches, args.samples, 1 if args.depth is None else args.depth) < 1 or args.context <= STEPS:
        parser.error(f"--batches, --samples and --depth must be positive, and --context more than {STEPS}")
    if args.plot and (args.plot.suffix not in (".svg", ".png") or not args.plot.parent.is_dir()):
        parser.error(f"--plot is '{args.plot}'; it must name an SVG or PNG file in a folder that exists")
    check_json_path(parser, args.json)
    if args.load:
        args.load = [load_or_exit(parser, Run.load, path) for path in args.load]
        if any(run.method != args.load[0].method for run in args.load):
            parser.error("those runs differ in their device, versions, depth or context")
    elif args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device; '--device cpu --models tiny' tries the harness without one")
    return args


@torch.no_grad()
def run_all(args: argparse.Namespace) -> Run:
    device = torch.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    run = Run({"device": device, "depth": args.depth, "context": args.context, "backend": args.backend} | versions)
    start = time.monotonic()
    for name in args.models:
        for format in args.formats:
            for result in measurements(name, format, args):
                run.measurements.append(result)
                print(f"[{time.monotonic() - start:.0f}s] {result}", file=sys.stderr)
                if args.json:
                    run.save(args.json)
            free_memory()
    return run


def main(arguments: list[str] | None = None) -> int:
    args = parse(arguments)
    run = Run(args.load[0].method, [m for one in args.load for m in one.measurements]) if args.load else run_all(args)
    print(run.table())
    if args.plot:
        run.plot(args.plot)
    return int(any(one.failure for one in run.measurements))


if __name__ == "__main__":
    sys.exit(main())
