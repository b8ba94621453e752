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

}  // namespace detail

template <HopperConfig Config>
class PlainMath {
 public:
  static constexpr HopperConfig kConfig = Config;
  using Params = detail::Feeds<detail::Feed>;
  using Stages = detail::StageLayout<Config.tile_m * HopperConfig::kTileK, Config.tile_n * HopperConfig::kTileK>;
  using Loader = detail::FeedLoader<detail::Feed, Stages>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE PlainMath(const Params& params, Stages stages, int warp)
      : params_(params), stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE WarpRows rows() const { return {.first = 16 * warp_}; }

  /// Multiplies steps `first` to `end - 1` of a tile. The last stays in flight, and keeps its stage.
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, Sums& sums, int first, int end) {
    detail::with_form<Config.tile_n>(params_.type, params_.b.major, [&]<DType Type, Major B>() {
      if (params_.a.major == Major::k) return multiply<Type, Major::k, B>(ring, sums, first, end);
      return multiply<Type, Major::mn, B>(ring, sums, first, end);
    });
  }

  PLUMB_DEVICE void finish(Ring<Config.stages>& ring, Sums& sums) const {
    wgmma_finish(sums);
    ring.release(in_flight_);
  }

 private:
  template <DType Type, Major A, Major B>
  PLUMB_DEVICE void multiply(Ring<Config.stages>& ring, Sums& sums, int step, int end) {
    const auto row = (warp_ >> 2) * Constant<64>{};
#pragma unroll 1
    do {
      const int stage = ring.wait();
      const detail::OperandTile<A, Config.tile_m> a(stages_.a(stage));
      const detail::OperandTile<B, Config.tile_n> b(stages_.b(stage));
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

  const Params& params_;
  Stages stages_;
  int warp_;
  int in_flight_ = 0;
};

}  // namespace plumb
