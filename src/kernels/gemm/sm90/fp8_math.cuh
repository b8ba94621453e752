// The FP8 math step. The tensor cores keep only about 14 bits of a sum, so each 128 of K are multiplied into registers
// of their own, and then scaled and added to the real sums in FP32. Meanwhile the other warpgroup multiplies.
#pragma once

#include "kernels/gemm/sm90/fp8_stages.cuh"
#include "plumb/gemm/plain_math.cuh"

namespace plumb::detail {

template <DType A, DType B>
struct Fp8WgmmaText {
  static constexpr char kOpcode[] = {'k',
                                     '3',
                                     '2',
                                     '.',
                                     'f',
                                     '3',
                                     '2',
                                     '.',
                                     'e',
                                     A == DType::e4m3 ? '4' : '5',
                                     'm',
                                     A == DType::e4m3 ? '3' : '2',
                                     '.',
                                     'e',
                                     B == DType::e4m3 ? '4' : '5',
                                     'm',
                                     B == DType::e4m3 ? '3' : '2',
                                     0};
  static constexpr char kModifiers[] = ",1,1";
};

/// Calls `body.operator()<Text>()` with the instruction for these types.
template <class Body>
PLUMB_DEVICE void with_fp8_types(DType a, DType b, Body body) {
  if (a == b) return body.template operator()<Fp8WgmmaText<DType::e4m3, DType::e4m3>>();
  if (a == DType::e5m2) return body.template operator()<Fp8WgmmaText<DType::e5m2, DType::e4m3>>();
  body.template operator()<Fp8WgmmaText<DType::e4m3, DType::e5m2>>();
}

template <HopperConfig Config>
class Fp8Multiplier {
 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = Fp8Stages<Config>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE Fp8Multiplier(Stages stages, int warp) : stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

  PLUMB_DEVICE static void begin(Sums& sums, const WorkItem& /*work*/) { sums = {}; }
  /// Stores want their sums in pairs of registers, which puts each in the bank of its partial sum and makes every
  /// promotion wait for that bank. A product by a 1 that ptxas cannot see frees the main loop from this.
  PLUMB_DEVICE static void finish(Ring<Config.stages>& /*ring*/, Sums& sums, const WorkItem& work) {
    scale(sums, work.steps >= 0 ? 1 : 2);
  }

 protected:
  [[nodiscard]] PLUMB_DEVICE int warpgroup() const { return warp_ >> 2; }

  PLUMB_DEVICE static void scale(Sums& sums, float factor) {
#pragma unroll
    for (float& sum : sums.words) sum *= factor;
  }

  /// Steps `step` to `end - 1` of `steps`, as wide as `sums`. Every Promotion but at_end gives the same bits. Under
  /// that, with `one_scale` for all sums, it returns the scale and leaves it to the caller. Otherwise it returns 1.
  ///
  /// The tensor cores stand idle unless a warpgroup gets from one pass to the next within the other's pass. So the loop
  /// turns round, and results leave, while a pass runs.
  ///
  /// Shared memory answers slowly beside wgmma. So where each column has a scale, those of the first 16 * `Ahead`
  /// columns are read before their pass, and the others arrive while these are applied.
  template <class Text, Promotion How, int Ahead = 0, int Count, class Epilogue>
  PLUMB_DEVICE float multiply(Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step, int end, int steps,
                              Epilogue& epilogue, bool one_scale = false) const {
    // There are registers for 192 sums, real and partial.
    constexpr int kPasses = Count > 96 ? 2 : 1;
    constexpr int kCount = Count / kPasses;
    // Two steps hold two stages, which must leave enough for the loads.
    if constexpr (Count <= 16 || (Count <= 32 && Config.stages >= 12)) {
#pragma unroll 1
      for (; step + 2 < end; step += 2) multiply_two<Text, How>(ring, sums);
    }
    Fragment<float, kCount> part;
    int slot = ring.next_slot();
    int stage = ring.wait();
    auto scales = early_scales<How, Count>(slot);

    constexpr bool kReadsMore = How != Promotion::at_end && !decltype(scales)::kComplete;
    Fragment<float, 4> first_columns[Ahead + 1];
    const auto start_pass = [&](auto first_col) PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (int j = 0; kReadsMore && j < Ahead; ++j)
        first_columns[j] = my_column_scales(slot, first_col + j * Constant<16>{});
      start<Text>(part, stage, first_col);
    };
    const auto end_pass = [&](bool frees_stage) PLUMB_INLINE_LAMBDA {
      wgmma_finish(part);
      if (frees_stage && !kReadsMore) ring.release(stage);
    };
    const auto promote = [&](int pass, bool frees_stage) PLUMB_INLINE_LAMBDA {
      float* const to = &sums.words[pass * kCount];
      const auto add = [&](int i, float factor) { to[i] = __fmaf_rn(part.words[i], factor, to[i]); };
      if constexpr (kReadsMore) {
        for_each_factor<kCount, Ahead>(slot, pass * Constant<2 * kCount>{}, scales.rows, add, first_columns);
        if (frees_stage) ring.release(stage);
      } else {
#pragma unroll
        for (int i = 0; i < kCount; ++i) add(i, How == Promotion::at_end ? 1 : scales.factor(pass * kCount + i));
      }
      // Otherwise the next pass may start first, and need registers of its own.
#pragma unroll
      for (int i = 0; i < kCount; ++i) ptx::pin(to[i]);
    };
    const auto start_all_passes = [&]() PLUMB_INLINE_LAMBDA {
      start_pass(Constant<0>{});
      if constexpr (kPasses == 2) {
        end_pass(false);
        promote(0, false);
        start_pass(Constant<2 * kCount>{});
      }
    };

