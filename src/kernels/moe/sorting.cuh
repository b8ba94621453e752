#pragma once

#include "plumb/tile/access.cuh"
#include "steps/moe.hpp"

namespace plumb::detail::moe {

PLUMB_DEVICE int expert_of(const Routing& routing, int slot) {
  const auto id = unsafe_assume<std::uint32_t, Space::global>(routing.id_address(slot));
  return routing.expert_of(load(id), routing.ids.bytes == 8 ? load(id + 1) : 0);
}

}  // namespace plumb::detail::moe
