// Runs single instructions through the driver, so that the same code serves the simulator and a real GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace plumb::rig {

using Operands = std::array<std::uint64_t, 3>;

/// `text` reads a, b and c and writes d. Each is named with its size, as in "mul.wide.u16 d32, a16, b16;", and `p` is a
/// predicate. Returns d for each set of operands. Every 32 sets are one warp's.
std::vector<std::uint64_t> run_instruction(const std::string& text, const std::vector<Operands>& operands);

struct KnownResult {
  const char* text;
  Operands operands;
  std::uint64_t result;
};

/// What the instruction set's manual says of corner cases.
std::vector<KnownResult> known_results();

}  // namespace plumb::rig
