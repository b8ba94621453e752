#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

namespace plumb::cli {

inline constexpr std::int64_t kMaxDrawnElements = 16384;
inline constexpr std::int64_t kMaxListedOffsets = 1 << 20;

struct LayoutRequest {
  std::string expression;
  bool offsets_only = false;
  std::optional<std::string> svg_path;
  std::optional<std::string> thread_value;
  int element_bits = 32;
  int max_vector = 32;
  bool banks = false;
};

/// Does all of `plumb layout`. Returns 0; 1 if a function has no answer or the file cannot be written; or 2 for bad
/// syntax or input past a limit. On failure `out` is untouched.
int run_calculator(const LayoutRequest& request, std::ostream& out, std::ostream& errors);

/// The notation, functions and limits, for --help.
std::string calculator_reference();

}  // namespace plumb::cli
