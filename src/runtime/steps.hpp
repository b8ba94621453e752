// The steps whose parameters hold tensor maps.
#pragma once

#include "runtime/launcher.hpp"

namespace plumb::detail {

void launch_step(const Gemm& step, const Queue& queue);
void launch_step(const GroupedGemm& step, const Queue& queue);
void launch_step(const SetUpGroups& step, const Queue& queue);

}  // namespace plumb::detail
