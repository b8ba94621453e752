// D = A B^T in BF16: persistent and warp-specialised, with TMA, multicast, wgmma and PDL.
// Architecture: sm_90a.
#pragma once

#include <cuda_bf16.h>

#include <algorithm>
#include <plumb/toolkit.cuh>

#include "packed_matrix.hpp"

namespace example::gemm {

using namespace plumb;  // NOLINT(*-using-namespace)
using Bf16 = __nv_bfloat16;

constexpr int kTileM = 128;
constexpr int kTileN = 256;
constexpr int kTileK = 64;
constexpr int kStages = 3;
constexpr int kCluster = 2;  // Two blocks, one below the other, each load half of their common B for both.

using Mma = WarpgroupMma<Bf16, kTileM, kTileN>;
constexpr int kMathWarps = Mma::kThreads / 32;
constexpr int kThreads = Mma::kThreads + 32;

using ATile = SharedTile<const Bf16, kTileM, kTileK>;  // Const, since only TMA writes it.
using BTile = SharedTile<const Bf16, kTileN, kTileK>;
using BPart = SharedTile<const Bf16, kTileN / kCluster, kTileK>;
using DTile = SharedTile<Bf16, kTileM, kTileN>;
using Shared = SharedStruct<ATile[kStages], BTile[kStages], DTile, Ring<kStages>>;

/// A unit is the tiles of one cluster. Units are taken in bands 8 high, so that a wave's operands stay in L2.
struct Schedule {
  int rows, cols, steps;

  [[nodiscard]] __host__ __device__ int units() const { return rows * cols; }

  [[nodiscard]] __device__ Coordinate tile(int unit) const {
    const int top = unit / (8 * cols) * 8;
    const int height = min(8, rows - top);
    const int in_band = unit % (8 * cols);
    return {(top + in_band % height) * kCluster + ptx::cluster_rank(), in_band / height};
  }
};

struct Params {
  Pending<TensorMap<ATile>> a;
  Pending<TensorMap<BPart>> b;
  Pending<TensorMap<DTile, 2, MapUse::store>> d;
  Schedule schedule;
};

static __global__ void __launch_bounds__(kThreads, 1) kernel(const __grid_constant__ Params params) {
  const auto [a, b, d, barriers] = Shared::bind();
  Ring<kStages> ring(barriers, kMathWarps);
  const Schedule& schedule = params.schedule;

  const GridToken waited = grid_wait();
  launch_dependents();

  if (ptx::warp_index() == kMathWarps) {
    if (!ptx::elect_one()) return;
    const int part = ptx::cluster_rank();
    for (int unit = ptx::cluster_index(); unit < schedule.units(); unit += ptx::cluster_count()) {
      const auto [i, j] = schedule.tile(unit);
      for (int step = 0; step < schedule.steps; ++step) {
        const auto k = step * Constant<kTileK>{};  // Its type proves that the box starts on 16 bytes.
        const auto [stage, filled] = ring.acquire(ATile::kBytes + BTile::kBytes);
        tma_load(a[stage], params.a.open(waited), Tuple{i * kTileM, k}, filled);
        tma_load(b[stage].band<BPart::kRows>(part), params.b.open(waited), Tuple{j * kTileN + part * BPart::kRows, k},
                 filled, {.multicast = 0b11});
      }
    }
    ring.drain();
    return;
  }

  const Team math{.warps = kMathWarps, .barrier = 1};
  for (int unit = ptx::cluster_index(); unit < schedule.units(); unit += ptx::cluster_count()) {
    // One group of wgmmas stays in flight while the stage before it is released.
    Mma::Sums sums;
    int stage = ring.wait();
    Mma::start(sums, a[stage], b[stage], /*add=*/false);
    for (int step = 1; step < schedule.steps; ++step) {
      const int next = ring.wait();
      Mma::start(sums, a[next], b[next]);
      wgmma_wait<1>();
      ring.release(stage);
      stage = next;
    }
    const auto [i, j] = schedule.tile(unit);
    wait_for_stores(math);
    wgmma_finish(sums);
    ring.release(stage);

    store(d, convert<Bf16>(sums));  // stmatrix, since the sums' map allows it.
    tma_store(params.d.open(waited), Tuple{i * kTileM, j * Constant<kTileN>{}}, d, math);
  }
  wait_for_stores(math);
}

/// A is [m, k], B is [n, k] and D is [m, n].
inline void multiply(const Bf16* a, const Bf16* b, Bf16* d, int m, int n, int k, cudaStream_t stream = nullptr) {
  const DependentKernel gemm(kernel, Shared::kBytes);
  const Params params{make_load_map<ATile>(packed_matrix(a, m, k)),
                      make_load_map<BPart>(packed_matrix(b, n, k)),
                      make_store_map<DTile>(packed_matrix(d, m, n)),
                      {ceil_div(m, kCluster * kTileM), ceil_div(n, kTileN), ceil_div(k, kTileK)}};
  Launch launch{.blocks = kCluster, .threads = kThreads, .cluster = kCluster, .stream = stream};
  launch.blocks = kCluster * std::min(params.schedule.units(), gemm.resident_clusters(launch));
  gemm(launch, params);
}

}  // namespace example::gemm
