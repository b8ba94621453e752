// What the user stated that cannot be meant: facts that contradict each other, and whatever applies to nothing.
#pragma once

#include "cli/config.hpp"
#include "cli/options.hpp"

namespace plumb::check {

// Throws BadInput for a contradiction that shows before any kernel is known.
void require_consistent(const std::vector<ScopedFact>& facts);

// Adds the rest to the outcome's messages. `idle` are the allowances that matched no finding.
void note_slips(const Options& options, const Settings& settings, const std::vector<Allowance>& idle, Outcome& outcome);

}  // namespace plumb::check
