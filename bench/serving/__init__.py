"""Plumb beside the kernels that people serve and train with."""
