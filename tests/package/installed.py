"""What tools/check_package.sh runs in the environment into which it has installed Plumb, without PyTorch."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import plumb

ROOT = Path(__file__).parents[2]
PACKAGE = Path(plumb.__file__).parent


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


check_contents()
check_products()
library = (PACKAGE / "libplumb.so").read_bytes()
kernels = "with" if b".nv_fatbin" in library else "WITHOUT"
print(f"plumb {plumb.__version__} is installed and works; its library has {len(library)} bytes, {kernels} CUDA kernels")
