// The math step for INT4 weights as they are stored. Each weight is rounded once, to the activations' type.
#pragma once

#include "kernels/gemm/int4_decode.cuh"
#include "kernels/gemm/sm90/decoding_step.cuh"
#include "kernels/gemm/sm90/word_stages.cuh"

namespace plumb::detail {

/// How scales meet the activations' type.
enum class Int4Form : std::uint8_t {
  bf16,
  bf16_in_pieces,  // An FP16 scale is the sum of two BF16 pieces.
  f16,             // A group that FP16 cannot hold is an outlier, as in MXFP4.
};

/// 0 if FP16 holds the scale itself, and its product with any code less any zero point.
PLUMB_DEVICE float outlier_factor(DType type, std::uint32_t bits) {
  const float scale = widen_scale(type, bits);
  return fabsf(scale) > 256 || fabsf(scale) < (type == DType::f16 ? 0 : 0x1p-17F) ? scale : 0;
}

/// What decodes one group of a thread's two rows.
template <Int4Form Form>
struct GroupDecoder {
  static constexpr DType kType = Form == Int4Form::f16 ? DType::f16 : DType::bf16;

  std::uint32_t scales = 0, low_pieces = 0;  ///< A row in each half.
  std::uint32_t offsets[2] = {};             ///< In BF16 the first serves both rows, likewise.
  bool has_outlier = false;

  GroupDecoder() = default;

  PLUMB_DEVICE GroupDecoder(DType type, const std::uint32_t (&bits)[2], const std::uint32_t (&zero_points)[2])
      : offsets{Int4Decoder<kType>::offset(zero_points[0]), Int4Decoder<kType>::offset(zero_points[1])} {
    if constexpr (Form == Int4Form::f16) {
      const bool outliers[] = {outlier_factor(type, bits[0]) != 0, outlier_factor(type, bits[1]) != 0};
      scales =
          ptx::pack_f16(outliers[0] ? 0 : widen_scale(type, bits[0]), outliers[1] ? 0 : widen_scale(type, bits[1]));
      has_outlier = outliers[0] || outliers[1];
      return;
    }
    offsets[0] = __byte_perm(offsets[0], offsets[1], 0x7632);
    if constexpr (Form == Int4Form::bf16) {
      scales = __byte_perm(bits[0], bits[1], 0x5410);
    } else {
      const float whole[] = {ptx::unpack_f16(bits[0]), ptx::unpack_f16(bits[1])};
      scales = ptx::pack_bf16(whole[0], whole[1]);
      low_pieces = ptx::pack_bf16(whole[0] - ptx::unpack_bf16(scales), whole[1] - ptx::unpack_bf16(scales >> 16));
    }
  }

  /// That of one of the four lanes that share these rows.
  [[nodiscard]] PLUMB_DEVICE GroupDecoder of_lane(int lane) const {
    GroupDecoder other;
    other.scales = __shfl_sync(~0U, scales, lane, 4);
    other.offsets[0] = __shfl_sync(~0U, offsets[0], lane, 4);
    if constexpr (Form == Int4Form::f16) other.offsets[1] = __shfl_sync(~0U, offsets[1], lane, 4);
    if constexpr (Form == Int4Form::bf16_in_pieces) other.low_pieces = __shfl_sync(~0U, low_pieces, lane, 4);
    return other;
  }

  template <bool Far>
  [[nodiscard]] PLUMB_DEVICE std::uint32_t decode(std::uint32_t word, int pair, int half) const {
    const auto of_row = [&](std::uint32_t both) { return ptx::both_halves(both, half != 0); };
    const std::uint32_t offset = Form == Int4Form::f16 ? offsets[half] : of_row(offsets[0]);
    const std::uint32_t steps =
        Far ? Int4Decoder<kType>::far_pair(word, pair, offset) : Int4Decoder<kType>::near_pair(word, pair, offset);
    if (Form == Int4Form::f16) return ptx::multiply_f16x2(steps, of_row(scales));
    if (Form == Int4Form::bf16) return ptx::multiply_bf16x2(steps, of_row(scales));
    return ptx::fma_bf16x2(steps, of_row(scales), ptx::multiply_bf16x2(steps, of_row(low_pieces)));
  }
};

template <HopperConfig Config, int StepK>
class Int4Multiplier {
  template <bool Permuted>
  using Steps = DecodingSteps<Config, StepK, Permuted>;
  using CodeTile = Steps<false>::CodeTile;
  using TileB = Steps<false>::TileB;
  /// A step is cut into spans, none of which crosses a group.
  static constexpr int kSpanK = std::max(kInt4Groups.front(), StepK / kMostGroupsInStep);
  static constexpr int kSpans = StepK / kSpanK;

 public:
  static constexpr HopperConfig kConfig = Config;
  static constexpr bool kInt4 = true;
  using Stages = WordStages<Config, StepK>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE Int4Multiplier(const WordWeights<StepK>& weights, const GridToken& waited, Stages stages, int warp)
      : weights_(weights), waited_(waited), stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

  PLUMB_DEVICE static void finish(Ring<Config.stages>& /*ring*/, Sums& sums, const WorkItem& /*work*/) {
    wgmma_finish(sums);
  }

 protected:
  /// Rows that are a multiple of 4 apart start equally far into a word.
  PLUMB_DEVICE void start(Sums& sums, WeightsOrigin origin, const Scaling& /*a*/, const Scaling& /*b*/,
                          const WorkItem& /*work*/) {
    const int row = origin.row + ptx::lane_index() / 4;
    scale_skew_ = static_cast<int>(weights_.scales.open(waited_).offset(origin.batch, row)) >> 1;
    zero_skew_ = static_cast<int>(weights_.zero_points.open(waited_).offset(origin.batch, row));
    sums = {};
  }

