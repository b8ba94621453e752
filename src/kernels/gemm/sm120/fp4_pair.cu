// Two FP4 operands on SM120: persistent and warp-specialised. One thread feeds a ring of stages by TMA, and eight warps
// multiply them with the block-scaled mma.sync. It uses nothing else that Hopper lacks, so that it can be tested there.
#include "kernels/gemm/items.cuh"
#include "kernels/gemm/sm120/scaled_mma.cuh"
#include "kernels/gemm/stage_reader.cuh"
#include "kernels/gemm/warp_sums.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/shared_struct.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {
namespace fp4 {
namespace {

constexpr int kStages = 2;
constexpr int kThreads = 32 * (WarpSums::kWarps + 4);  // Registers move between whole warpgroups.

// Stage s keeps A's tiles at 2 * s, and B's after them.
using Shared = SharedStruct<CodeTile[2 * kStages], ScaleTile[2 * kStages], std::byte[WarpSums::kWarps * kPieceBytes],
                            Ring<kStages>>;
static_assert(Shared::kBytes <= kLeastSharedBytes);

struct Stages {
  SharedMember<CodeTile[2 * kStages]> codes;
  SharedMember<ScaleTile[2 * kStages]> scales;
};

/// Rows past an item's last may be another group's. They reach only sums that are not written.
template <class Items>
PLUMB_DEVICE void feed(const PairParams<Items>& params, const GridToken& waited, Stages stages, Ring<kStages>& ring) {
  for_each_item(params.items.open(waited), [&](const GroupRecord& record, const WorkItem& work, int group) {
    const int matrix = work.output.batch + group;
    const int rows[] = {static_cast<int>(record.scalings[0].first_row) + work.output.row,
                        static_cast<int>(record.scalings[1].first_row) + work.output.col};
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      const auto [stage, barrier] = ring.acquire(2 * (CodeTile::kBytes + ScaleTile::kBytes));
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const Input& input = params.inputs[side].open(waited);
        tma_load_local(stages.codes[2 * stage + side], input.codes,
                       Tuple{input.shared_codes ? 0 : matrix, rows[side], step * Constant<CodeTile::kCols>{}}, barrier);
        tma_load_local(stages.scales[2 * stage + side], input.scales,
                       Tuple{input.shared_scales ? 0 : matrix, rows[side],
                             scale_chunk(params.block, step) * Constant<kScaleBytes>{}},
                       barrier);
      }
    }
  });
}

/// A warp's operands for 64 values of K.
template <int Block>
struct Quarter {
  Fragment<Code, 16> a[WarpSums::kBands], b[WarpSums::kAtoms / 2];
  std::uint32_t scales_a[WarpSums::kBands], scales_b[WarpSums::kAtoms];

  /// The instruction's E4M3 has no sign, so a negative scale, which is rare, passes its own to its codes.
  PLUMB_DEVICE void move_signs_to_codes() {
    // Range loops would put the scales in local memory.
    constexpr std::uint32_t kSigns = 0x80808080;
    std::uint32_t all = 0;
#pragma unroll
    for (int i = 0; i < WarpSums::kBands; ++i) all |= scales_a[i];  // NOLINT(modernize-loop-convert)
#pragma unroll
    for (int i = 0; i < WarpSums::kAtoms; ++i) all |= scales_b[i];  // NOLINT(modernize-loop-convert)
    if (!__any_sync(~0U, (all & kSigns) != 0)) return;

    const int lane = ptx::opaque(ptx::lane_index());
    const auto signs = [](std::uint32_t scales, Run run) {
      return (__shfl_sync(~0U, scales, scale_lane(run.row)) >> (run.k / Block * 8 + 7) & 1) * 0x88888888;
    };
#pragma unroll
    for (int band = 0; band < WarpSums::kBands; ++band) {
#pragma unroll
      for (int word = 0; word < 4; ++word) a[band].words[word] ^= signs(scales_a[band], run_of_a(lane, word));
      scales_a[band] &= ~kSigns;
    }
#pragma unroll
    for (int atom = 0; atom < WarpSums::kAtoms; ++atom) {
#pragma unroll
      for (int word = 0; word < 2; ++word)
        b[atom / 2].words[atom % 2 * 2 + word] ^= signs(scales_b[atom], run_of_b(lane, word));
      scales_b[atom] &= ~kSigns;
    }
  }

  PLUMB_DEVICE void add_to(WarpSums& sums) {
    if constexpr (Block == 16) move_signs_to_codes();
#pragma unroll
    for (int band = 0; band < WarpSums::kBands; ++band) {
#pragma unroll
      for (int atom = 0; atom < WarpSums::kAtoms; ++atom) {
        const auto* column = &b[atom / 2].words[atom % 2 * 2];
        scaled_mma<Block>(sums.at[band][atom], a[band].words, {column[0], column[1]}, scales_a[band], scales_b[atom]);
      }
    }
  }
};

