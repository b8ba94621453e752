// The description of one test problem with quantised operands, dense or grouped.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "rig/grouped_case.hpp"

namespace plumb::rig {

enum class Globals { none, one, each };
enum class Zeros { none, nibbles, bytes };  // The range of INT4's zero points.

/// How one operand is quantised. The Case has the storage of its codes.
struct Coding {
  plumb_format format = PLUMB_UNQUANTIZED;
  plumb_dtype type = PLUMB_BF16;  // Of the codes, or of the plain values.
  plumb_dtype scale_type = PLUMB_NO_DTYPE;
  Storage scales{};
  bool tiled = false;
  int padding = kPoisonByte;  // What lies between the scales.
  Globals globals = Globals::none;
  int first_scale = 0, last_scale = -1;  // FP4: if this range is not empty, the rows take its scale codes in turn.
  int exponent = 0;                      // Plain values beside FP4 are multiplied by this power of two.
  // INT4's zero points lie as its scales do. Its range of scales counts exponents.
  int group = 0;  // 0 for whole rows.
  Zeros zeros = Zeros::none;
  // If this is set, scales use all their bits, and the weights are rounded to it. Otherwise BF16 holds every weight.
  plumb_dtype rounded_to = PLUMB_NO_DTYPE;
  bool short_scales = false;  // FP8: so few bits that BF16 holds every value.

  [[nodiscard]] bool is_plain() const { return format == PLUMB_UNQUANTIZED; }
  [[nodiscard]] bool is_fp4() const { return type == PLUMB_E2M1; }
  [[nodiscard]] bool is_int4() const { return type == PLUMB_U4; }
  [[nodiscard]] bool is_4_bit() const { return is_fp4() || is_int4(); }
  [[nodiscard]] bool is_block_scaled() const { return is_fp4() || format == PLUMB_MXFP8; }
  [[nodiscard]] bool is_fp8() const { return has_byte_codes() && !is_block_scaled(); }
  [[nodiscard]] bool has_byte_codes() const { return !is_plain() && !is_4_bit(); }
};

/// With the scales laid out as the fastest kernels read them.
Coding coded(plumb_format format);
inline Coding int4(int group, plumb_dtype scales = PLUMB_BF16, Zeros zeros = Zeros::none) {
  return {.format = PLUMB_INT4, .type = PLUMB_U4, .scale_type = scales, .group = group, .zeros = zeros};
}
inline Coding plain(plumb_dtype type) { return {.type = type}; }
std::string name_of(const Coding& coding);
inline void PrintTo(const Coding& coding, std::ostream* out) { *out << name_of(coding); }

struct Pair {
  Coding a, b;
};
std::string name_of(const Pair& pair);
inline void PrintTo(const Pair& pair, std::ostream* out) { *out << name_of(pair); }

/// The pairs that have a kernel or a way of staging to themselves.
std::vector<Pair> main_fp8_pairs();
std::vector<Pair> main_fp4_pairs();
std::vector<Pair> main_mxfp8_pairs();
std::vector<Pair> main_int4_pairs();
std::vector<Pair> main_w4a8_pairs();

inline constexpr int kDense = 0;  // In place of a plumb_grouping.

struct ScaledCase {
  Case base;  // `input` is the type of D, C and the bias, unless they are wide.
  Coding a, b;
  int grouping = kDense;
  Sizes sizes;            // Each group's M; or its N or K, where those are split.
  std::int64_t tail = 0;  // Unused length after the last group, or after the largest masked one. It holds POISON.
};

/// X[M,K] * W[N,K]^T with aligned lines. K is rounded up to the formats' block.
ScaledCase scaled(const Pair& pair, std::int64_t m, std::int64_t n, std::int64_t k);

/// Like grouped(), but every operand is K-major.
ScaledCase scaled_groups(const Pair& pair, int grouping, Sizes sizes, std::int64_t other, std::int64_t depth);

/// The groupings that take the pair.
std::vector<int> groupings_for(const Pair& pair);

/// Puts every buffer there, scales too.
ScaledCase placed(ScaledCase problem, Place place);

/// Random extents, of at most `work` multiply-adds, and random storage, scale types, epilogue and options.
ScaledCase random_scaled_case(Dice& dice, const Pair& pair, int grouping, Oddness oddness, double work);

/// As a share of the sum of magnitudes.
double sum_error(const ScaledCase& problem);

}  // namespace plumb::rig
