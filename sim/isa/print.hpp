#pragma once

#include <cstdint>

#include "machine/warp.hpp"

namespace plumb::sim {

/// One thread's printf. Both addresses are generic.
void print(Warp& warp, int lane, std::uint64_t format, std::uint64_t arguments);

}  // namespace plumb::sim
