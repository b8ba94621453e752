"""The command line."""

import argparse
import sys
from pathlib import Path

from bench.command import check_json_path, run_and_report
from bench.model import Settings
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
    check_json_path(parser, args.json)
    chosen = sorted((sets[name] for name in dict.fromkeys(args.sets or sets)), key=lambda one: bool(one.environment))
    texts = args.only or [""]
    jobs = [(one, case) for one in chosen for case in one.cases if any(text in case.name for text in texts)]
    if not jobs:
        parser.error(f"no case's name holds {' or '.join(map(repr, texts))}")

    settings = Settings(args.replays, 0 if args.smoke else args.pause_ms, args.smoke, args.limit_s)
    return run_and_report(parser, jobs, settings, args.json)


if __name__ == "__main__":
    sys.exit(main())
