"""The C and C++ headers that the package carries."""

from pathlib import Path


def get_include() -> str:
    """The folder to give a compiler with -I, for <plumb/toolkit.cuh> and <plumb/plumb.h>."""
    return str(Path(__file__).parents[1] / "include")
