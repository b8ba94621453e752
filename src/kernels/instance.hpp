// The kernels, as the runtime sees them: a function and its parameters. The definitions need nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/portable/stage.hpp"
#include "kernels/scaled/feeds.hpp"
#include "plan/catalog.hpp"
#include "plan/lines.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "plumb/gemm/destination.hpp"
#include "plumb/gemm/hopper_params.hpp"

namespace plumb::detail {

template <class Params>
struct Entry {
  void (*function)(Params);
  int threads;
  std::size_t shared_bytes = 0;
};

struct PortableParams {
  Pending<PortableInput> a, b;
  DenseSchedule schedule;
  Destination destination;
  int last_step_k;  ///< The values of K in the last step.
  DType type;
  bool release_early;
};

template <Family F, int TileM, int TileN, int Stages>
struct Instance {
  static constexpr KernelSpec kSpec{F, TileM, TileN, Stages};
  static constexpr Major kShiftedMajor = F == Family::shifted_k ? Major::k : Major::mn;
  using FeedA = std::conditional_t<kSpec.shifted(), ShiftedFeed<TileM, kShiftedMajor>, Feed>;
  using ScaledFeeds = std::conditional_t<F == Family::fp8, Fp8Feeds, Fp4Feeds<kSpec.tile_k()>>;
  using MathParams = std::conditional_t<kSpec.scaled(), ScaledFeeds, Feeds<FeedA>>;
  using Params =
      std::conditional_t<kSpec.hopper(), HopperParams<MathParams, DenseSchedule, Destination>, PortableParams>;

  static Entry<Params> entry();
};

/// Copies lines to the 16-byte grid, one chunk for each index, and fills their padding with zeros.
struct RepackJob {
  Lines from;
  Ptr<std::byte, Space::global, 16> to;
  Divisor chunks_per_line, lines_per_matrix;
  int chunks = 0;
};

struct RepackParams {
  Pending<RepackJob> jobs[2];
  bool release_early;
};

inline constexpr int kRepackChunksPerThread = 2;
Entry<RepackParams> repack_entry(int element_bytes);

/// Adds the partial sums of split tiles in a fixed order, four columns for each index, and finishes them.
struct ReduceParams {
  DenseSchedule schedule;
  Destination destination;
  Divisor quads_per_row, quads_per_tile;
  int quads;
  int lanes_per_quad;  ///< A power of two up to 8.
  bool release_early;
};

Entry<ReduceParams> reduce_entry();

}  // namespace plumb::detail
