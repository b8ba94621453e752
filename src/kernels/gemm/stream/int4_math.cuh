// A warp's slice of one tile of INT4 weights by one band. The tensor cores take whole numbers, and each group's sums
// are scaled in FP32. That takes fewer instructions than scaling the weights, and is exact for every scale.
#pragma once

#include "kernels/gemm/int4_decode.cuh"
#include "kernels/gemm/stream/activations.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail::stream {

/// How far into a word the slice of this lane's rows starts, which is `byte` bytes along them.
PLUMB_DEVICE int skew_of(const WordRows& rows, int byte) {
  const int lane = ptx::opaque(ptx::lane_index());  // Or the result takes a register all along.
  return (rows.skew + lane / 4 * static_cast<int>(rows.row_stride & 3) + byte) & 3;
}

/// A lane copies one word of the scales of two rows, and one word of the zero points of one of them.
class Int4Scales {
 public:
  PLUMB_DEVICE Int4Scales(const Params& params, const GridToken& waited, Seat seat)
      : operands_(params.operands.open(waited)), from_(params.int4.open(waited)), shape_(params.shape) {
    const int lane = ptx::lane_index();
    const int first = seat.first_k.value() >> shape_.group_shift;
    const int groups = ((min(shape_.k - seat.first_k.value(), kSliceK) - 1) >> shape_.group_shift) + 1;
    const int scale_bytes =
        groups > 0 ? max(0, min(4, skew_of(from_.scales, 2 * first) + 2 * groups - lane % 4 * 4)) : 0;
    const int zero_bytes = groups > 0 ? max(0, min(4, skew_of(from_.zero_points, first) + groups - lane % 2 * 4)) : 0;
    bytes_ = ptx::opaque(scale_bytes | zero_bytes << 3);
  }

  PLUMB_DEVICE static void prefetch_row(const Params& params, int row, int k) {
    const int group = k >> params.shape.group_shift;
    prefetch(params.int4.early().get<&GroupScales::scales>().get<&WordRows::word_of>(0, row, 2 * group));
    if (params.shape.has_zero_points)
      prefetch(params.int4.early().get<&GroupScales::zero_points>().get<&WordRows::word_of>(0, row, group));
  }

  PLUMB_DEVICE void aim(int matrix, int row, int first_k) {
    const int lane = ptx::opaque(ptx::lane_index()) & 31;  // Or its offsets take registers all along.
    const int group = first_k >> shape_.group_shift;
    scales_ = from_.scales.word_of(matrix, row + lane / 4, 2 * group + lane % 4 * 4);
    zero_points_ =
        from_.zero_points.word_of(matrix, row + lane / 4, group + lane % 2 * 4) + lane / 2 % 2 * from_.lower_zeros;
  }

  PLUMB_DEVICE void copy(SlotPtr slot) const {
    const int lane = ptx::lane_index();
#pragma unroll
    for (int row = 0; row < kTileRows; row += 8)
      load_async<4>(slot + scale_offset(row, lane * Constant<4>{}), scales_ + row / 8 * operands_.lower_scales,
                    bytes_ & 7);
    if (shape_.has_zero_points)
      load_async<4>(slot + zero_point_offset(0, lane * Constant<4>{}), zero_points_, bytes_ >> 3);
  }

  PLUMB_DEVICE void advance() {
    scales_ = scales_ + operands_.scales_per_round;
    zero_points_ = zero_points_ + from_.zeros_per_round;
  }

 private:
  const Operands& operands_;
  const GroupScales& from_;
  const Shape& shape_;
  int bytes_;  ///< Of its two kinds of word, in one register.
  Ptr<Byte, Space::global, 4> scales_, zero_points_;
};

class Int4Math : public Activations<8> {
 public:
  using ScaleLoader = Int4Scales;
  static constexpr Format kSlotFormat = Format::int4;

  /// Zero points that the weights lack are written once, before the slot's first round.
  PLUMB_DEVICE static void prepare(const Params& params, SlotPtr slot) {
    if (!params.shape.has_zero_points)
      store((slot + zero_point_offset(0, ptx::lane_index() * Constant<4>{})).as<std::uint32_t>(),
            kFourDefaultZeroPoints);
  }