/// Seen as bytes, the codes' tiles and fragments are those of the portable kernel.
template <int Block>
class QuarterReader {
 public:
  PLUMB_DEVICE explicit QuarterReader(Stages stages)
      : stages_(stages),
        lane_a_(lane_byte<Code>(Side::a, Major::k, true, WarpSums::first_row())),
        lane_b_(lane_byte<Code>(Side::b, Major::k, true, WarpSums::first_col())),
        scale_row_a_(ptx::opaque(WarpSums::first_row() + scale_row_of_a(ptx::lane_index()))),
        scale_row_b_(ptx::opaque(WarpSums::first_col() + scale_row_of_b(ptx::lane_index()))) {}

  PLUMB_DEVICE Quarter<Block> operator()(int stage, int step, int quarter) const {
    constexpr int kScales = kMmaK / Block;
    const StageReader<Code, Side::a, Major::k> a(stages_.codes[2 * stage].data(), lane_a_);
    const StageReader<Code, Side::b, Major::k> b(stages_.codes[2 * stage + 1].data(), lane_b_);
    const auto scales = [&](int side, int row) {
      const auto byte = scale_byte(Block, step, quarter) / kScales * Constant<kScales>{};
      return load<kScales>(stages_.scales[2 * stage + side].at(row, byte)).word(0);
    };
    Quarter<Block> read;
#pragma unroll
    for (int atom = 0; atom < WarpSums::kAtoms; ++atom) {
      if (atom % 2 == 0) read.b[atom / 2] = b.block(atom / 2, quarter);
      read.scales_b[atom] = scales(1, scale_row_b_ + 8 * atom);
    }
#pragma unroll
    for (int band = 0; band < WarpSums::kBands; ++band) {
      read.a[band] = a.block(band, quarter);
      read.scales_a[band] = scales(0, scale_row_a_ + 16 * band);
    }
    return read;
  }

 private:
  Stages stages_;
  unsigned lane_a_, lane_b_;
  int scale_row_a_, scale_row_b_;
};

/// Reads run one quarter ahead of the MMAs, across stages too, which hides their latency and frees a stage early.
template <int Block>
PLUMB_DEVICE void multiply(WarpSums& sums, int steps, Stages stages, Ring<kStages>& ring) {
  const QuarterReader<Block> read(stages);
  int stage = ring.wait();
  int step = 0;
  Quarter<Block> current = read(stage, step, 0);
  const auto advance_to = [&](int quarter) PLUMB_INLINE_LAMBDA {
    const Quarter<Block> next = read(stage, step, quarter);
    current.add_to(sums);
    current = next;
  };
#pragma unroll 1
  while (true) {
    advance_to(1);
    advance_to(2);
    advance_to(3);
    ptx::fence_proxy_async();  // No MMA has used the last reads yet, so they could still lose to TMA's next writes.
    ring.release(stage);
    if (++step == steps) break;
    stage = ring.wait();
    advance_to(0);
  }
  current.add_to(sums);
}

template <class Items>
__global__ void __launch_bounds__(kThreads, 1) fp4_pair(const __grid_constant__ PairParams<Items> params) {
  const auto [codes, scales, scratch, barriers] = Shared::bind();
  const Stages stages{codes, scales};
  Ring<kStages> ring(barriers, WarpSums::kWarps);

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  if (const int warp = ptx::warp_index(); warp >= WarpSums::kWarps) {
    ptx::shrink_registers<56>();
    if (warp == WarpSums::kWarps && ptx::elect_one()) feed(params, waited, stages, ring);
    return;
  }
  ptx::grow_registers<224>();
  const auto multiply_item = [&](const GroupRecord& record, const WorkItem& work, int /*group*/) PLUMB_INLINE_LAMBDA {
    if (!WarpSums::inside(work.output)) {
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step) ring.release(ring.wait());
      return;
    }
    WarpSums sums;
    if (work.steps > 0) {
      const float global_a = read_global_scale(record.scalings[0].global, work.output.batch);
      const float global_b = read_global_scale(record.scalings[1].global, work.output.batch);
      if (params.block == 16) {
        multiply<16>(sums, work.steps, stages, ring);
      } else {
        multiply<32>(sums, work.steps, stages, ring);
      }
#pragma unroll
      for (int i = 0; i < 64; ++i) sums.at[i / 16][i / 4 % 4][i % 4] *= global_a * global_b;
    }
    sums.finish(record, work.output, scratch);
  };
  for_each_item(params.items.open(waited), multiply_item);
}

struct Pair {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    static_assert(Row.tile_m == kGroupTileM && Row.tile_n == kGroupTileM && Row.tile_k == kStepK &&
                  Row.stages == kStages);
    return {fp4_pair<std::conditional_t<Row.runs == kDense, DenseItems, GroupTable>>, kThreads, Shared::kBytes};
  }
};

}  // namespace
}  // namespace fp4

template <>
const AnyEntry& entry_in<Unit::fp4_pair>(int kernel) {
  return compile_rows<Unit::fp4_pair, fp4::Pair>(kernel);
}

}  // namespace plumb::detail