    start_all_passes();
#pragma unroll 1
    while (++step < end) {
      epilogue.trickle(2);
      const int next_slot = ring.next_slot();
      // The widest tile has no time to spare between passes, so it looks for the next stage while one runs. Its own is
      // freed before any wait if it can be, and that branch keeps ptxas from putting the sums first.
      constexpr bool kLooksAhead = kPasses == 2;
      int next_stage = 0;
      if constexpr (kLooksAhead && !kReadsMore) {
        next_stage = ring.wait_after([&]() PLUMB_INLINE_LAMBDA { end_pass(true); });
      } else {
        if (kLooksAhead) next_stage = ring.wait();
        end_pass(true);
      }
      promote(kPasses - 1, true);
      slot = next_slot;
      stage = kLooksAhead ? next_stage : ring.wait();
      scales = early_scales<How, Count>(slot);
      start_all_passes();
    }
    end_pass(How != Promotion::at_end);
    promote(kPasses - 1, How != Promotion::at_end);
    float left = 1;
    if constexpr (How == Promotion::at_end) {
      if (end == steps && one_scale) {
        left = load(stages_.row_scales(slot)) * load(stages_.column_scales(slot));
      } else if (end == steps) {
        for_each_factor<Count>(slot, Constant<0>{}, row_scales(slot),
                               [&](int i, float factor) { sums.words[i] *= factor; });
      }
      ring.release(stage);
    }
    return left;
  }

  /// For a warpgroup that has no rows.
  template <class Epilogue>
  PLUMB_DEVICE static void skip(Ring<Config.stages>& ring, int steps, Epilogue& epilogue) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      epilogue.trickle(4);
      ring.release(ring.wait());
    }
  }

 private:
  struct RowScales {
    float at[2];
  };

  /// What a thread holds of a stage's scales before it has the sums for them.
  template <Promotion How, int Count>
  struct EarlyScales {
    static constexpr bool kCoarse = How == Promotion::by_row;
    static constexpr bool kComplete = kCoarse || (How != Promotion::at_end && Count <= 32);
    static constexpr int kSumsPerScale = 64;
    static constexpr int kColumns = kCoarse ? ceil_div(Count, kSumsPerScale) : (kComplete ? Count / 2 : 1);

    RowScales rows;
    float columns[kColumns];

    [[nodiscard]] PLUMB_DEVICE float factor(int sum) const {
      return rows.at[sum / 2 % 2] * columns[kCoarse ? sum / kSumsPerScale : sum / 4 * 2 + sum % 2];
    }
  };

  template <Promotion How, int Count>
  [[nodiscard]] PLUMB_DEVICE EarlyScales<How, Count> early_scales(int slot) const {
    using Scales = EarlyScales<How, Count>;
    Scales scales{};
    if (How != Promotion::at_end) scales.rows = row_scales(slot);
    if constexpr (Scales::kCoarse) {
#pragma unroll
      for (int i = 0; i < Scales::kColumns; ++i) scales.columns[i] = load(stages_.column_scales(slot) + i);
    } else if constexpr (Scales::kComplete) {
#pragma unroll
      for (int j = 0; j < Scales::kColumns / 4; ++j) {
        const auto four = my_column_scales(slot, j * Constant<16>{});
#pragma unroll
        for (int i = 0; i < 4; ++i) scales.columns[4 * j + i] = four.get(i);
      }
    }
    return scales;
  }

  /// A narrow step is mostly wgmma's latency, which two steps can share.
  template <class Text, Promotion How, int Count>
  PLUMB_DEVICE void multiply_two(Ring<Config.stages>& ring, Fragment<float, Count>& sums) const {
    Fragment<float, Count> parts[2];
    EarlyScales<How, Count> scales[2];
    int stages[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int slot = ring.next_slot();
      stages[i] = ring.wait();
      scales[i] = early_scales<How, Count>(slot);
      start<Text>(parts[i], stages[i], Constant<0>{});
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      wgmma_finish(parts[i]);
      ring.release(stages[i]);
#pragma unroll
      for (int j = 0; j < Count; ++j)
        sums.words[j] = __fmaf_rn(parts[i].words[j], How == Promotion::at_end ? 1 : scales[i].factor(j), sums.words[j]);
    }
  }

  /// Those of 16 columns that this thread has sums of.
  template <Integer Col>
  [[nodiscard]] PLUMB_DEVICE Fragment<float, 4> my_column_scales(int slot, Col first) const {
    return load<4>(stages_.column_scales(slot) + (first + ptx::lane_index() % 4 * Constant<4>{}));
  }

  template <class Text, int Count, Integer Col>
  PLUMB_DEVICE void start(Fragment<float, Count>& part, int stage, Col first_col) const {
    // To a descriptor, 32 values of FP8 are 16 of BF16.
    const OperandTile<Major::k, Config.tile_m> a(stages_.a(stage));
    const OperandTile<Major::k, Config.tile_n> b(stages_.b(stage));
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      ptx::wgmma<Text>(part.words, describe<Major::k>(a, warpgroup() * Constant<64>{}, k).bits,
                       describe<Major::k>(b, first_col, k).bits, k > 0);
    }
    wgmma_commit();
  }

  [[nodiscard]] PLUMB_DEVICE RowScales row_scales(int slot) const {
    const auto mine = stages_.row_scales(slot) + (16 * warp_ + ptx::lane_index() / 4);
    return {{load(mine), load(mine + 8)}};
  }

  /// Calls `visit(i, product of its scales)` for `Count` sums from a column on. `held` has the first `Held` reads.
  template <int Count, int Held = 0, Integer Col, class Visit>
  PLUMB_DEVICE void for_each_factor(int slot, Col first_col, RowScales scale, Visit visit,
                                    const Fragment<float, 4>* held = nullptr) const {
    static_assert(Count % 8 == 0);
#pragma unroll
    for (int j = 0; j < Count / 8; ++j) {
      const auto columns = j < Held ? held[j] : my_column_scales(slot, first_col + j * Constant<16>{});
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(8 * j + i, scale.at[i / 2 % 2] * columns.get(i / 4 * 2 + i % 2));
    }
  }

  Stages stages_;
  int warp_;
};

