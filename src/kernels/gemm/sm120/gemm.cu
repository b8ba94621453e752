// The SM120 GEMM: persistent and warp-specialised. One thread feeds a ring of stages by TMA. Two warpgroups take the
// tiles in turn, so that one writes its results while the other multiplies. It uses nothing but the block-scaled
// mma.sync that Hopper lacks, so that it can be tested there.
#include "kernels/gemm/epilogue/plain_rows.cuh"
#include "kernels/gemm/items.cuh"
#include "kernels/gemm/sm120/math.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {
namespace sm120 {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = 32 * (kConsumerWarps + 4);  // Registers move between whole warpgroups.

template <KernelRow Row>
using Shared =
    SharedStruct<typename Stages<Row>::A[Row.stages], typename Stages<Row>::B[Row.stages], typename Stages<Row>::Scales,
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

/// Starts the loads of one operand's part of a stage.
template <class T, int Rows>
class Feeder {
 public:
  PLUMB_DEVICE Feeder(const Input<T, Rows>& input, int matrix, int row)
      : input_(input),
        codes_matrix_(input.shared_codes ? 0 : matrix),
        scales_matrix_(input.shared_scales ? 0 : matrix),
        row_(row) {}

  [[nodiscard]] PLUMB_DEVICE int bytes() const {
    const int scales = input_.tiled ? TiledScales::kBytes : RowScales<Rows>::kBytes;
    return OperandTile<T, Rows>::kBytes + (sizeof(T) == 1 ? scales : 0);
  }

  PLUMB_DEVICE void load_codes(OperandTile<T, Rows> to, int step, Mbarrier barrier) const {
    tma_load_local(to, input_.codes, Tuple{codes_matrix_, row_, step * Constant<OperandTile<T, Rows>::kCols>{}},
                   barrier);
  }

  /// Calls `body(load_scales)` with the function for the scales' layout, so that no step has to choose.
  template <class Body>
  PLUMB_DEVICE void with_scale_loader(Body body) const {
    if (input_.tiled) {
      body([&](TiledScales to, int chunk, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
        tma_load_local(to, input_.tiled_scales,
                       Tuple{scales_matrix_, row_ >> 7, chunk * Constant<TiledScales::kCols>{}}, barrier);
      });
    } else {
      body([&](TiledScales to, int chunk, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
        tma_load_local(RowScales<Rows>(to.data().as<std::uint8_t>()), input_.row_scales,
                       Tuple{scales_matrix_, row_, chunk * Constant<kScaleBytes>{}}, barrier);
      });
    }
  }

 private:
  const Input<T, Rows>& input_;
  int codes_matrix_, scales_matrix_, row_;
};

/// Rows past an item's last may be another group's. They reach only sums that are not written.
template <KernelRow Row, class Items>
PLUMB_DEVICE void feed(const Params<Row, Items>& params, const GridToken& waited, Stages<Row> stages,
                       Ring<Row.stages>& ring) {
  for_each_item(params.items.open(waited), [&](const GroupRecord& record, const WorkItem& work, int group) {
    const int matrix = work.output.batch + group;
    const Feeder a(params.a.open(waited), matrix, static_cast<int>(record.scalings[0].first_row) + work.output.row);
    const Feeder b(params.b.open(waited), matrix, static_cast<int>(record.scalings[1].first_row) + work.output.col);
    const auto load_steps = [&](const auto& load_scales) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
      for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
        const auto filling = ring.acquire(a.bytes() + b.bytes());
        ptx::fence_proxy_async();  // For the readers' loads. Here it holds up no MMA.
        a.load_codes(stages.a[filling.stage], step, filling.barrier);
        b.load_codes(stages.b[filling.stage], step, filling.barrier);
        load_scales(filling.stage, step, filling.barrier);
      }
    };
    if constexpr (Row.block_scaled()) {
      const int scales_per_mma =
          Row.tile_k / 4 / (Row.loop == Loop::sm120_fp4 && params.format == Format::nvfp4 ? 16 : 32);
      a.with_scale_loader([&](const auto& load_a) PLUMB_INLINE_LAMBDA {
        b.with_scale_loader([&](const auto& load_b) PLUMB_INLINE_LAMBDA {
          load_steps([&](int stage, int step, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
            load_a(stages.scales[2 * stage], scale_chunk(scales_per_mma, step), barrier);
            load_b(stages.scales[2 * stage + 1], scale_chunk(scales_per_mma, step), barrier);
          });
        });
      });
    } else {
      load_steps([](int /*stage*/, int /*step*/, Mbarrier /*barrier*/) {});
    }
  });
}

