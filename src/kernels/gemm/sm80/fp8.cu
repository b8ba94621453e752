// Two FP8 operands with any strides, for sm_80 and later: a multistage loop in which every warp loads and multiplies.
#include "kernels/gemm/epilogue/gated_tile.cuh"
#include "kernels/gemm/items.cuh"
#include "kernels/gemm/sm80/fp8_math.cuh"
#include "kernels/gemm/sm80/stage_loader.cuh"
#include "plumb/core/arena.hpp"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

using Code = std::uint8_t;
constexpr int kTile = kGroupTileM;
constexpr int kTileBytes = kTile * kFp8Block;
constexpr int kStages = 3;
static_assert(kPortableGroupTileN == kTile && kPortableThreads == 2 * kTile && kStrip<Code> == kFp8Block);

struct Fp8SharedPlan {
  Arena<128> arena;
  Slot<Code, 128> codes;
  Slot<float, 16> scales;  ///< Of an even step and an odd one.

  PLUMB_HOST_DEVICE constexpr Fp8SharedPlan()
      : codes(arena.add<Code, 128>(kStages * 2 * kTileBytes)), scales(arena.add<float, 16>(2 * kPortableThreads)) {}
};

/// Each thread fetches the scales of one row of A's tile or of B's, a step before it stores them.
class ScaleLoader {
 public:
  PLUMB_DEVICE ScaleLoader(const GroupRecord& record, const OutputTile& tile, RowBands bands) {
    const bool of_b = threadIdx.x >= kTile;
    const Scaling& scaling = record.scalings[of_b ? 1 : 0];
    const auto in_tile = static_cast<int>(threadIdx.x % kTile);
    const int row = bands.row(tile.row, in_tile / RowBands::kRows) + in_tile % RowBands::kRows;
    const int line = of_b ? tile.col + min(in_tile, tile.cols - 1) : min(row, bands.last_row(tile.row + tile.rows));
    next_ = scaling.address_of(tile.batch, line, 0);
    step_bytes_ = scaling.scales.col_stride * size_of(scaling.scales.type);
    bf16_ = scaling.scales.type == DType::bf16;
  }

  PLUMB_DEVICE void fetch() {
    bits_ = bf16_ ? load<1>(unsafe_assume<std::uint16_t, Space::global>(next_)).word(0)
                  : load<1>(unsafe_assume<float, Space::global>(next_)).word(0);
    next_ += step_bytes_;
  }

  [[nodiscard]] PLUMB_DEVICE float fetched() const { return __uint_as_float(bf16_ ? bits_ << 16 : bits_); }

 private:
  std::uintptr_t next_;
  std::int64_t step_bytes_;
  bool bf16_;
  std::uint32_t bits_ = 0;
};

/// ldmatrix cannot transpose bytes, so lines that do not run along K are gathered across.
PLUMB_DEVICE PortableInput along_k(Lines lines, RowBands bands = {}) {
  if (lines.major == Major::mn) lines = lines.crosswise();
  // Constants, so that the loader keeps only the code for these.
  lines.major = Major::k;
  lines.element_bytes = 1;
  return portable_input(lines, bands);
}

PLUMB_DEVICE void multiply_fp8_tile(const GroupRecord& record, const WorkItem& work, const GateParams& gate,
                                    const GridToken& waited) {
  constexpr Fp8SharedPlan kShared;
  const auto shared = kShared.arena.bind(dynamic_shared());
  const auto tile_a = [&](int stage) { return shared[kShared.codes] + stage * Constant<2 * kTileBytes>{}; };
  const auto tile_b = [&](int stage) { return tile_a(stage) + Constant<kTileBytes>{}; };
  const auto scales = [&](int step) { return shared[kShared.scales] + (step & 1) * Constant<kPortableThreads>{}; };

  const PortableInput a = along_k(record.inputs[0].lines, gate.bands());
  const PortableInput b = along_k(record.inputs[1].lines);
  const DType type_a = record.types[0];
  const DType type_b = record.types[1];
  StageLoader<Code, kTile, Extra::bands> load_a(a, work.a, 0);
  StageLoader<Code, kTile> load_b(b, work.b, 0);
  ScaleLoader load_scale(record, work.output, gate.bands());
  WarpSums sums;

  // A step's codes and scales are asked for in one round. Its scales are stored in the next, and the third multiplies.
  static_assert(kStages == 3);
  int filling = 0;
#pragma unroll 1
  for (int ahead = 0; ahead < work.steps + 2; ++ahead) {
    ptx::cp_async_wait<1>();
    __syncthreads();
    store(scales(ahead - 1) + threadIdx.x, load_scale.fetched());
    if (ahead < work.steps) {
      const int k_left = ahead + 1 < work.steps ? kFp8Block : last_step_k(a.lines);
      load_a.load_with_care(tile_a(filling), work.a, ahead, k_left);
      load_b.load_with_care(tile_b(filling), work.b, ahead, k_left);
      load_a.next_step();
      load_b.next_step();
      load_scale.fetch();
    }
    ptx::cp_async_commit();
    const int oldest = filling + 1 == kStages ? 0 : filling + 1;
    if (ahead >= 2 && WarpSums::inside(work.output)) {
      add_fp8_step(sums, {tile_a(oldest), tile_b(oldest), scales(ahead - 2), scales(ahead - 2) + Constant<kTile>{}},
                   type_a, type_b);
    }
    filling = oldest;
  }

  __syncthreads();  // The stages become scratch.
  if (!gate.present()) return sums.finish(record, work.output, shared[kShared.codes].as<std::byte>());
  static_assert(WarpSums::kWarps * kGatedScratchBytes <= kStages * 2 * kTileBytes);
  finish_gated([&](int band, int i) { return sums.at[band][i / 4][i % 4]; }, gate, waited, record, work.output,
               WarpSums::first_row(), WarpSums::first_col(), shared[kShared.codes].as<float>());
}

template <class Items>
__global__ void __launch_bounds__(kPortableThreads, 1)
    portable_fp8(const __grid_constant__ PortableItemParams<Items> params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const GateParams gate = std::is_same_v<Items, GroupTable> ? params.gate : GateParams{};
  const auto multiply = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    multiply_fp8_tile(record, in_bands(work, gate.bands()), gate, waited);
  };
  for_each_item(params.items.open(waited), multiply);
}

struct PortableFp8 {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr std::size_t kSharedBytes = Fp8SharedPlan{}.arena.bytes();
    static_assert(Row.tile_m == kTile && Row.tile_n == kTile && Row.stages == kStages &&
                  kSharedBytes <= kLeastSharedBytes);
    return {portable_fp8<std::conditional_t<Row.runs == kDense, DenseItems, GroupTable>>, kPortableThreads,
            kSharedBytes};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::sm80_fp8>(int kernel) {
  return compile_rows<Unit::sm80_fp8, PortableFp8>(kernel);
}

}  // namespace plumb::detail
