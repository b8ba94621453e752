// The TOML file of facts and allowances.
#pragma once

#include "rules/rules.hpp"

namespace plumb::check {

// Allows the findings that meet all of the conditions that it has.
struct Allowance {
  const Rule* rule = nullptr;
  std::string kernel;
  std::optional<ArgumentName> argument;
  std::string file;
  uint32_t line = 0;
  std::string where;  // in the configuration

  bool allows(const Finding& finding) const;
};

// Adds the facts and PDL patterns to `settings`. Throws BadInput, with the line.
std::vector<Allowance> read_config(std::string_view text, const std::string& name, Settings& settings);

}  // namespace plumb::check
