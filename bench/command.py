"""What the two command lines share."""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from bench.model import Settings
from bench.report import progress, report
from bench.results import Run
from bench.runner import Job, NoDeviceError, run_jobs

SAVE_EVERY_S = 2  # So that a run cut short loses little.


def check_json_path(parser: ArgumentParser, path: Path | None) -> None:
    if path and (path.is_dir() or not path.parent.is_dir()):
        parser.error(f"--json is '{path}'; it must name a file in a folder that exists")


def run_and_report(
    parser: ArgumentParser, jobs: Sequence[Job], settings: Settings, path: Path | None, **method: float
) -> int:
    """Returns the exit status."""
    run = Run({"replays": settings.replays, "pause_ms": settings.pause_ms, "smoke": settings.smoke} | method)
    start = saved = time.monotonic()
    try:
        for number, result in enumerate(run_jobs(jobs, settings, run.machine), 1):
            run.results.append(result)
            now = time.monotonic()
            print(f"[{number}/{len(jobs)} {now - start:.0f}s] {progress(result)}", file=sys.stderr)
            if path and (number == len(jobs) or now > saved + SAVE_EVERY_S):
                run.save(path)
                saved = now
    except NoDeviceError:
        parser.error("there is no CUDA device; --smoke tries the harness without one")
    print(report(run, {benchmark.name: benchmark.summary for benchmark, _ in jobs}))
    if settings.smoke:
        print("The shapes were shrunk, so these times mean nothing.")
    return int(any(result.failure for result in run.results))
