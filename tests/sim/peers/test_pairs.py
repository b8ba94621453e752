"""DeepGEMM's and OpenGEMM's kernels for pairs of blocks on sm_100 are exact in the simulator."""

import ctypes
import functools
import itertools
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


def deepgemm_ptx(text, sources, folder):
    (folder / "pair.cu").write_text(text)
    include = f"-I{sources}/deep_gemm/include"
    subprocess.run([*NVCC, include, "-arch=compute_100f", "-ptx", "pair.cu"], cwd=folder, check=True)
    # Its host code asks for the clusters.
    return (folder / "pair.ptx").read_text().replace(".maxntid", ".reqnctapercluster 2\n.maxntid")


def test_deepgemm_grouped_pair(random, sources, tmp_path):
    ptx = deepgemm_ptx(GROUPED_PAIR, sources, tmp_path)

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


BATCHED_PAIRS = """
using namespace deep_gemm;
using cute::UMMA::Major;
template <Major A, Major B>
void* kernel = (void*)sm100_bf16_gemm_impl<A, B, 0, 0, 0, 128, 256, 64, 2, 128, 128, 128, 4, 128, 128, 2, false, 4, 128,
    false, false, GemmType::Batched, false, cutlass::bfloat16_t, epilogue::operators::Identity, 100>;
"""
CUTLASS_TYPES = {
    "bfloat16_t": ml_dtypes.bfloat16,
    "half_t": np.float16,
    "float_e4m3_t": ml_dtypes.float8_e4m3fn,
    "float_e5m2_t": ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize(
    "types",
    [
        ("bfloat16_t", "bfloat16_t"),
        ("half_t", "half_t"),
        ("float_e4m3_t", "float_e4m3_t"),
        ("float_e4m3_t", "float_e5m2_t"),
        ("float_e5m2_t", "float_e4m3_t"),
    ],
    ids="-".join,
)
def test_deepgemm_batched_pairs(random, sources, tmp_path, types):
    """This kernel is for BF16 alone, but the CUTLASS function that makes its instruction descriptor takes any types.

    Two FP8 codes along K lie like one BF16 value, so for them only the instruction changes too.
    """
    in_fp8 = types[0].startswith("float_e")
    layouts = [(0, 0)] if in_fp8 else list(itertools.product((0, 1), repeat=2))
    kernel = (sources / "deep_gemm/include/deep_gemm/impls/sm100_bf16_gemm.cuh").read_text()
    kernel = kernel.replace("<cutlass::bfloat16_t, cutlass::bfloat16_t,", "<cutlass::{}, cutlass::{},".format(*types))
    kernel = kernel.replace("F16BF16_2x1SM", "F8F6F4_2x1SM") if in_fp8 else kernel
    instances = ", ".join(f"kernel<Major({a}), Major({b})>" for a, b in layouts)
    ptx = deepgemm_ptx(f"{kernel}{BATCHED_PAIRS}void* kernels[] = {{{instances}}};", sources, tmp_path)

    m, n, k = 256, 512, 256
    a, b, d = integers(random, 2, m, k), integers(random, 2, n, k), unwritten((2, m, n))

    def operand_map(values, element, mn_major):
        stored = np.ascontiguousarray(values.mT if mn_major else values).astype(CUTLASS_TYPES[element])
        return tensor_map(on_device(stored.view(np.uint16)), (1, 64 if mn_major else 128, 64), SWIZZLE_128)

    for major_a, major_b in layouts:
        maps = [operand_map(a, types[0], major_a), operand_map(b, types[1], major_b)]
        sizes = [m, n, k // 2 if in_fp8 else k]
        arguments = [0, *sizes, (ctypes.c_char * 48)(), *maps, tensor_map(d, (1, 128, 64), SWIZZLE_128)]
        name = rf"\w+MajorE{major_a}ELS\d_{major_b}E\w+"
        expect_exact(functools.partial(launch, ptx, (4, 1), 256, 232448, arguments, name), d, a @ b.mT)


OPENGEMM_LAUNCHER = """
#include "smm/capi.cu"
extern "C" int multiply(int kernel, int m, int n, int k, void* a, void* b, void* a_scales, void* b_scales, void* d) {
  OgGemm product{};
  og_smm_kernel(kernel, &product);
  product.m = m, product.n = n, product.k = k, product.persistent = 1, product.supergroup = 1;
  return og_smm_launch(&product, a, b, a_scales, b_scales, d, 0, nullptr);
}
"""


def test_opengemm_block_scaled_pairs(random, sources, tmp_path):
    shutil.copytree(sources / "opengemm/src", tmp_path, dirs_exist_ok=True)
    registry = tmp_path / "smm/registry.cuh"
    kinds = [
        ("e2m1", "e2m1", 16),
        ("e2m1", "e2m1", 32),
        ("e4m3", "e4m3", 32),
        ("e5m2", "e4m3", 32),
        ("e4m3", "e5m2", 32),
    ]
    policies = (
        f"Policy{{SElem::{a}, SElem::{b}, SFElem::{'ue4m3' if block == 16 else 'ue8m0'}, 2, 256, 0, 0, 0, 0, 1, 1, 1}}"
        for a, b, block in kinds
    )
    kernels = f"using All = List<{', '.join(policies)}>;"
    registry.write_text(re.sub(r"using All = List<[^;]*;", kernels, registry.read_text()))
    # It reads its operands before its grid wait, so it must not start early.
    launcher = tmp_path / "smm/launch.cuh"
    launcher.write_text(launcher.read_text().replace("SerializationAllowed = 1", "SerializationAllowed = 0"))
    (tmp_path / "pair.cu").write_text(OPENGEMM_LAUNCHER)
    target = ["-gencode=arch=compute_100a,code=compute_100a", "--no-compress", "--cudart=none", "--cudadevrt=none"]
    library = ["-shared", "-Xcompiler=-fPIC", os.environ["PLUMB_SIM_LIBRARY"], "-o", "pair.so"]
    subprocess.run([*NVCC, "-I.", *target, "pair.cu", *library], cwd=tmp_path, check=True)
    multiply = ctypes.CDLL(tmp_path / "pair.so").multiply

    def run(kernel, *arrays):
        assert multiply(kernel, m, n, k, *map(pointer, arrays)) == 0

    m, n, k = 768, 512, 768
    for kernel, (element_a, element_b, block) in enumerate(kinds):
        a, a_codes, a_scales = scaled_operand(random, m, k, element_a, block)
        b, b_codes, b_scales = scaled_operand(random, n, k, element_b, block)
        d = unwritten((m, n))
        expect_exact(functools.partial(run, kernel, a_codes, b_codes, a_scales, b_scales, d), d, a @ b.T)
