// A warp's slice of one tile of FP4 weights by one band.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/stream/activations.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail::stream {

PLUMB_DEVICE int log_block_k(const Shape& shape) { return shape.format == Format::nvfp4 ? 4 : 5; }

/// How far into a word the scales of this lane's rows start.
PLUMB_DEVICE int scale_skew(const ScaleRows& scales) {
  return ptx::lane_index() / 4 * static_cast<int>(scales.row_stride & 3) & 3;
}

/// A lane copies one word of two rows.
class Fp4Scales {
 public:
  PLUMB_DEVICE Fp4Scales(const Params& params, const GridToken& waited, Seat seat)
      : operands_(params.operands.open(waited)), shape_(params.shape) {
    const int scales = min(shape_.k - seat.first_k.value(), kSliceK) >> log_block_k(shape_);
    bytes_ = scales > 0 ? max(0, min(4, scale_skew(operands_.scales) + scales - ptx::lane_index() % 4 * 4)) : 0;
  }

  PLUMB_DEVICE static void prefetch_row(const Params& params, int row, int k) {
    prefetch(params.operands.early().get<&Operands::scales>().at(0, row, k >> log_block_k(params.shape)));
  }

  PLUMB_DEVICE void aim(int group, int row, int first_k) {
    const int lane = ptx::lane_index();
    word_ = operands_.scales.word_of(group, row + lane / 4) +
            ((first_k >> (log_block_k(shape_) + 2)) + lane % 4) * Constant<4>{};
  }

  PLUMB_DEVICE void copy(SlotPtr slot) const {
#pragma unroll
    for (int row = 0; row < kTileRows; row += 8)
      load_async<4>(slot + scale_offset(row, ptx::lane_index() * Constant<4>{}),
                    word_ + row / 8 * operands_.lower_scales, bytes_);
  }

  PLUMB_DEVICE void advance() { word_ = word_ + operands_.scales_per_round; }

 private:
  const Operands& operands_;
  const Shape& shape_;
  int bytes_;
  Ptr<Byte, Space::global, 4> word_;
};

class Fp4Math : public Activations<16> {
 public:
  using ScaleLoader = Fp4Scales;
  static constexpr Format kSlotFormat = Format::nvfp4;

  PLUMB_DEVICE static void prepare(const Params& /*params*/, SlotPtr /*slot*/) {}

  /// Calls `body.operator()<halves of a band>(multiply)`, where `multiply(slot, sums)` has the run-time form built in.
  /// `Aligned` if the rows of scales are WholeWords.
  template <bool Aligned = false, class Body>
  PLUMB_DEVICE void with_form(const Params& params, const GridToken& waited, Seat /*seat*/, bool wide,
                              Body body) const {
    const Operands& operands = params.operands.open(waited);
    with_fp4_form(operands.type, params.shape.format, [&]<DType Type, Format Blocks>() PLUMB_INLINE_LAMBDA {
      with_halves(wide, [&]<int Halves>() PLUMB_INLINE_LAMBDA {
        body.template operator()<Halves>([&](SlotPtr slot, float (&sums)[2][4]) PLUMB_INLINE_LAMBDA {
          multiply<Type, Blocks, Halves, Aligned>(operands, slot, sums);
        });
      });
    });
  }

