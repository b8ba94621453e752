// The rules of programmatic dependent launch.
#pragma once

#include "analysis/linear.hpp"
#include "rules/kernel_findings.hpp"

namespace plumb::check {

// Returns whether the kernel takes part in PDL: it waits, or is said to be launched so.
bool check_pdl(const Values& values, const LinearForms& forms, bool launched_with_pdl, KernelFindings& findings);

}  // namespace plumb::check
