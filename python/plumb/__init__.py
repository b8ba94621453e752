"""Matrix multiplication for any pointer, stride and shape, on torch, CuPy and NumPy arrays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plumb._base.quantized import Quantized
from plumb._checkpoint import Checkpoint, load_quantized
from plumb._ops.grouped import explain_grouped, grouped_mm
from plumb._ops.headers import get_include
from plumb._ops.kernels import load_kernels
from plumb._ops.matmul import explain, matmul
from plumb._ops.moe import moe
from plumb._ops.product import Plan
from plumb._ops.quantize import pack, quantize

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
