"""As sm_100, Python warns once that the tcgen05 kernels are off: python_warning.py SIMULATED_LIBRARY WARNINGS"""

import ctypes
import sys
import warnings

import numpy as np

sys.modules["torch"] = None  # TVM-FFI would spend seconds on importing it.
simulator = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)  # The shim finds this library's functions first.

import plumb  # noqa: E402
from plumb._arrays import NumPy  # noqa: E402


def on_device(values):
    address = ctypes.c_void_p()
    assert simulator.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(values.nbytes)) == 0
    assert simulator.cudaMemcpy(address, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes), 1) == 0
    return np.frombuffer((ctypes.c_char * values.nbytes).from_address(address.value), values.dtype).reshape(
        values.shape
    )


ones = np.ones((64, 64), np.float16)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    plumb.matmul(ones, ones)
    assert not caught, "the CPU has nothing to warn of"

    NumPy.locate = lambda _, array: (array.ctypes.data, 0)  # The simulated GPU's memory is the host's.
    a, out = on_device(ones), on_device(ones)
    for _ in range(2):
        plumb.matmul(a, a, out=out)
assert (out == 64).all()
assert len(caught) == int(sys.argv[2]), [str(warning.message) for warning in caught]
assert all("plumb selftest" in str(warning.message) for warning in caught)
