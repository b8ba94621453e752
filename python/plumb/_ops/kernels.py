"""Loads the GPU's kernels ahead of their first use."""

import re
import sys
from numbers import Integral
from typing import Any

from plumb._base.native import HOST, load_function


def load_kernels(device: Any = None) -> None:
    """Loads every kernel that a GPU can run, so that no later call waits for the device.

    Otherwise each is loaded at its first use, when the driver may wait for all running kernels. So call this first if
    one of yours waits for later work, as a communication kernel may.

    Args:
        device: A CUDA device's number, a torch or CuPy device, or a name such as "cuda:1". By default it is the
            current device of PyTorch or CuPy, or else 0. The CPU has nothing to load.
    """
    number = _device_number("cuda" if device is None else device)
    load_function("load_kernels")(number)


def _device_number(device: Any) -> int:
    if (cupy := sys.modules.get("cupy")) and isinstance(device, cupy.cuda.Device):
        return int(device.id)
    if isinstance(device, Integral) and not isinstance(device, bool):
        if not 0 <= int(device) < 2**31:
            raise ValueError(f"device is {device}; no CUDA device has that number")
        return int(device)
    torch = sys.modules.get("torch")
    if not isinstance(device, str) and not (torch and isinstance(device, torch.device)):
        raise TypeError(f"device is a {type(device).__name__}; it must be a number, a name, or a torch or CuPy device")
    named = re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", str(device))
    if named is None:
        raise ValueError(f"device is '{device}'; it must be the CPU or a CUDA device")
    if named[1] == "cpu":
        return HOST
    return _device_number(int(named[2])) if named[2] else _current_device()


def _current_device() -> int:
    # TVM-FFI imports PyTorch, so that alone does not show that the program uses it.
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    if (cupy := sys.modules.get("cupy")) and cupy.cuda.is_available():
        return int(cupy.cuda.runtime.getDevice())
    return 0
