#pragma once

#include <cstdint>

#include "plumb/core/batch_walk.hpp"
#include "plumb/core/operand.hpp"
#include "problem/gate.hpp"
#include "problem/lines.hpp"
#include "problem/offsets.hpp"
#include "problem/scaling.hpp"

namespace plumb::detail {

struct Options {
  int sm_limit = 0;
  bool pdl = true;
  bool batch_invariant = false;
  bool tf32 = false;

  bool operator==(const Options&) const = default;
};

/// The limit on the number of groups, and on each extent of a grouped product.
inline constexpr std::int64_t kGroupLimit = std::int64_t{1} << 30;

/// How a product is divided. An address of 0 is absent.
struct Groups {
  Grouping grouping = Grouping::none;
  bool spread_k = false;    ///< In a K split, A and B have been copied so that a group starts at its first block.
  std::uint8_t splits = 1;  ///< Of each group's K. D then has a matrix for each part, one after another.
  int index_bytes = 4;
  std::uintptr_t data = 0;
  std::uintptr_t status = 0;
  std::uintptr_t scales = 0;  ///< An FP8 list's plumb_group_scales.
  std::uintptr_t alphas = 0;  ///< FP32: one for each group, in place of the output's.
  std::uintptr_t picks = 0;   ///< int32: row i of A, or of B in a K split, is the one that element i names.
  Offsets quantized_with[2];  ///< A's and B's, where the caller has told them.

  [[nodiscard]] constexpr bool present() const { return grouping != Grouping::none; }
  [[nodiscard]] constexpr bool is_list() const { return is_in(grouping, kLists); }
  [[nodiscard]] constexpr bool has_offsets() const { return has_tail() || grouping == Grouping::split_k; }

  /// Whether one more group, which computes beta * C, covers the output past the last offset.
  [[nodiscard]] constexpr bool has_tail() const {
    return is_in(grouping, set_of(Grouping::split_m, Grouping::split_n));
  }
};

/// A product that has passed validation. A dimension of extent 1 has stride 0, and C is absent if beta is a host zero.
/// With groups, `batch` is their number, and an operand that they divide has batch stride 0. For a list, only the
/// types, the activation, the options and the device count.
struct Problem {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Operand a;  // [batch, m, k]
  Operand b;  // [batch, k, n]
  Output output;
  Options options;
  int device = PLUMB_HOST;
  Scaling a_scaling, b_scaling;
  Groups groups;
  Gate gate;
  BatchWalk walk;
  std::int64_t walked[2] = {};  ///< With a walk, the matrices of A and of B.

  [[nodiscard]] constexpr bool quantized() const { return a_scaling.present() || b_scaling.present(); }
  /// Whether 4-bit weights, on either side, meet FP8.
  [[nodiscard]] constexpr bool w4a8() const {
    const Set formats = set_of(a_scaling.format, b_scaling.format);
    return (formats & kFp8Formats) != 0 && (formats & k4BitFormats) != 0;
  }
  [[nodiscard]] constexpr bool empty() const { return batch == 0 || m == 0 || n == 0; }

  /// Of A, or for 1 of B, unless one serves the whole batch.
  [[nodiscard]] constexpr std::int64_t matrices(int operand) const { return walk.present() ? walked[operand] : batch; }

  /// The extent that offsets or counts refer to.
  [[nodiscard]] constexpr std::int64_t axis() const {
    if (groups.grouping == Grouping::split_n) return n;
    return groups.grouping == Grouping::split_k ? k : m;
  }

  /// An offset or count, made safe. An offset is then raised to the one before it.
  [[nodiscard]] constexpr int clamp(std::int64_t index) const {
    return static_cast<int>(index < 0 ? 0 : (index < axis() ? index : axis()));
  }

  [[nodiscard]] constexpr Offsets k_offsets() const {
    return groups.grouping == Grouping::split_k ? Offsets{groups.data, batch, groups.index_bytes} : Offsets{};
  }

  /// The same matrices, as D^T = B^T A^T, without groups or gate.
  [[nodiscard]] constexpr Problem transposed() const {
    return {batch,     n,         m,  k,  b.transposed(), a.transposed(),        output.transposed(), options, device,
            b_scaling, a_scaling, {}, {}, walk.swapped(), {walked[1], walked[0]}};
  }

  /// The part that starts at this index of each dimension. Scales do not follow `depth`.
  [[nodiscard]] constexpr Problem from(std::int64_t matrix, std::int64_t row, std::int64_t col,
                                       std::int64_t depth = 0) const {
    Problem part = *this;
    part.batch -= matrix;
    part.m -= row;
    part.n -= col;
    part.k -= depth;
    if (walk.present()) part.walk.first += static_cast<int>(matrix);
    part.a.address = a.address_of(walk.present() ? 0 : matrix, row, depth);
    part.b.address = b.address_of(walk.present() ? 0 : matrix, depth, col);
    part.output.d.address = output.d.address_of(matrix, row, col);
    part.output.c.address = output.c.address_of(matrix, row, col);
    part.output.bias.address = output.bias.address_of(matrix, row, col);
    part.a_scaling = a_scaling.from(matrix, row);
    part.b_scaling = b_scaling.from(matrix, col);
    return part;
  }
};

/// A dense product that also gives its activation's input, in D's shape and type.
struct KeptProduct {
  Problem problem;
  Operand pre_activation;
  Options options = problem.options;
  int device = problem.device;
};

constexpr bool has_column_major_output(const Problem& problem) {
  const Operand& d = problem.output.d;
  return problem.m > 1 && (problem.n == 1 || magnitude(d.row_stride) < magnitude(d.col_stride));
}

/// A problem without groups or its transpose, whichever has the output's closest elements along N.
constexpr Problem with_row_major_output(const Problem& problem) {
  if (has_column_major_output(problem)) return problem.transposed();
  return problem;
}

constexpr Lines lines_of_a(const Problem& problem) {
  return lines_of(problem.a, problem.matrices(0), problem.m, problem.k);
}
constexpr Lines lines_of_b(const Problem& problem) {
  return lines_of(problem.b.transposed(), problem.matrices(1), problem.n, problem.k);
}

}  // namespace plumb::detail
