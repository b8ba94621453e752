// The math step for two 16-bit operands that TMA can take. Their type and layouts are immediates of wgmma, but are
// chosen here at run time, outside the loop over K, so that one kernel serves all eight forms.
#pragma once

#include "plumb/gemm/feed.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb {
namespace detail {

/// A stage's tile of an operand that is `Extent` long along M or N.
template <Major Contiguous, int Extent>
using OperandTile = std::conditional_t<Contiguous == Major::k, SharedTile<Half, Extent, HopperConfig::kTileK>,
                                       SharedTile<Half, HopperConfig::kTileK, Extent, 128>>;

/// Calls `body.operator()<Type, MajorB>()` with the run-time values as constants.
template <int TileN, class Body>
PLUMB_DEVICE void with_form(DType type, Major major_b, Body body) {
  if constexpr (TileN % 64 == 0) {
    if (major_b == Major::mn) {
      if (type == DType::bf16) return body.template operator()<DType::bf16, Major::mn>();
      return body.template operator()<DType::f16, Major::mn>();
    }
  }
  if (type == DType::bf16) return body.template operator()<DType::bf16, Major::k>();
  return body.template operator()<DType::f16, Major::k>();
}

/// A consumer warp's loop over K, with both operands in shared memory. `OnlyTma` if nothing else writes the stages.
template <HopperConfig Config, bool OnlyTma = true>
class StageMultiplier {
 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = StageLayout<Config.tile_m * HopperConfig::kTileK, Config.tile_n * HopperConfig::kTileK>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE StageMultiplier(Stages stages, int warp) : stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

  /// The first wgmma overwrites the sums.
  PLUMB_DEVICE static void begin(Sums& /*sums*/, const WorkItem& /*work*/) {}

  PLUMB_DEVICE void finish(Ring<Config.stages>& ring, Sums& sums, const WorkItem& work) const {
    wgmma_finish(sums);
    if (work.steps > 0) ring.release(in_flight_);
  }

 protected:
  /// Multiplies steps `step` to `end - 1` of a tile, as wide as `sums`. The last stays in flight, and keeps its stage.
  template <DType Type, Major B, int Count>
  PLUMB_DEVICE void multiply(Major major_a, Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step,
                             int end) {
    if (major_a == Major::k) return multiply<Type, Major::k, B>(ring, sums, step, end);
    return multiply<Type, Major::mn, B>(ring, sums, step, end);
  }

 private:
  template <DType Type, Major A, Major B, int Count>
  PLUMB_DEVICE void multiply(Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step, int end) {
    const auto row = (warp_ >> 2) * Constant<64>{};
#pragma unroll 1
    do {
      const int stage = ring.wait();
      if constexpr (!OnlyTma) ptx::fence_proxy_async();
      const OperandTile<A, Config.tile_m> a(stages_.a(stage));
      const OperandTile<B, Config.tile_n> b(stages_.b(stage));
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < HopperConfig::kTileK / 16; ++k) {
        wgmma<Type>(sums, describe<A>(a, row, k), describe<B>(b, Constant<0>{}, k), step > 0 || k > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring.release(in_flight_);
      in_flight_ = stage;
    } while (++step < end);
  }

  Stages stages_;
  int warp_;
  int in_flight_ = 0;
};

}  // namespace detail

template <HopperConfig Config>
class PlainMath : public detail::StageMultiplier<Config> {
  using Base = detail::StageMultiplier<Config>;

 public:
  static constexpr bool kTakesTurns = true;
  using Params = detail::Feeds<detail::Feed>;
  using Loader = detail::FeedLoader<detail::Feed, typename Base::Stages>;

  PLUMB_DEVICE PlainMath(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params) {}

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const WorkItem& /*work*/, int step,
                            int end, Epilogue& /*epilogue*/) {
    detail::with_form<Config.tile_n>(
        params_.type, params_.b.geometry.major, [&]<DType Type, Major B>() PLUMB_INLINE_LAMBDA {
          this->template multiply<Type, B>(params_.a.geometry.major, ring, sums, step, end);
        });
  }

 private:
  const Params& params_;
};

}  // namespace plumb
