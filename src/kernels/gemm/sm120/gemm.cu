// The SM120 GEMM: persistent and warp-specialised. One thread feeds a ring of stages by TMA. Two warpgroups take the
// tiles in turn, so that one writes its results while the other multiplies. It uses nothing but the block-scaled
// mma.sync that Hopper lacks, so that it can be tested there.
#include "kernels/gemm/epilogue/plain_rows.cuh"
#include "kernels/gemm/sm120/fp8_math.cuh"
#include "kernels/gemm/sm120/loader.cuh"
#include "kernels/gemm/sm120/mxfp4_fp8_math.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace sm120 {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = 32 * (kConsumerWarps + 4);  // Registers move between whole warpgroups.

template <KernelRow Row>
using Shared = SharedStruct<typename Stages<Row>::A[Row.stages], typename Stages<Row>::B[Row.stages],
                            typename Stages<Row>::Scales, std::byte[FloatScalesOf<Row>::kBytes],
                            std::byte[kConsumerWarps * kPieceBytes], Ring<Row.stages>, std::uint64_t[2]>;

/// Which warpgroup may read the ring. A stage's parity cannot tell its laps apart, so neither may run ahead.
class Turns {
 public:
  /// A barrier of the whole block must follow.
  PLUMB_DEVICE Turns(Mbarrier barriers, int warpgroup) : barriers_(barriers), warpgroup_(warpgroup) {
    if (threadIdx.x < 2) init_barrier(barriers + static_cast<int>(threadIdx.x), 4);
  }

  /// `item` counts the block's.
  [[nodiscard]] PLUMB_DEVICE bool is_own(int item) const { return (item & 1) == warpgroup_; }

  /// The opposite parity lets the first item pass.
  PLUMB_DEVICE void wait(int item) const { wait_for_phase(barriers_ + warpgroup_, (item - 1) >> 1 & 1); }

  PLUMB_DEVICE void pass() const {
    __syncwarp();
    if (ptx::lane_index() == 0) arrive(barriers_ + (warpgroup_ ^ 1));
  }

 private:
  Mbarrier barriers_;
  int warpgroup_;
};

/// Calls `body.operator()<Major>()` with the operand's as a constant.
template <bool MayCrossK, class Body>
PLUMB_DEVICE void with_major(Major major, Body body) {
  if constexpr (MayCrossK) {
    if (major == Major::mn) return body.template operator()<Major::mn>();
  }
  body.template operator()<Major::k>();
}

/// At most one operand is E5M2.
template <template <ptx::MmaInput, ptx::MmaInput> class Mma, class Body>
PLUMB_DEVICE void with_fp8_types(DType a, DType b, Body body) {
  using enum ptx::MmaInput;
  if (a == DType::e5m2) return body(Mma<e5m2, e4m3>{});
  b == DType::e5m2 ? body(Mma<e4m3, e5m2>{}) : body(Mma<e4m3, e4m3>{});
}

/// Types and layouts are immediates of the instructions, so there is a loop for each.
template <KernelRow Row, class Items>
PLUMB_DEVICE void multiply(typename WarpTile<Row>::Sums& sums, const Params<Row, Items>& params,
                           const GridToken& waited, const WorkItem& work, Stages<Row> stages, Ring<Row.stages>& ring,
                           [[maybe_unused]] FloatScalesOf<Row>& float_scales) {
  using Tile = WarpTile<Row>;
  const int lane = ptx::lane_index();
  const auto& a = params.a.open(waited);
  const auto& b = params.b.open(waited);
  const ScaleReader scales_a(a.tiled, work.output.row, Tile::first_row(), scale_row_of_a(lane));
  const ScaleReader scales_b(b.tiled, work.output.col, Tile::first_col(), scale_row_of_b(lane));
  const auto with = [&]<class Mma>(Mma /*instruction*/) PLUMB_INLINE_LAMBDA {
    if constexpr (Row.loop == Loop::sm120_fp8) {
      float_scales.template multiply<Mma>(sums, stages, work, ring);
    } else {
      with_major<kMayCrossK<Row, Side::a>>(a.major, [&]<Major A>() PLUMB_INLINE_LAMBDA {
        with_major<kMayCrossK<Row, Side::b>>(b.major, [&]<Major B>() PLUMB_INLINE_LAMBDA {
          WarpLoop<Row, Mma, A, B>(stages, scales_a, scales_b).multiply(sums, work.first_step, work.steps, ring);
        });
      });
    }
  };
  if constexpr (Row.loop == Loop::sm120_fp4) {
    params.format == Format::nvfp4 ? with(Fp4Mma<16>{}) : with(Fp4Mma<32>{});
  } else if constexpr (Row.loop == Loop::sm120_mxfp8) {
    with_fp8_types<Mxfp8Mma>(params.type_a, params.type_b, with);
  } else if constexpr (Row.loop == Loop::sm120_fp8) {
    with_fp8_types<Fp8Mma>(params.type_a, params.type_b, with);
  } else {
    params.type_a == DType::bf16 ? with(HalfMma<ptx::MmaInput::bf16>{}) : with(HalfMma<ptx::MmaInput::f16>{});
  }
}

