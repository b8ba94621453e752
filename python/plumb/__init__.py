"""Matrix multiplication for any pointer, stride and shape, on torch, CuPy and NumPy arrays."""

from plumb._grouped import explain_grouped, grouped_mm
from plumb._matmul import explain, matmul
from plumb._product import Plan

__all__ = ["Plan", "explain", "explain_grouped", "grouped_mm", "matmul"]
__version__ = "0.1.0"
