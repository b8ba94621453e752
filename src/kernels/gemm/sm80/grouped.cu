// The groups that the Hopper kernel cannot take, which on other GPUs is all of them.
#include "kernels/gemm/epilogue/gated_tile.cuh"
#include "kernels/gemm/items.cuh"
#include "kernels/gemm/sm80/tile.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

/// There are no registers for both ways to finish.
template <class T, bool TensorCores, int Stages, bool Gated>
__global__ void __launch_bounds__(kPortableThreads, 1)
    portable_grouped(const __grid_constant__ PortableItemParams<GroupTable> params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const auto multiply = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    const GateParams& gate = params.gate;
    const auto finish = [&](auto& math, PiecePtr scratch) PLUMB_INLINE_LAMBDA {
      if (!Gated) return finish_tile(math, {record.output, record.transposed, work.output}, scratch);
      finish_gated<sizeof(T) == 4>([&](int band, int i) { return math.bands[band].words[i]; }, gate, waited, record,
                                   work.output, math.first_row(), math.first_col(), scratch);
    };
    const PortableInput a = record.inputs[0];
    const PortableInput b = record.inputs[1];
    multiply_tile<T, TensorCores, kGroupTileM, kPortableGroupTileN, Stages, Gated ? Extra::bands : Extra::none>(
        a, b, params.type, Gated ? in_bands(work, gate.bands()) : work, last_step_k(a.lines), finish);
  };
  if constexpr (TensorCores || Gated) {
    for_each_item(params.items.open(waited), multiply);
  } else {
    // Where Hopper splits K, this kernel has only groups too short for that. Their other parts are empty sums.
    for_each_item(params.items.open(waited),
                  [&](const GroupRecord& record, WorkItem work, int group) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
                    for (; work.output.batch < record.tiling.splits; ++work.output.batch, work.steps = 0)
                      multiply(record, work, group);
                  });
  }
}

struct GroupedPortable {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    using T = std::conditional_t<Row.loop == Loop::mma, Half, float>;
    constexpr std::size_t kSharedBytes = portable_shared_bytes(Row);
    static_assert(Row.tile_m == kGroupTileM && Row.tile_n == kPortableGroupTileN && Row.tile_k == kStrip<T>);
    static_assert(kSharedBytes <= kLeastSharedBytes &&
                  kPortableThreads / 32 * kGatedScratchBytes <= kSharedBytes - 128);
    return {portable_grouped<T, Row.loop != Loop::ffma, Row.stages, Row.may_gate()>, kPortableThreads, kSharedBytes};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::sm80_grouped>(int kernel) {
  return compile_rows<Unit::sm80_grouped, GroupedPortable>(kernel);
}

}  // namespace plumb::detail
