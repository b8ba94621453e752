// 4-bit weights as E4M3. Four codes are the picks of a byte permutation, which looks them up in a table. A row's 128
// values of a strip are then exactly those results times one factor, or else the row is an outlier in that strip.
//
// The four lanes that share a row each prepare one strip of a span, as a RowStrip, and pass it round when its turn
// comes.
#pragma once

#include <cstdint>

#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/int4_decode.cuh"
#include "plumb/ptx/permute.cuh"
#include "plumb/ptx/quantize.cuh"
#include "plumb/tile/access.cuh"
#include "steps/kernels.hpp"
#include "steps/word_rows.hpp"

namespace plumb::detail {

inline constexpr int kW4a8SpanStrips = kW4a8SpanK / kFp8Block;

/// The sums do not have FP8's scale yet, so weights with scales from here on could overflow them. They are outliers.
inline constexpr float kHugeScale = 0x1p64F;

PLUMB_DEVICE bool is_huge(float scale) { return !(fabsf(scale) < kHugeScale); }

PLUMB_DEVICE std::uint32_t from_lane_of_row(std::uint32_t value, int lane) { return __shfl_sync(~0U, value, lane, 4); }

/// Where a row's words of a span lie, and how many bytes into them its own start.
struct SpanWords {
  Ptr<Byte, Space::shared, 4> scales, zero_points;
  int scale_skew, zero_skew;
};

/// Each block's exponent goes into its table, relative to the largest of the strip.
class Mxfp4ToFp8 {
  /// The largest block is raised by 2^6, as far as E4M3 allows. Its normal numbers reach this many exponents lower.
  static constexpr int kReach = 11;

 public:
  static constexpr bool kInt4 = false;

  struct RowStrip {
    std::uint32_t scales;
    std::uint32_t drops;  ///< A byte for each block: how far its exponent is below the largest, up to the reach.
    float factor;
    bool suspect;  ///< It may be an outlier.

    [[nodiscard]] PLUMB_DEVICE RowStrip of_lane(int lane) const {
      return {from_lane_of_row(scales, lane), from_lane_of_row(drops, lane),
              __uint_as_float(from_lane_of_row(__float_as_uint(factor), lane))};
    }
  };

  struct Tables {
    std::uint32_t drops;
    float factor;
  };

  template <class Weights>
  PLUMB_DEVICE static RowStrip prepare(const Weights& /*weights*/, SpanWords row, int strip) {
    const auto words = row.scales.as<std::uint32_t>() + strip;
    const std::uint32_t scales = __funnelshift_r(load(words), load(words + 1), 8 * row.scale_skew);
    const std::uint32_t even = scales & 0x00FF00FF, odd = __byte_perm(scales, 0, 0x4341);
    const std::uint32_t larger = __vmaxu2(even, odd), largest = __vmaxu2(larger, __byte_perm(larger, 0, 0x1032));
    const auto within_reach = [&](std::uint32_t pair) { return __vminu2(largest - pair, kReach * 0x00010001); };
    const std::uint32_t drops = within_reach(even) + 256 * within_reach(odd);
    const float scale = __uint_as_float(max(largest << 23, 1U << 22));
    return {scales, drops, scale * 0x1p-6F, drops + scales != 257 * largest || is_huge(scale)};
  }

  PLUMB_DEVICE static Tables tables_of(RowStrip row) { return {row.drops, row.factor}; }

  /// The table makes every value negative, and a second look-up takes the sign off those whose code has none.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t decode(Tables tables, std::uint32_t codes, int block) const {
    const std::uint32_t drop = byte_of(tables.drops, block);
    const std::uint32_t negated =
        ptx::permute(0xECE8E080 - drop * 0x08080800, 0xFCF8F4F0 - drop * 0x08080808, codes & 0x7777);
    return negated - 2 * ptx::permute(half_signs_, half_signs_, codes);
  }

  // ---- For outliers

  /// Padding and blocks of zeros have the least scale, and are common. Any table will do for them.
  PLUMB_DEVICE static bool is_outlier(RowStrip row, int block, bool all_zeros) {
    return is_huge(scale_of(row, block)) ||
           (byte_of(row.scales, block) < largest_of(row.scales) - kReach && !all_zeros);
  }

  PLUMB_DEVICE static float scale_of(RowStrip row, int block) {
    return convert::decode_e8m0(byte_of(row.scales, block));
  }

  /// The two codes of a byte, without their scale.
  PLUMB_DEVICE static std::uint32_t as_f16(RowStrip /*row*/, std::uint32_t byte) {
    return Fp4Decoder<DType::f16, Format::mxfp4>::decode(byte, Outlier::kFp16Ones);
  }

