// A grouped product is up to three launches. The set-up kernel reads the sizes and fills this table in the workspace;
// the Hopper kernel then takes the groups that TMA can read, and the portable kernel the others.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/instance.hpp"
#include "plan/group_tiling.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail {

struct alignas(16) GroupRecord {
  Output output;
  Tiling tiling;
  FeedGeometry feeds[2];    ///< For the Hopper kernel: A's and B's.
  PortableInput inputs[2];  ///< For the portable kernel.
  Scaling scalings[2];      ///< Only if the product is quantised.
  DType types[2];           ///< Likewise.
  bool transposed;
};

/// Each kernel numbers its work in the order of the entries, and deals it out to its blocks in turn. The dearest tiles
/// come first, so the tiles of a wave cost about the same, and blocks that share operands stay in step.
struct alignas(16) GroupEntry {
  std::int64_t hopper_end, portable_end;  ///< The kernel's work items up to and including this group.
  int group;
};

struct GroupTable {
  Ptr<FeedMap, Space::global, 128> maps;  ///< Two for each group.
  Ptr<GroupRecord, Space::global, 16> records;
  Ptr<GroupEntry, Space::global, 16> entries;
  int groups;  ///< With the tail.
};

struct GroupWorkspacePlan {
  Arena<128> arena;
  Slot<FeedMap, 128> maps;
  Slot<GroupRecord, 16> records;
  Slot<GroupEntry, 16> entries;
  Slot<plumb_group, 16> list;  ///< The copy of a host list.

  /// The size depends on the number of groups alone.
  explicit GroupWorkspacePlan(std::int64_t groups)
      : maps(arena.add<FeedMap, 128>(2 * (groups + 1))),
        records(arena.add<GroupRecord, 16>(groups + 1)),
        entries(arena.add<GroupEntry, 16>(groups + 1)),
        list(arena.add<plumb_group, 16>(groups)) {}
};

struct GroupSetupParams {
  Pending<FeedMap> models[2];  ///< Any maps of this type, without and with promotes_256().
  Pending<GroupedProblem> problem;
  Pending<GroupTable> table;
  GroupKernels kernels;
  int groups_per_role;  ///< How many groups a pair of warps describes.
  bool release_early;
};

inline constexpr int kSetupThreads = 256;
inline constexpr int kSetupRolesPerBlock = kSetupThreads / 64;

Entry<GroupSetupParams> hopper_setup_entry(bool rows_split);
Entry<GroupSetupParams> portable_setup_entry();

/// Part of a host list. Parameters carry it, since a graph cannot capture a copy from pageable memory.
struct UploadParams {
  static constexpr int kMostGroups = 64;
  plumb_group groups[kMostGroups];
  Pending<Ptr<plumb_group, Space::global>> to;
  int count;
  bool release_early;
};

Entry<UploadParams> upload_entry();

struct GroupedFeeds {
  Pending<GroupTable> table;
  ClusterShape cluster;
  DType type;
};

struct NoParams {};
using HopperGroupedParams = HopperParams<GroupedFeeds, Pending<GroupTable>, NoParams>;
Entry<HopperGroupedParams> hopper_grouped_entry();

struct PortableGroupedParams {
  Pending<GroupTable> table;
  DType type;
  bool release_early;
};

Entry<PortableGroupedParams> portable_grouped_entry(int element_bytes);

}  // namespace plumb::detail