/// For a dense product.
template <HopperConfig Config>
class Fp8Math : public Fp8Multiplier<Config> {
  using Base = Fp8Multiplier<Config>;
  static constexpr bool kLarge = Config.tile_m == 128 && Config.tile_n >= 128;
  static constexpr int kAhead = kLarge ? 1 : 0;  // More is no faster.

 public:
  static constexpr bool kTakesTurns = true;
  using Params = Fp8Feeds;
  using StageRing = Ring<Config.stages>;

  struct Loader {
    using ByTma = FeedLoader<FeedOf<Byte>, typename Base::Stages, Byte>;
    static constexpr int kWriters = 3;
    static constexpr int kWarpWriters = 1;

    PLUMB_DEVICE static void prefetch_maps(const Params& params) { ByTma::prefetch_maps(params.tma); }

    PLUMB_DEVICE static void prefetch(const Params& params, int writer, const DenseSchedule& schedule) {
      ByTma::prefetch(params.tma, writer, schedule);
    }

    PLUMB_DEVICE static void load(const Params& params, int writer, const WorkItem& work, typename Base::Stages stages,
                                  StageRing& ring) {
      ByTma::load(params.tma, writer, work, stages, ring);
    }

    PLUMB_DEVICE static void load_as_warp(const Params& params, const WorkItem& work, typename Base::Stages stages,
                                          StageRing& ring) {
      const EarlyScaling a = params.scalings[0].early(), b = params.scalings[1].early();
      if constexpr (kLarge) {
        if (params.promotion == Promotion::by_element && load_fine_scales(a, b, work, stages, ring)) return;
      }
      load_scales(a, b, params.promotion, {}, work, stages, ring);
    }
  };

  PLUMB_DEVICE Fp8Math(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params) {}

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& epilogue) {
    with_fp8_types(params_.types[0], params_.types[1], [&]<class Text>() PLUMB_INLINE_LAMBDA {
      const auto run = [&]<Promotion How>() PLUMB_INLINE_LAMBDA {
        factor_ =
            this->template multiply<Text, How, kAhead>(ring, sums, step, end, work.steps, epilogue, params_.one_scale);
      };
      if (params_.promotion == Promotion::by_row) return run.template operator()<Promotion::by_row>();
      if (params_.promotion == Promotion::at_end) return run.template operator()<Promotion::at_end>();
      run.template operator()<Promotion::by_element>();
    });
  }

  /// The product that Base::finish() needs anyway applies a scale that all sums share.
  PLUMB_DEVICE void finish(StageRing& /*ring*/, typename Base::Sums& sums, const WorkItem& /*work*/) const {
    Base::scale(sums, factor_);
  }

 private:
  const Params& params_;
  float factor_ = 1;
};

}  // namespace plumb::detail
