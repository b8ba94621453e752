// Quantises and dequantises on the back end, in any layout, and compares every bit with the CPU's on packed operands.
#pragma once

#include <functional>
#include <optional>

#include "rig/scaled_case.hpp"

namespace plumb::rig {

struct ConversionCase {
  Coding coding;
  std::int64_t rows = 1, k = 32, batch = 1;
  plumb_dtype type = PLUMB_BF16;
  Storage values{.align = 16}, codes{.align = 16};
  std::optional<Sizes> k_sizes;  // The groups of a K split. Values past them hold POISON.
  plumb_rounding rounding = PLUMB_ROUND_CEIL;
  bool given_global = false;
  bool special = false;  // Some blocks are zero, tiny or huge, or hold NaN or an infinity.
  bool late = false;     // LATE writes the values before quantising, and the scales before dequantising.
  std::function<void(const std::function<void()>& quantize)> surround = [](const auto& quantize) { quantize(); };
};

void expect_same_bits(const ConversionCase& problem);

/// The same for plumb_quantize_both. The transposed form is stored as the straight one is.
void expect_same_bits_in_both_forms(const ConversionCase& problem);

}  // namespace plumb::rig
