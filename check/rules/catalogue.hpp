// The rules. Each has a file of its name in this folder, and a stored copy of its output in tests/check/rules.
#pragma once

#include <span>

#include "rules/finding.hpp"

namespace plumb::check {

extern const Rule kMisalignedAccess, kTensorMapAlignment, kPdlEarlyRead, kPdlEarlyWrite, kPdlMissingWait,
    kPdlNoncoherentLoad, kOffsetOverflow, kSharedRace, kAsyncNotWaited, kMissingProxyFence, kDivergentBarrier;

std::span<const Rule* const> all_rules();

// Throws BadInput, with the list of rules.
const Rule* rule_named(std::string_view id);

std::string_view severity_name(Severity severity);

}  // namespace plumb::check
