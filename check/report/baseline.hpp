// A record of today's findings, so that only new ones fail.
#pragma once

#include <map>
#include <set>
#include <string_view>

#include "rules/finding.hpp"

namespace plumb::check {

struct Baseline {
  static constexpr int kNewestVersion = 2;

  // Each is a finding's line, and then its callers' lines.
  using Chains = std::set<std::vector<uint32_t>>;
  // The name is empty without line information.
  using ChainsByFile = std::map<std::string, Chains>;

  // Version 1 has the file within the fingerprint, and no callers.
  int version = kNewestVersion;
  // By rule, kernel and argument. Offsets, folders and the architecture are left out, since recompiling changes them.
  std::map<std::string, ChainsByFile> findings;

  // How many instructions have the finding, in the PTX file or cubin that has most. Older baselines do not say.
  struct Sites {
    uint64_t errors = 0, warnings = 0;
  };
  std::map<std::string, Sites> sites;
};

Baseline make_baseline(const std::vector<Finding>& findings);

struct Applied {
  uint64_t dropped = 0;
  bool blindly = false;  // with neither lines nor a count of sites to tell new findings by
};

// Drops the findings that the baseline has.
Applied apply_baseline(const Baseline& baseline, std::vector<Finding>& findings);

// A finding's rule, kernel, source file and argument. SARIF and baselines of version 1 store it.
std::string fingerprint(const Finding& finding);

std::string to_json(const Baseline& baseline);
// Throws BadInput.
Baseline parse_baseline(std::string_view json);
// The text as it comes back from a JSON file, which holds only UTF-8.
std::string as_stored(const std::string& text);

}  // namespace plumb::check
