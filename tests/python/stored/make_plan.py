"""Wrote plan-0.1.0.pickle, with the package of commit 4a42bf8 on the path."""

import pickle
from pathlib import Path

import numpy as np

import plumb

if __name__ == "__main__":
    plan = plumb.explain(np.ones((2, 1, 3, 4), np.float32), np.ones((5, 4, 6), np.float32))
    Path(__file__).with_name(f"plan-{plumb.__version__}.pickle").write_bytes(pickle.dumps(plan))
