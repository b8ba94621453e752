#include "kernels/gemm/epilogue/alternating.cuh"
#include "kernels/gemm/epilogue/gate_gradient_epilogue.cuh"
#include "kernels/gemm/sm90/gathering_math.cuh"
#include "plumb/gemm/hopper_kernel.cuh"

namespace plumb::detail {
namespace {

struct DifferentiatingHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig{Row.tile_m, Row.tile_n, Row.stages, Row.scratch_bytes()};
    using Math =
        std::conditional_t<Row.gathers_rows(), GatheringMath<kGatherConfig<Row>>, GroupedMath<kConfig, false, true>>;
    static_assert(Math::kConfig.tile_m == Row.tile_m && Math::kConfig.tile_n == Row.tile_n);
    using Scheduler = GroupScheduler<QueuedWork>;
    using Own = GateGradientEpilogue<Row.tile_n, Row.scratch_bytes(), !Row.gathers_rows()>;
    using Epilogue = std::conditional_t<Row.gathers_rows(), Own, Alternating<Own>>;
    return {hopper_gemm<Math, Scheduler, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_gate_gradient>(int kernel) {
  return compile_rows<Unit::grouped_gate_gradient, DifferentiatingHopper>(kernel);
}

}  // namespace plumb::detail
