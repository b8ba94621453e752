"""GemLite's INT4, in FP16, for which it is tuned."""

import copy
import math
from functools import partial
from typing import Any

import torch

from bench.formats import unpaired
from bench.model import Rival
from bench.serving.dense import INT4_GROUP, Matrix, Rows
from bench.serving.problems import ROWS

TUNED_SHAPES = ((28672, 4096), (4096, 14336), (4096, 4096))  # N and K, in its table for the H100.
KEY_END = (INT4_GROUP, 8, 104)  # After M, N and K: the group, the codes in a word, and its id for the types.
SPLIT_K_ROWS = 64


def _layers(matrix: Matrix) -> list[Any]:
    import gemlite

    gemlite.set_autotune("default")
    gemlite.load_config(f"{gemlite.__path__[0]}/configs/h100.json")
    n, k = matrix.n, matrix.k
    nearest = min(TUNED_SHAPES, key=lambda shape: abs(math.log(shape[0] / n)) + abs(math.log(shape[1] / k)))
    for table in gemlite.core.GEMLITE_TRITON_CONFIG_CACHE.values():
        for m in ROWS:
            if tiles := table.get(str((m, *nearest, *KEY_END))):
                table[str((m, n, k, *KEY_END))] = copy.deepcopy(tiles)
    stored = matrix.quantized("int4")
    codes = unpaired(stored.data)
    scales = stored.scales.half().reshape(-1, 1)
    zeros = torch.full_like(scales, 8)
    return [gemlite.helper.A16Wn().from_weights(codes, scales, zeros, 4, INT4_GROUP) for _ in matrix.copies()]


def dense(rows: Rows) -> Rival:
    products = rows.matrix.prepared(_layers)
    if len(rows.x) == SPLIT_K_ROWS:
        products = [partial(layer.forward_manual, matmul_type="GEMM_SPLITK") for layer in products]
    return rows.rival(products, "int4", x=rows.x.half())
