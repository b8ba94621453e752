// A warp's slice of one tile by one band. mma.sync leaves the order of K free, so a word's codes i and i + 4, which
// are cheap to decode together, make a pair, and the activations are shuffled to match.
#pragma once

#include "kernels/scaled/fp4_decode.cuh"
#include "kernels/stream/loader.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail::stream {

/// One pair of a word, times a scale from Fp4Decoder::scale_pair(). The values are those of Fp4Decoder::decode().
template <DType Type, Format Scales>
PLUMB_DEVICE std::uint32_t decode_pair(std::uint32_t word, int pair, std::uint32_t scale) {
  constexpr bool kBf16 = Type == DType::bf16;
  const auto multiply = [](std::uint32_t a, std::uint32_t b) {
    return kBf16 ? ptx::multiply_bf16x2(a, b) : ptx::multiply_f16x2(a, b);
  };
  const int low = pair % 2 * 4;
  const std::uint32_t codes = word >> pair / 2 * 8;
  const std::uint32_t tiny = kBf16 ? (codes & 0x000F000FU << low) * (0x1040U >> low) & 0x81C081C0U
                                   : (codes << (9 - low) & 0x0E000E00U) | (word << (12 - 4 * pair) & 0x80008000U);
  constexpr std::uint32_t kUnit = kBf16 ? 0x7E807E80U : 0x74007400U;  // 2^126 and 2^14 undo `tiny`.
  return multiply(Scales == Format::mxfp4 ? multiply(tiny, kUnit) : tiny, scale);
}

/// Calls `body.operator()<Type, Scales, halves of a band>()` with the run-time values as constants.
template <class Body>
PLUMB_DEVICE void with_form(const Operands& operands, const Shape& shape, bool wide, Body body) {
  with_fp4_form(operands.activations.type, shape.format, [&]<DType Type, Format Scales>() PLUMB_INLINE_LAMBDA {
    wide ? body.template operator()<Type, Scales, 2>() : body.template operator()<Type, Scales, 1>();
  });
}

class Activations {
 public:
  /// Rows past the band's and values past K are zeros.
  PLUMB_DEVICE void request(const Operand& from, const Shape& shape, Seat seat, Band band) {
    const int lane = ptx::lane_index();
    const int k = seat.first_k + lane % 4 * 16;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 8 * half + lane / 4;
      const int length = row < band.rows() && seat.way < shape.ways ? shape.k - k : 0;
      const std::uintptr_t line = from.address + 2 * ((band.first_row() + row) * from.row_stride + k);
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        runs_[half][word] = {};
        if (word / 2 * 64 < length) runs_[half][word] = ptx::ld_global<16>(line + (word / 2 * 128 + word % 2 * 16));
      }
    }
  }

  PLUMB_DEVICE void pair_up() {
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) {
      ptx::Words<16>& run = runs_[i / kWords][i % kWords];
      run = {{__byte_perm(run.at[0], run.at[2], 0x5410), __byte_perm(run.at[0], run.at[2], 0x7632),
              __byte_perm(run.at[1], run.at[3], 0x5410), __byte_perm(run.at[1], run.at[3], 0x7632)}};
    }
  }

  template <DType Type, Format Scales, int Halves>
  PLUMB_DEVICE void multiply(const Operands& operands, std::uint32_t slot, float (&sums)[2][4]) const {
    using Decoder = Fp4Decoder<Type, Scales>;
    const int skew = Scales == Format::mxfp4 ? scale_skew(operands.scales) : 0;
    const std::uint32_t row_scales = slot + scale_offset(ptx::lane_index() / 4, skew);
    const std::uint32_t first_scale = row_scales + ptx::lane_index() % 4 * 16 / block_k(Scales);
    bool has_outlier = false;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Codes codes = read_codes(slot, run);
      const std::uint32_t scale = first_scale + run * 64 / block_k(Scales);
      const std::uint32_t scales =
          Decoder::scale_pair(ptx::ld_shared<1>(scale).at[0], ptx::ld_shared<1>(scale + 8 * 16).at[0]);
      has_outlier |= Decoder::kHasOutliers && Outlier::is_in(scales);
      multiply_run<Type, Scales, Halves>(run, codes, scales, true, sums);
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
    ptx::Words<8> rows[2];
  };

  PLUMB_DEVICE static Codes read_codes(std::uint32_t slot, int run) {
    // Slots start on multiples of 128, so the swizzle can be applied to the address.
    const std::uint32_t at = (slot + code_offset(ptx::lane_index() / 4, ptx::lane_index() % 4 * 8)) ^ 32 * run;
    return {{ptx::ld_shared<8>(at), ptx::ld_shared<8>(at + code_offset(8, 0))}};
  }

  /// A lane that is not `included` gives zeros for its activations.
  template <DType Type, Format Scales, int Halves>
  PLUMB_DEVICE void multiply_run(int run, const Codes& codes, std::uint32_t scales, bool included,
                                 float (&sums)[2][4]) const {
    constexpr auto kInput = Type == DType::bf16 ? ptx::MmaInput::bf16 : ptx::MmaInput::f16;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int word = step / 2;
      const int pair = step % 2 * 2;
      std::uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a[i] = decode_pair<Type, Scales>(codes.rows[i % 2].at[word], pair + i / 2, ptx::both_halves(scales, i % 2 != 0));
#pragma unroll
      for (int half = 0; half < Halves; ++half) {
        const ptx::Words<16>& b = runs_[half][2 * run + word];
        ptx::mma<kInput>(sums[half], a, {included ? b.at[pair] : 0, included ? b.at[pair + 1] : 0});
      }
    }
  }

  /// Each MMA mixes two blocks, so it is run for each in turn.
  template <int Halves>
  PLUMB_DEVICE void add_outliers(std::uint32_t slot, std::uint32_t row_scales, float (&sums)[2][4]) const {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll 1
      for (int block = 0; block < 2; ++block) {
        const std::uint32_t scale = row_scales + 2 * run + block;
        const float factors[] = {Outlier::factor(ptx::ld_shared<1>(scale).at[0]),
                                 Outlier::factor(ptx::ld_shared<1>(scale + 8 * 16).at[0])};
        if (__all_sync(~0U, factors[0] == 0 && factors[1] == 0)) continue;
        float block_sums[2][4] = {};
        multiply_run<DType::f16, Format::mxfp4, Halves>(run, read_codes(slot, run), Outlier::kFp16Ones,
                                                        ptx::lane_index() % 4 / 2 == block, block_sums);
#pragma unroll
        for (int half = 0; half < Halves; ++half) Outlier::add(sums[half], block_sums[half], factors);
      }
    }
  }

  ptx::Words<16> runs_[2][kWords];
};

}  // namespace plumb::detail::stream
