// Real GPUs as the planner sees them, and ways to look into a plan.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.hpp"

namespace plumb::detail {

inline constexpr Target kA100{Arch::sm80, 108, 166912};
inline constexpr Target kH100{Arch::sm90, 132, 232448};
inline constexpr Target kH200{Arch::sm90, 132, 232448, 4.814e6};
inline constexpr Target kB200{Arch::sm100, 148, 232448};
inline constexpr Target kRtx5090{Arch::sm120, 170, 101376};

template <class Kind>
std::vector<Kind> steps_of(const Plan& plan) {
  std::vector<Kind> found;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    if (const auto* step = std::get_if<Kind>(&plan.steps[index])) found.push_back(*step);
  }
  return found;
}

/// The first step of this kind. It throws if there is none.
template <class Kind>
Kind step_of(const Problem& problem, const Target& target = kH100, Workspace workspace = {}) {
  return steps_of<Kind>(plan(problem, target, workspace)).at(0);
}

inline std::string kernel_of(const Problem& problem, const Target& target = kH100, Workspace workspace = {}) {
  return explain(plan(problem, target, workspace)).kernel;
}

}  // namespace plumb::detail
