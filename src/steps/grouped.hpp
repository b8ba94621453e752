// The steps of a grouped product. The set-up kernel reads the sizes and fills a table in the workspace. The Hopper
// kernel then takes the groups that TMA can read, and another kernel the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/feed_geometry.hpp"
#include "steps/gemm.hpp"
#include "steps/group_tiling.hpp"
#include "steps/portable_stage.hpp"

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

/// Each GroupedGemm has one list of work.
enum WorkList : std::uint8_t { kTmaWork, kOtherWork, kWorkLists };

/// A kernel numbers its work in the order of the entries, and deals it out to its blocks in turn. The dearest tiles
/// come first, so the tiles of a wave cost about the same, and blocks that share operands stay in step.
struct alignas(16) GroupEntry {
  std::int64_t ends[kWorkLists];  ///< Each list's items up to and including this group.
  int group;
};

struct TensorMapSlot {
  std::byte bytes[128];
};

struct GroupTable {
  Ptr<TensorMapSlot, Space::global, 128> maps;  ///< Two for each group.
  Ptr<GroupRecord, Space::global, 16> records;
  Ptr<GroupEntry, Space::global, 16> entries;
  int groups;  ///< With the tail.
};

/// Copies a host list. Kernel parameters carry it, since a graph cannot capture a copy from pageable memory.
struct Upload {
  const std::uint64_t* from;
  Ptr<std::uint64_t, Space::global> to;
  std::int64_t words;
};

/// Memory would idle until the Hopper kernel has read its table. So where weights are the bound, spare blocks of the
/// set-up kernel ask L2 for the start of some, a tile each.
struct WeightPrefetch {
  AlignedRows<std::byte> weights;
  int rows = 0;   ///< In a group.
  int bytes = 0;  ///< From the start of each row.
  int tiles = 0;
};

/// One block orders the groups. The others describe them, unless it is alone.
struct SetUpGroups {
  static constexpr int kThreads = 256;
  static constexpr int kRolesPerBlock = kThreads / 64;  ///< A role is a pair of warps, one for each operand.

  Problem problem;
  GroupTable table;
  WeightPrefetch prefetch;
  GroupKernels kernels;
  int table_blocks;  ///< The others prefetch.
  int groups_per_role;
};

/// Row i of the activations starts `indices[i] * pitch_chunks` chunks of 16 bytes after `first`.
struct IndexedRows {
  Ptr<Half, Space::global, 16> first;
  int pitch_chunks = 0;
  Ptr<int, Space::global> indices;
};

struct GroupedGemm {
  int kernel;
  int blocks, cluster;
  GroupTable table;
  GemmInput a, b;  ///< The kernel's, of all groups together. Of a list, only the types count.
  std::int64_t batch;
  Promotion promotion;
  Eviction evict_a;
  Gate gate;
  Operand d;
  std::int64_t n;    ///< D's columns.
  IndexedRows rows;  ///< For a kernel that gathers.
  bool permuted;     ///< B has been through a Permute step.
};

}  // namespace plumb::detail
