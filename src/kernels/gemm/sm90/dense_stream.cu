// One matrix of 4-bit weights by a few rows. It gives the bits of stream.cu, but such a product lasts microseconds and
// is bound by its instructions, so this kernel has none for groups, and spends a Hopper's shared memory to save others.
#include "kernels/gemm/sm90/dense_stream_loader.cuh"
#include "kernels/gemm/stream/fp4_math.cuh"
#include "kernels/gemm/stream/int4_math.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace stream {
namespace {

constexpr int kStages = WarpMemory::kStages;

/// The sums that the warps hold of consecutive rounds, each as its lanes had them.
template <Format Weights, int Halves>
struct HeldRounds {
  static constexpr WarpMemory kMemory{Weights};
  static constexpr int kMost = WarpMemory::kHeldBytes / (Halves * kHalfSumBytes);

  SlotPtr warps;

  [[nodiscard]] PLUMB_DEVICE auto at(int warp, int round, int half) const {
    const auto bytes = warp * Constant<kMemory.bytes>{} + (round * Halves + half) * Constant<kHalfSumBytes>{};
    return (warps + (bytes + Constant<kMemory.held>{} + ptx::lane_index() * Constant<16>{})).template as<float>();
  }

  PLUMB_DEVICE void put(int warp, int round, const float (&sums)[2][4]) const {
#pragma unroll
    for (int half = 0; half < Halves; ++half)
      store(at(warp, round, half), Fragment<float, 4>{{sums[half][0], sums[half][1], sums[half][2], sums[half][3]}});
  }

  /// Over the slices of one of the tiles. The loads are grouped by hand, or the compiler may wait for each in turn.
  [[nodiscard]] PLUMB_DEVICE Fragment<float, 4> add(const Shape& shape, int tile, int half) const {
    constexpr int kInFlight = 4;
    const auto [round, way] = shape.ways == 1 ? Division{tile, 0} : PlainDivisor(shape.ways).divide(tile);
    int left = shape.slices.value();
    auto from = at(way * left, round, half);
    Fragment<float, 4> sum = {};
    const auto add_next = [&]<int Count>() PLUMB_INLINE_LAMBDA {
      Fragment<float, 4> terms[Count];
#pragma unroll
      for (int i = 0; i < Count; ++i, from = from + Constant<kMemory.bytes / 4>{}) terms[i] = load<4>(from);
#pragma unroll
      for (int i = 0; i < 4 * Count; ++i) sum.words[i % 4] += terms[i / 4].words[i % 4];
    };
#pragma unroll 1
    for (; left >= kInFlight; left -= kInFlight) add_next.template operator()<kInFlight>();
#pragma unroll 1
    for (; left > 0; --left) add_next.template operator()<1>();
    return sum;
  }
};

/// A lane has weights g and g + 8 of the tile, by two rows.
PLUMB_DEVICE void write_sums(const Operands& operands, const Shape& shape, int split, int tile, int half,
                             const Fragment<float, 4>& sums, ScaleProduct scales) {
  const int weight = tile * kTileRows + ptx::lane_index() / 4;
  const int row = first_dense_row() + 8 * half + ptx::lane_index() % 4 * 2;
  const auto of_row = [&](bool second) {
    return Patch<2, 1>{{{scales(choose(second, sums.words[1], sums.words[0]))},
                        {scales(choose(second, sums.words[3], sums.words[2]))}}};
  };
  if (const Operand& to = operands.bare; to.present()) {
    const auto first = element_of(to, split, weight, row);
    store_patch(first, 8 * to.row_stride, row < shape.rows ? 2 : 0, of_row(false));
    store_patch(first + to.col_stride, 8 * to.row_stride, row + 1 < shape.rows ? 2 : 0, of_row(true));
    return;
  }
#pragma unroll 1
  for (int i = 0; i < 2 && row + i < shape.rows; ++i)
    finish(operands.output, read_factors(operands.output), {0, weight, row + i, 2, 8}, of_row(i > 0));
}

template <class Math>
__global__ void __launch_bounds__(kThreads, 1) stream_dense(const __grid_constant__ Params params) {
  constexpr Format kFormat = Math::kSlotFormat;
  constexpr WarpMemory kMemory(kFormat);
  static_assert(kMemory.staged + kBandRows * kSliceK * 2 <= kMemory.bytes);
  const Shape& shape = params.shape;
  const int warp = ptx::warp_index();
  const auto [block, split] = shape.splits.divide(static_cast<int>(blockIdx.x));
  const auto [way, slice] = shape.slices.divide(warp);
  const Seat seat{.way = way, .first_k = shape.first_k(split, slice)};
  const Steps rounds = shape.steps_of(block, 1);
  // Only the last round of all can lack a tile for some warps.
  int left = way < shape.ways ? rounds.count - int{!seat.works(shape, rounds.first + rounds.count - 1)} : 0;
  DenseLoader<kFormat> loader(params, seat.tile(shape, rounds.first) * kTileRows, seat.first_k);
  if (left > 0) loader.prefetch_round();

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Operands& operands = params.operands.open(waited);
  constexpr DenseSharedPlan kShared(kFormat);
  const SlotPtr warps = kShared.arena.bind(dynamic_shared())[kShared.warps].template as<Byte>();
  const SlotPtr own = warps + warp * Constant<kMemory.bytes>{};
  const auto slot = [&](int stage) { return own + stage * Constant<slot_bytes(kFormat)>{}; };
  const auto staged = (own + Constant<kMemory.staged>{}).template as<Half>();

  const auto global_of = [](const Operand& stored) { return is_fp4(kFormat) ? read_global_scale(stored, 0) : 1; };
  const float globals[2] = {global_of(operands.globals[0]), global_of(operands.globals[1])};
  const auto fill = [&](int stage, bool wanted) PLUMB_INLINE_LAMBDA {
    if (wanted) loader.copy(waited, slot(stage));
    ptx::cp_async_commit();
  };

  // Activations are needed first, and more weights than a round's would only delay them.
  const int rows_left = shape.rows - first_dense_row();
  const bool wide = rows_left > 8;
  Math math;
  if (left > 0) Math::stage(operands.activations, shape, seat, staged);
  ptx::cp_async_commit();
  fill(0, left > 0);
  await_oldest<2>();
  with_halves(wide, [&]<int Halves>() PLUMB_INLINE_LAMBDA { math.template read_staged<Halves>(staged, rows_left); });
  __syncwarp();
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) Math::prepare(params, slot(stage));
#pragma unroll 1
  for (int stage = 1; stage < kStages; ++stage) fill(stage, left > stage);

