// The FP8 math step. The tensor cores keep only about 14 bits of a sum, so each 128 of K are multiplied into registers
// of their own, and then scaled and added to the real sums in FP32. Meanwhile the other warpgroup multiplies.
#pragma once

#include "kernels/scaled/fp8_stages.cuh"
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

  [[nodiscard]] PLUMB_DEVICE WarpRows rows() const { return {.first = 16 * warp_}; }

  PLUMB_DEVICE static void begin(Sums& sums, const WorkItem& /*work*/) { sums = {}; }
  PLUMB_DEVICE static void finish(Ring<Config.stages>& /*ring*/, Sums& /*sums*/, const WorkItem& /*work*/) {}

 protected:
  /// Steps `step` to `end - 1` of `steps`, as wide as `sums`. Every Promotion but at_end gives the same bits.
  template <class Text, Promotion How, int Count>
  PLUMB_DEVICE void multiply(Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step, int end,
                             int steps) const {
    // There are registers for 192 sums, real and partial.
    constexpr int kPasses = Count > 96 ? 2 : 1;
    constexpr int kCount = Count / kPasses;
#pragma unroll 1
    do {
      const int stage = ring.wait();
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        Fragment<float, kCount> part;
        start<Text>(part, stage, pass * Constant<2 * kCount>{});
        float* const to = &sums.words[pass * kCount];
        if constexpr (How == Promotion::by_row) {
          const RowScales scale = row_scales(stage);
          float factors[ceil_div(kCount, 32)][2];
#pragma unroll
          for (int i = 0; 32 * i < kCount; ++i) {
            const float column = load(stages_.column_scales(stage) + (pass * kCount / 32 + i));
            factors[i][0] = scale.at[0] * column;
            factors[i][1] = scale.at[1] * column;
          }
          wgmma_finish(part);
          if (pass == kPasses - 1) ring.release(stage);
#pragma unroll
          for (int i = 0; i < kCount; ++i) to[i] = __fmaf_rn(part.words[i], factors[i / 32][i / 2 % 2], to[i]);
        } else if constexpr (How == Promotion::at_end) {
          wgmma_finish(part);
          if (pass == kPasses - 1 && step + 1 < steps) ring.release(stage);
#pragma unroll
          for (int i = 0; i < kCount; ++i) to[i] += part.words[i];
        } else {
          RowScales scale = row_scales(stage);
          if (How == Promotion::by_column) scale.at[1] = scale.at[0];
          wgmma_finish(part);
          for_each_factor<kCount>(stage, pass * Constant<2 * kCount>{}, scale,
                                  [&](int i, float factor) { to[i] = __fmaf_rn(part.words[i], factor, to[i]); });
          if (pass == kPasses - 1) ring.release(stage);
        }
        // Otherwise the next pass may start first, and need registers of its own.
#pragma unroll
        for (int i = 0; i < kCount; ++i) ptx::pin(to[i]);
      }
      if (How == Promotion::at_end && step + 1 == steps) {
        for_each_factor<Count>(stage, Constant<0>{}, row_scales(stage),
                               [&](int i, float factor) { sums.words[i] *= factor; });
        ring.release(stage);
      }
    } while (++step < end);
  }

 private:
  struct RowScales {
    float at[2];
  };

  template <class Text, int Count, Integer Col>
  PLUMB_DEVICE void start(Fragment<float, Count>& part, int stage, Col first_col) const {
    // To a descriptor, 32 values of FP8 are 16 of BF16.
    const OperandTile<Major::k, Config.tile_m> a(stages_.a(stage));
    const OperandTile<Major::k, Config.tile_n> b(stages_.b(stage));
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      ptx::wgmma<Text>(part.words, describe<Major::k>(a, (warp_ >> 2) * Constant<64>{}, k).bits,
                       describe<Major::k>(b, first_col, k).bits, k > 0);
    }
    wgmma_commit();
  }

  [[nodiscard]] PLUMB_DEVICE RowScales row_scales(int stage) const {
    const auto mine = stages_.row_scales(stage) + (16 * warp_ + ptx::lane_index() / 4);
    return {{load(mine), load(mine + 8)}};
  }

  /// Calls `visit(i, product of its scales)` for `Count` sums from a column on.
  template <int Count, Integer Col, class Visit>
  PLUMB_DEVICE void for_each_factor(int stage, Col first_col, RowScales scale, Visit visit) const {
    static_assert(Count % 8 == 0);
    const auto mine = stages_.column_scales(stage) + (first_col + ptx::lane_index() % 4 * Constant<4>{});
#pragma unroll
    for (int j = 0; j < Count / 8; ++j) {
      const auto columns = load<4>(mine + j * Constant<16>{});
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

 public:
  using Params = Fp8Feeds;
  using StageRing = Ring<Config.stages>;

  struct Loader {
    static constexpr int kWriters = 3;
    static constexpr int kWarpWriters = 1;

    PLUMB_DEVICE static void warm(const Params& params, int writer, const DenseSchedule& schedule) {
      warm_boxes(boxes(params, writer), writer == 0, params.warm_steps, schedule);
    }

    PLUMB_DEVICE static void load(const Params& params, const GridToken& waited, int writer, const WorkItem& work,
                                  typename Base::Stages stages, StageRing& ring) {
      load_steps(boxes(params, writer), writer == 0, share_of(params.cluster, writer == 0), waited, work, stages, ring);
    }

    PLUMB_DEVICE static void load_as_warp(const Params& params, const GridToken& waited, const WorkItem& work,
                                          typename Base::Stages stages, StageRing& ring) {
      load_scales(params.scalings[0].open(waited), params.scalings[1].open(waited), params.promotion, {}, work, stages,
                  ring);
    }

    PLUMB_DEVICE static StripBoxes<Byte> boxes(const Params& params, int writer) {
      const FeedOf<Byte>& feed = writer == 0 ? params.a : params.b;
      return {feed.map, feed.geometry, share_of(params.cluster, writer == 0)};
    }
  };

  PLUMB_DEVICE Fp8Math(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params) {}

  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end) const {
    with_fp8_types(params_.types[0], params_.types[1], [&]<class Text>() PLUMB_INLINE_LAMBDA {
      if (params_.promotion == Promotion::by_row) {
        this->template multiply<Text, Promotion::by_row>(ring, sums, step, end, work.steps);
      } else if (params_.promotion == Promotion::at_end) {
        this->template multiply<Text, Promotion::at_end>(ring, sums, step, end, work.steps);
      } else {
        this->template multiply<Text, Promotion::by_element>(ring, sums, step, end, work.steps);
      }
    });
  }

 private:
  const Params& params_;
};

}  // namespace plumb::detail
