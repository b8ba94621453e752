import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import tomllib
import torch

import plumb

PACKAGE = Path(plumb.__file__).parent


def test_versions_agree():
    library = ctypes.CDLL(PACKAGE / "libplumb.so")
    library.plumb_version.restype = ctypes.c_char_p
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert plumb.__version__ == library.plumb_version().decode() == project["version"]


def test_a_copy_works_elsewhere_without_torch(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "plumb")
    program = """
import sys
import plumb
assert not {"torch", "numpy", "tvm_ffi"} & set(sys.modules), "importing plumb must be quick"
sys.modules["torch"] = None
import numpy
assert plumb.matmul(numpy.ones(3, "float32"), numpy.ones(3, "float32")) == 3
print(*{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "/libplumb" in line}, sep="", end="")
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert {Path(line) for line in run.stdout.splitlines()} == set(tmp_path.glob("plumb/*.so"))


def test_a_call_that_succeeds_is_not_refused_on_the_way():
    """A refusal costs the host more than a launch."""
    library = ctypes.CDLL(PACKAGE / "libplumb.so")
    library.plumb_last_error.restype = ctypes.c_char_p
    x = torch.ones(32, 32, dtype=torch.bfloat16)
    pairs = [(x, x), (x[None], x), (x[None], x[None]), (x[0], x), (x, x[0]), (x, plumb.quantize(x, "nvfp4").mT)]
    assert library.plumb_matmul_workspace_size(None, None) != 0
    before = library.plumb_last_error()
    for a, b in pairs:
        plumb.matmul(a, b)
    assert library.plumb_last_error() == before


def test_the_package_has_each_source_and_no_other():
    sources = Path(__file__).parents[2] / "python/plumb"
    built, written = ({path.relative_to(root) for path in root.rglob("*.py")} for root in (PACKAGE, sources))
    assert built == written
