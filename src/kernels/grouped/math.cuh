// The math step for groups. Each tile has its own layouts, and is only as wide as its group's rows need.
#pragma once

#include "kernels/grouped/walk.cuh"
#include "plumb/gemm/plain_math.cuh"

namespace plumb::detail {

inline constexpr HopperConfig kGroupedConfig{.tile_m = kGroupTileM, .tile_n = kWidestGroupTile, .stages = 4};

class GroupedMath : public StageMultiplier<kGroupedConfig> {
 public:
  using Params = GroupedFeeds;
  using StageRing = Ring<kGroupedConfig.stages>;

  struct Loader {
    static constexpr int kWriters = 2;

    /// Nothing is known before the grid wait.
    PLUMB_DEVICE static void warm(const Params& /*params*/, int /*writer*/, const Pending<GroupTable>& /*table*/) {}

    PLUMB_DEVICE static void load(const Params& params, const GridToken& waited, int writer, const GroupedWork& work,
                                  Stages stages, StageRing& ring) {
      const auto map = params.table.open(waited).maps + (2 * work.queued.group + writer);
      const Share share = share_of(params.cluster, writer == 0);
      load_steps(StripBoxes(object_at(map.as<Pending<FeedMap>>()), work.queued.feeds[writer], share), writer == 0,
                 share, waited, work, stages, ring);
    }
  };

  PLUMB_DEVICE GroupedMath(const Params& params, Stages stages, int warp)
      : StageMultiplier(stages, warp), type_(params.type) {}

  /// A tile may have no steps, or be narrower than its sums.
  PLUMB_DEVICE static void begin(Sums& sums) { sums = {}; }

  PLUMB_DEVICE void consume(StageRing& ring, Sums& sums, const GroupedWork& work, int step, int end) {
    if (work.steps == 0) return;
    const Major major_a = work.queued.feeds[0].major;
    with_form<kWidestGroupTile>(type_, work.queued.feeds[1].major, [&]<DType Type, Major B>() PLUMB_INLINE_LAMBDA {
      const auto multiply_width = [&]<int Width>() PLUMB_INLINE_LAMBDA {
        Accumulator<Width> part = sums.run<Width / 2>(0);
        multiply<Type, B>(major_a, ring, part, step, end);
        sums.set_run(0, part);
      };
      // Narrow tiles are bound by memory, so their widths can be coarse.
      if constexpr (B == Major::k) {
        with_width<256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 32>(work.queued.width, multiply_width);
      } else {
        with_width<256, 192, 128>(work.queued.width, multiply_width);
      }
    });
  }

 private:
  /// Calls `body.operator()<Width>()` with the narrowest width that holds `cols`.
  template <int Width, int... Narrower, class Body>
  PLUMB_DEVICE static void with_width([[maybe_unused]] int cols, Body body) {
#ifndef __CUDACC_DEBUG__  // The widest is right for every tile, and with -G the others take minutes to compile.
    if constexpr (sizeof...(Narrower) > 0) {
      // NOLINTNEXTLINE(misc-redundant-expression): each width is a different constant.
      if (((cols <= Narrower) || ...)) return with_width<Narrower...>(cols, body);
    }
#endif
    body.template operator()<Width>();
  }

  DType type_;
};

}  // namespace plumb::detail
