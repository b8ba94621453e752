// Which kernels a grouped product takes, from what the host can see of it.
#pragma once

#include "plan/catalog.hpp"
#include "plan/group_tiling.hpp"

namespace plumb::detail {

/// The Hopper kernels for groups. The narrow ones have more stages, for products that are bound by their weights.
inline constexpr KernelSpec kGroupedPlain{Family::plain, kGroupTileM, kWidestGroupTile, 4};
inline constexpr KernelSpec kGroupedFp8{Family::fp8, kGroupTileM, kWidestGroupTile, 3};
inline constexpr KernelSpec kGroupedFp8Narrow{Family::fp8, kGroupTileM, 64, 7};
inline constexpr KernelSpec kGroupedFp4{Family::fp4, kGroupTileM, kWidestGroupTile, 4};
inline constexpr KernelSpec kGroupedFp4Narrow{Family::fp4, kGroupTileM, 64, 4};

/// Memory would idle until the Hopper kernel has read its table. So where weights are the bound, spare blocks of the
/// set-up kernel ask L2 for the start of some, a tile each.
struct WarmWeights {
  std::uintptr_t address = 0;
  std::int64_t group_bytes = 0, row_bytes = 0;  ///< Strides.
  int rows = 0;                                 ///< In a group.
  int bytes = 0;                                ///< From the start of each row.
  int tiles = 0;
};

struct GroupedPlan {
  GroupKernels kernels;
  KernelSpec spec;  ///< The Hopper kernel's.
  bool portable;    ///< Some group may need the portable kernel.
  int sms;
};

GroupedPlan plan_groups(const GroupedProblem& problem, const Gpu& gpu);

WarmWeights plan_warming(const GroupedProblem& problem, const GroupedPlan& plan);

/// Whether the operands lie as every kernel needs them to, if it is to apply the problem's gate.
bool suits_gate(const GroupedProblem& problem);

/// Whether the plan's kernels apply it.
bool fuses_gate(const GroupedProblem& problem, const GroupedPlan& plan);

/// Whether they can follow `a_rows` as well, and are then faster than a copy of those rows and a product.
bool fuses_gather(const GroupedProblem& problem, const GroupedPlan& plan);

}  // namespace plumb::detail
