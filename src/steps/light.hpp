// The light kernel, for groups whose time would go to the set-up kernel, to copies or to an unaligned output. It is the
// only launch: each block reads the offsets itself, and the operands by plain loads, where they lie.
#pragma once

#include "plumb/core/divisor.hpp"
#include "plumb/core/operand.hpp"
#include "problem/lines.hpp"
#include "problem/offsets.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail::light {

inline constexpr int kThreads = 256, kWarps = kThreads / 32;
inline constexpr int kResidentBlocks = 2;

/// A thread reads each group's offset, and one more stands for the tail.
inline constexpr int kMostGroups = kThreads - 1;

/// The tiles of all groups are numbered row by row. Where offsets split the rows, group g's first row of tiles is
/// `begin / tile_m + g`, which leaves a few unused but needs no running sum.
struct Shape {
  int m, n, k;
  int groups;
  int items;
  Divisor across;
  Divisor down;    ///< The rows of tiles in each group of a K split.
  Divisor splits;  ///< Of each tile's K, as in Groups.
  bool splits_k;
  Major major_a, major_b;
  DType type;
};

struct Operands {
  Lines a, b;         ///< Contiguous.
  Output outputs[2];  ///< The groups', and the tail's.
  Offsets offsets;
  std::uintptr_t status;
};

struct Gemm {
  int kernel;
  int blocks;
  Shape shape;
  Operands operands;
};

}  // namespace plumb::detail::light
