// Puts activations into the order of K that suits 4-bit weights. Four neighbouring lanes each read a chunk from their
// own quarter of a run, and write the four chunks that those become.
#include "kernels/step.cuh"
#include "plumb/tile/access.cuh"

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
  constexpr int kTurns = Permute::kSegmentChunks / 32;
  const Permute& step = await_step(params);
  const int lane = ptx::lane_index(), run = step.run / 8;
  const int lane_source = (lane & -run) + lane % 4 * (run / 4) + (lane & (run - 1)) / 4;
  for (int segment = static_cast<int>(blockIdx.x) * Permute::kWarps + ptx::warp_index(); segment < step.segments;
       segment += step.blocks * Permute::kWarps) {
    const auto [any_line, in_line] = step.segments_per_line.divide(segment);
    const auto [batch, line] = step.lines_per_matrix.divide(any_line);
    const int first = in_line * Permute::kSegmentChunks;
    int source = line;
    if (step.picks.present()) source = line < load(step.picks.count) ? load(step.picks.lines + line) : -1;
    const int readable = source < 0 ? 0 : step.chunks - first - lane_source;
    const auto from = step.from.at(batch, source, (first + lane_source) * Constant<8>{});
    const auto to = step.to.at(batch, line, (first + lane) * Constant<8>{});
    Fragment<Half, 8> values[kTurns] = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (32 * turn < readable) values[turn] = load<8>(from + turn * Constant<32 * 8>{});
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      Fragment<Half, 8> pairs;
#pragma unroll
      for (int j = 0; j < 4; ++j)
        pairs.words[j] =
            __byte_perm(values[turn].word(j / 2), values[turn].word(j / 2 + 2), j % 2 == 0 ? 0x5410 : 0x7632);
      transpose_among_four(pairs.words);
      if (first + 32 * turn + lane < step.padded_chunks) store(to + turn * Constant<32 * 8>{}, pairs);
    }
  }
}

}  // namespace

const StepEntry<Permute> kPermute{permute, Permute::kThreads, 0, kHopper};

}  // namespace plumb::detail
