#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <plumb/tile/reduce.cuh>
#include <plumb/tile/register_budget.cuh>
#include <plumb/tile/shared_struct.cuh>
#include <plumb/tile/tiled_mma.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)
using Warps = WarpMma<__half, 64, 32, 4, 1>;
using Warpgroup = WarpgroupMma<__half, 64, 32>;

#ifdef TOO_MANY_WARPS  // each warp needs a multiple of 16 rows
static_assert(WarpMma<__half, 16, 32, 2, 1>::kThreads == 64);
#endif
#ifdef WGMMA_TOO_WIDE  // N a multiple of 8 up to 256
static_assert(WarpgroupMma<__half, 64, 512>::kThreads == 128);
#endif
#ifdef PRODUCER_WITH_TOO_MANY_REGISTERS  // up to its even share
static_assert(RegisterBudget<3, 136>::kThreads == 512);
#endif
#ifdef WGMMA_ON_SM90  // compile with -gencode=arch=compute_90a,code=sm_90a
#endif

__global__ void multiply() {
  const auto [a, b, d] =
      SharedStruct<SharedTile<__half, 64, 64>, SharedTile<__half, 32, 64>, SharedTile<float, 64, 32>>::bind();
  Warps::Sums sums{};
  Warps::accumulate(sums, load<Warps::kA<64>>(a), b);
  const Team team{.warps = 4};
  const auto [published_a, published_b] = team.publish(a, b);
  Warpgroup::start(sums, published_a, published_b);
  wgmma_finish(sums);
  store(d, sums);
#ifdef OPERAND_THE_WRONG_WAY_ROUND  // pass transposed(tile)
  Warps::accumulate(sums, a, transposed(b));
#endif
#ifdef REGISTERS_UNDER_ANOTHER_MAP  // load them with its kA<K> or kB<K>
  Warps::accumulate(sums, load<ThreadMap::along_rows(64, 64, 128, 8)>(a), b);
#endif
#ifdef WGMMA_FROM_A_PART_OF_A_TILE  // wgmma reads a SharedTile
  Warpgroup::start(sums, published_a, tile_of<32, 64>(published_a, 1, 0));
#endif
#ifdef WGMMA_WITHOUT_PUBLISH  // team.publish(tile)
  Warpgroup::start(sums, published_a, b);
#endif
#ifdef WGMMA_TRANSPOSED_WITHOUT_PUBLISH  // team.publish(tile)
  Warpgroup::start(sums, transposed(a), published_b);
#endif
#ifdef STORE_TO_A_PUBLISHED_TILE  // this tile is const
  store(published_a, load<Warps::kA<64>>(a));
#endif
#ifdef FP8_TRANSPOSED  // cannot transpose FP8
  const auto [bytes] = SharedStruct<SharedTile<const __nv_fp8_e4m3, 64, 64>>::bind();
  WarpgroupMma<__nv_fp8_e4m3, 64, 64>::Sums more{};
  WarpgroupMma<__nv_fp8_e4m3, 64, 64>::start(more, bytes, transposed(bytes));
#endif
#ifdef ROWS_ACROSS_WARPS  // use one warp across
  static_cast<void>(row_sum(WarpMma<__half, 64, 32, 2, 2>::Sums{}));
#endif
#ifdef ELEMENTWISE_UNDER_TWO_MAPS  // not arranged as the first operand's
  sums = elementwise(Sum{}, sums, load<ThreadMap::along_rows(64, 32, 128, 4)>(d));
#endif
}
