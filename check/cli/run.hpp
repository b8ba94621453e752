#pragma once

#include "cli/options.hpp"
#include "rules/rules.hpp"

namespace plumb::check {

// Checks every unit under the options' paths, several at once. The result does not depend on how many.
Outcome check_paths(const Options& options, const Settings& settings);

}  // namespace plumb::check
