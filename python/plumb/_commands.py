"""The entry points `plumb` and `plumb-check`, which hand over to the programs in the package's `bin`."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

NOT_FOUND = 127  # As from a shell.


def _become(name: str) -> NoReturn:
    program = Path(__file__).parent / "bin" / name
    if not program.is_file():
        print(
            f"{name}: this package was built without its commands. Install the development packages of CLI11, fmt, "
            "libarchive, nlohmann-json and toml++, and then Plumb again.",
            file=sys.stderr,
        )
        sys.exit(NOT_FOUND)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [name, *sys.argv[1:]])


def plumb() -> NoReturn:
    _become("plumb")


def plumb_check() -> NoReturn:
    """The disassemblers of the extra `check` come before any on PATH."""
    folders = [Path(entry, "nvidia/cu13/bin") for entry in sys.path]
    os.environ["PATH"] = os.pathsep.join([str(folder) for folder in folders if folder.is_dir()] + os.get_exec_path())
    _become("plumb-check")
