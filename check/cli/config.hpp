// The TOML file of facts and allowances.
#pragma once

#include "cli/allowances.hpp"

namespace plumb::check {

// Adds the facts and PDL patterns to `settings`. Throws BadInput, with the line.
std::vector<Allowance> read_config(std::string_view text, const std::string& name, Settings& settings);

}  // namespace plumb::check
