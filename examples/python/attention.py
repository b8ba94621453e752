"""Causal attention from PyTorch on a Hopper GPU. The first call compiles ../attention.cu with nvcc."""

import functools
import os
from pathlib import Path

import torch
import tvm_ffi.cpp

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def module() -> tvm_ffi.Module:
    os.environ["TVM_FFI_CUDA_ARCH_LIST"] = "9.0a"
    return tvm_ffi.cpp.load(
        "attention",
        sources=str(ROOT / "examples/attention.cu"),
        extra_include_paths=[str(ROOT / "include")],
        extra_cuda_cflags=["--expt-relaxed-constexpr"],
    )


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """For BF16 tensors of [heads, length, 128], on the current stream. It has no gradient."""
    out = q.new_empty(q.shape)
    module().attend(q, k, v, out)
    return out
