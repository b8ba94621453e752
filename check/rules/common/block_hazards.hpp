// What the rules that run a block share.
#pragma once

#include "analysis/block/hazards.hpp"
#include "rules/common/kernel_check.hpp"

namespace plumb::check {

struct HazardWords {
  std::string message, witness, fix;
};

// The two sides of a hazard: "thread 32", and "the 4-byte load from shared memory at k.cu:12".
struct HazardSides {
  const Event &event, &other;
  std::string thread, other_thread, other_instruction;
};

// Makes an error of each hazard of that kind.
void report_hazards(KernelCheck& kernel, const Rule& rule, Hazard::Kind kind, HazardWords (*words)(const HazardSides&));

}  // namespace plumb::check
