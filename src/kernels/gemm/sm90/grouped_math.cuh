// The math steps for groups. Each tile is only as wide as its group's rows need.
#pragma once

#include "kernels/gemm/sm90/fp4_math.cuh"
#include "kernels/gemm/sm90/fp8_math.cuh"
#include "kernels/gemm/sm90/grouped_loader.cuh"

namespace plumb::detail {

/// Calls `body.operator()<Width>()` with the narrowest width that holds `cols`.
template <int Width, int... Narrower, class Body>
PLUMB_DEVICE void with_narrowest([[maybe_unused]] int cols, Body body) {
#ifndef __CUDACC_DEBUG__  // The widest is right for every tile, and with -G the others take minutes to compile.
  if constexpr (sizeof...(Narrower) > 0) {
    // NOLINTNEXTLINE(misc-redundant-expression): each width is a different constant.
    if (((cols <= Narrower) || ...)) return with_narrowest<Narrower...>(cols, body);
  }
#endif
  body.template operator()<Width>();
}

/// Calls `body(part)` with that many of the sums.
template <int... Widths, int Count, class Body>
PLUMB_DEVICE void with_width(int cols, Fragment<float, Count>& sums, Body body) {
  with_narrowest<Widths...>(cols, [&]<int Width>() PLUMB_INLINE_LAMBDA {
    Accumulator<Width> part = sums.template run<Width / 2>(0);
    body(part);
    sums.set_run(0, part);
  });
}

/// For 16-bit rows along K. Narrow tiles are bound by memory, so their widths can be coarse.
template <int Count, class Body>
PLUMB_DEVICE void with_fine_width(int cols, Fragment<float, Count>& sums, Body body) {
  if constexpr (2 * Count < kWidestGroupTile) {
    with_width<2 * Count, 2 * Count - 16, 2 * Count - 32, 64, 32>(cols, sums, body);
  } else {
    with_width<256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 32>(cols, sums, body);
  }
}

/// Narrows a tile beside 4-bit weights. Each width is another copy of the loop, so rarer forms get fewer.
struct DecodingWidth {
  int cols;

  template <bool Usual, int Count, class Body>
  PLUMB_DEVICE void apply(Fragment<float, Count>& sums, Body body) const {
    if constexpr (2 * Count == kHalfSmTile) {
      if constexpr (Usual) return with_width<48, 32, 16>(cols, sums, body);
      if constexpr (!Usual) return with_width<48, 16>(cols, sums, body);
    } else if constexpr (2 * Count == kNarrowGroupTile) {
      if constexpr (Usual) return with_width<64, 48, 32, 16>(cols, sums, body);
      if constexpr (!Usual) return with_width<64, 32>(cols, sums, body);
    } else if constexpr (2 * Count == kWidestPermutedTile) {
      if constexpr (Usual) return with_width<128, 96, 64>(cols, sums, body);
      if constexpr (!Usual) return with_width<128, 96>(cols, sums, body);
    } else {
      if constexpr (Usual) return with_width<256, 192, 160, 128>(cols, sums, body);
      if constexpr (!Usual) return with_width<256, 192, 128>(cols, sums, body);
    }
  }
};

/// As with_order(), but some tiles exist only for permuted rows.
template <HopperConfig Config, class Body>
PLUMB_DEVICE void with_grouped_order(const GroupedFeeds& feeds, Body body) {
  if constexpr (Config.tile_n == kWidestPermutedTile || Config.tile_n == kHalfSmTile) {
    body.template operator()<true>();
  } else {
    with_order<Config>(feeds.permuted, body);
  }
}

/// Each tile has its own layouts, but for what `RowsAlongK` says of the activations.
template <HopperConfig Config, bool MayGate, bool RowsAlongK = false>
class GroupedMath : public StageMultiplier<Config> {
  using Base = StageMultiplier<Config>;

