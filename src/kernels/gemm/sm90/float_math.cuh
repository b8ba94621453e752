// What the two main loops for 32-bit operands share. wgmma can transpose only 16-bit operands, so A passes through
// registers, and the consumers rewrite B where they must.
#pragma once

#include <algorithm>

#include "kernels/gemm/sm90/float_kernels.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

inline constexpr int kFloatStepK = kFeedLine<float>;

/// A warp's 16 rows of a stage. Word w of `at[k]` is row g + 8 * (w % 2) at K = 8 * k + 4 * (w / 2) + q, in lane
/// 4 * g + q.
template <class T>
struct FloatRows {
  Fragment<T, 4> at[kFloatStepK / 8];
};

/// Calls `step(a, next)` while it returns true, with two sets of A's registers in turn. `a = next` would not do: ptxas
/// 13.0 gives both the same registers, which are then written while wgmma reads them.
template <class A, class Step>
PLUMB_DEVICE void alternate(A first, Step step) {
  A second;
#pragma unroll 1
  while (step(first, second) && step(second, first)) {
  }
}

/// `Source` is DenseFloats or GroupedFloats.
template <class T, HopperConfig Config, template <class, class> class Source>
class FloatMath {
  static constexpr int kStageCols = std::max(Config.tile_n, kFloatStepK);  // An N-major B comes in whole strips.

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = StageLayout<2 * Config.tile_m * kFloatStepK, 2 * kStageCols * kFloatStepK>;
  using Loader = typename Source<T, Stages>::Loader;
  using Params = typename Source<T, Stages>::Params;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE FloatMath(const Params& params, const GridToken& /*waited*/, Stages stages, int warp)
      : source_(params), stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

  /// consume() leaves nothing in flight.
  PLUMB_DEVICE static void finish(Ring<Config.stages>& /*ring*/, Sums& /*sums*/, const WorkItem& /*work*/) {}

 protected:
  static constexpr int kConsumers = 32 * Config.consumer_warps();
  static constexpr int kConsumerBarrier = 1;

  template <int Extent>
  using AlongK = SharedTile<T, Extent, kFloatStepK>;
  template <int Extent>
  using AcrossK = SharedTile<T, kFloatStepK, Extent, 128>;

  [[nodiscard]] PLUMB_DEVICE bool a_along_k() const { return source_.along_k(0); }
  [[nodiscard]] PLUMB_DEVICE bool b_along_k() const { return source_.along_k(1); }
  [[nodiscard]] PLUMB_DEVICE bool by_tma(int operand) const { return source_.by_tma(operand); }
  [[nodiscard]] PLUMB_DEVICE auto a_of(int stage) const { return stages_.a(stage).template as<T>(); }
  [[nodiscard]] PLUMB_DEVICE auto b_of(int stage) const { return stages_.b(stage).template as<T>(); }
  [[nodiscard]] PLUMB_DEVICE int warp() const { return warp_; }
  [[nodiscard]] PLUMB_DEVICE StagePtr spare_memory() const { return stages_.a(Config.stages); }

  [[nodiscard]] PLUMB_DEVICE FloatRows<T> read_rows(int stage) const {
    const int lane = ptx::lane_index();
    FloatRows<T> rows;
    if (a_along_k()) {
      const auto first = AlongK<Config.tile_m>(a_of(stage)).at(16 * warp_ + lane % 16, lane / 16 * Constant<4>{});
#pragma unroll
      for (int k = 0; k < kFloatStepK / 8; ++k) rows.at[k] = load_matrices<4>(first ^ k * Constant<8>{});
      return rows;
    }
    // Odd lanes read their second value of K first, so that no two lanes meet in a bank.
    const bool odd = lane % 2 != 0;
    const auto first = AcrossK<Config.tile_m>(a_of(stage)).at(lane % 4 + (odd ? 4 : 0), 16 * warp_ + lane / 4);
#pragma unroll
    for (int i = 0; i < kFloatStepK / 4; ++i) {
      const int k = i / 2, half = i % 2;
      constexpr int kFourLinesOn = 4 * kFloatStepK + 16;  // The swizzle moves them by four chunks.
      const std::uint32_t one = load<1>((first ^ 8 * half) + 8 * k * kFloatStepK).word(0);
      const std::uint32_t other = load<1>((first ^ (8 * half + kFourLinesOn)) + 8 * k * kFloatStepK).word(0);
      rows.at[k].set_word(half, odd ? other : one);
      rows.at[k].set_word(half + 2, odd ? one : other);
    }
    return rows;
  }

  /// `Count` values of a column of an N-major B, from `first` on.
  template <int Count>
  [[nodiscard]] PLUMB_DEVICE Fragment<T, Count> read_column(int stage, int col, Multiple<8> first) const {
    const auto top = AcrossK<kStageCols>(b_of(stage)).at(0, col) + first * Constant<kFloatStepK>{};
    Fragment<T, Count> column;
#pragma unroll
    for (int k = 0; k < Count; ++k) column.set_word(k, load<1>((top ^ k % 8 * 4) + k * kFloatStepK).word(0));
    return column;
  }

  Source<T, Stages> source_;

 private:
  Stages stages_;
  int warp_;
};

}  // namespace plumb::detail