  int stage = 0;
#pragma unroll 1
  for (int done = 0; done < rounds.count;) {
    const int most = wide ? HeldRounds<kFormat, 2>::kMost : HeldRounds<kFormat, 1>::kMost;
    if (done > 0) __syncthreads();  // The sums held before have been read.
    math.template with_form<true>(params, waited, seat, wide, [&]<int Halves>(auto multiply) PLUMB_INLINE_LAMBDA {
      const int count = min(left, most);
#pragma unroll 1
      for (int round = 0; round < count; ++round) {
        float sums[2][4] = {};
        await_oldest<kStages>();
        multiply(slot(stage), sums);
        __syncwarp();
        fill(stage, left - round > kStages);
        stage = stage == kStages - 1 ? 0 : stage + 1;
        HeldRounds<kFormat, Halves>{warps}.put(warp, round, sums);
      }
    });
    left -= most;
    const int first_tile = (rounds.first + done) * shape.ways;
    const int tiles = min(min(rounds.count - done, most) * shape.ways, shape.tiles - first_tile);
    done += most;
    ScaleProduct factors = ScaleProduct::of(globals[0], globals[1]);
    if (shape.format == Format::nvfp4) factors.first *= kNvfp4Shortfall;
    __syncthreads();
#pragma unroll 1
    for (int task = warp; task < tiles << int{wide}; task += kWarps) {
      const int tile = task >> int{wide}, half = task & int{wide};
      const auto sums = wide ? HeldRounds<kFormat, 2>{warps}.add(shape, tile, half)
                             : HeldRounds<kFormat, 1>{warps}.add(shape, tile, 0);
      write_sums(operands, shape, split, first_tile + tile, half, sums, factors);
    }
  }
}

struct DenseStream {
  template <KernelRow Row>
  static Compiled<Params> compile() {
    using Math = std::conditional_t<Row.loop == Loop::int4_dense_stream, Int4Math, Fp4Math>;
    static_assert(Row.stages == kStages);
    return {stream_dense<Math>, kThreads, DenseSharedPlan(Math::kSlotFormat).bytes()};
  }
};

}  // namespace
}  // namespace stream

template <>
const AnyEntry& entry_in<Unit::dense_stream>(int kernel) {
  return compile_rows<Unit::dense_stream, stream::DenseStream>(kernel);
}

}  // namespace plumb::detail
