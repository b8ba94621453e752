#pragma once

#include "report/report.hpp"

namespace plumb::check {

// Allows the findings that meet all of the conditions that it has.
struct Allowance {
  const Rule* rule = nullptr;
  std::string kernel;
  std::optional<ArgumentName> argument;
  std::string file;
  uint32_t line = 0;
  std::string where;  // in the configuration
};

// Drops each finding by the first allowance that matches it. Returns the allowances that dropped none.
std::vector<Allowance> apply_allowances(const std::vector<Allowance>& allowances, Report& report);

}  // namespace plumb::check
