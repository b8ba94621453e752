// misaligned-access and tensor-map-alignment.
#pragma once

#include "analysis/prover.hpp"
#include "rules/describe.hpp"
#include "rules/rules.hpp"

namespace plumb::check {

// From best to worst.
enum class Verdict : uint8_t { kProved, kContract, kUndecided, kFault };

// An instruction that several calls or kernels reach is one site, with the worst of their verdicts.
using Verdicts = std::unordered_map<const Instruction*, Verdict>;

void check_alignment(const Values& values, Prover& prover, const Settings& settings, Verdicts& verdicts,
                     std::vector<Finding>& findings);

}  // namespace plumb::check