  /// Steps `step` to `end - 1`, counted from the start of K.
  template <bool Permuted, class Width>
  PLUMB_DEVICE void multiply_as(DType type, Ring<Config.stages>& ring, Sums& sums, int step, int end,
                                Width width) const {
    const auto run = [&]<Int4Form Form>() PLUMB_INLINE_LAMBDA {
      constexpr bool kUsual = Form == Int4Form::bf16 && kUsualDecoding<Config, DType::bf16, Permuted>;
      width.template apply<kUsual>(
          sums, [&](auto& part) PLUMB_INLINE_LAMBDA { multiply<Form, Permuted>(ring, part, step, end); });
    };
    if (type == DType::f16) return run.template operator()<Int4Form::f16>();
    if (weights_.scale_type == DType::f16) return run.template operator()<Int4Form::bf16_in_pieces>();
    run.template operator()<Int4Form::bf16>();
  }

 private:
  /// For DecodingSteps.
  template <Int4Form Form, bool Permuted>
  struct StepScales {
    GroupDecoder<Form> spans[kSpans];
    bool outlier;

    [[nodiscard]] PLUMB_DEVICE std::uint32_t decode(std::uint32_t word, int pair, int half, int k) const {
      return spans[k / kSpanK].template decode<Permuted>(word, pair, half);
    }
    PLUMB_DEVICE static void amend(auto /*for_each*/) {}
    [[nodiscard]] PLUMB_DEVICE bool has_outliers() const { return Form == Int4Form::f16 && __any_sync(~0U, outlier); }
  };

  template <Int4Form Form, bool Permuted, int Count>
  PLUMB_DEVICE void multiply(Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step, int end) const {
    const int lane = ptx::lane_index();
    const int row = 16 * warp_ + lane / 4;
    // The four lanes of a row need the same scales, so each converts those of one span.
    const Places places = places_of(row, lane % kSpans);
    const auto open = [&](int stage, int now) PLUMB_INLINE_LAMBDA {
      const Stored stored = read_span(places, stage, now);
      const GroupDecoder<Form> mine(weights_.scale_type, stored.scales, stored.zero_points);
      StepScales<Form, Permuted> scales{.outlier = mine.has_outlier};
#pragma unroll
      for (int span = 0; span < kSpans; ++span) scales.spans[span] = Permuted ? mine : mine.of_lane(span);
      return scales;
    };
    Steps<Permuted>::template multiply<GroupDecoder<Form>::kType>(
        ring, stages_, sums, row, step, end, open,
        [&](int stage, int now) PLUMB_INLINE_LAMBDA { add_outliers<Permuted>(sums, stage, now); });
  }

  /// For a thread's two rows.
  struct Stored {
    std::uint32_t scales[2], zero_points[2];
  };

  /// Where the scale and the zero point of one row's span lie in stage 0, if its words start without a skew.
  struct Places {
    Ptr<Half, Space::shared> scale;
    Ptr<Byte, Space::shared> zero_point;
  };

  [[nodiscard]] PLUMB_DEVICE Places places_of(int row, int span) const {
    const int ahead = span * kSpanK >> weights_.group_shift;
    return {opaque(stages_.scales(0, row).template as<Half>() + ahead), opaque(stages_.zero_points(0, row) + ahead)};
  }

  [[nodiscard]] PLUMB_DEVICE Stored read_span(Places places, int stage, int step) const {
    const unsigned first = step * StepK >> weights_.group_shift;
    const auto scale = places.scale + (stage * Config.tile_m * Stages::kRowBytes / 2 + (scale_skew_ + first) % 2);
    const auto zero_point = places.zero_point + (stage * Config.tile_m * Stages::kRowBytes + (zero_skew_ + first) % 4);
    return {{load(scale), load(scale + 4 * Stages::kRowBytes)},
            {load(zero_point), load(zero_point + 8 * Stages::kRowBytes)}};
  }

  template <bool Permuted, int Count>
  PLUMB_DEVICE void add_outliers(Fragment<float, Count>& sums, int stage, int step) const {
    const CodeTile codes(stages_.a(stage).template as<Byte>());
    using Decoder = Int4Decoder<DType::f16>;
    const int thread = ptx::opaque(static_cast<int>(threadIdx.x));  // Or its addresses take registers all along.
    const int lane = thread & 31;
    const int row = (thread >> 5) * 16 + lane / 4;
#pragma unroll 1
    for (int slice = 0; slice < StepK / 16; ++slice) {
      const Stored stored = read_span(places_of(row, slice / (kSpanK / 16)), stage, step);
      float factors[2];
      std::uint32_t a[4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        factors[half] = outlier_factor(weights_.scale_type, stored.scales[half]);
        const auto words = load<8>(codes.at(row + 8 * half, slice * Constant<8>{}));
#pragma unroll
        for (int i = 0; i < 2; ++i)
          a[half + 2 * i] = Decoder::near_pair(Steps<Permuted>::outliers_in(words.word(i), lane), 0,
                                               Decoder::offset(stored.zero_points[half]));
      }
      Steps<Permuted>::add_outliers(sums, a, factors, TileB(stages_.b(stage)), slice, lane);
    }
    ptx::fence_proxy_async();  // These reads fed no wgmma, and TMA writes the stage next.
  }

  const WordWeights<StepK>& weights_;
  const GridToken& waited_;
  Stages stages_;
  int warp_;
  unsigned scale_skew_ = 0, zero_skew_ = 0;  ///< Their last bits count the elements in a word before this row's first.
};

}  // namespace plumb::detail
