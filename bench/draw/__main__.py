"""The command line."""

import argparse
import sys
from pathlib import Path

from bench.command import check_json_path, run_and_report
from bench.draw import families
from bench.draw.race import Dice
from bench.model import Set, Settings
from bench.report import spread

DRAWS = {"main": families.main} | families.FAMILIES


def drawn(name: str, seed: int, count: int, smoke: bool) -> Set:
    """A problem depends on its family, the seed and its number alone."""
    cases = []
    for number in range(count):
        dice = Dice(f"{name} {seed} {number}")
        dice.smoke = smoke
        race = DRAWS[name](dice)
        cases.append(race.case(race.kind))
    return Set(name, "", cases, spread)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.draw",
        description="Times Plumb beside PyTorch on random problems. Exits with 1 if one fails or the results differ.",
    )
    parser.add_argument("draws", nargs="*", metavar="DRAW", help=f"of {', '.join(DRAWS)} (default: all)")
    parser.add_argument("--seed", type=int, required=True, help="take a new one after every change")
    parser.add_argument("--count", type=int, default=300, help="of the main draw; default: %(default)s")
    parser.add_argument("--each", type=int, default=30, help="of each family; default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="store every sample, for `python -m bench.plot`")
    parser.add_argument("--smoke", action="store_true", help="try the harness on tiny shapes, on the CPU if need be")
    args = parser.parse_args()
    if unknown := [name for name in args.draws if name not in DRAWS]:
        parser.error(f"there is no draw '{unknown[0]}'; choose from {', '.join(DRAWS)}")
    if args.count < 1 or args.each < 1:
        parser.error("--count and --each must be positive")
    check_json_path(parser, args.json)
    names = dict.fromkeys(args.draws or DRAWS)
    sets = [drawn(name, args.seed, args.count if name == "main" else args.each, args.smoke) for name in names]
    jobs = [(one, case) for one in sets for case in one.cases]
    return run_and_report(parser, jobs, Settings(replays=5, pause_ms=0, smoke=args.smoke), args.json, seed=args.seed)


if __name__ == "__main__":
    sys.exit(main())
