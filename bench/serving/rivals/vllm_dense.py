"""vLLM's Marlin, Machete and CUTLASS W4A8. Each packs its weights beforehand."""

from functools import partial

import torch
from torch import Tensor

from bench.formats import BLOCK_K, E4M3, Format, paired, unpaired
from bench.model import Rival
from bench.serving.dense import INT4_GROUP, Matrix, Product, Rows
from bench.serving.rivals import vllm_parts

UINT4B8, FLOAT4_E2M1 = 1125899907892224, 562949953487106  # The ids of vLLM's scalar types.
LOCKS_PER_SM = 4


def _words(paired_codes: Tensor) -> Tensor:
    return paired_codes.contiguous().view(torch.int32)


def marlin_order(paired_codes: Tensor) -> Tensor:
    """Marlin's tiles. vLLM's own repacking kernel is PTX, which a driver for CUDA 13.0 is too old to load."""
    data = paired_codes.contiguous().view(torch.uint8)
    n, k = len(data), 2 * data.shape[1]
    # N is (tile, block, half, column), and K is (tile, half, lane, pair).
    codes = unpaired(data).view(n // 64, 4, 2, 8, k // 16, 2, 4, 2)
    codes = codes.permute(4, 0, 3, 6, 1, 7, 2, 5).reshape(k // 16, -1)
    return _words(paired(codes))


def _marlin(matrix: Matrix, form: Format) -> list[Product]:
    vllm, ops, n, k = vllm_parts.functions(), vllm_parts.operators()._C, matrix.n, matrix.k
    stored = matrix.quantized(form)
    if form == "int4":
        kind, global_scale = UINT4B8, None
        scales = vllm.marlin_permute_scales(stored.scales.T.contiguous(), k, n, INT4_GROUP)
    else:
        assert stored.global_scale is not None
        scales = vllm.marlin_permute_scales(stored.scales.view(E4M3).bfloat16().T.contiguous(), k, n, BLOCK_K[form])
        scales, factor = vllm.nvfp4_marlin_process_scales(scales, a_dtype=torch.bfloat16)
        global_scale = vllm.nvfp4_marlin_process_global_scale(stored.global_scale.view(1), torch.bfloat16) / factor
        kind = FLOAT4_E2M1
    sms = torch.cuda.get_device_properties().multi_processor_count
    locks = matrix.values.new_zeros(LOCKS_PER_SM * sms, dtype=torch.int32)

    def product(codes: Tensor, scales: Tensor, x: Tensor) -> Tensor:
        operands = (x, None, codes, None, scales, global_scale, None, locks)
        y: Tensor = ops.marlin_gemm(*operands, kind, len(x), n, k, False, True, False)
        return y

    return [partial(product, *copy) for copy in matrix.clones(marlin_order(stored.data), scales)]


def _machete(matrix: Matrix) -> list[Product]:
    ops, stored = vllm_parts.operators()._C, matrix.quantized("int4")
    packed = ops.machete_prepack_B(_words(stored.data).T, torch.bfloat16, UINT4B8, torch.bfloat16)

    def product(codes: Tensor, scales: Tensor, x: Tensor) -> Tensor:
        y: Tensor = ops.machete_mm(x, codes, UINT4B8, None, scales, None, INT4_GROUP, None, None, None)
        return y

    return [partial(product, *copy) for copy in matrix.clones(packed, stored.scales.T.contiguous())]


def _cutlass_w4a8(matrix: Matrix) -> list[Product]:
    ops, stored = vllm_parts.operators()._C, matrix.quantized("int4")
    row_scales = stored.scales.float().amax(1, keepdim=True) / 56  # A code of 8 times a scale of 56 fits E4M3.
    group_scales = ops.cutlass_pack_scale_fp8((stored.scales / row_scales).T.contiguous().to(E4M3))
    packed = ops.cutlass_encode_and_reorder_int4b(_words(stored.data ^ 0x88).T)  # Its codes are signed.

    def product(codes: Tensor, scales: Tensor, x: Tensor) -> Tensor:
        x_codes, x_scales = torch.empty_like(x, dtype=E4M3), x.new_empty(len(x), 1, dtype=torch.float32)
        ops.dynamic_per_token_scaled_fp8_quant(x_codes, x, x_scales, None)
        y: Tensor = ops.cutlass_w4a8_mm(x_codes, codes, scales, INT4_GROUP, row_scales, x_scales, None, None)
        return y

    return [partial(product, *copy) for copy in matrix.clones(packed, group_scales)]


def marlin(rows: Rows, form: Format) -> Rival:
    return rows.rival(rows.matrix.prepared(_marlin, form), form)


def machete(rows: Rows) -> Rival:
    return rows.rival(rows.matrix.prepared(_machete), "int4")


def cutlass_w4a8(rows: Rows) -> Rival:
    return rows.rival(rows.matrix.prepared(_cutlass_w4a8), "int4", fp8_input=True)
