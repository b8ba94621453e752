// A record of today's findings, so that only new ones fail.
#pragma once

#include <string_view>

#include "rules/finding.hpp"

namespace plumb::check {

// What a finding is known by: its rule, kernel, source file and argument. Lines, offsets, folders and
// the architecture are left out, since recompiling changes them.
std::string fingerprint(const Finding& finding);

std::string write_baseline(const std::vector<Finding>& findings);

// Drops the findings that the baseline has, and returns how many. Throws BadInput.
uint64_t apply_baseline(std::string_view baseline, std::vector<Finding>& findings);

}  // namespace plumb::check
