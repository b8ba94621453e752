// A warp's slice of a band's rows, in registers. mma.sync leaves the order of K free, so a word's codes i and i + 4,
// which are cheap to decode together, make a pair, and the activations are shuffled to match.
#pragma once

#include "kernels/gemm/stream/loader.cuh"

namespace plumb::detail::stream {

using StagedPtr = Ptr<Half, Space::shared, 128>;

/// Where a band's activations lie.
struct BandRows {
  const AlignedRows<Half>& all;
  const Shape& shape;
  const BandTable& table;
  Seat seat;
  Band band;

  /// 0 for a row that this warp is to take as zeros.
  [[nodiscard]] PLUMB_DEVICE int length(int row) const {
    return row < band.rows() && seat.way < shape.ways ? shape.k : 0;
  }

  template <Integer K>
  [[nodiscard]] PLUMB_DEVICE auto at(int row, K k) const {
    const int sorted = band.first_row() + row;
    return all.at(0, shape.routes && row < band.rows() ? table.tokens[sorted] : sorted, k);
  }
};

/// What a Math may need when a band's activations have arrived.
struct Arrival {
  const Shape& shape;
  DType type;
  Band band;
  Ptr<float, Space::shared, 16> maxima;
};

/// Calls `body.operator()<halves of a band>()`.
template <class Body>
PLUMB_DEVICE void with_halves(bool wide, Body body) {
  wide ? body.template operator()<2>() : body.template operator()<1>();
}

/// A lane's 16 bytes of each of its two rows of weights, as the A of two MMAs.
struct WeightChunks {
  std::uint32_t fragments[2][4];
};

template <Format Weights>
PLUMB_DEVICE WeightChunks read_chunks(SlotPtr slot, int run) {
  const int lane = ptx::lane_index();
  const auto at = slot + chunk_offset<Weights>(lane / 4, 4 * run + lane % 4);
  const auto upper = load<16>(at), lower = load<16>(at + chunk_offset<Weights>(8, 0));
  return {{{upper.words[0], lower.words[0], upper.words[1], lower.words[1]},
           {upper.words[2], lower.words[2], upper.words[3], lower.words[3]}}};
}

PLUMB_DEVICE Fragment<Half, 8> in_far_pairs(const Fragment<Half, 8>& run) {
  return {{__byte_perm(run.words[0], run.words[2], 0x5410), __byte_perm(run.words[0], run.words[2], 0x7632),
           __byte_perm(run.words[1], run.words[3], 0x5410), __byte_perm(run.words[1], run.words[3], 0x7632)}};
}

/// The four lanes of a row take `Share` consecutive values of K in turn.
template <int Share>
class Activations {
 public:
  /// Rows past the band's and values past K are zeros.
  PLUMB_DEVICE void request(const BandRows& rows) {
    constexpr int kWordsInShare = Share / 8;
    const int lane = ptx::lane_index();
    const auto k = rows.seat.first_k + lane % 4 * Constant<Share>{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 8 * half + lane / 4;
      const int length = rows.length(row) - k.value();
      const auto line = rows.at(row, k);
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        const int turn = word / kWordsInShare * 4 * Share;
        runs_[half][word] = {};
        if (turn < length) runs_[half][word] = load<8>(line + (turn / 8 + word % kWordsInShare) * Constant<8>{});
      }
    }
  }

  /// For codes of 4 bits.
  PLUMB_DEVICE void arrange(const Arrival& /*arrival*/) {
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) runs_[i / kWords][i % kWords] = in_far_pairs(runs_[i / kWords][i % kWords]);
  }

  /// Starts to copy a slice's rows to shared memory, a whole line at a time. Values past K are zeros.
  PLUMB_DEVICE static void stage(const AlignedRows<Half>& all, const Shape& shape, Seat seat, StagedPtr staged) {
    const int lane = ptx::lane_index();
    const auto k = seat.first_k + lane * Constant<8>{};
    const int left = shape.rows - first_dense_row(), rows = k.value() < shape.k ? left : 0;
    auto from = all.at(0, first_dense_row(), k);
#pragma unroll
    for (int row = 0; row < kBandRows; ++row, from = from + all.row_stride) {
      if ((row == 1 || row == 4 || row == 8) && row >= left) return;
      load_async<8>(staged + staged_offset<Share>(row, lane), from, row < rows ? 8 : 0);
    }
  }

  /// In place of request() and arrange().
  template <int Halves>
  PLUMB_DEVICE void read_staged(StagedPtr staged, int rows) {
    constexpr int kWordsInShare = Share / 8;
    const int lane = ptx::lane_index();
    const auto first = staged + staged_offset<Share>(lane / 4, lane % 4 * kWordsInShare);
#pragma unroll
    for (int i = 0; i < Halves * kWords; ++i) {
      const int half = i / kWords, word = i % kWords;
      const int chunk = word / kWordsInShare * 4 * kWordsInShare + word % kWordsInShare;
      const auto at =
          (first ^ chunk % 8 * Constant<8>{}) + (chunk / 8 * Constant<64>{} + staged_offset<Share>(8 * half, 0));
      Fragment<Half, 8> values = {};
      if (half + 1 < Halves || 8 * half + lane / 4 < rows) values = load<8>(at);
      runs_[half][word] = in_far_pairs(values);
    }
  }

 protected:
  static constexpr int kWords = kSliceK / 32;  ///< Of codes, in a lane's share of a row.

  Fragment<Half, 8> runs_[2][kWords];
};

}  // namespace plumb::detail::stream
