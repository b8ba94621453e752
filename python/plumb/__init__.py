"""Matrix multiplication for any pointer, stride and shape, on torch, CuPy and NumPy arrays."""

from plumb._matmul import Plan, explain, matmul

__all__ = ["Plan", "explain", "matmul"]
__version__ = "0.1.0"