 public:
  using Params = GroupedFeeds;
  using Loader = GroupedLoader<Half, MayGate>;
  using Queued = QueuedWork;

  PLUMB_DEVICE GroupedMath(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), type_(params.type) {}

  /// A tile may have no steps, or be narrower than its sums.
  PLUMB_DEVICE static void begin(typename Base::Sums& sums, const WorkItem& /*work*/) { sums = {}; }

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const GroupedWork<Queued>& work,
                            int step, int end, Epilogue& /*epilogue*/) {
    if (work.steps == 0) return;
    const Major major_a = work.queued.feeds[0].major;
    const Major major_b = RowsAlongK ? Major::k : work.queued.feeds[1].major;
    with_form<Config.tile_n>(type_, major_b, [&]<DType Type, Major B>() PLUMB_INLINE_LAMBDA {
      const auto run = [&](auto& part)
                           PLUMB_INLINE_LAMBDA { this->template multiply<Type, B>(major_a, ring, part, step, end); };
      if constexpr (B == Major::k) {
        with_fine_width(work.queued.width, sums, run);
      } else if constexpr (!RowsAlongK) {
        with_width<256, 192, 128>(work.queued.width, sums, run);
      }
    });
  }

 private:
  DType type_;
};

/// The narrow kernel has the weights as its A, like the others. The wide one has them as B, where their scales cost
/// least.
template <HopperConfig Config, bool MayGate>
class GroupedFp8Math : public Fp8Multiplier<Config> {
  using Base = Fp8Multiplier<Config>;

 public:
  using Params = GroupedFeeds;
  static constexpr bool kNarrow = Config.tile_n < kWidestGroupTile;
  using Loader = GroupedLoader<Byte, MayGate, kNarrow>;
  using Queued = ScaledQueuedWork;

  PLUMB_DEVICE GroupedFp8Math(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params) {}

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const GroupedWork<Queued>& work,
                            int step, int end, Epilogue& epilogue) const {
    if (work.steps == 0) return;
    if (64 * this->warpgroup() >= work.output.rows) return this->skip(ring, end - step, epilogue);
    with_fp8_types(work.queued.types[0], work.queued.types[1], [&]<class Text>() PLUMB_INLINE_LAMBDA {
      const auto run = [&]<Promotion How>(auto& part) PLUMB_INLINE_LAMBDA {
        this->template multiply<Text, How>(ring, part, step, end, work.steps, epilogue);
      };
      if constexpr (kNarrow) {
        with_width<Config.tile_n, 16>(work.queued.width, sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
          run.template operator()<Promotion::by_element>(part);
        });
      } else if (params_.promotion == Promotion::by_row) {
        run.template operator()<Promotion::by_row>(sums);
      } else {
        run.template operator()<Promotion::by_element>(sums);
      }
    });
  }

 private:
  const Params& params_;
};

template <HopperConfig Config, int StepK>
class GroupedFp4Math : public Fp4Multiplier<Config, StepK> {
  using Base = Fp4Multiplier<Config, StepK>;

 public:
  using Params = GroupedFp4Feeds<StepK>;
  using Loader = GroupedFp4Loader<Config.tile_n, StepK>;
  using Queued = ScaledQueuedWork;

  PLUMB_DEVICE GroupedFp4Math(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const GroupedWork<Queued>& work) {
    this->start(sums, work.queued.scalings[0], work.queued.scalings[1], work);
  }

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const GroupedWork<Queued>& work,
                            int step, int end, Epilogue& /*epilogue*/) const {
    if (work.steps == 0) return;
    with_grouped_order<Config>(params_.groups, [&]<bool Permuted>() PLUMB_INLINE_LAMBDA {
      this->template multiply<Permuted>(params_.groups.type, params_.weights.format, ring, sums, step, end,
                                        DecodingWidth{work.queued.width});
    });
  }

 private:
  const Params& params_;
};

}  // namespace plumb::detail
