"""Liger's layer of experts, for training."""

from functools import cache, partial
from typing import Any

from bench.model import Rival
from bench.serving.training import Step


def _large(config: Any) -> bool:
    tile = config.kwargs
    if "BLOCK_H" in tile:
        return bool(tile["BLOCK_H"] == 512 and tile["BLOCK_K"] in (1, 4) and config.num_warps == 4)
    if "BLOCK_M" in tile:
        return bool(tile["BLOCK_N"] == 128 and tile["BLOCK_K"] == 32)
    return tile["BLOCK_K"] == 64 and config.num_stages in (3, 4) and (tile["BLOCK_N"], config.num_warps) != (64, 8)


@cache
def _function() -> Any:
    """It tunes over the larger tiles of its own lists, which bounds the time that it takes to compile."""
    import triton
    from liger_kernel.ops import fused_moe, fused_moe_kernels

    for kernel in vars(fused_moe_kernels).values():
        if isinstance(kernel, triton.runtime.Autotuner):
            kernel.configs = list(filter(_large, kernel.configs))
            kernel._do_bench = partial(triton.testing.do_bench, warmup=1, rep=8)
    return fused_moe.LigerFusedMoEFunction.apply


def training(step: Step) -> Rival:
    apply = _function()
    return step.rival(lambda x, ids, weights, gate_up, down: apply(x, gate_up, down, ids, weights))