  /// As in Fp4Math.
  template <bool Aligned = false, class Body>
  PLUMB_DEVICE void with_form(const Params& params, const GridToken& waited, Seat seat, bool wide, Body body) const {
    const GroupScales& stored = params.int4.open(waited);
    const int shift = params.shape.group_shift;
    const int first = seat.first_k.value() >> shift;
    const Groups groups{Aligned ? 0 : skew_of(stored.scales, 2 * first) / 2,
                        Aligned ? first & 3 : skew_of(stored.zero_points, first), shift, stored.type};
    const auto run = [&]<DType Type, int SpanK, int Halves, bool Plain = false>() PLUMB_INLINE_LAMBDA {
      body.template operator()<Halves>([&](SlotPtr slot, float (&sums)[2][4]) PLUMB_INLINE_LAMBDA {
        multiply<Type, SpanK, Halves, Aligned, Plain>(groups, slot, sums);
      });
    };
    const auto with_span = [&]<DType Type, int Halves>() PLUMB_INLINE_LAMBDA {
      if (shift == 5) return run.template operator()<Type, 32, Halves>();
      if (shift == 6) return run.template operator()<Type, 64, Halves>();
      if constexpr (Aligned) {
        if (!params.shape.has_zero_points && stored.type == Type)
          return run.template operator()<Type, kLongestSpan, Halves, true>();
      }
      run.template operator()<Type, kLongestSpan, Halves>();
    };
    const auto with_type = [&]<DType Type>() PLUMB_INLINE_LAMBDA {
      with_halves(wide, [&]<int Halves>() PLUMB_INLINE_LAMBDA { with_span.template operator()<Type, Halves>(); });
    };
    params.operands.open(waited).type == DType::bf16 ? with_type.template operator()<DType::bf16>()
                                                     : with_type.template operator()<DType::f16>();
  }

 private:
  static constexpr int kLongestSpan = kInt4Groups.back();

  struct Groups {
    int scale_skew, zero_skew;  ///< In elements.
    int shift;
    DType scale_type;
  };

  /// `SpanK` is a group, or a part of a whole row. `Plain` weights have no zero points, and scales of `Type`.
  template <DType Type, int SpanK, int Halves, bool Aligned, bool Plain>
  PLUMB_DEVICE void multiply(const Groups& groups, SlotPtr slot, float (&sums)[2][4]) const {
    using Decoder = Int4Decoder<Type>;
    constexpr bool kSkewed = SpanK > 32;  // The shortest groups fill their room, so they have to start a word.
    const int lane = ptx::lane_index();
    const auto scales = (slot + scale_offset(lane / 4, Constant<0>{})).as<Half>() + (kSkewed ? groups.scale_skew : 0);
    const auto zero_points = slot + zero_point_offset(lane / 4, kSkewed ? groups.zero_skew : 0);
    // Slots start on multiples of 128, so the swizzle can be applied to the address.
    const auto codes = slot + code_offset(lane % 16, lane / 16 * Constant<16>{});
    Fragment<Half, 8> two_chunks;
#pragma unroll
    for (int span = 0; span < kSliceK / SpanK; ++span) {
      const int group = Aligned || SpanK < kLongestSpan ? span : span * SpanK >> groups.shift;
      const auto offset_of = [&](int index) {
        return Decoder::offset(Plain ? kDefaultZeroPoint : load(zero_points + index));
      };
      const std::uint32_t offsets[] = {offset_of(group), offset_of(group + kZeroPointBytes)};
      float span_sums[2][4] = {};
#pragma unroll
      for (int in_span = 0; in_span < SpanK / 32; ++in_span) {
        const int chunk = span * SpanK / 32 + in_span;
        if (chunk % 2 == 0) two_chunks = load_matrices<8>((codes ^ chunk / 2 * Constant<32>{}).template as<Half>());
        multiply_chunk<Type, Halves>(chunk, two_chunks.template run<4>(chunk % 2), offsets, span_sums);
      }
      const DType scale_type = Plain ? Type : groups.scale_type;
      const float factors[] = {widen_scale(scale_type, load(scales + group)),
                               widen_scale(scale_type, load(scales + (group + 4 * kScaleBytes)))};
#pragma unroll
      for (int i = 0; i < 4 * Halves; ++i)
        sums[i / 4][i % 4] = __fmaf_rn(span_sums[i / 4][i % 4], factors[i / 2 % 2], sums[i / 4][i % 4]);
    }
  }

  template <DType Type, int Halves>
  PLUMB_DEVICE void multiply_chunk(int chunk, const Fragment<Half, 4>& words, const std::uint32_t (&offsets)[2],
                                   float (&sums)[2][4]) const {
    constexpr auto kInput = Type == DType::bf16 ? ptx::MmaInput::bf16 : ptx::MmaInput::f16;
#pragma unroll
    for (int pair = 0; pair < 4; pair += 2) {
      std::uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i] = Int4Decoder<Type>::far_pair(words.words[i % 2], pair + i / 2, offsets[i % 2]);
#pragma unroll
      for (int half = 0; half < Halves; ++half)
        ptx::mma<kInput>(sums[half], a, {runs_[half][chunk].words[pair], runs_[half][chunk].words[pair + 1]});
    }
  }
};

}  // namespace plumb::detail::stream
