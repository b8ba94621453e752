// A kernel that is ready to run. Each statement is decoded when a warp first comes to it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "base/lanes.hpp"
#include "ptx/listing.hpp"

namespace plumb::sim {

struct Warp;

/// A register or a constant: a Row of 4 or 8 bytes for each lane, or the Lanes of a predicate.
struct Value {
  std::uintptr_t offset = 0;
  std::int8_t in_warp = 0;  ///< All ones if the offset counts from the warp's registers.
  std::uint8_t bytes = 0;
  bool negated = false;
};

class Action {
 public:
  virtual ~Action() = default;
  virtual void operator()(Warp& warp, Lanes lanes) const = 0;
};

struct Instruction {
  std::unique_ptr<const Action> action;
  std::uint32_t guard = 0;  ///< The offset of a predicate. The one at 0 is always true.
  Lanes guard_flip = 0;
  bool is_plain = false;  ///< It is decoded, and neither of the following holds.
  bool converges = false;
  bool names_accumulator = false;
  Value members;  ///< The lanes that must be there, if it converges.
};

class Program {
 public:
  static constexpr std::uint32_t kNoAccumulator = UINT32_MAX;

  explicit Program(Listing parsed);

  [[nodiscard]] Value value_of(std::uint64_t reg) const {
    return {.offset = offsets_[reg], .in_warp = -1, .bytes = listing.registers[reg].bytes};
  }
  Value constant(std::uint64_t value, int bytes);

  const Listing listing;
  std::vector<Instruction> code;
  std::uint32_t register_bytes = 0;  ///< Of a warp.

  /// Numbers the registers that wgmma names, and those that they are moved to and from.
  std::vector<std::uint32_t> accumulator_of;
  std::uint32_t accumulators = 0;

 private:
  void find_accumulators();
  void place_registers();

  std::vector<std::uint32_t> offsets_;
  std::map<std::uint64_t, Row<std::uint32_t>> narrow_constants_;
  std::map<std::uint64_t, Row<std::uint64_t>> wide_constants_;
};

}  // namespace plumb::sim
