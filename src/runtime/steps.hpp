// The steps whose parameters hold tensor maps.
#pragma once

#include <span>

#include "runtime/launcher.hpp"

namespace plumb::detail {

void launch_step(const Gemm& step, const Queue& queue);
void launch_step(const GroupedGemm& step, const Queue& queue);

/// A set-up and those that it has joined.
void launch_set_ups(std::span<const SetUpGroups* const> steps, const Queue& queue);

}  // namespace plumb::detail