template <KernelRow Row, class Items, class Pass>
PLUMB_DEVICE void multiply_by_fp8(typename WarpTile<Row>::Sums& sums, const Params<Row, Items>& params,
                                  const GridToken& waited, const GroupRecord& record, const WorkItem& work,
                                  Stages<Row> stages, Ring<Row.stages>& ring, Pass pass_turn) {
  if (work.steps == 0) return pass_turn();
  const ColumnScales<Row> columns(record.scalings[1], work.output);
  const ScaleReader scales(params.a.open(waited).tiled, work.output.row, WarpTile<Row>::first_row(),
                           scale_row_of_a(ptx::lane_index()));
  multiply_decoding(sums, stages, scales, columns, work, ring);
  pass_turn();
  columns.apply_mantissas(sums);
}

/// `scratch` holds kPieceBytes.
template <class Tile>
PLUMB_DEVICE void finish(const typename Tile::Sums& sums, ScaleProduct scales, const Output& output, bool transposed,
                         const OutputTile& tile, PiecePtr scratch) {
  Accumulator<Tile::kCols> bands[Tile::kBands];
#pragma unroll
  for (int band = 0; band < Tile::kBands; ++band) {
#pragma unroll
    for (int i = 0; i < 4 * Tile::kAtoms; ++i) bands[band].words[i] = scales(sums[band][i / 4][i % 4]);
  }
  if constexpr (!kDecodes<Tile::kRow>) {  // Weights are seldom the output's rows.
    if (write_plain_rows(bands, output, transposed, tile, Tile::first_row(), Tile::first_col(), scratch.as<Half>()))
      return;
  }
  const Factors factors = read_factors(output);
#pragma unroll 1
  for (int row = 0; row < Tile::kRows; row += 16) {
    finish_warp(bands[0], output, transposed, factors, tile, {.first = Tile::first_row() + row}, Tile::first_col(),
                scratch);
    // Moving the next band to the front lets this loop stay rolled.
#pragma unroll
    for (int band = 1; band < Tile::kBands; ++band) bands[band - 1] = bands[band];
  }
}

/// The row comes inside `Tile`, since nvcc cannot launch a kernel that has a struct for a template argument.
template <class Tile, class Parameters>
__global__ void __launch_bounds__(kThreads, 1) sm120_gemm(const __grid_constant__ Parameters params) {
  const auto [a, b, scales, float_memory, scratch, ring_barriers, turn_barriers] = Shared<Tile::kRow>::bind();
  const Stages<Tile::kRow> stages{a, b, scales};
  const int warp = ptx::warp_index();
  const Turns turns(turn_barriers, warp / 4);
  Ring<Tile::kRow.stages> ring(ring_barriers, kConsumerWarps / 2);
  FloatScalesOf<Tile::kRow> float_scales(float_memory, params.scales_change);

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  if (warp >= kConsumerWarps) {
    ptx::shrink_registers<40>();
    if (warp == kConsumerWarps && ptx::elect_one()) feed(params, waited, stages, ring);
    if constexpr (Tile::kRow.loop == Loop::sm120_fp8) {
      if (warp != kConsumerWarps + 1) return;
      for_each_item(params.items.open(waited), [&](const GroupRecord& record, const WorkItem& work, int /*group*/) {
        float_scales.bring(record, work, waited);
      });
    }
    return;
  }
  ptx::grow_registers<232>();
  int item = -1;
  const auto take_item = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    if (!turns.is_own(++item)) {
      ring.skip(work.steps);
      return float_scales.skip(work);
    }
    const OutputTile& tile = work.output;
    turns.wait(item);
    if (Tile::first_row() >= tile.rows || Tile::first_col() >= tile.cols) {
#pragma unroll 1
      for (int left = work.steps; left > 0; --left) {
        ring.release(ring.wait());
        float_scales.drop(left == 1);
      }
      return turns.pass();
    }
    typename Tile::Sums sums = {};
    if constexpr (kDecodes<Tile::kRow>) {
      multiply_by_fp8(sums, params, waited, record, work, stages, ring, [&] { turns.pass(); });
    } else {
      if (work.steps > 0) multiply(sums, params, waited, work, stages, ring, float_scales);
      float_scales.finish(sums, work, [&] { turns.pass(); });
    }

    ScaleProduct scales;
    if ((Tile::kRow.loop == Loop::sm120_fp4 || kDecodes<Tile::kRow>) && work.steps > 0) {
      scales = ScaleProduct::of(read_global_scale(record.scalings[0].global, tile.batch),
                                read_global_scale(record.scalings[1].global, tile.batch));
    }
    const bool partial = Tile::kRow.runs == kDense && tile.partial >= 0;
    const Output& output = partial ? params.partials.open(waited) : record.output;
    finish<Tile>(sums, scales, output, record.transposed, tile,
                 (scratch + warp * Constant<kPieceBytes>{}).template as<float>());
  };
  for_each_item(params.items.open(waited), take_item);
}

struct Kernels {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    static_assert(Shared<Row>::kBytes <= kLeastSharedBytes);
    static_assert(Row.runs == kDense || (Row.tile_m == kGroupTileM && Row.tile_n <= kPortableGroupTileN));
    return {sm120_gemm<WarpTile<Row>, GemmParams<Row>>, kThreads, Shared<Row>::kBytes};
  }
};

}  // namespace sm120

template <>
const AnyEntry& entry_in<Unit::sm120>(int kernel) {
  return compile_rows<Unit::sm120, sm120::Kernels>(kernel);
}

}  // namespace plumb::detail
