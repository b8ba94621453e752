// RowWriter's counterpart for transposed sums, which are written during the next tile's first steps. A warp's 16 rows
// are only 32 bytes of each output row, so the four warps of a warpgroup read one another's scratch and write whole
// lines of 128. Half of the output rows wait in scratch, and half in registers.
#pragma once

#include <cstdint>

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// The whole warpgroup makes each call together.
class ColumnWriter {
  using Element = std::uint16_t;
  static constexpr int kStagedRows = 128;
  static constexpr int kRowsPerTurn = 64;
  static constexpr int kWarpPitch = kScratchBytes / sizeof(Element) + 16;  // The skew puts each warp on other banks.
  static_assert(kScratchBytes % 128 == 0 && (kStagedRows + 3) * 16 * sizeof(Element) <= kScratchBytes);

 public:
  /// Pairs of sums, in their order.
  using Half = Fragment<Element, kStagedRows / 2>;

  PLUMB_DEVICE ColumnWriter(int warp, Scratch scratch)
      : warp_(warp), scratch_((scratch + (warp & 3) * Constant<-kScratchBytes>{}).as<Element>()) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return next_row_ < rows_; }

  /// Not while busy. `corner` is the warpgroup's first output element; `cols`, a multiple of 8, counts from there.
  PLUMB_DEVICE void start(const Half& first, const Half& second, Ptr<Element, Space::global, 16> corner,
                          Multiple<8, std::int64_t> pitch, int rows, int cols) {
    const int chunk = ptx::lane_index() % 8;
    stage(first);
    second_ = second;
    to_ = corner + (my_row() * pitch + chunk * Constant<8>{});
    pitch_ = pitch;
    rows_ = cols > 0 ? rows : 0;
    inside_ = 8 * chunk < cols;
    next_row_ = 0;
  }

  /// Frees the registers of an idle writer for other work.
  PLUMB_DEVICE void forget() { second_ = {}; }

  /// Only while busy.
  PLUMB_DEVICE void advance() {
    const int lane = ptx::lane_index();
    if (next_row_ == kStagedRows) stage(second_);
    if (next_row_ % kStagedRows == 0) sync();
    Fragment<Element, 8> chunks[kRowsPerTurn / 16];
    const auto from = staged(lane % 8 / 2, my_row(), lane % 2) + next_row_ % kStagedRows * Constant<16>{};
#pragma unroll
    for (int i = 0; i < kRowsPerTurn / 16; ++i) chunks[i] = load<8>(from + i * Constant<16 * 16>{});
#pragma unroll
    for (int i = 0; i < kRowsPerTurn / 16; ++i) {
      if (inside_ && next_row_ + 16 * i + my_row() < rows_) store(to_, chunks[i]);
      to_ = to_ + pitch_ * Constant<16>{};
    }
    next_row_ += kRowsPerTurn;
    if (next_row_ == kStagedRows || !busy()) sync();  // Each warp's scratch is its own again.
  }

 private:
  PLUMB_DEVICE void sync() const { ptx::named_barrier_sync(1 + (warp_ >> 2), 128); }

  /// Of each 16 rows.
  [[nodiscard]] PLUMB_DEVICE int my_row() const { return 4 * (warp_ & 3) + ptx::lane_index() / 8; }

  /// The two chunks of a row change places every four rows, so that eight rows cover all the banks.
  [[nodiscard]] PLUMB_DEVICE Ptr<Element, Space::shared, 16> staged(int warp, int row, int chunk) const {
    return scratch_ + warp * Constant<kWarpPitch>{} + (2 * row + (chunk ^ (row >> 2 & 1))) * Constant<8>{};
  }

  PLUMB_DEVICE void stage(const Half& half) const {
    const int lane = ptx::lane_index();
    const auto mine = staged(warp_ & 3, lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < kStagedRows / 16; ++i) store_matrices<true>(mine + i * Constant<16 * 16>{}, half.run<8>(i));
  }

  int warp_;
  Ptr<Element, Space::shared, 16> scratch_;  // The warpgroup's.
  Half second_ = {};
  Ptr<Element, Space::global, 16> to_;
  Multiple<8, std::int64_t> pitch_;
  int rows_ = 0;
  int next_row_ = 0;
  bool inside_ = false;
};

}  // namespace plumb::detail
