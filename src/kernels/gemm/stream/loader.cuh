// A warp copies its own slice of the weights into its own ring, some rounds ahead, across tiles and groups.
#pragma once

#include "kernels/gemm/stream/bands.cuh"
#include "kernels/gemm/stream/layout.hpp"

namespace plumb::detail::stream {

using SlotPtr = Ptr<Byte, Space::shared, 128>;

/// A warp's place in every round. One whose `way` is past the last has no weights.
struct Seat {
  int way;
  Multiple<kSliceK> first_k;

  [[nodiscard]] PLUMB_DEVICE int tile(const Shape& shape, int round) const { return round * shape.ways + way; }
  [[nodiscard]] PLUMB_DEVICE bool works(const Shape& shape, int round) const {
    return way < shape.ways && tile(shape, round) < shape.tiles;
  }
};

template <class Math>
PLUMB_DEVICE void prefetch_weights(const Params& params, Seat seat, int round) {
  const int lane = ptx::lane_index();
  const int k = seat.first_k.value() + lane % 2 * kSliceK / 2;
  if (!seat.works(params.shape, round) || k >= params.shape.k) return;
  const int row = seat.tile(params.shape, round) * kTileRows + lane / 2;
  prefetch(params.operands.early().get<&Operands::codes>().at(0, row, k / 8 * weight_bits(Math::kSlotFormat)));
  if (k % (2 * kSliceK) == 0) Math::ScaleLoader::prefetch_row(params, row, k);
}

/// The blocks share the activations' lines among them.
PLUMB_DEVICE void prefetch_activations(Early<const Operands&> operands, const Shape& shape) {
  const int row = first_dense_row() + static_cast<int>(threadIdx.x % kBandRows);
  const int k = 64 * static_cast<int>(blockIdx.x + threadIdx.x / kBandRows * gridDim.x);
  if (row < shape.rows && k < shape.k) prefetch(operands.get<&Operands::activations>().at(0, row, k));
}

/// The Math's ScaleLoader copies what lies beside the codes.
template <class Math>
class Loader {
  using Scales = Math::ScaleLoader;
  static constexpr Format kFormat = Math::kSlotFormat;
  static constexpr int kChunksInRow = code_bytes(kFormat) / kTileRows / 16, kChunkK = kSliceK / kChunksInRow;

 public:
  PLUMB_DEVICE Loader(const Operands& operands, const Shape& shape, const BandTable& table, Seat seat, Steps steps,
                      Scales scales)
      : operands_(operands), shape_(shape), table_(table), seat_(seat), left_(steps.count), scales_(scales) {
    const Division start = shape.rounds.divide(steps.first);
    band_ = start.quotient;
    round_ = start.remainder;
    aim();
  }

  /// Commits one group of copies, even if no round is left.
  PLUMB_DEVICE void fill(SlotPtr slot) {
    const int lane = ptx::lane_index();
    if (left_ > 0 && seat_.works(shape_, round_)) {
      if constexpr (requires { &Scales::request; }) scales_.request();
      const bool inside = seat_.first_k.value() + lane % kChunksInRow * kChunkK < shape_.k;
#pragma unroll
      for (int row = 0; row < kTileRows; row += 32 / kChunksInRow) {
        const auto from = codes_ + row / 8 * operands_.lower_codes + row % 8 * operands_.codes.row_stride;
        if constexpr (is_4_bit(kFormat)) {  // Past K the scales are zero, so the codes do not matter.
          load_async_if(inside, rows_below(slot + code_offset(lane / 8, lane % 8 * Constant<16>{}), row), from);
        } else {
          load_async<16>(slot + chunk_offset<kFormat>(row + lane / kChunksInRow, lane % kChunksInRow), from,
                         inside ? 16 : 0);
        }
      }
      scales_.copy(slot);
    }
    ptx::cp_async_commit();
    codes_ = codes_ + operands_.codes_per_round;
    scales_.advance();
    if (--left_ > 0 && ++round_ == shape_.rounds.value()) {
      round_ = 0;
      ++band_;
      aim();
    }
  }

 private:
  PLUMB_DEVICE void aim() {
    // Beside FP8 and INT4 there are no registers to keep its offsets in.
    const int lane =
        is_fp8(kFormat) || kFormat == Format::int4 ? ptx::opaque(ptx::lane_index()) & 31 : ptx::lane_index();
    const int group = table_.bands[band_].group();
    const int row = seat_.tile(shape_, round_) * shape_.tile_step;
    const int first_k = seat_.first_k.value();
    codes_ = operands_.codes.at(group, row + lane / kChunksInRow,
                                (static_cast<int>(unsigned(first_k) / kChunkK) + lane % kChunksInRow) * Constant<16>{});
    scales_.aim(group, row, first_k);
  }

  const Operands& operands_;
  const Shape& shape_;
  const BandTable& table_;
  Seat seat_;
  int left_;
  int band_ = 0, round_ = 0;
  Ptr<Byte, Space::global, 16> codes_;
  Scales scales_;
};

/// Until the oldest of the ring's rounds has arrived for the whole warp.
template <int Stages>
PLUMB_DEVICE void await_oldest() {
  ptx::cp_async_wait<Stages - 1>();
  __syncwarp();
}

}  // namespace plumb::detail::stream