/// Types are immediates of the instruction, so there is a loop for each.
template <KernelRow Row, class Items>
PLUMB_DEVICE void multiply(typename WarpTile<Row>::Sums& sums, const Params<Row, Items>& params,
                           const GridToken& waited, const WorkItem& work, Stages<Row> stages, Ring<Row.stages>& ring) {
  using enum ptx::MmaInput;
  using Tile = WarpTile<Row>;
  const int lane = ptx::lane_index();
  const ScaleReader a(params.a.open(waited).tiled, work.output.row, Tile::first_row(), scale_row_of_a(lane));
  const ScaleReader b(params.b.open(waited).tiled, work.output.col, Tile::first_col(), scale_row_of_b(lane));
  const auto with = [&]<class Mma>(Mma /*instruction*/) PLUMB_INLINE_LAMBDA {
    WarpLoop<Row, Mma>(stages, a, b).multiply(sums, work.first_step, work.steps, ring);
  };
  if constexpr (Row.loop == Loop::sm120_fp4) {
    params.format == Format::nvfp4 ? with(Fp4Mma<16>{}) : with(Fp4Mma<32>{});
  } else if constexpr (Row.loop == Loop::sm120_mxfp8) {
    if (params.type_a == DType::e5m2) return with(Mxfp8Mma<e5m2, e4m3>{});
    params.type_b == DType::e5m2 ? with(Mxfp8Mma<e4m3, e5m2>{}) : with(Mxfp8Mma<e4m3, e4m3>{});
  } else {
    params.type_a == DType::bf16 ? with(HalfMma<bf16>{}) : with(HalfMma<f16>{});
  }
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
  if (write_plain_rows(bands, output, transposed, tile, Tile::first_row(), Tile::first_col(), scratch.as<Half>()))
    return;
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
  const auto [a, b, scales, scratch, ring_barriers, turn_barriers] = Shared<Tile::kRow>::bind();
  const Stages<Tile::kRow> stages{a, b, scales};
  const int warp = ptx::warp_index();
  const Turns turns(turn_barriers, warp / 4);
  Ring<Tile::kRow.stages> ring(ring_barriers, kConsumerWarps / 2);

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  if (warp >= kConsumerWarps) {
    ptx::shrink_registers<56>();
    if (warp == kConsumerWarps && ptx::elect_one()) feed(params, waited, stages, ring);
    return;
  }
  ptx::grow_registers<224>();
  int item = -1;
  const auto take_item = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    if (!turns.is_own(++item)) return ring.skip(work.steps);
    const OutputTile& tile = work.output;
    turns.wait(item);
    if (Tile::first_row() >= tile.rows || Tile::first_col() >= tile.cols) {
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step) ring.release(ring.wait());
      return turns.pass();
    }
    typename Tile::Sums sums = {};
    if (work.steps > 0) multiply(sums, params, waited, work, stages, ring);
    turns.pass();

    ScaleProduct scales;
    if (Tile::kRow.loop == Loop::sm120_fp4 && work.steps > 0) {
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
    static_assert(Row.runs == kDense || (Row.tile_m == kGroupTileM && Row.tile_n == kPortableGroupTileN));
    return {sm120_gemm<WarpTile<Row>, GemmParams<Row>>, kThreads, Shared<Row>::kBytes};
  }
};

}  // namespace sm120

template <>
const AnyEntry& entry_in<Unit::sm120>(int kernel) {
  return compile_rows<Unit::sm120, sm120::Kernels>(kernel);
}

}  // namespace plumb::detail
