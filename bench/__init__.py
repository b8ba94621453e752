"""Plumb beside its peers, timed in one run. `python -m bench --help` lists the sets."""
