// What a PTX mnemonic says. Each distinct mnemonic is decoded once.
#pragma once

#include <optional>
#include <string_view>

#include "ir/emitter.hpp"

namespace plumb::check {

struct PtxType {
  int width = 0;  // 0 if the word is no type
  bool is_signed = false;
  bool integer = false;
};

struct PtxOpcode {
  enum Family : uint8_t {
    kUnknown,
    kOpaque,    // known, and its results are no addresses
    kNoEffect,  // known, and it has no results
    // Arithmetic.
    kBinary,
    kMultiply,
    kNegate,
    kNot,
    kAbsolute,
    kExtreme,
    kMove,
    kConvert,
    kConvertAddress,
    kSelect,
    kCompare,
    kExtract,
    kInsert,
    kPermute,
    kTruthTable,
    kFunnelShift,
    kShuffle,
    kReduce,
    kVote,
    kElect,
    // Memory and synchronisation.
    kLoad,
    kStore,
    kAtomic,
    kMatrix,
    kCopy,
    kMbarrier,
    kBarrier,
    kAddressed,  // the remaining opcodes with a memory operand
    kGridControl,
    // Control.
    kBranch,
    kIndexedBranch,
    kCall,
    kReturn,
    kExit,
  };

  explicit PtxOpcode(std::string_view mnemonic);
  bool has(std::string_view modifier) const;

  std::string_view name;
  std::vector<std::string_view> modifiers;
  Family family = kUnknown;
  bool known_form = true;  // as far as memory operands go
  uint16_t unknown = 0;    // what Access::unknown holds for it
  Op op = Op::kOpaque;     // of kBinary, and what kCompare combines with
  Relation relation = Relation::kEqual;
  PtxType type, source_type;
  int vector = 1;
  Space space = Space::kGeneric, source_space = Space::kGeneric;
};

PtxType ptx_type(std::string_view word);
std::optional<Space> ptx_space(std::string_view word);

}  // namespace plumb::check