 private:
  PLUMB_DEVICE static int byte_of(std::uint32_t word, int byte) {
    return static_cast<int>(__byte_perm(word, 0, 0x4440 + byte));
  }
  PLUMB_DEVICE static int largest_of(std::uint32_t word) {
    return max(max(byte_of(word, 0), byte_of(word, 1)), max(byte_of(word, 2), byte_of(word, 3)));
  }

  /// The quotient is 0. It hides the constant from ptxas, which would move it to a register anew for each use.
  std::uint32_t half_signs_ = 0x40404040 + ptx::opaque(threadIdx.x) / 512;
};

/// Codes below 8 have one table and the others a second. A look-up in the wrong one gives 0, provided that no entry has
/// its top bit. One table has only positive values, if all are negated where the zero point is above 8. The other's are
/// at most 8 in size, so their last bit is 0, and it holds their bytes halved.
class Int4ToFp8 {
  static constexpr int kLargestZeroPoint = 16;  // E4M3 holds every whole number up to this.

 public:
  static constexpr bool kInt4 = true;

  struct RowStrip {
    std::uint32_t bits;  ///< The scale in FP32, with the zero point in its last byte, which 16-bit types leave free.
    bool suspect;

    [[nodiscard]] PLUMB_DEVICE RowStrip of_lane(int lane) const { return {from_lane_of_row(bits, lane)}; }
    [[nodiscard]] PLUMB_DEVICE int zero_point() const { return static_cast<int>(bits & 0xFF); }
    [[nodiscard]] PLUMB_DEVICE float scale() const { return __uint_as_float(bits & ~0xFFU); }
  };

  struct Tables {
    std::uint32_t words[4];
    std::uint32_t lower_times, upper_times;
    float factor;
  };

  /// Lane z keeps the tables of zero point z. Those past the largest keep zeros.
  PLUMB_DEVICE Int4ToFp8() {
    const int zero_point = ptx::lane_index();
    const bool negates = zero_point > 8;
    const auto value = [&](int code) { return static_cast<float>(negates ? zero_point - code : code - zero_point); };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t bytes = ptx::pack_e4m3(value(4 * i), value(4 * i + 1), value(4 * i + 2), value(4 * i + 3));
      words_[i] = zero_point > kLargestZeroPoint ? 0 : bytes >> (negates == (i >= 2) ? 1 : 0);
    }
  }

  template <class Weights>
  PLUMB_DEVICE static RowStrip prepare(const Weights& weights, SpanWords row, int strip) {
    const int group = strip * kFp8Block >> weights.group_shift;
    const float scale = widen_scale(weights.scale_type, load(row.scales.as<Half>() + (row.scale_skew / 2 + group)));
    const std::uint32_t zero_point = load(row.zero_points + (row.zero_skew + group));
    return {(__float_as_uint(scale) & ~0xFFU) | zero_point, zero_point > kLargestZeroPoint || is_huge(scale)};
  }

  [[nodiscard]] PLUMB_DEVICE Tables tables_of(RowStrip row) const {
    const bool negates = row.zero_point() > 8;
    Tables tables{.lower_times = negates ? 1U : 2U,
                  .upper_times = negates ? 2U : 1U,
                  .factor = negates ? -row.scale() : row.scale()};
#pragma unroll
    for (int i = 0; i < 4; ++i) tables.words[i] = __shfl_sync(~0U, words_[i], row.zero_point());
    return tables;
  }

  PLUMB_DEVICE static std::uint32_t decode(const Tables& tables, std::uint32_t codes, int /*block*/) {
    return ptx::permute(tables.words[0], tables.words[1], codes) * tables.lower_times +
           ptx::permute(tables.words[2], tables.words[3], codes ^ 0x8888) * tables.upper_times;
  }

  // ---- For outliers, as above

  PLUMB_DEVICE static bool is_outlier(RowStrip row, int /*block*/, bool /*all_zeros*/) {
    return row.zero_point() > kLargestZeroPoint || is_huge(row.scale());
  }

  PLUMB_DEVICE static float scale_of(RowStrip row, int /*block*/) { return row.scale(); }

  PLUMB_DEVICE static std::uint32_t as_f16(RowStrip row, std::uint32_t byte) {
    return Int4Decoder<DType::f16>::near_pair(byte, 0, Int4Decoder<DType::f16>::offset(row.zero_point()));
  }

 private:
  std::uint32_t words_[4] = {};
};

}  // namespace plumb::detail
