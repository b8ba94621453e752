"""Fused epilogues, beside the fastest way to say the same in PyTorch."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.dense import Data, Problem, case, with_plumb
from bench.model import Rival, Set


def with_torch(data: Data) -> Rival:
    bias, activation = data.bias, data.problem.activation

    def run(a: Tensor, b: Tensor, out: Tensor, c: Tensor | None = None) -> Tensor:
        if c is not None:
            return torch.addmm(c, a, b, out=out)
        if bias is None:  # FP32 output, which PyTorch has on GPUs alone.
            return torch.mm(a, b, out_dtype=out.dtype) if a.is_cuda else torch.mm(a.float(), b.float(), out=out)
        if activation == "gelu_tanh":  # Fused by cuBLASLt, which has no exact GELU.
            return torch._addmm_activation(bias, a, b, use_gelu=True, out=out)
        torch.addmm(bias, a, b, out=out)
        if activation == "gelu":
            torch.ops.aten.gelu_(out)
        return out

    return data.rival("torch", run)


SETS = [
    Set(
        "epilogue",
        "bias, GELU, C and FP32 output beside torch.addmm and its kin",
        [
            case(problem, (with_plumb, with_torch), note)
            for plain in (Problem(4096, 4096, 4096), Problem(8192, 3072, 768), Problem(16, 4096, 4096))
            for note, problem in {
                "bias": replace(plain, bias=True),
                "bias gelu_tanh": replace(plain, bias=True, activation="gelu_tanh"),
                "bias gelu": replace(plain, bias=True, activation="gelu"),
                "C": replace(plain, add_c=True),
                "FP32 out": replace(plain, out_dtype=torch.float32),
            }.items()
        ],
    )
]
