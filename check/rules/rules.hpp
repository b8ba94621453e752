// Runs the rules on a module.
#pragma once

#include <map>
#include <set>

#include "analysis/values/facts.hpp"
#include "rules/common/names.hpp"
#include "rules/finding.hpp"

namespace plumb::check {

struct ScopedFact {
  std::string kernel;  // a pattern; empty for every kernel
  Fact fact;
  std::string where;  // in the configuration; empty on the command line
};

// A fact about every kernel has no exceptions. Two patterns may overlap, and then the stronger fact or the first holds.
inline bool may_clash(const ScopedFact& a, const ScopedFact& b) { return !a.kernel.empty() && !b.kernel.empty(); }

struct Settings {
  std::vector<std::string> kernels;  // patterns; empty for all
  std::vector<std::string> pdl;
  std::vector<ScopedFact> facts;
  uint32_t swizzle = 0;        // bytes; 0 if tensor copies are not said to swizzle
  uint32_t element_bytes = 0;  // of the tensors that TMA copies; 0 if it is not said
  bool contracts = false;
  bool undecided = false;
  Deadline deadline;
};

// The settings' patterns, ready to be looked up by kernel.
struct Patterns {
  explicit Patterns(const Settings& settings);

  PatternSet kernels, pdl, facts;
};

struct Outcome {
  void add(Outcome other);

  std::vector<Finding> findings;
  std::vector<Finding> demands;  // the contracts that are listed unasked
  Coverage coverage;
  std::set<std::string> unknown_opcodes;
  std::set<size_t> used_facts, used_pdl;                     // by position in Settings
  std::set<std::string> archs, kernels;                      // that the filters selected
  std::set<std::string> kernels_left_out;                    // by Settings::kernels
  std::map<std::pair<size_t, size_t>, std::string> clashes;  // facts that contradict each other, and a kernel with both
  std::vector<std::string> bad_inputs, incomplete, warnings;
};

// `input` names the module in findings and messages. Running out of time is noted, not thrown.
Outcome check_module(const Module& module, const std::string& input, const Settings& settings,
                     const Patterns& patterns);

inline Outcome check_module(const Module& module, const std::string& input, const Settings& settings) {
  return check_module(module, input, settings, Patterns(settings));
}

}  // namespace plumb::check
