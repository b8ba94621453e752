// All that the choice of a plan depends on: a problem without its addresses, and the target.
#pragma once

#include <cstdint>

#include "plan/target.hpp"
#include "problem/problem.hpp"
#include "steps/direct.hpp"

namespace plumb::detail {

struct InputProfile {
  std::int64_t repacked_bytes = 0;
  Format format = Format::none;
  WeightScales weight_scales;
  bool whole_blocks = true;  ///< Its first row is the first of a block of scales.
  Fit fit = Fit::aligned;
  Major major = Major::k;
  Major repacked_major = Major::k;
  direct::Access access = direct::Access::one;
  std::uint8_t load_width = 1;  ///< In the warp kernel.
  bool broadcast = false;       ///< One matrix serves the whole batch.
  bool unit_step = true;        ///< A repack can read it in whole chunks.
  bool whole_lines = true;      ///< Its lines start where the lines of L2 do.
  bool whole_sectors = true;    ///< Or at least where their sectors of 32 bytes do.

  [[nodiscard]] Major major_as_read(bool repacked) const { return repacked ? repacked_major : major; }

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
  bool c_in_chunks = false;  ///< It has 16 bits, and aligned rows.
  bool adds_bias = false;
  bool costly_activation = false;

  bool operator==(const OutputProfile&) const = default;
};

struct Profile {
  int batch = 1, m = 0, n = 0;
  std::int64_t k = 0;
  Reads reads = Reads::halves;  ///< With an FP4 operand as A.
  int element_bytes = 2;
  bool walks = false;  ///< The batch has a BatchWalk, so a copy would hold matrices that nothing reads.
  InputProfile a, b;
  OutputProfile d;
  Options options;
  Target target;

  bool operator==(const Profile&) const = default;

  [[nodiscard]] int sms() const { return target.sms_within(options.sm_limit); }
};

/// Of a 4-bit operand `[batch, rows, K]`; the default for any other.
WeightScales weight_scales_of(const Scaling& scaling, std::int64_t batch, std::int64_t rows, std::int64_t k);

/// What a kernel must read to multiply the operands as they are.
Reads reads_of(const Problem& problem);

/// `problem` is a piece from for_each_piece().
Profile profile_of(const Problem& problem, const Target& target);

}  // namespace plumb::detail
