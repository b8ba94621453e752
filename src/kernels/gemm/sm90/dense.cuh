#pragma once

#include "kernels/gemm/epilogue/keeping_output.cuh"
#include "kernels/gemm/epilogue/swapped_epilogue.cuh"
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/sm90/fp4_math.cuh"
#include "kernels/gemm/sm90/fp8_math.cuh"
#include "plumb/gemm/dense_scheduler.cuh"
#include "plumb/gemm/hopper_kernel.cuh"
#include "plumb/gemm/shifted_math.cuh"
#include "plumb/gemm/standard_epilogue.cuh"

namespace plumb::detail {

template <KernelRow Row>
using OutputOf = std::conditional_t<Row.loop == Loop::wgmma, KeepingOutput, DenseOutput>;

constexpr Spare spare_registers(const KernelRow& row) {
  if (row.tile_n <= (row.scaled() ? 64 : 192)) return Spare::many;
  return row.loop == Loop::wgmma ? Spare::few : Spare::none;
}

template <KernelRow Row, Spare Registers = spare_registers(Row)>
using DenseEpilogue = std::conditional_t<writes_columns(Row), SwappedEpilogue<Row.tile_n, Row.scratch_bytes()>,
                                         StandardEpilogue<Row.tile_n, Row.scratch_bytes(), OutputOf<Row>, Registers>>;

struct DenseHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig = Row.decodes() ? kDecodingConfig<Row>
                                                   : HopperConfig{.tile_m = Row.tile_m,
                                                                  .tile_n = Row.tile_n,
                                                                  .stages = Row.stages,
                                                                  .scratch_bytes = Row.scratch_bytes(),
                                                                  .blocks_per_sm = Row.blocks_per_sm()};
    using Halves = std::conditional_t<Row.shifted(), ShiftedMath<kConfig, kShiftedMajor<Row>>, PlainMath<kConfig>>;
    using Scaled = std::conditional_t<Row.loop == Loop::wgmma_fp8, Fp8Math<kConfig>, Fp4Math<kConfig, Row.tile_k>>;
    using Math = std::conditional_t<Row.scaled(), Scaled, Halves>;
    using Ending = DenseEpilogue<Row>;
    return {hopper_gemm<Math, DenseScheduler, Ending>, kConfig.threads(), kHopperSharedBytes<Math, DenseScheduler>};
  }
};

}  // namespace plumb::detail
