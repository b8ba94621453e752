#pragma once

#include <cstdint>

#include "base/lanes.hpp"

namespace plumb::sim {

class Gpu;
class Program;
struct Warp;

/// Fills in the program's instruction at `pc`.
void decode(Gpu& gpu, Program& program, std::uint32_t pc);

/// Before any other instruction that names a register of wgmma: checks that the result which it reads is complete.
void follow_accumulators(Warp& warp, Lanes lanes);

}  // namespace plumb::sim
