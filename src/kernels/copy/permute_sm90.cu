// Puts activations into the order of K that suits 4-bit weights. Four neighbouring lanes each read a chunk from their
// own quarter of a run, and write the four chunks that those become.
#include "kernels/copy/chunk_reader.cuh"
#include "kernels/step.cuh"

namespace plumb::detail {
namespace {

/// Lane q's word j becomes lane j's word q, in two exchanges of half the words.
PLUMB_DEVICE void transpose_among_four(std::uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const std::uint32_t theirs = __shfl_xor_sync(~0U, upper ? words[low] : words[low + bit], bit);
      words[low] = upper ? theirs : words[low];
      words[low + bit] = upper ? words[low + bit] : theirs;
    }
  }
}

__global__ void __launch_bounds__(Permute::kThreads) permute(const __grid_constant__ StepParams<Permute> params) {
  const auto& [job, run, blocks] = await_step(params);
  const int thread = static_cast<int>(threadIdx.x);
  for (int first = blockIdx.x * Permute::kThreads; first < job.chunks; first += blocks * Permute::kThreads) {
    const auto [batch, line, along] = job.source_of(min(first + thread, job.chunks - 1));
    const std::int64_t from = (along & -run) + thread % 4 * (run / 4) + (along & (run - 1)) / 32 * 8;
    const Fragment<Half, 8> values = ChunkReader<Half>(job.from, batch, line, from).get(job.from);
    Fragment<Half, 8> pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      pairs.words[j] = __byte_perm(values.word(j / 2), values.word(j / 2 + 2), j % 2 == 0 ? 0x5410 : 0x7632);
    transpose_among_four(pairs.words);
    if (first + thread < job.chunks) store((job.to + widen(first + thread) * Constant<16>{}).as<Half>(), pairs);
  }
}

}  // namespace

const StepEntry<Permute> kPermute{permute, Permute::kThreads, 0, kHopper};

}  // namespace plumb::detail
