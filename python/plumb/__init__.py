"""Matrix multiplication for any pointer, stride and shape, on torch, CuPy and NumPy arrays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plumb._checkpoint import Checkpoint, load_quantized
from plumb._grouped import explain_grouped, grouped_mm
from plumb._headers import get_include
from plumb._kernels import load_kernels
from plumb._matmul import explain, matmul
from plumb._moe import moe
from plumb._product import Plan
from plumb._quantize import pack, quantize
from plumb._quantized import Quantized

__all__ = [
    "Checkpoint",
    "Plan",
    "Quantized",
    "explain",
    "explain_grouped",
    "get_include",
    "grouped_mm",
    "load_kernels",
    "load_quantized",
    "matmul",
    "moe",
    "pack",
    "quantize",
]
__version__ = "0.1.0"

if TYPE_CHECKING:
    from plumb import nn as nn
else:

    def __getattr__(name: str) -> Any:
        """plumb.nn needs PyTorch, so it is imported at its first use."""
        if name == "nn":
            return import_module("plumb.nn")
        raise AttributeError(f"module 'plumb' has no attribute {name!r}")
