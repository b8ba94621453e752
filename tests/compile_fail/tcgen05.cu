#include <cuda_fp16.h>

#include <plumb/tile/pair_pipeline.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)
using Pipeline = PairPipeline<2, 128>;

#ifdef TCGEN05_ON_SM100  // compile with -gencode=arch=compute_100f,code=sm_100f
#endif

__global__ void multiply() {
  const auto [a, b, d, barriers] = SharedStruct<SharedTile<const __half, 128, 64>, SharedTile<const __half, 64, 64>,
                                                SharedTile<float, 128, 32>, Pipeline>::bind();
#ifdef TENSOR_MEMORY_THAT_NOTHING_FREES  // exists only inside PairPipeline::run()
  const Pipeline unscoped(barriers);
#endif
  Pipeline::run(barriers, [&](Pipeline& pipeline) {
#ifdef TENSOR_MEMORY_FREED_BEFORE_THE_PAIR_IS_DONE  // is inaccessible
    ptx::tcgen05_dealloc<256>(pipeline.memory_);
#endif
    pipeline.multiply(1, [&](OpenSums<128>& sums, int /*stage*/) {
      sums.add_product(a, b);
      sums.add_product(a, transposed(b));
#ifdef ALL_OF_B_IN_ONE_BLOCK  // each block of a pair holds half of B
      sums.add_product(a, a);
#endif
#ifdef DESCRIPTOR_OF_A_PART_OF_A_TILE  // reads a SharedTile
      sums.add_product(a, tile_of<64, 64>(a, 1, 0));
#endif
#ifdef SUMS_READ_BEFORE_THEIR_COMMIT  // these sums are still being multiplied
      sums.load<32>(0);
#endif
    });
    pipeline.read([&](const FinishedSums<128>& sums) {
      store(d, sums.load<32>(0));
#ifdef SUMS_KEPT_PAST_THEIR_HAND_BACK  // it is a deleted function
      const auto kept = sums;
#endif
#ifdef SUMS_HANDED_BACK_BY_HAND  // is inaccessible
      arrive(pipeline.handed_back(0));
#endif
    });
#ifdef SUMS_MADE_UP  // FinishedSums cannot be made up
    store(d, FinishedSums<128>{}.load<32>(0));
#endif
  });
}
