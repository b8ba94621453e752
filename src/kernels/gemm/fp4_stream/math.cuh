// A warp's slice of one tile by one band. mma.sync leaves the order of K free, so a word's codes i and i + 4, which
// are cheap to decode together, make a pair, and the activations are shuffled to match.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/fp4_stream/loader.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail::stream {

/// One pair of a word, times a scale from Fp4Decoder::scale_pair(). The values are those of Fp4Decoder::decode().
template <DType Type, Format Scales>
PLUMB_DEVICE std::uint32_t decode_pair(std::uint32_t word, int pair, std::uint32_t scale) {
  constexpr bool kBf16 = Type == DType::bf16;
  const auto multiply = [](std::uint32_t a, std::uint32_t b) {
    return kBf16 ? ptx::multiply_bf16x2(a, b) : ptx::multiply_f16x2(a, b);
  };
  // A code's sign and its magnitude move by different distances. Two pairs make that move together: those whose bits
  // then do not meet.
  constexpr int kGap = kBf16 ? 6 : 3;
  constexpr int kPartner = kBf16 ? 1 : 2;
  constexpr std::uint32_t kSigns = 0x80008000U, kMagnitudes = 0x70007000U >> kGap;
  const int upper = pair | kPartner;
  const int lead = 12 - 4 * upper;
  const std::uint32_t magnitudes = lead < kGap ? word >> (kGap - lead) : word << (lead - kGap);
  const std::uint32_t both = ptx::select_bits<(kSigns | kSigns >> 4 * kPartner)>(word << lead, magnitudes);
  const std::uint32_t tiny = both << 4 * (upper - pair) & (kSigns | kMagnitudes);
  constexpr std::uint32_t kUnit = kBf16 ? 0x7E807E80U : 0x74007400U;  // 2^126 and 2^14 undo `tiny`.
  return multiply(Scales == Format::mxfp4 ? multiply(tiny, kUnit) : tiny, scale);
}

/// Calls `body.operator()<Type, Scales, halves of a band>()` with the run-time values as constants.
template <class Body>
PLUMB_DEVICE void with_form(const Operands& operands, const Shape& shape, bool wide, Body body) {
  with_fp4_form(operands.type, shape.format, [&]<DType Type, Format Scales>() PLUMB_INLINE_LAMBDA {
    wide ? body.template operator()<Type, Scales, 2>() : body.template operator()<Type, Scales, 1>();
  });
}

class Activations {
 public:
  /// Rows past the band's and values past K are zeros.
  PLUMB_DEVICE void request(const AlignedRows<Half>& from, const Shape& shape, Seat seat, Band band) {
    const int lane = ptx::lane_index();
    const auto k = seat.first_k + lane % 4 * Constant<16>{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 8 * half + lane / 4;
      const int length = row < band.rows() && seat.way < shape.ways ? shape.k - k.value() : 0;
      const auto line = from.at(0, band.first_row() + row, k);
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        runs_[half][word] = {};
        if (word / 2 * 64 < length) runs_[half][word] = load<8>(line + (word / 2 * 8 + word % 2) * Constant<8>{});
      }
    }
  }

  PLUMB_DEVICE void pair_up() {
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) {
      Fragment<Half, 8>& run = runs_[i / kWords][i % kWords];
      run = {{__byte_perm(run.words[0], run.words[2], 0x5410), __byte_perm(run.words[0], run.words[2], 0x7632),
              __byte_perm(run.words[1], run.words[3], 0x5410), __byte_perm(run.words[1], run.words[3], 0x7632)}};
    }
  }

  template <DType Type, Format Scales, int Halves>
  PLUMB_DEVICE void multiply(const Operands& operands, SlotPtr slot, float (&sums)[2][4]) const {
    using Decoder = Fp4Decoder<Type, Scales>;
    const int skew = Scales == Format::mxfp4 ? scale_skew(operands.scales) : 0;
    const auto row_scales = slot + scale_offset(ptx::lane_index() / 4, skew);
    const auto first_scale = row_scales + ptx::lane_index() % 4 * 16 / block_k(Scales);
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

 private:
  static constexpr int kRuns = kSliceK / 64;
  static constexpr int kWords = kSliceK / 32;  ///< Of codes, in a lane's share of a row.

  /// A lane's 16 values of a run, for its two rows.
  struct Codes {
    Fragment<Byte, 8> rows[2];
  };

  PLUMB_DEVICE static Codes read_codes(SlotPtr slot, int lane, int run) {
    // Slots start on multiples of 128, so the swizzle can be applied to the address.
    const auto at = (slot + code_offset(lane / 4, lane % 4 * Constant<8>{})) ^ run * Constant<32>{};
    return {{load<8>(at), load<8>(at + code_offset(8, Constant<0>{}))}};
  }

  template <DType Type, Format Scales, int Halves>
  PLUMB_DEVICE void multiply_run(int run, const Codes& codes, std::uint32_t scales, float (&sums)[2][4]) const {
    constexpr auto kInput = Type == DType::bf16 ? ptx::MmaInput::bf16 : ptx::MmaInput::f16;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int word = step / 2;
      const int pair = step % 2 * 2;
      std::uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a[i] = decode_pair<Type, Scales>(codes.rows[i % 2].words[word], pair + i / 2,
                                         ptx::both_halves(scales, i % 2 != 0));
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

  Fragment<Half, 8> runs_[2][kWords];
};

}  // namespace plumb::detail::stream
