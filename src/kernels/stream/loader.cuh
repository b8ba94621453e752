// A warp copies its own slice of the weights into its own ring, some rounds ahead, across tiles and groups.
#pragma once

#include "kernels/stream/bands.cuh"
#include "kernels/stream/layout.hpp"
#include "plumb/ptx/async_copy.cuh"

namespace plumb::detail::stream {

/// A warp's place in every round. One whose `way` is past the last has no weights.
struct Seat {
  int way, first_k;

  [[nodiscard]] PLUMB_DEVICE int tile(const Shape& shape, int round) const { return round * shape.ways + way; }
  [[nodiscard]] PLUMB_DEVICE bool works(const Shape& shape, int round) const {
    return way < shape.ways && tile(shape, round) < shape.tiles;
  }
};

PLUMB_DEVICE int log_block_k(const Shape& shape) { return shape.format == Format::nvfp4 ? 4 : 5; }

/// How far into a word the scales of this lane's rows start.
PLUMB_DEVICE int scale_skew(const Operand& scales) {
  return ptx::lane_index() / 4 * static_cast<int>(scales.row_stride & 3) & 3;
}

/// Only a hint, so it may come before the grid wait.
PLUMB_DEVICE void warm(const Operands& operands, const Shape& shape, Seat seat, int round) {
  const int lane = ptx::lane_index();
  const int k = seat.first_k + lane % 2 * kSliceK / 2;
  if (!seat.works(shape, round) || k >= shape.k) return;
  const int row = seat.tile(shape, round) * kTileRows + lane / 2;
  ptx::prefetch_l2(operands.codes.address + row * operands.codes.row_stride + k / 2);
  if (k % (2 * kSliceK) == 0)
    ptx::prefetch_l2(operands.scales.address + row * operands.scales.row_stride + (k >> log_block_k(shape)));
}

/// Likewise. The blocks share the activations' lines among them.
PLUMB_DEVICE void warm_activations(const Operand& activations, const Shape& shape) {
  const int row = static_cast<int>(threadIdx.x % kBandRows);
  const int k = 64 * static_cast<int>(blockIdx.x + threadIdx.x / kBandRows * gridDim.x);
  if (row < shape.rows && k < shape.k) ptx::prefetch_l2(activations.address + 2 * (row * activations.row_stride + k));
}

class Loader {
 public:
  PLUMB_DEVICE Loader(const Operands& operands, const Shape& shape, const BandTable& table, Seat seat, Steps steps)
      : operands_(operands), shape_(shape), table_(table), seat_(seat), left_(steps.count) {
    const int scales = min(shape.k - seat.first_k, kSliceK) >> log_block_k(shape);
    scale_bytes_ = scales > 0 ? max(0, min(4, scale_skew(operands.scales) + scales - ptx::lane_index() % 4 * 4)) : 0;
    const Division start = shape.rounds.divide(steps.first);
    band_ = start.quotient;
    round_ = start.remainder;
    aim();
  }

  /// Commits one group of copies, even if no round is left. Past K the scales are zero, so the codes do not matter.
  PLUMB_DEVICE void fill(std::uint32_t slot) {
    const int lane = ptx::lane_index();
    const std::int64_t code_pitch = operands_.codes.row_stride;
    if (left_ > 0 && seat_.works(shape_, round_)) {
      const bool inside = seat_.first_k + lane % 8 * 32 < shape_.k;
      const std::uint32_t codes = slot + code_offset(lane / 8, lane % 8 * 16);
#pragma unroll
      for (int row = 0; row < kTileRows; row += 4)
        ptx::cp_async_if(inside, codes + code_offset(row, 0),
                         codes_ + row / 8 * operands_.lower_codes + row % 8 * code_pitch);
#pragma unroll
      for (int row = 0; row < kTileRows; row += 8)
        ptx::cp_async<4>(slot + scale_offset(row, 4 * lane), scales_ + row / 8 * operands_.lower_scales, scale_bytes_);
    }
    ptx::cp_async_commit();
    codes_ += operands_.codes_per_round;
    scales_ += operands_.scales_per_round;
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
    const auto line = [&](const Operand& x, int in_tile) {
      return x.address + group * x.batch_stride + (row + in_tile) * x.row_stride;
    };
    codes_ = line(operands_.codes, lane / 8) + (seat_.first_k / 2 + lane % 8 * 16);
    scales_ = (line(operands_.scales, lane / 4) & ~std::uintptr_t{3}) +
              ((seat_.first_k >> log_block_k(shape_)) + lane % 4 * 4);
  }

  const Operands& operands_;
  const Shape& shape_;
  const BandTable& table_;
  Seat seat_;
  int left_;
  int band_ = 0, round_ = 0, scale_bytes_ = 0;
  std::uintptr_t codes_ = 0, scales_ = 0;
};

/// Until the oldest of the ring's rounds has arrived for the whole warp.
PLUMB_DEVICE void await_oldest() {
  ptx::cp_async_wait<kStages - 1>();
  __syncwarp();
}

}  // namespace plumb::detail::stream
