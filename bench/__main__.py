"""The command line."""

import argparse
import sys
import time
from pathlib import Path

from bench.model import Settings
from bench.report import progress, report
from bench.results import Run
from bench.runner import NoDeviceError, run_jobs
from bench.sets import all_sets


def main() -> int:
    sets = all_sets()
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times Plumb beside its peers. Exits with 1 if a case fails or a result is wrong.",
        epilog="sets:\n" + "\n".join(f"  {name:<10} {found.description}" for name, found in sets.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help="the sets to run (default: all)")
    parser.add_argument("--only", metavar="TEXT", action="append", help="run cases whose name holds TEXT; may repeat")
    parser.add_argument("--json", type=Path, metavar="FILE", help="store every sample, for `python -m bench.plot`")
    parser.add_argument("--replays", type=int, default=Settings.replays, help="default: %(default)s")
    parser.add_argument("--pause-ms", type=float, default=Settings.pause_ms, help="default: %(default)s")
    parser.add_argument("--limit-s", type=float, default=Settings.limit_s, help="for one case; default: %(default)s")
    parser.add_argument("--smoke", action="store_true", help="try the harness on tiny shapes, on the CPU if need be")
    args = parser.parse_args()
    if unknown := [name for name in args.sets if name not in sets]:
        parser.error(f"there is no set '{unknown[0]}'; choose from {', '.join(sets)}")
    if args.replays < 1 or not args.pause_ms >= 0 or not args.limit_s > 0:
        parser.error("--replays and --limit-s must be positive, and --pause-ms at least 0")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json is '{args.json}'; it must name a file in a folder that exists")
    chosen = sorted((sets[name] for name in dict.fromkeys(args.sets or sets)), key=lambda one: bool(one.environment))
    texts = args.only or [""]
    jobs = [(one, case) for one in chosen for case in one.cases if any(text in case.name for text in texts)]
    if not jobs:
        parser.error(f"no case's name holds {' or '.join(map(repr, texts))}")

    settings = Settings(args.replays, 0 if args.smoke else args.pause_ms, args.smoke, args.limit_s)
    run = Run({"replays": settings.replays, "pause_ms": settings.pause_ms, "smoke": settings.smoke})
    start = time.monotonic()
    try:
        for number, result in enumerate(run_jobs(jobs, settings, run.machine), 1):
            run.results.append(result)
            print(f"[{number}/{len(jobs)} {time.monotonic() - start:.0f}s] {progress(result)}", file=sys.stderr)
            if args.json:  # After each case, so that a run cut short loses nothing.
                run.save(args.json)
    except NoDeviceError:
        parser.error("there is no CUDA device; --smoke tries the harness without one")
    print(report(run, {name: found.summary for name, found in sets.items()}))
    if settings.smoke:
        print("The shapes were shrunk, so these times mean nothing.")
    return int(any(result.failure for result in run.results))


if __name__ == "__main__":
    sys.exit(main())