 private:
  template <DType Type, Format Scales, int Halves, bool Aligned>
  PLUMB_DEVICE void multiply(const Operands& operands, SlotPtr slot, float (&sums)[2][4]) const {
    using Decoder = Fp4Decoder<Type, Scales>;
    const int skew = Scales == Format::mxfp4 && !Aligned ? scale_skew(operands.scales) : 0;
    const auto row_scales = slot + scale_offset(ptx::lane_index() / 4, skew);
    const auto first_scale = row_scales + ptx::lane_index() % 4 * 16 / block_k(Scales);
    if constexpr (Type == DType::bf16 && Scales == Format::mxfp4) {
      if (__builtin_expect(multiply_raised<Halves>(slot, first_scale, sums), 1)) return;
    }
    bool has_outlier = false;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Codes codes = read_codes(slot, ptx::lane_index(), run);
      const auto scale = first_scale + run * 64 / block_k(Scales);
      const std::uint32_t scales = Decoder::scale_pair(load<1>(scale).word(0), load<1>(scale + 8 * 16).word(0));
      has_outlier |= Decoder::kHasOutliers && Outlier::is_in(scales);
      multiply_run<Type, Scales, Halves>(run, codes, scales, sums);
    }
    if constexpr (Decoder::kHasOutliers) {
      if (__any_sync(~0U, has_outlier)) add_outliers<Halves>(slot, row_scales, sums);
    }
  }

  static constexpr int kRuns = kSliceK / 64;

  /// MXFP4 in BF16, with one product for a pair where scaled() has two. False, with nothing added, if a scale is large.
  template <int Halves>
  PLUMB_DEVICE bool multiply_raised(SlotPtr slot, Ptr<Byte, Space::shared> first_scale, float (&sums)[2][4]) const {
    constexpr std::uint32_t kOnes = 0x00010001, kLargest = 128 * kOnes;  // A byte in each half.
    std::uint32_t bytes[kRuns], largest = kLargest;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      bytes[run] = load<1>(first_scale + 2 * run).word(0) + 65536 * load<1>(first_scale + 2 * run + 8 * 16).word(0);
      largest = __vmaxu2(largest, bytes[run]);
    }
    if (__any_sync(~0U, largest != kLargest)) return false;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      multiply_run<DType::bf16, Format::mxfp4, Halves, true>(run, read_codes(slot, ptx::lane_index(), run),
                                                             (bytes[run] + 126 * kOnes) << 7, sums);
    }
    return true;
  }

  /// A lane's 16 values of a run, for its two rows.
  struct Codes {
    Fragment<Byte, 8> rows[2];
  };

  PLUMB_DEVICE static Codes read_codes(SlotPtr slot, int lane, int run) {
    // Slots start on multiples of 128, so the swizzle can be applied to the address.
    const auto at = (slot + code_offset(lane / 4, lane % 4 * Constant<8>{})) ^ run * Constant<32>{};
    return {{load<8>(at), load<8>(at + code_offset(8, Constant<0>{}))}};
  }

  template <DType Type, Format Scales, int Halves, bool Raised = false>
  PLUMB_DEVICE void multiply_run(int run, const Codes& codes, std::uint32_t scales, float (&sums)[2][4]) const {
    using Decoder = Fp4Decoder<Type, Scales>;
    constexpr auto kInput = Type == DType::bf16 ? ptx::MmaInput::bf16 : ptx::MmaInput::f16;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int word = step / 2;
      const int pair = step % 2 * 2;
      std::uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const std::uint32_t tiny = Decoder::tiny_far_pair(codes.rows[i % 2].words[word], pair + i / 2);
        const std::uint32_t scale = ptx::both_halves(scales, i % 2 != 0);
        a[i] = Raised ? Decoder::multiply(tiny, scale) : Decoder::scaled(tiny, scale);
      }
#pragma unroll
      for (int half = 0; half < Halves; ++half) {
        const Fragment<Half, 8>& b = runs_[half][2 * run + word];
        ptx::mma<kInput>(sums[half], a, {b.words[pair], b.words[pair + 1]});
      }
    }
  }

  /// Each MMA mixes two blocks, so it is run for each in turn.
  template <int Halves>
  PLUMB_DEVICE void add_outliers(SlotPtr slot, Ptr<Byte, Space::shared> row_scales, float (&sums)[2][4]) const {
    const int lane = ptx::opaque(ptx::lane_index());  // Or its addresses take registers all along.
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll 1
      for (int block = 0; block < 2; ++block) {
        const auto scale = row_scales + 2 * run + block;
        const float factors[] = {Outlier::factor(load<1>(scale).word(0)),
                                 Outlier::factor(load<1>(scale + 8 * 16).word(0))};
        if (__all_sync(~0U, factors[0] == 0 && factors[1] == 0)) continue;
        float block_sums[2][4] = {};
        multiply_run<DType::f16, Format::mxfp4, Halves>(run, read_codes(slot, lane, run),
                                                        lane % 4 / 2 == block ? Outlier::kFp16Ones : 0, block_sums);
#pragma unroll
        for (int half = 0; half < Halves; ++half) Outlier::add(sums[half], block_sums[half], factors);
      }
    }
  }
};

}  // namespace plumb::detail::stream
