// misaligned-access and tensor-map-alignment.
#pragma once

#include "analysis/prover.hpp"
#include "rules/describe.hpp"
#include "rules/kernel_findings.hpp"
#include "rules/rules.hpp"

namespace plumb::check {

// From best to worst.
enum class Verdict : uint8_t { kNoSite, kProved, kContract, kUndecided, kFault };

// By function and access. One that several calls or kernels reach is one site, with the worst of their verdicts.
using Verdicts = std::vector<std::vector<Verdict>>;

void check_alignment(const Values& values, Prover& prover, const Settings& settings, Verdicts& verdicts,
                     KernelFindings& findings);

}  // namespace plumb::check
