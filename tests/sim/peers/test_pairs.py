"""DeepGEMM's and OpenGEMM's kernels for pairs of blocks on sm_100 are exact in the simulator."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from simulator import (
    SWIZZLE_128,
    expect_exact,
    integers,
    launch,
    on_device,
    pointer,
    scaled_operand,
    tensor_map,
    unwritten,
)

NVCC = [os.environ["CUDACXX"], "-std=c++20", "--expt-relaxed-constexpr", "-lineinfo", "-w"]

GROUPED_PAIR = """
#include <deep_gemm/impls/sm100_bf16_gemm.cuh>
using namespace deep_gemm;
constexpr auto K = cute::UMMA::Major::K;
void* kernel = (void*)sm100_bf16_gemm_impl<K, K, 0, 0, 0, 240, 128, 64, 3, 128, 128, 128, 4, 128, 128, 2, true, 4, 128,
    true, false, GemmType::MGroupedContiguousWithPsumLayout, false, cutlass::bfloat16_t,
    epilogue::operators::Identity, 100>;
"""


@pytest.fixture(scope="session")
def sources():
    folder = Path(os.environ["PLUMB_SIM_PEERS"])
    requirements = Path(__file__).with_name("requirements.txt")
    stamp = folder / requirements.name
    if not stamp.exists() or stamp.read_text() != requirements.read_text():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--upgrade"]
        subprocess.run([*pip, "--target", folder, "--requirement", requirements], check=True)
        shutil.copy(requirements, stamp)
    return folder


def test_deepgemm_grouped_pair(random, sources, tmp_path):
    (tmp_path / "pair.cu").write_text(GROUPED_PAIR)
    include = f"-I{sources}/deep_gemm/include"
    subprocess.run([*NVCC, include, "-arch=compute_100f", "-ptx", "pair.cu"], cwd=tmp_path, check=True)
    # Its host code asks for the clusters.
    ptx = (tmp_path / "pair.ptx").read_text().replace(".maxntid", ".reqnctapercluster 2\n.maxntid")

    # Each group starts on a multiple of 240 rows, and its last tile is narrowed in steps of 16.
    groups, m, n, k = [(0, 304), (480, 512), (720, 960)], 960, 512, 320
    tokens, weights, d = integers(random, m, k), integers(random, len(groups), n, k), unwritten((m, n))
    expected = np.full((m, n), np.nan, np.float32)
    for (begin, end), expert in zip(groups, weights, strict=True):
        expected[begin:end] = tokens[begin:end] @ expert.T
    maps = [
        tensor_map(on_device(tokens.astype(ml_dtypes.bfloat16)), (120, 64), SWIZZLE_128),
        tensor_map(on_device(weights.reshape(-1, k).astype(ml_dtypes.bfloat16)), (128, 64), SWIZZLE_128),
        tensor_map(d, (16, 64), SWIZZLE_128),
    ]
    ends = on_device(np.array([end for _, end in groups], np.int32))
    arguments = [pointer(ends), m, n, k, (ctypes.c_char * 48)(), *maps]
    expect_exact(lambda: launch(ptx, (4, 1), 256, 232448, arguments), d, expected)


OPENGEMM_LAUNCHER = """
#include "smm/capi.cu"
extern "C" int multiply(int m, int n, int k, void* a, void* b, void* a_scales, void* b_scales, void* d) {
  OgGemm product{};
  og_smm_kernel(0, &product);
  product.m = m, product.n = n, product.k = k, product.persistent = 1, product.supergroup = 1;
  return og_smm_launch(&product, a, b, a_scales, b_scales, d, 0, nullptr);
}
"""


def test_opengemm_nvfp4_pair(random, sources, tmp_path):
    shutil.copytree(sources / "opengemm/src", tmp_path, dirs_exist_ok=True)
    registry = tmp_path / "smm/registry.cuh"
    registry.write_text(re.sub(r"using All = List<[^;]*;", "using All = List<nvfp4(2, 256)>;", registry.read_text()))
    # It reads its operands before its grid wait, so it must not start early.
    launcher = tmp_path / "smm/launch.cuh"
    launcher.write_text(launcher.read_text().replace("SerializationAllowed = 1", "SerializationAllowed = 0"))
    (tmp_path / "pair.cu").write_text(OPENGEMM_LAUNCHER)
    target = ["-gencode=arch=compute_100a,code=compute_100a", "--no-compress", "--cudart=none", "--cudadevrt=none"]
    library = ["-shared", "-Xcompiler=-fPIC", os.environ["PLUMB_SIM_LIBRARY"], "-o", "pair.so"]
    subprocess.run([*NVCC, "-I.", *target, "pair.cu", *library], cwd=tmp_path, check=True)
    multiply = ctypes.CDLL(tmp_path / "pair.so").multiply

    m, n, k = 768, 512, 768
    (a, a_codes, a_scales), (b, b_codes, b_scales) = (scaled_operand(random, rows, k, "e2m1", 16) for rows in (m, n))
    d = unwritten((m, n))

    def run():
        assert multiply(m, n, k, *map(pointer, (a_codes, b_codes, a_scales, b_scales, d))) == 0

    expect_exact(run, d, a @ b.T)
