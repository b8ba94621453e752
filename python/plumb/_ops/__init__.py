"""The public functions, for any framework."""
