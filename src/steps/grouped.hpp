// The steps of a grouped product. The set-up kernel reads the sizes and fills a table in the workspace. The Hopper
// kernel then takes the groups that TMA can read, and another kernel the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "plumb/core/aligned_rows.hpp"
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
  int joined = 0;  ///< So many steps after it are set-ups too, and share its launch. They prefetch nothing.

  /// Unless it is, the operands have 16 bits, and a shorter kernel will do.
  [[nodiscard]] constexpr bool general() const {
    return problem.a.type == DType::f32 || problem.quantized() || problem.groups.alphas != 0;
  }
  [[nodiscard]] constexpr GroupForm form() const { return form_of(problem, kernels); }
  [[nodiscard]] constexpr bool of_experts() const {
    return form() == GroupForm::experts || form() == GroupForm::experts_as_b;
  }
};

/// One launch on Hopper can set up this many of a layer's products, or two that are general.
inline constexpr int kMostJoinedSetUps = 5;

/// A matrix of 16-bit values whose chunks of 16 bytes can be counted in 32 bits.
struct ChunkRows {
  Ptr<Half, Space::global, 16> first;
  int pitch_chunks = 0;

  /// Nothing unless `count` rows of `x` are such a matrix. They may overlap.
  static constexpr std::optional<ChunkRows> of(const Operand& x, std::int64_t count) {
    const auto rows = aligned_rows<Half>(x);
    if (!rows || x.row_stride < 0 || count <= 0 || x.row_stride / 8 > std::numeric_limits<int>::max() / count)
      return std::nullopt;
    return ChunkRows{rows->first, static_cast<int>(x.row_stride / 8)};
  }
};

/// Row i of the activations is row `indices[i]` of these.
struct IndexedRows {
  ChunkRows all;
  Ptr<int, Space::global> indices;
};

/// The same where the rows lie along K.
struct IndexedK {
  IndexedRows rows;
  Ptr<int, Space::global> ends;  ///< The offsets, which must be in order.
  int count = 0, chunks = 0;     ///< Of all rows, and in each.
};

/// Asks a product split by rows to take its results, rounded to D's type, as the gradient of a gate's result h. With w
/// a row's weight, D gets w h, and `pre_gradient` w times the gradient of gate and up. No row past the last offset is
/// written.
struct GateGradient {
  static constexpr int kDotColumns = 64;

  ChunkRows pre_activation, pre_gradient;  ///< They may be the same.
  ChunkRows gated;                         ///< D.
  Ptr<float, Space::global> row_weights;
  Ptr<float, Space::global> dots;  ///< [parts, rows]: h times the results, summed over each kDotColumns.
  int rows = 0;
  int chunks[2] = {};  ///< Where a row's gates and ups start. If they are interleaved, 0 and 1.
  GateFunction function;
  DType type = DType::none;
  bool plain_swiglu = false;  ///< The function is.
  bool interleaved = false;
  bool writes_pre_gradient = false;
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
  std::int64_t n;   ///< D's columns.
  IndexedK picked;  ///< For a kernel that gathers.
  GateGradient gradient;
  bool permuted;  ///< B has been through a Permute step.
};

}  // namespace plumb::detail
