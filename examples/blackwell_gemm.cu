// D = A B^T in BF16: persistent pairs of blocks, with TMA, tcgen05, two sets of sums in tensor memory, and PDL.
// Architecture: sm_100f. It has run only in the simulator.
#include <plumb/toolkit.cuh>

#include "gemm_check.cuh"
#include "packed_matrix.hpp"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)
using example::Bf16;
using example::packed_matrix;

constexpr int kTileM = 128;  // For each block of a pair.
constexpr int kTileN = 256;
constexpr int kTileK = 64;
constexpr int kStages = 6;

constexpr int kLoadingWarp = kPairReaderWarps;
constexpr int kMultiplyingWarp = kLoadingWarp + 1;
constexpr int kThreads = 32 * (kMultiplyingWarp + 1);

using ATile = SharedTile<const Bf16, kTileM, kTileK>;
using BHalf = SharedTile<const Bf16, kTileN / 2, kTileK>;
using DPiece = SharedTile<Bf16, kTileM, 64>;
using Pipeline = PairPipeline<kStages, kTileN>;
using Shared = SharedStruct<ATile[kStages], BHalf[kStages], DPiece[2], Pipeline>;

struct Params {
  Pending<TensorMap<ATile>> a;
  Pending<TensorMap<BHalf>> b;
  Pending<TensorMap<DPiece, 2, MapUse::store>> d;
  int rows, cols, steps;  // In a pair's tiles.
};

__global__ void __launch_bounds__(kThreads, 1) kernel(const __grid_constant__ Params params) {
  const auto [a, b, d, barriers] = Shared::bind();
  const int warp = ptx::warp_index();
  const int rank = ptx::cluster_rank();
  const auto for_each_tile = [&](auto body) {
    for (int tile = ptx::cluster_index(); tile < params.rows * params.cols; tile += ptx::cluster_count()) {
      body((2 * (tile % params.rows) + rank) * kTileM, tile / params.rows * Constant<kTileN>{});
    }
  };

  Pipeline::run(barriers, [&](Pipeline& pipeline) {
    const GridToken waited = grid_wait();
    launch_dependents();

    if (warp == kLoadingWarp && ptx::elect_one()) {
      for_each_tile([&](int row, auto col) {
        for (int step = 0; step < params.steps; ++step) {
          const auto k = step * Constant<kTileK>{};
          const auto [stage, filled] = pipeline.acquire(ATile::kBytes + BHalf::kBytes);
          tma_load(a[stage], params.a.open(waited), Tuple{row, k}, filled);
          tma_load(b[stage], params.b.open(waited), Tuple{col + rank * BHalf::kRows, k}, filled);
        }
      });
    } else if (warp == kMultiplyingWarp && Pipeline::is_even_block() && ptx::elect_one()) {
      for_each_tile([&](int /*row*/, auto /*col*/) {
        pipeline.multiply(params.steps,
                          [&](OpenSums<kTileN>& sums, int stage) { sums.add_product(a[stage], b[stage]); });
      });
    } else if (warp < kPairReaderWarps) {
      const Team readers{.warps = kPairReaderWarps, .barrier = 1};
      for_each_tile([&](int row, auto col) {
        pipeline.read([&](const FinishedSums<kTileN>& sums) {
          for (int piece = 0; piece < kTileN / DPiece::kCols; ++piece) {
            wait_for_stores<1>(readers);  // One piece leaves while the other is filled.
            store(d[piece % 2], convert<Bf16>(sums.load<DPiece::kCols>(piece)));
            tma_store(params.d.open(waited), Tuple{row, col + piece * Constant<DPiece::kCols>{}}, d[piece % 2],
                      readers);
          }
        });
      });
      wait_for_stores(readers);
    }
  });
}

/// A is [m, k], B is [n, k] and D is [m, n].
void multiply(const Bf16* a, const Bf16* b, Bf16* d, int m, int n, int k) {
  const DependentKernel gemm(kernel, Shared::kBytes);
  const Params params{make_load_map<ATile>(packed_matrix(a, m, k)),
                      make_load_map<BHalf>(packed_matrix(b, n, k)),
                      make_store_map<DPiece>(packed_matrix(d, m, n)),
                      ceil_div(m, 2 * kTileM),
                      ceil_div(n, kTileN),
                      ceil_div(k, kTileK)};
  Launch launch{.blocks = 2, .threads = kThreads, .cluster = 2};
  launch.blocks = 2 * std::min(params.rows * params.cols, gemm.resident_clusters(launch));
  gemm(launch, params);
}

}  // namespace

int main() {
  return example::run(example::Needs::sm_100f, [] { example::check_gemm(multiply); });
}
