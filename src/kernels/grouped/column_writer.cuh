// RowWriter's counterpart for transposed sums: a warp's 16 rows are 32 bytes of each of up to 256 output rows. Half of
// them wait in scratch and half in registers, and they are written during the next tile's first steps.
#pragma once

#include <cstdint>

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

class ColumnWriter {
  using Element = std::uint16_t;
  static constexpr int kStagedRows = 128;
  static constexpr int kRowsPerTurn = 64;
  static_assert(kStagedRows * 16 * sizeof(Element) <= kScratchBytes);

 public:
  /// Pairs of sums, in their order.
  using Half = Fragment<Element, kStagedRows / 2>;

  PLUMB_DEVICE explicit ColumnWriter(Scratch scratch) : scratch_(scratch.as<Element>()) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return next_row_ < rows_; }

  /// Not while busy. `corner` is the warp's first output element; `cols`, a multiple of 8, counts from there.
  PLUMB_DEVICE void start(const Half& first, const Half& second, Ptr<Element, Space::global, 16> corner,
                          Multiple<8, std::int64_t> pitch, int rows, int cols) {
    const int lane = ptx::lane_index();
    stage(first);
    second_ = second;
    to_ = corner + (lane / 2 * pitch + lane % 2 * Constant<8>{});
    pitch_ = pitch;
    rows_ = cols > 0 ? rows : 0;
    inside_ = lane % 2 * 8 < cols;
    next_row_ = 0;
  }

  /// Frees the registers of an idle writer for other work.
  PLUMB_DEVICE void forget() { second_ = {}; }

  /// Only while busy.
  PLUMB_DEVICE void advance() {
    const int lane = ptx::lane_index();
    if (next_row_ == kStagedRows) stage(second_);
    Fragment<Element, 8> chunks[kRowsPerTurn / 16];
    const auto from = staged(lane / 2, lane % 2) + next_row_ % kStagedRows * Constant<16>{};
#pragma unroll
    for (int i = 0; i < kRowsPerTurn / 16; ++i) chunks[i] = load<8>(from + i * Constant<16 * 16>{});
#pragma unroll
    for (int i = 0; i < kRowsPerTurn / 16; ++i) {
      if (inside_ && next_row_ + 16 * i + lane / 2 < rows_) store(to_, chunks[i]);
      to_ = to_ + pitch_ * Constant<16>{};
    }
    next_row_ += kRowsPerTurn;
  }

 private:
  /// The two chunks of a row change places every four rows, so that eight rows cover all the banks.
  [[nodiscard]] PLUMB_DEVICE Ptr<Element, Space::shared, 16> staged(int row, int chunk) const {
    return scratch_ + (2 * row + (chunk ^ row / 4 % 2)) * Constant<8>{};
  }

  PLUMB_DEVICE void stage(const Half& half) const {
    const int lane = ptx::lane_index();
    const auto mine = staged(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStagedRows / 16; ++i) store_matrices<true>(mine + i * Constant<16 * 16>{}, half.run<8>(i));
    __syncwarp();
  }

  Ptr<Element, Space::shared, 16> scratch_;
  Half second_ = {};
  Ptr<Element, Space::global, 16> to_;
  Multiple<8, std::int64_t> pitch_;
  int rows_ = 0;
  int next_row_ = 0;
  bool inside_ = false;
};

}  // namespace plumb::detail
