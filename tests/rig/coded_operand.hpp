// A quantised operand in host memory, seen as [batch, rows, K]. Its index maps share no code with the library's.
#pragma once

#include <vector>

#include "rig/image.hpp"
#include "rig/scaled_case.hpp"

namespace plumb::rig {

/// The values of K that share one column of scales.
struct Stretch {
  std::int64_t column, begin, end;
};

/// `k_sizes` are the groups that split K, or null. `group_size` is INT4's.
std::vector<Stretch> stretches_of(plumb_format format, std::int64_t k, const Sizes* k_sizes, int group_size = 0);

/// Starts as POISON.
class CodedOperand {
 public:
  CodedOperand(const Coding& coding, const Storage& storage, std::int64_t batch, std::int64_t rows, std::int64_t k,
               const Sizes* k_sizes);

  /// Gives random codes and scales to the first `used_rows[i]` rows of matrix i, and returns the values as FP32.
  /// A plain operand gets values that `in_call`, the FP8 format that the library will give it, holds exactly.
  Image fill(const Sizes& used_rows, Fill::Kind kind, std::uint64_t seed, plumb_format in_call);

  [[nodiscard]] std::uintptr_t scale_address(std::int64_t matrix, std::int64_t row, std::int64_t column) const;

  // The C interface's view of the images, or of copies that lie elsewhere.
  [[nodiscard]] plumb_matrix describe_codes(plumb_matrix placed) const;
  [[nodiscard]] plumb_scaling describe_scaling(plumb_matrix placed, const plumb_matrix& placed_global) const;

  Image codes, scales, global, zero_points;

 private:
  float draw_scale(Position block, Fill::Kind kind, std::uint64_t seed);
  [[nodiscard]] double int4_scale(std::int64_t row, Fill::Kind kind, std::uint64_t random) const;
  int draw_zero_point(Position block, std::uint64_t seed);
  float draw_global(std::int64_t matrix, Fill::Kind kind, std::uint64_t seed);

  Coding coding_;
  std::int64_t rows_, k_, columns_ = 0;
  const Sizes* k_sizes_;
};

}  // namespace plumb::rig
