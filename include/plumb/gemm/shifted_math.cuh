// The math step for an A that TMA cannot align. TMA never changes an address modulo 16, so A arrives with each class
// of lines shifted by its phase, and passes through registers on its way into wgmma.
#pragma once

#include "plumb/gemm/plain_math.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

template <HopperConfig Config, Major MajorA>
class ShiftedMath {
  using FeedA = ShiftedFeed<Config.tile_m, MajorA>;
  static constexpr int kSteps = HopperConfig::kTileK / 16;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Params = Feeds<FeedA>;
  using Stages = StageLayout<round_up<512>(FeedA::kBytes / 2).value(), Config.tile_n * HopperConfig::kTileK>;
  using Loader = FeedLoader<FeedA, Stages>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE ShiftedMath(const Params& params, const GridToken& /*waited*/, Stages stages, int warp)
      : params_(params), stages_(stages), warp_(warp) {}

  /// A K-major stage is sorted by class, and is multiplied in that order, so that 8 rows share a phase.
  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) {
    if (MajorA == Major::mn) return {.first = 16 * warp};
    if (Config.tile_m == 128) return {.first = warp, .step = 8, .gap = 64};
    return {.first = 2 * warp, .step = 8, .gap = 1};
  }

  PLUMB_DEVICE static void begin(Sums& /*sums*/, const WorkItem& /*work*/) {}

  /// wgmma reads its registers until it ends, so no group stays in flight; the other warpgroup fills the gap.
  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, Sums& sums, const WorkItem& /*work*/, int step, int end,
                            Epilogue& /*epilogue*/) const {
    with_form<Config.tile_n>(params_.type, params_.b.geometry.major, [&]<DType Type, Major B>() PLUMB_INLINE_LAMBDA {
#pragma unroll 1
      do {
        const int stage = ring.wait();
        Fragment<Half, 8> a[kSteps];
        if constexpr (MajorA == Major::k) {
          gather_along_k(stages_.a(stage), a);
        } else {
          gather_along_m(stages_.a(stage), a);
        }
        const OperandTile<B, Config.tile_n> b(stages_.b(stage));
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < kSteps; ++k) wgmma<Type>(sums, a[k], describe<B>(b, Constant<0>{}, k), step > 0 || k > 0);
        wgmma_commit();
        wgmma_wait<0>();
        ring.release(stage);
      } while (++step < end);
    });
  }

  PLUMB_DEVICE void finish(Ring<Config.stages>& /*ring*/, Sums& sums, const WorkItem& /*work*/) const {
    wgmma_finish(sums);
  }

 private:
  // Word w of a[k] holds row g + 8 * (w % 2) at K = 16 * k + 8 * (w / 2) + 2 * q and the next, for lane 4 * g + q.

  PLUMB_DEVICE void gather_along_k(StagePtr stage, Fragment<Half, 8> (&a)[kSteps]) const {
    const int lane = ptx::lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int line = 16 * warp_ + 8 * half;
      const int phase = params_.a.phase(line / FeedA::Box::kRows);
      const auto pair =
          stage + ((line + lane / 4) * Constant<FeedA::kPitch>{} + (phase / 2 + lane % 4) * Constant<2>{});
#pragma unroll
      for (int j = 0; j < 2 * kSteps; ++j) {
        a[j / 2].words[half + 2 * (j % 2)] = load<2>(pair + j * Constant<8>{}).word(0);
      }
      if (phase % 2 == 0) continue;
#pragma unroll
      for (int j = 0; j < 2 * kSteps; ++j) {
        std::uint32_t& word = a[j / 2].words[half + 2 * (j % 2)];
        word = __funnelshift_r(word, load<2>(pair + j * Constant<8>{} + Constant<2>{}).word(0), 16);
      }
    }
  }

  PLUMB_DEVICE void gather_along_m(StagePtr stage, Fragment<Half, 8> (&a)[kSteps]) const {
    const int lane = ptx::lane_index();
    const int q = lane % 4;
    const auto in_class = [&](int c) {
      return stage + (c * FeedA::Box::kElements + params_.a.phase(c) + 16 * warp_ + lane / 4);
    };
    const auto even = in_class(2 * q);
    const auto odd = in_class(2 * q + 1);
    // All classes start on the same bank, so lane q takes the steps in the order k ^ q, and swaps them back below.
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const int offset = (2 * (k ^ q) + w / 2) * FeedA::kPitch + 8 * (w % 2);
        a[k].words[w] = __byte_perm(load<1>(even + offset).word(0), load<1>(odd + offset).word(0), 0x5410);
      }
    }
#pragma unroll
    for (int bit = 1; bit < kSteps; bit *= 2) {
#pragma unroll
      for (int k = 0; k < kSteps; ++k) {
        if ((k & bit) != 0) continue;
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          const std::uint32_t low = a[k].words[w];
          const std::uint32_t high = a[k + bit].words[w];
          a[k].words[w] = (q & bit) != 0 ? high : low;
          a[k + bit].words[w] = (q & bit) != 0 ? low : high;
        }
      }
    }
  }

  const Params& params_;
  Stages stages_;
  int warp_;
};

}  // namespace plumb::detail
