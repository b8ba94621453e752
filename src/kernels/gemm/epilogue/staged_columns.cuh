// Where a warpgroup's transposed sums wait, in 16 bits, during the next tile's first steps. A warp's 16 rows are only
// 32 bytes of each output row, so the four warps read one another's scratch, and each takes whole lines of 128. The
// output rows that scratch cannot hold wait in registers.
#pragma once

#include "plumb/gemm/finish.cuh"
#include "plumb/gemm/hopper_config.hpp"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail {

using Chunk = Fragment<Half, 8>;

/// The whole warpgroup makes each call together, and goes through the output's rows in order.
template <int Rows, int ScratchBytes>
class StagedColumns {
  static constexpr int kStagedRows = 32 * (Rows + 3) <= ScratchBytes ? Rows : Rows / 2;
  static constexpr int kWarpPitch = ScratchBytes / sizeof(Half) + 16;  // The skew puts each warp on other banks.
  static_assert(ScratchBytes % 128 == 0 && 32 * (kStagedRows + 3) <= ScratchBytes &&
                (kStagedRows % 64 == 0 || kStagedRows == Rows));
  using Staged = Fragment<Half, kStagedRows / 2>;

 public:
  PLUMB_DEVICE StagedColumns(int warp, Scratch scratch)
      : warp_(warp), scratch_((scratch + (warp & 3) * Constant<-ScratchBytes>{}).template as<Half>()) {}

  /// Where the warpgroup's 64 columns start in the tile.
  [[nodiscard]] PLUMB_DEVICE int first_column() const { return (warp_ & ~3) * 16; }
  [[nodiscard]] PLUMB_DEVICE int thread() const { return 32 * (warp_ & 3) + ptx::lane_index(); }

  PLUMB_DEVICE void start(DType type, const Accumulator<Rows>& sums) {
    if (type == DType::bf16) return start<DType::bf16>(sums);
    start<DType::f16>(sums);
  }

  /// Frees its registers for other work.
  PLUMB_DEVICE void forget() { held_ = {}; }

  /// Before rows are read from `row` on.
  PLUMB_DEVICE void enter(int row) const {
    if (kStagedRows < Rows && row == kStagedRows) stage(held_);
    if (row % kStagedRows == 0) sync();
  }

  /// After they have been read up to `row`. Each warp's scratch is its own again, if it will need it.
  PLUMB_DEVICE void leave(int row, bool last) const {
    if ((kStagedRows < Rows && row == kStagedRows) || last) sync();
  }

  /// One of the two chunks that `warp` has of row `entered + row`.
  [[nodiscard]] PLUMB_DEVICE Ptr<Half, Space::shared, 16> at(int entered, int row, int warp, int chunk) const {
    return staged(warp, row, chunk) + (kStagedRows == Rows ? entered : entered % kStagedRows) * Constant<16>{};
  }

 private:
  template <DType Type>
  PLUMB_DEVICE void start(const Accumulator<Rows>& sums) {
    Fragment<Half, Rows / 2> pairs;
#pragma unroll
    for (int i = 0; i < pairs.kWords; ++i) pairs.words[i] = pack(Type, sums.words[2 * i], sums.words[2 * i + 1]);
    stage(pairs.template run<Staged::kCount>(0));
    held_ = pairs.template run<Staged::kCount>(Rows / kStagedRows - 1);
  }

  PLUMB_DEVICE void sync() const { ptx::named_barrier_sync(1 + (warp_ >> 2), 128); }

  /// The two chunks of a row change places every four rows, so that eight rows cover all the banks.
  [[nodiscard]] PLUMB_DEVICE Ptr<Half, Space::shared, 16> staged(int warp, int row, int chunk) const {
    return scratch_ + warp * Constant<kWarpPitch>{} + (2 * row + (chunk ^ (row >> 2 & 1))) * Constant<8>{};
  }

  PLUMB_DEVICE void stage(const Staged& pairs) const {
    const int lane = ptx::lane_index();
    const auto mine = staged(warp_ & 3, lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < kStagedRows / 16; ++i)
      store_matrices<true>(mine + i * Constant<16 * 16>{}, pairs.template run<8>(i));
  }

  int warp_;
  Ptr<Half, Space::shared, 16> scratch_;  // The warpgroup's.
  Staged held_ = {};
};

}  // namespace plumb::detail
