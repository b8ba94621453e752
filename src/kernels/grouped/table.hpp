// A grouped product is up to three launches. The set-up kernel reads the sizes and fills this table in the workspace;
// the Hopper kernel then takes the groups that TMA can read, and the portable kernel the others.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/gate.hpp"
#include "kernels/instance.hpp"
#include "plan/grouped_plan.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail {

struct alignas(16) GroupRecord {
  Output output;
  Tiling tiling;
  FeedGeometry feeds[2];    ///< For the Hopper kernel: A's and B's.
  PortableInput inputs[2];  ///< For the portable kernel.
  Scaling scalings[2];      ///< Only if the product is quantised.
  DType types[2];           ///< Likewise.
  int begin;                ///< On the axis of the offsets.
  bool transposed;
  bool plain;  ///< Only if the product is quantised.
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
  Slot<plumb_group, 16> list;                ///< The copy of a host list ...
  Slot<plumb_group_scales, 16> list_scales;  ///< ... and of its scales.

  /// The size depends on the number of groups alone.
  explicit GroupWorkspacePlan(std::int64_t groups)
      : maps(arena.add<FeedMap, 128>(2 * (groups + 1))),
        records(arena.add<GroupRecord, 16>(groups + 1)),
        entries(arena.add<GroupEntry, 16>(groups + 1)),
        list(arena.add<plumb_group, 16>(groups)),
        list_scales(arena.add<plumb_group_scales, 16>(groups)) {}
};

/// Any maps of their types, without and with promotes_256(). Only those that a call needs are filled in.
struct MapModels {
  Pending<FeedMapOf<Half>> halves[2];
  Pending<FeedMapOf<Byte>> bytes[2];

  template <class T>
  [[nodiscard]] PLUMB_HOST_DEVICE const Pending<FeedMapOf<T>>& of(bool promoted) const {
    if constexpr (sizeof(T) == 2)
      return halves[promoted ? 1 : 0];
    else
      return bytes[promoted ? 1 : 0];
  }
};

struct GroupSetupParams {
  MapModels models;
  Pending<GroupedProblem> problem;
  Pending<GroupTable> table;
  Pending<WarmWeights> weights;
  GroupKernels kernels;
  int table_blocks;     ///< The others warm the weights.
  int groups_per_role;  ///< How many groups a pair of warps describes.
  bool release_early;
};

inline constexpr int kSetupThreads = 256;
inline constexpr int kSetupRolesPerBlock = kSetupThreads / 64;

Entry<GroupSetupParams> hopper_setup_entry(bool rows_split, bool quantized);
Entry<GroupSetupParams> portable_setup_entry();

/// Part of a host list. Parameters carry it, since a graph cannot capture a copy from pageable memory.
struct UploadParams {
  static constexpr int kMostWords = 1024;
  std::uint64_t words[kMostWords];
  Pending<Ptr<std::uint64_t, Space::global>> to;
  int count;
  bool release_early;
};

Entry<UploadParams> upload_entry();

struct GroupedFeeds {
  Pending<GroupTable> table;
  ClusterShape cluster;
  DType type;  ///< Of the 16-bit operands.
  Promotion promotion;
  RowBands bands;
};

/// The host knows where FP4 weights lie, so one pair of maps serves all groups.
template <int StepK>
struct GroupedFp4Feeds {
  Fp4Weights<StepK> weights;
  GroupedFeeds groups;
};

/// The widest 16-bit and FP8 kernels have an instance without the gate, whose tests would cost them time.
constexpr bool has_ungated_instance(KernelSpec spec) { return spec == kGroupedPlain || spec == kGroupedFp8; }

template <Family F, int TileN, int Stages, bool MayGate>
struct GroupedInstance {
  static constexpr KernelSpec kSpec{F, kGroupTileM, TileN, Stages};
  using MathParams = std::conditional_t<F == Family::fp4, GroupedFp4Feeds<kSpec.tile_k()>, GroupedFeeds>;
  using Params = HopperParams<MathParams, Pending<GroupTable>, GateParams>;

  static Entry<Params> entry();
};

/// Row i of the activations starts `indices[i] * pitch_chunks` chunks of 16 bytes after `first`.
struct IndexedRows {
  Ptr<Half, Space::global, 16> first;
  int pitch_chunks;
  Ptr<int, Space::global> indices;
};

struct GatheringFeeds {
  GroupedFeeds groups;
  Pending<IndexedRows> rows;
};

using GatheringParams = HopperParams<GatheringFeeds, Pending<GroupTable>, GateParams>;

/// The gated 16-bit kernel, for a problem that has `a_rows`.
Entry<GatheringParams> gathering_entry();

struct PortableGroupedParams {
  Pending<GroupTable> table;
  GateParams gate;
  DType type;
  bool release_early;
};

Entry<PortableGroupedParams> portable_grouped_entry(int element_bytes, bool gated);

}  // namespace plumb::detail
