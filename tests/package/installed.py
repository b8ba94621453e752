"""What tools/check_package.sh runs in the environment into which it has installed Plumb, without PyTorch."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import plumb

ROOT = Path(__file__).parents[2]
PACKAGE = Path(plumb.__file__).parent
MISALIGNED_STORE = """.version 8.0
.target sm_80
.address_size 64
.shared .align 16 .b8 tile[64];
.visible .entry odd() {
  st.shared.u32 [tile+2], 0;
  ret;
}
"""


def files(folder, pattern):
    return {path.relative_to(folder) for path in folder.rglob(pattern)}


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert importlib.util.find_spec("torch") is None
    assert (PACKAGE / "py.typed").is_file()
    for installed, source, pattern in [(PACKAGE, "python/plumb", "*.py"), (Path(plumb.get_include()), "include", "*")]:
        assert not (differing := files(installed, pattern) ^ files(ROOT / source, pattern)), differing


def check_products():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype(bfloat16) for shape in [(7, 32), (2, 5, 32)])
    products = x.astype(float) @ w.astype(float).swapaxes(1, 2)
    np.testing.assert_array_equal(plumb.matmul(x, w[0].T).astype(float), products[0])
    grouped = plumb.grouped_mm(x, w.swapaxes(1, 2), np.array([3, 7]))
    np.testing.assert_array_equal(grouped.astype(float), np.vstack([products[0, :3], products[1, 3:]]))
    np.testing.assert_array_equal(plumb.matmul(x, plumb.quantize(w[1], "mxfp4").mT).astype(float), products[1])


def run(command, *arguments, stdout=subprocess.PIPE):
    return subprocess.run([Path(sys.prefix, "bin", command), *arguments], stdout=stdout, text=True, check=False)


def check_plumb():
    product = run("plumb", "gemm", "--m=33", "--n=17", "--k=9")
    assert product.returncode == 0, product
    reader, writer = os.pipe()
    os.close(reader)
    assert run("plumb", "layout", "(4,8):(8,1)", stdout=writer).returncode == -signal.SIGPIPE


def check_plumb_check():
    Path("odd.ptx").write_text(MISALIGNED_STORE)
    with tarfile.open("odd.tar.xz", "w:xz") as archive:
        archive.add("odd.ptx")
    report = run("plumb-check", "odd.tar.xz")
    assert report.returncode == 1, report
    assert "[misaligned-access]" in report.stdout, report


def check_disassemblers():
    report = run("plumb-check", "--arch=sm_120f", "--format=json", PACKAGE / "libplumb.so")
    assert json.loads(report.stdout)["coverage"]["cubins"] > 0, report


check_contents()
check_products()
check_plumb()
check_plumb_check()
library = (PACKAGE / "libplumb.so").read_bytes()
has_kernels = b".nv_fatbin" in library
if has_kernels:
    check_disassemblers()
kernels = "with" if has_kernels else "WITHOUT"
print(f"plumb {plumb.__version__} is installed and works; its library has {len(library)} bytes, {kernels} CUDA kernels")
