// The parameter of each row of kKernels, and the way from a row to its kernel.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/entry.hpp"
#include "kernels/gemm/epilogue/gate.hpp"
#include "kernels/gemm/sm100/block_scaled.hpp"
#include "kernels/gemm/sm120/inputs.hpp"
#include "kernels/gemm/sm90/feeds.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "plumb/gemm/destination.hpp"
#include "plumb/gemm/hopper_params.hpp"
#include "steps/direct.hpp"
#include "steps/grouped.hpp"
#include "steps/light.hpp"
#include "steps/stream.hpp"
#include "steps/warp_tiles.hpp"

namespace plumb::detail {

struct PortableParams {
  Pending<PortableInput> a, b;
  DenseSchedule schedule;
  Destination destination;
  int last_step_k;  ///< The values of K in the last step.
  DType type;
  bool release_early;
};

/// What stands for the group table in a dense product: one record for the whole batch.
struct DenseItems {
  GroupRecord record;
  DenseSchedule schedule;
};

/// `Items` is DenseItems or GroupTable.
template <class Items>
struct PortableItemParams {
  Pending<Items> items;
  GateParams gate;  ///< Only for groups.
  DType type;
  bool release_early;
};

namespace direct {

template <class T>
struct Params {
  Pending<Input<T>> a, b;
  Shape shape;
  Destination destination;
  bool release_early;
};

template <KernelRow Row>
using Element = std::conditional_t<Row.loop == Loop::direct, Half, float>;

}  // namespace direct

namespace shallow {

struct Params {
  Pending<Lines> a, b;
  Pending<Output> output;
  DenseSchedule schedule;
  int k;
  Major major_a, major_b;
  DType type;
  bool bare;  ///< The sums are only rounded.
  bool release_early;
};

}  // namespace shallow

namespace warp_tiles {

using Input = direct::Input<Half>;

struct Form {
  Major major;
  int width;  ///< See load_width().
};

struct Shape {
  int m, n, k;
  int items;
  Divisor across, down;  ///< The tiles of one matrix.
  int way_bits;          ///< A tile has one warp, or all of a block's.
  int way_k;             ///< What each of those takes: whole steps.
  BatchWalk walk;
};

struct Params {
  Pending<Input> a, b;
  Shape shape;
  Form form_a, form_b;
  DType type;
  bool release_early;
  bool bare;       ///< The sums are only rounded.
  bool in_chunks;  ///< The output is plain, and its rows are the whole aligned `chunks`.
  Pending<AlignedRows<Half>> chunks;
  Pending<Output> output;
};

}  // namespace warp_tiles

namespace light {

struct Params {
  Pending<Operands> operands;
  Shape shape;
  bool release_early;
};

}  // namespace light

namespace stream {

struct Params {
  Pending<Operands> operands;
  Shape shape;
  bool release_early;
  GateParams gate;  ///< This and the rest are last, so that what every product reads lies close together.
  Pending<GroupScales> int4;
  Pending<Scaling> fp8;
  Pending<moe::Routing> routing;
};

/// Without the gate, and with it.
extern const Entry<Params> kReduce[2];

}  // namespace stream

template <KernelRow Row>
inline constexpr Major kShiftedMajor = Row.loop == Loop::wgmma_shifted_k ? Major::k : Major::mn;

template <KernelRow Row>
using FloatElement = std::conditional_t<Row.loop == Loop::wgmma_tf32, Tf32, float>;

struct KeepingDestination {
  Destination destination;
  Pending<Operand> pre_activation;  ///< See Gemm.
};

template <KernelRow Row, class DenseFeeds, class GroupFeeds = GroupedFeeds>
using WgmmaParams = std::conditional_t<Row.runs == kDense, HopperParams<DenseFeeds, DenseSchedule, Destination>,
                                       HopperParams<GroupFeeds, Pending<GroupTable>, GateParams>>;

template <KernelRow Row>
auto params_of() {
  using Items = std::conditional_t<Row.runs == kDense, DenseItems, GroupTable>;
  using RowFeeds = std::conditional_t<Row.gathers_rows(), GatheringFeeds, GroupedFeeds>;
  if constexpr (Row.differentiates()) {
    return HopperParams<RowFeeds, Pending<GroupTable>, Pending<GateGradient>>{};
  } else if constexpr (Row.loop == Loop::wgmma && Row.runs == kDense) {
    return HopperParams<Feeds<Feed>, DenseSchedule, KeepingDestination>{};
  } else if constexpr (Row.loop == Loop::wgmma || Row.loop == Loop::tcgen05) {
    return WgmmaParams<Row, Feeds<Feed>, std::conditional_t<Row.gathers_k(), GatheringKFeeds, RowFeeds>>{};
  } else if constexpr (Row.shifted()) {
    return WgmmaParams<Row, Feeds<ShiftedFeed<Row.tile_m, kShiftedMajor<Row>>>>{};
  } else if constexpr (Row.wgmma_floats()) {
    return WgmmaParams<Row, FloatFeeds<FloatElement<Row>>>{};
  } else if constexpr (Row.shallow()) {
    return shallow::Params{};
  } else if constexpr (Row.by_warps()) {
    return warp_tiles::Params{};
  } else if constexpr (Row.light()) {
    return light::Params{};
  } else if constexpr (Row.direct()) {
    return direct::Params<direct::Element<Row>>{};
  } else if constexpr (Row.loop == Loop::wgmma_fp8 || Row.loop == Loop::tcgen05_fp8) {
    return WgmmaParams<Row, Fp8Feeds>{};
  } else if constexpr (Row.loop == Loop::wgmma_fp4) {
    return WgmmaParams<Row, Fp4Feeds<Row.tile_k>, GroupedFp4Feeds<Row.tile_k>>{};
  } else if constexpr (Row.by_words()) {
    return WgmmaParams<Row, WordFeeds<Row.tile_k, std::conditional_t<Row.w4a8(), Byte, Half>>,
                       GroupedWordFeeds<Row.tile_k>>{};
  } else if constexpr (Row.paired() && Row.block_scaled()) {
    return WgmmaParams<Row, sm100::BlockScaledInputs, sm100::BlockScaledInputs>{};
  } else if constexpr (Row.sm120()) {
    return sm120::Params<Row, Items>{};
  } else if constexpr (Row.streams()) {
    return stream::Params{};
  } else {
    constexpr bool kPlainDense = Row.runs == kDense && Row.loop != Loop::mma_fp8;
    return std::conditional_t<kPlainDense, PortableParams, PortableItemParams<Items>>{};
  }
}

template <KernelRow Row>
using GemmParams = decltype(params_of<Row>());

/// The Entry<GemmParams> of a row of kKernels that names this unit. Each unit's file defines it, with compile_rows().
template <Unit>
const AnyEntry& entry_in(int kernel);

template <class Params>
struct Compiled {
  void (*function)(Params);
  int threads;
  std::size_t shared_bytes;
};

template <class Kernels, int Index>
struct CompiledRow {
  static constexpr KernelRow kRow = kKernels[Index];
  inline static const Entry<GemmParams<kRow>> kEntry = [] {
    const Compiled<GemmParams<kRow>> kernel = Kernels::template compile<kRow>();
    return Entry<GemmParams<kRow>>(kernel.function, kernel.threads, kernel.shared_bytes, kRow.loop_row().archs);
  }();
};

/// `Kernels::compile<Row>()` gives each row's Compiled kernel.
template <Unit Own, class Kernels, int Index = 0>
const AnyEntry& compile_rows(int kernel) {
  constexpr int kFirst = find_kernel([](const KernelRow& row) { return row.unit == Own; }, Index);
  constexpr int kNext = find_kernel([](const KernelRow& row) { return row.unit == Own; }, kFirst + 1);
  if constexpr (kNext != kNoKernel) {
    if (kernel != kFirst) return compile_rows<Own, Kernels, kNext>(kernel);
  }
  return CompiledRow<Kernels, kFirst>::kEntry;
}

}  // namespace plumb::detail
