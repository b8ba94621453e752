"""Whole models that decode, on Plumb beside transformers alone."""
