// All that the choice of a plan depends on: a problem without its addresses, and a GPU's size.
#pragma once

#include <cstdint>

#include "plan/lines.hpp"
#include "plan/problem.hpp"

namespace plumb::detail {

struct Gpu {
  int sms = 0;
  int shared_bytes = 0;  ///< The most that one block may have.
  bool hopper = false;   ///< The Hopper kernels may be used.
  bool fp4_mma = false;  ///< The SM120 kernel for two 4-bit operands may be used.

  bool operator==(const Gpu&) const = default;
};

struct InputProfile {
  std::int64_t repacked_bytes = 0;
  Format format = Format::none;
  bool whole_blocks = true;  ///< Its first row is the first of a block of scales.
  Fit fit = Fit::aligned;
  Major major = Major::k;
  Major repacked_major = Major::k;
  bool broadcast = false;     ///< One matrix serves the whole batch.
  bool unit_step = true;      ///< A repack can read it in whole chunks.
  bool whole_lines = true;    ///< Its lines start where the lines of L2 do.
  bool whole_sectors = true;  ///< Or at least where their sectors of 32 bytes do.

  /// Whether each 128 rows, from the first, share their FP8 scale.
  [[nodiscard]] bool coarse_scales() const {
    return format == Format::fp8_tensor || (format == Format::fp8_128x128 && whole_blocks);
  }

  bool operator==(const InputProfile&) const = default;
};

struct OutputProfile {
  int element_bytes = 2;
  bool contiguous_rows = true;
  bool aligned = true;
  bool reads_c = false;
  bool costly_activation = false;

  bool operator==(const OutputProfile&) const = default;
};

struct Profile {
  int batch = 1, m = 0, n = 0;
  std::int64_t k = 0;
  int element_bytes = 2;
  InputProfile a, b;
  OutputProfile d;
  Options options;
  Gpu gpu;

  bool operator==(const Profile&) const = default;

  [[nodiscard]] int sms() const {
    return options.sm_limit > 0 && options.sm_limit < gpu.sms ? options.sm_limit : gpu.sms;
  }
};

constexpr Lines lines_of_a(const Problem& problem) { return lines_of(problem.a, problem.batch, problem.m, problem.k); }
constexpr Lines lines_of_b(const Problem& problem) {
  return lines_of(problem.b.transposed(), problem.batch, problem.n, problem.k);
}

/// `problem` is a piece from for_each_piece().
Profile profile_of(const Problem& problem, const Gpu& gpu);

}  // namespace plumb::detail
