// From what was asked to the steps that do it. Planning is pure: it reads no operand and needs no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "plan/target.hpp"
#include "problem/layer.hpp"
#include "steps/plan.hpp"

namespace plumb::detail {

/// The default suits a plan that will not be run.
struct Workspace {
  std::uintptr_t address = 1;
  std::size_t bytes = SIZE_MAX;
};

// The fastest plan that fits the workspace, or else one whose `workspace_bytes` is the least that would do.
Plan plan(const Problem& problem, const Target& target, Workspace workspace = {});
Plan plan(const KeptProduct& call, const Target& target, Workspace workspace = {});
Plan plan(const Conversion& conversion, const Target& target, Workspace workspace = {});
Plan plan(const BothForms& both, const Target& target, Workspace workspace = {});
Plan plan(const moe::Layer& layer, const Target& target, Workspace workspace = {});

/// A dense product that needs no preparation, computed in one given way.
Plan plan(const Problem& problem, const Target& target, Workspace workspace, const Candidate& choice);

struct Explanation {
  std::string kernel;
  std::string reason;
};

/// For a product on a GPU.
Explanation explain(const Plan& plan);

/// One line for each step.
std::string list_steps(const Plan& plan);

}  // namespace plumb::detail
