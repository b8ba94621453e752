#pragma once

#include "isa/decoder.hpp"

namespace plumb::sim {

/// The offset and rank of a shared address, which may be generic.
std::uint32_t shared_address(Space space, std::uint64_t address);

/// Checks that the barrier was initialised before.
Mbarrier& use_mbarrier(Warp& warp, Lanes lanes, std::uint32_t address);

/// Counts arrivals and expected bytes, and ends the phase if none are left.
void signal(Mbarrier& barrier, std::int32_t arrivals, std::int64_t bytes);

/// Whoever waits for the barrier's present phase sees this.
inline Epoch end_of_phase(const Mbarrier& barrier) { return {barrier.agent, 1, barrier.phase + 1}; }

}  // namespace plumb::sim
