#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

/// tma_load() for a destination that is known to be the block's own. On sm_120 the form that may reach another block
/// becomes a call into the driver, which reserves gigabytes for its stacks.
PLUMB_DEVICE void tma_load_local(std::uint32_t to, const void* map, const int (&at)[3], std::uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(
          to),
      "l"(map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2])
      : "memory");
}

}  // namespace plumb::ptx
