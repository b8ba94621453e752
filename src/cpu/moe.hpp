// The steps of a mixture-of-experts layer, other than its products.
#pragma once

#include "steps/moe.hpp"

namespace plumb::detail::cpu {

void run(const moe::Sort& step);
void run(const moe::Gather& step);
void run(const moe::ApplyGate& step);
void run(const moe::GateBackward& step);
void run(const moe::Combine& step);

}  // namespace plumb::detail::cpu
