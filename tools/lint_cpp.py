"""Runs clang-format on every C, C++ and CUDA file, and clang-tidy on every translation unit, or those changed."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent
UNITS = {".c", ".cpp", ".cu"}
HEADERS = {".h", ".hpp", ".cuh"}
INCLUDE = re.compile(r'^#include ["<](?:\.\./)*([^">]+)', re.MULTILINE)

# Tests compile some files themselves, so the build has no command for them.
DEFAULT_INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "src", "cli", "check", "examples", "tests")]
NEVER_PARSED = {
    "tests/check/cutlass": "it needs CUTLASS",
    "tests/check/variations/unoptimised.cu": "only nvcc takes a __shared__ cuda::barrier",
    "tests/compile_fail": "it is meant not to compile",
}


@dataclass(frozen=True)
class Unit:
    path: Path
    flags: list[str]
    excuse: str | None  # Why it is no failure if clang cannot parse the file.


def git_files(command: str, *arguments: str) -> set[Path]:
    listed = subprocess.run(["git", command, "-z", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return {ROOT / name for name in listed.stdout.split("\0") if name}


def project_files() -> list[Path]:
    files = git_files("ls-files", "--cached", "--others", "--exclude-standard")
    return sorted(path for path in files if path.suffix in UNITS | HEADERS and path.exists())


def reached_by_changes(files: list[Path], since: str) -> set[Path]:
    """The files that differ from a commit, and those that include one, however indirectly."""
    changed = git_files("diff", "--name-only", since) | git_files("ls-files", "--others", "--exclude-standard")
    if any(path.name == ".clang-tidy" for path in changed):
        return set(files)
    includes = {path: [f"/{name}" for name in INCLUDE.findall(path.read_text())] for path in files}
    reached = new = changed & set(files)
    while new:
        new = {path for path in files if any(str(file).endswith(tuple(includes[path])) for file in new)} - reached
        reached = reached | new
    return reached


def preprocessor_flags(command: list[str]) -> list[str]:
    """The part of a g++ or nvcc command that means the same to clang."""
    flags: list[str] = []
    for previous, word in zip(["", *command], command, strict=False):
        if word.startswith(("-I", "-D")):
            flags.append(word)
        elif previous == "-isystem" or word.startswith("-isystem="):
            flags += ["-isystem", word.removeprefix("-isystem=")]
    return flags


def cuda_flags(nvcc: str) -> list[str]:
    """The host pass. It checks device code too, but leaves its assembly alone, where nvcc knows more constraints."""
    toolkit = Path(nvcc).parents[1]
    target = ["-xcuda", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_90a", "--cuda-host-only", "-nocudalib"]
    return [*target, "-isystem", f"{toolkit}/include/cccl", "-Wno-unknown-cuda-version"]


def units_of(build: Path, files: list[Path]) -> list[Unit]:
    database = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): shlex.split(entry["command"]) for entry in reversed(database)}
    compilers = (word for path, command in commands.items() if path.suffix == ".cu" for word in command)
    nvcc = next((word for word in compilers if Path(word).name == "nvcc"), None)
    units = []
    for path in (path for path in files if path.suffix in UNITS):
        if path not in commands and nvcc is None:
            print(f"clang-tidy: skipped {path.relative_to(ROOT)}, which a build without CUDA leaves out")
            continue
        flags = preprocessor_flags(commands.get(path, DEFAULT_INCLUDES))
        flags += ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-UNDEBUG"]
        flags += ["-std=c99" if path.suffix == ".c" else "-std=c++20"]
        excuse = next((why for place, why in NEVER_PARSED.items() if path.is_relative_to(ROOT / place)), None)
        if nvcc and path.suffix == ".cu":
            flags += cuda_flags(nvcc)
            if path in commands and "-Werror=all-warnings" in commands[path]:
                excuse = "nvcc's warnings are errors for it"
        units.append(Unit(path, flags, excuse))
    return units


def tidy(unit: Unit) -> bool:
    start = time.monotonic()
    command = [str(TOOLS / "clang-tidy"), "--quiet", str(unit.path), "--", *unit.flags]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if unit.excuse and "[clang-diagnostic-error]" in run.stdout:
        print(f"clang-tidy: skipped {unit.path.relative_to(ROOT)}, which clang cannot parse; {unit.excuse}", flush=True)
        return True
    print(f"clang-tidy: {unit.path.relative_to(ROOT)} ({time.monotonic() - start:.0f} s)", flush=True)
    if run.returncode != 0:
        print(run.stdout + run.stderr, flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="lint only these files and folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--since", metavar="COMMIT", help="give clang-tidy only what changes since this commit reach")
    arguments = parser.parse_args()
    files = [file for file in project_files() if any(file.is_relative_to(path.resolve()) for path in arguments.paths)]
    if not files:
        parser.error("these paths hold no C, C++ or CUDA files")

    formatted = subprocess.run([TOOLS / "clang-format", "--dry-run", "--Werror", *files], check=False).returncode == 0
    if arguments.since:
        files_to_tidy = sorted(reached_by_changes(project_files(), arguments.since) & set(files))
        print(f"clang-tidy: only what has changed since {arguments.since}")
    else:
        files_to_tidy = files
    units = units_of(arguments.build, files_to_tidy)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = [unit for unit, clean in zip(units, pool.map(tidy, units), strict=True) if not clean]
    print(f"clang-format: {len(files)} files, {'clean' if formatted else 'FAILED'}")
    print(f"clang-tidy: {len(units)} units, {len(failed)} failed", *(unit.path.relative_to(ROOT) for unit in failed))
    return 0 if formatted and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
