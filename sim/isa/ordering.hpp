// How atomics and strong loads and stores order other accesses.
#pragma once

#include "isa/decoder.hpp"

namespace plumb::sim {

struct Ordering {
  bool is_strong = false, releases = false;
};

Ordering take_ordering(Decoder& decoder);

/// After a strong read. Even a relaxed one acquires, so the fence that should follow it is not asked for.
void acquire_at(Warp& warp, int lane, Space space, std::uint64_t address);

/// After a strong write. A relaxed one releases what came before the warp's last fence.
void release_at(Warp& warp, int lane, Space space, std::uint64_t address, Ordering ordering);

}  // namespace plumb::sim
