#pragma once

#include "plan/moe.hpp"

namespace plumb::detail::cpu {

const moe::Backend& moe_backend();

}  // namespace plumb::detail::cpu
