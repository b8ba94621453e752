// A warp copies its own slice of the weights into its own ring, some rounds ahead, across tiles and groups.
#pragma once

#include "kernels/gemm/fp4_stream/bands.cuh"
#include "kernels/gemm/fp4_stream/layout.hpp"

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

PLUMB_DEVICE int log_block_k(const Shape& shape) { return shape.format == Format::nvfp4 ? 4 : 5; }

/// How far into a word the scales of this lane's rows start.
PLUMB_DEVICE int scale_skew(const ScaleRows& scales) {
  return ptx::lane_index() / 4 * static_cast<int>(scales.row_stride & 3) & 3;
}

PLUMB_DEVICE void prefetch_weights(Early<const Operands&> operands, const Shape& shape, Seat seat, int round) {
  const int lane = ptx::lane_index();
  const int k = seat.first_k.value() + lane % 2 * kSliceK / 2;
  if (!seat.works(shape, round) || k >= shape.k) return;
  const int row = seat.tile(shape, round) * kTileRows + lane / 2;
  prefetch(operands.get<&Operands::codes>().at(0, row, k / 2));
  if (k % (2 * kSliceK) == 0) prefetch(operands.get<&Operands::scales>().at(0, row, k >> log_block_k(shape)));
}

/// The blocks share the activations' lines among them.
PLUMB_DEVICE void prefetch_activations(Early<const Operands&> operands, const Shape& shape) {
  const int row = static_cast<int>(threadIdx.x % kBandRows);
  const int k = 64 * static_cast<int>(blockIdx.x + threadIdx.x / kBandRows * gridDim.x);
  if (row < shape.rows && k < shape.k) prefetch(operands.get<&Operands::activations>().at(0, row, k));
}

class Loader {
 public:
  PLUMB_DEVICE Loader(const Operands& operands, const Shape& shape, const BandTable& table, Seat seat, Steps steps)
      : operands_(operands), shape_(shape), table_(table), seat_(seat), left_(steps.count) {
    const int scales = min(shape.k - seat.first_k.value(), kSliceK) >> log_block_k(shape);
    scale_bytes_ = scales > 0 ? max(0, min(4, scale_skew(operands.scales) + scales - ptx::lane_index() % 4 * 4)) : 0;
    const Division start = shape.rounds.divide(steps.first);
    band_ = start.quotient;
    round_ = start.remainder;
    aim();
  }

  /// Commits one group of copies, even if no round is left. Past K the scales are zero, so the codes do not matter.
  PLUMB_DEVICE void fill(SlotPtr slot) {
    const int lane = ptx::lane_index();
    if (left_ > 0 && seat_.works(shape_, round_)) {
      const bool inside = seat_.first_k.value() + lane % 8 * 32 < shape_.k;
      const auto codes = slot + code_offset(lane / 8, lane % 8 * Constant<16>{});
#pragma unroll
      for (int row = 0; row < kTileRows; row += 4)
        load_async_if(inside, codes + code_offset(row, Constant<0>{}),
                      codes_ + row / 8 * operands_.lower_codes + row % 8 * operands_.codes.row_stride);
#pragma unroll
      for (int row = 0; row < kTileRows; row += 8)
        load_async<4>(slot + scale_offset(row, lane * Constant<4>{}), scales_ + row / 8 * operands_.lower_scales,
                      scale_bytes_);
    }
    ptx::cp_async_commit();
    codes_ = codes_ + operands_.codes_per_round;
    scales_ = scales_ + operands_.scales_per_round;
    if (--left_ > 0 && ++round_ == shape_.rounds.value()) {
      round_ = 0;
      ++band_;
      aim();
    }
  }

 private:
  PLUMB_DEVICE void aim() {
    const int lane = ptx::lane_index();
    const int group = table_.bands[band_].group();
    const int row = seat_.tile(shape_, round_) * shape_.tile_step;
    const int first_k = seat_.first_k.value();
    codes_ = operands_.codes.at(group, row + lane / 8, ((first_k >> 5) + lane % 8) * Constant<16>{});
    scales_ = operands_.scales.word_of(group, row + lane / 4) +
              ((first_k >> (log_block_k(shape_) + 2)) + lane % 4) * Constant<4>{};
  }

  const Operands& operands_;
  const Shape& shape_;
  const BandTable& table_;
  Seat seat_;
  int left_;
  int band_ = 0, round_ = 0, scale_bytes_ = 0;
  Ptr<Byte, Space::global, 16> codes_;
  Ptr<Byte, Space::global, 4> scales_;
};

/// Until the oldest of the ring's rounds has arrived for the whole warp.
PLUMB_DEVICE void await_oldest() {
  ptx::cp_async_wait<kStages - 1>();
  __syncwarp();
}

}  // namespace plumb::detail::stream
