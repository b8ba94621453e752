// Runs the rules on a module.
#pragma once

#include <set>

#include "analysis/facts.hpp"
#include "rules/finding.hpp"

namespace plumb::check {

struct ScopedFact {
  std::string kernel;  // a pattern; empty for every kernel
  Fact fact;
};

struct Settings {
  std::vector<std::string> kernels;  // patterns; empty for all
  std::vector<std::string> pdl;
  std::vector<ScopedFact> facts;
  uint32_t swizzle = 0;  // bytes; 0 if tensor copies are not said to swizzle
  bool contracts = false;
  bool undecided = false;
  Deadline deadline;
};

struct Outcome {
  void add(Outcome other);

  std::vector<Finding> findings;
  Coverage coverage;
  std::set<std::string> unknown_opcodes;
  std::set<size_t> used_facts, used_pdl;  // by position in Settings
  std::vector<std::string> bad_inputs, incomplete;
};

// `input` names the module in findings and messages. Running out of time is noted, not thrown.
Outcome check_module(const Module& module, const std::string& input, const Settings& settings);

}  // namespace plumb::check
