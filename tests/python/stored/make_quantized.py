"""Wrote quantized-0.1.0.pickle and quantized-0.1.0.pt, with the package of commit 4a42bf8 on the path."""

import pickle
from pathlib import Path

import numpy as np
import torch

import plumb

VALUES = np.tile(np.array([[6, -3, 1.5, 0], [-12, 6, 0, 3]], np.float32), 12)
OFFS = np.array([20, 48], np.int32)


def operands(x, offs):
    return {
        "nvfp4": plumb.quantize(x[:, :32], "nvfp4"),
        "mxfp4": plumb.quantize(x[:, :32], "mxfp4").mT,
        "fp8_1x128": plumb.quantize(x, "fp8_1x128", offs=offs),
    }


if __name__ == "__main__":
    stem = Path(__file__).with_name(f"quantized-{plumb.__version__}")
    Path(f"{stem}.pickle").write_bytes(pickle.dumps(operands(VALUES, OFFS)))
    torch.save(operands(torch.tensor(VALUES), torch.tensor(OFFS)), f"{stem}.pt")
