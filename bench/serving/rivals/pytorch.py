"""The rivals that come with PyTorch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import Rival
from bench.serving.dense import INT4_GROUP, Matrix, Product, Rows
from bench.serving.training import Step

INNER_K_TILES = 8


def _cublas(matrix: Matrix) -> list[Product]:
    return [partial(torch.mm, mat2=matrix.values.clone().T) for _ in matrix.copies(bits=16)]


def cublas(rows: Rows) -> Rival:
    return rows.rival(rows.matrix.prepared(_cublas), None)


def _int4(matrix: Matrix) -> list[Product]:
    stored = matrix.quantized("int4")
    high_first = (stored.data << 4 | stored.data >> 4).contiguous()
    packed = torch._convert_weight_to_int4pack(high_first, INNER_K_TILES)
    scales_and_zeros = torch.stack([stored.scales.T, torch.zeros_like(stored.scales.T)], -1).contiguous()

    def product(codes: Tensor, scales: Tensor, x: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, codes, INT4_GROUP, scales)

    return [partial(product, *copy) for copy in matrix.clones(packed, scales_and_zeros)]


def int4(rows: Rows) -> Rival:
    return rows.rival(rows.matrix.prepared(_int4), "int4")


class Permute(torch.autograd.Function):
    """Its gradient is a gather, where indexing's would be atomic additions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return x[order]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return dy[ctx.saved_tensors[0]], None, None


def _permute(x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    return Permute.apply(x, order, inverse)  # type: ignore[no-untyped-call, no-any-return]


def _grouped_mm_layer(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    experts, order = ids.flatten().sort(stable=True)
    limits = torch.arange(1, len(gate_up) + 1, device=x.device, dtype=experts.dtype)
    ends = torch.searchsorted(experts, limits, out_int32=True)
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    sorted_x = _permute(x[:, None].expand(-1, ids.shape[1], -1).flatten(0, 1), order, rows)
    gate, up = torch._grouped_mm(sorted_x, gate_up.mT, ends).chunk(2, -1)
    shares = _permute(torch._grouped_mm(functional.silu(gate) * up, down.mT, ends), rows, order)
    return (shares.view(*ids.shape, -1) * weights[..., None]).sum(1).to(x.dtype)


def compiled(step: Step) -> Rival:
    """`torch._grouped_mm` between generated kernels. A smoke run on the CPU does not compile it."""
    if step.batch.device == "cpu":
        return step.rival(_grouped_mm_layer)
    from torch._inductor import config

    config.compile_threads = 1  # The warm-up already has a process on each core.
    config.autotune_local_cache = False  # What is tuned there, beside other processes, must not be kept.
    torch.compiler.reset()  # Past eight shapes it would otherwise run eagerly.
    return step.rival(torch.compile(_grouped_mm_layer, dynamic=False))
