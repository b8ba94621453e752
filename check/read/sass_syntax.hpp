// One line of nvdisasm's output, taken apart.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/ir.hpp"

namespace plumb::check {

// The register files, one after another. The last number of each is its zero or true register.
inline constexpr uint32_t kZeroRegister = 255, kFirstUniform = 256, kUniformZero = 511;
inline constexpr uint32_t kFirstPredicate = 512, kTrue = 519, kFirstUniformPredicate = 520, kUniformTrue = 527;

struct SassOperand {
  enum Kind : uint8_t { kOther, kRegister, kPredicate, kNumber, kBank, kMemory, kName };
  Kind kind = kOther;
  bool negated = false;   // -R1
  bool inverted = false;  // ~R1 or !P1
  bool narrow = false;    // [R1.U32+UR4]: the uniform register holds the 64-bit part
  uint8_t scale = 1;      // [R1.X4]
  uint8_t byte = 0;       // R1.B2
  uint32_t reg = kZeroRegister;
  uint32_t uniform = kUniformZero;  // the second register of an address
  uint32_t bank = 0;
  int64_t value = 0;      // a number, or an address's offset
  std::string_view name;  // a label or variable; or the whole text of kOther
};

struct SassLine {
  // False if the line holds no instruction.
  bool parse(std::string_view line);
  bool has(std::string_view modifier) const;

  uint32_t offset = 0;
  SassOperand guard;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<SassOperand> operands;
  std::string_view annotation;  // the text of (*"..."*)
};

}  // namespace plumb::check
