#include <cuda_fp16.h>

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
#ifdef WGMMA_ON_SM90  // compile with -gencode=arch=compute_90a,code=sm_90a
#endif

__global__ void multiply() {
  const auto [a, b, d] =
      SharedStruct<SharedTile<__half, 64, 64>, SharedTile<__half, 32, 64>, SharedTile<float, 64, 32>>::bind();
  Warps::Sums sums{};
  Warps::accumulate(sums, load<Warps::kA<64>>(a), b);
  Warpgroup::start(sums, a, b);
  wgmma_finish(sums);
  store(d, sums);
#ifdef OPERAND_THE_WRONG_WAY_ROUND  // pass transposed(tile)
  Warps::accumulate(sums, a, transposed(b));
#endif
#ifdef REGISTERS_UNDER_ANOTHER_MAP  // load them with its kA<K> or kB<K>
  Warps::accumulate(sums, load<ThreadMap::along_rows(64, 64, 128, 8)>(a), b);
#endif
#ifdef WGMMA_FROM_A_PART_OF_A_TILE  // wgmma reads a SharedTile
  Warpgroup::start(sums, a, tile_of<32, 64>(a, 1, 0));
#endif
}
