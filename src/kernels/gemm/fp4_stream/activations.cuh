// A warp's slice of a band's rows, in registers. mma.sync leaves the order of K free, so a word's codes i and i + 4,
// which are cheap to decode together, make a pair, and the activations are shuffled to match.
#pragma once

#include "kernels/gemm/fp4_stream/loader.cuh"

namespace plumb::detail::stream {

/// The four lanes of a row take `Share` consecutive values of K in turn.
template <int Share>
class Activations {
 public:
  /// Rows past the band's and values past K are zeros.
  PLUMB_DEVICE void request(const AlignedRows<Half>& from, const Shape& shape, Seat seat, Band band) {
    constexpr int kWordsInShare = Share / 8;
    const int lane = ptx::lane_index();
    const auto k = seat.first_k + lane % 4 * Constant<Share>{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 8 * half + lane / 4;
      const int length = row < band.rows() && seat.way < shape.ways ? shape.k - k.value() : 0;
      const auto line = from.at(0, band.first_row() + row, k);
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        const int turn = word / kWordsInShare * 4 * Share;
        runs_[half][word] = {};
        if (turn < length) runs_[half][word] = load<8>(line + (turn / 8 + word % kWordsInShare) * Constant<8>{});
      }
    }
  }

  PLUMB_DEVICE void pair_up() {
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) {
      Fragment<Half, 8>& run = runs_[i / kWords][i % kWords];
      run = {{__byte_perm(run.words[0], run.words[2], 0x5410), __byte_perm(run.words[0], run.words[2], 0x7632),
              __byte_perm(run.words[1], run.words[3], 0x5410), __byte_perm(run.words[1], run.words[3], 0x7632)}};
    }
  }

 protected:
  static constexpr int kWords = kSliceK / 32;  ///< Of codes, in a lane's share of a row.

  Fragment<Half, 8> runs_[2][kWords];
};

}  // namespace plumb::detail::stream
