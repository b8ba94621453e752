// Weights as stored by a few rows of activations, dense or grouped. steps/stream.hpp describes the scheme.
#include "kernels/gemm/epilogue/gate.cuh"
#include "kernels/gemm/stream/fp4_math.cuh"
#include "kernels/gemm/stream/fp8_math.cuh"
#include "kernels/gemm/stream/half_math.cuh"
#include "kernels/gemm/stream/int4_math.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace stream {
namespace {

PLUMB_DEVICE Ptr<Half, Space::global> plain_element(const Operands& operands, Place place) {
  const Operand& d = operands.output.d;
  return unsafe_assume<Half, Space::global>(d.address) + (place.col * d.col_stride + place.row);
}

/// `sums` are gates and ups in turn, from the pair at `place.row / 2` on, whatever the order of the weights.
template <int Count>
PLUMB_DEVICE void finish_pairs(const Params& params, const GridToken& waited, Place place,
                               const Patch<Count, 1>& sums) {
  constexpr int kPairs = Count / 2;
  static_assert(Count == 1 << kPairs);
  Patch<1, kPairs> runs[2];
#pragma unroll
  for (int i = 0; i < Count; ++i)
    runs[i / kPairs].at[0][i % kPairs] =
        choose(params.gate.interleaved(), sums.at[i][0], sums.at[i % kPairs * 2 + i / kPairs][0]);
  const Operand bias = params.operands.open(waited).output.bias.transposed();
  with_half_type(params.gate, [&]<DType Type>() PLUMB_INLINE_LAMBDA {
    PairFinisher<Type, kPairs>(params.gate, waited, 1, bias, place.batch, (place.row >> kPairs) * Constant<kPairs>{})(
        place.col, runs[0], runs[1]);
  });
}

/// The warps' sums of consecutive tiles wait in shared memory, as [tile, slice], until the block adds them.
struct HeldSums {
  using Eight = Constant<kHalfSumBytes / sizeof(float)>;  ///< A warp's sums for eight rows.
  using Memory = Ptr<float, Space::shared, 16>;

  Memory memory;
  Band band;

  [[nodiscard]] PLUMB_DEVICE auto pitch() const { return (band.wide() ? 2 : 1) * Eight{}; }

  template <int Halves>
  PLUMB_DEVICE void put(int index, const float (&sums)[2][4]) const {
    const auto at = memory + index * Halves * Eight{} + sum_offset(ptx::lane_index() / 4, ptx::lane_index() % 4);
    const auto by_row = [](const float (&x)[4]) { return Fragment<float, 4>{{x[0], x[2], x[1], x[3]}}; };
    store(at, by_row(sums[0]));
    if (Halves == 2) store(at + Eight{}, by_row(sums[1]));
  }

  /// A thread takes weights g and g + 8, or a gate's pair g, by one row. The whole block waits for this, so it is kept
  /// short.
  template <bool Gated>
  PLUMB_DEVICE void add_and_finish(const Params& params, const GridToken& waited, int first_tile, int tiles,
                                   const float (&globals)[2]) const {
    const Shape& shape = params.shape;
    ScaleProduct scales = ScaleProduct::of(globals[0], globals[1]);
    if (shape.format == Format::nvfp4) scales.first *= kNvfp4Shortfall;
    const int thread = ptx::opaque(static_cast<int>(threadIdx.x));  // Or its addresses take registers all along.
    const int g = thread % 8;
    const int row_bits = 32 - __clz(band.rows() - 1);
    const int row = thread / 8 & ((1 << row_bits) - 1);
    if (row >= band.rows()) return;
#pragma unroll 1
    for (int tile = thread / 8 >> row_bits; tile < tiles; tile += kThreads / 8 >> row_bits) {
      Patch<2, 1> sum = add_slices<Gated>(params, tile, g, row);
#pragma unroll
      for (auto& value : sum.at) value[0] = scales(value[0]);
      const int weight = (first_tile + tile) * kTileRows + (Gated ? 2 * g : g);
      write<Gated>(params, waited, {band.group(), weight, band.first_row() + row, 2, Gated ? 1 : 8}, sum);
    }
  }

  /// The loads are grouped by hand: under `#pragma unroll` the compiler may wait for each in turn.
  template <bool Gated>
  [[nodiscard]] PLUMB_DEVICE Patch<2, 1> add_slices(const Params& params, int tile, int g, int row) const {
    constexpr int kInFlight = 4;
    const int slices = params.shape.slices.value();
    const auto at = memory + tile * slices * pitch();
    Patch<2, 1> sum = {};
#pragma unroll 1
    for (int first = 0; first < slices; first += kInFlight) {
      Fragment<float, 2> terms[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < slices) terms[i] = read<Gated>(at + (first + i) * pitch(), params.gate, g, row);
      }
#pragma unroll
      for (const auto& term : terms) {
        sum.at[0][0] += term.words[0];
        sum.at[1][0] += term.words[1];
      }
    }
    return sum;
  }

  template <bool Gated>
  PLUMB_DEVICE static Fragment<float, 2> read(Memory sums, const GateParams& gate, int g, int row) {
    const auto both = [&](int weight) { return sums + sum_offset(weight, row >> 1) + (row & 1) * Constant<2>{}; };
    if (!Gated) return load<2>(both(g));
    const auto of = [&](int weight) { return load(both(weight % 8) + weight / 8); };
    return {{of(gate.interleaved() ? 2 * g : g), of(gate.interleaved() ? 2 * g + 1 : g + 8)}};
  }

  template <bool Gated>
  PLUMB_DEVICE static void write(const Params& params, const GridToken& waited, Place place, Patch<2, 1> sum) {
    const Operands& operands = params.operands.open(waited);
    const Shape& shape = params.shape;
    if (shape.splits.value() > 1) {
      const int split = shape.splits.divide(static_cast<int>(blockIdx.x)).remainder;
      const std::int64_t index = std::int64_t{split * shape.rows + place.col} * (shape.tiles * kTileRows) + place.row;
      return store_patch(DType::f32, operands.partials + index, place.row_step, 2, sum);
    }
    if (Gated) return finish_pairs(params, waited, place, sum);
    if (operands.plain)
      return store_patch(operands.output.d.type, plain_element(operands, place), place.row_step, 2, sum);
    finish(operands.output, read_factors(operands.output), place, sum);
  }
};

/// Gated or not, it is one kernel, so that a layer's two products run the same instructions.
template <class Math>
__global__ void __launch_bounds__(kThreads, 1) stream_weights(const __grid_constant__ Params params) {
  constexpr int kStages = stages_of(Math::kSlotFormat);
  const Shape& shape = params.shape;
  const int warp = ptx::warp_index();
  const Division block = shape.splits.divide(static_cast<int>(blockIdx.x));
  const Division in_round = shape.slices.divide(warp);
  const Seat seat{.way = in_round.quotient, .first_k = shape.first_k(block.remainder, in_round.remainder)};
  if (shape.groups == 0) {
    prefetch_activations(params.operands.early(), shape);
    prefetch_weights<Math>(params, seat, shape.steps_of(block.quotient, 1).first);
  } else if (const int byte = 128 * static_cast<int>(threadIdx.x); byte < shape.groups * shape.index_bytes) {
    prefetch(params.operands.early().get<&Operands::offset_byte>(byte));
  }

  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Operands& operands = params.operands.open(waited);
  constexpr SharedPlan kShared(Math::kSlotFormat, kFewestHeldRounds);
  const auto shared = kShared.arena.bind(dynamic_shared());
  BandTable& table = object_at(shared[kShared.table].as<BandTable>());
  const BandCount count = list_bands<band_rows(Math::kSlotFormat)>(params, waited, table);
  if (shape.groups > 0) settle_rows(operands, shape, params.gate.present(), table, count);
  const Steps steps = shape.steps_of(block.quotient, count.bands);
  if (steps.count == 0) return;

  const auto slot = [&](int stage) {
    return shared[kShared.ring].as<Byte>() + (stage * kWarps + warp) * Constant<slot_bytes(Math::kSlotFormat)>{};
  };
  Loader<Math> loader(operands, shape, table, seat, steps, {params, waited, seat});
#pragma unroll
  for (int first = 0; first < kStages; ++first) Math::prepare(params, slot(first));

  // Activations are needed first, and so are asked for first; but INT4 lacks the registers to load beside them here.
  constexpr bool kWeightsFirst = Math::kSlotFormat == Format::int4;
#pragma unroll 1
  for (int first = 0; kWeightsFirst && first < kStages; ++first) loader.fill(slot(first));

  int stage = 0;
#pragma unroll 1
  for (int step = steps.first; step < steps.first + steps.count;) {
    const Division start = shape.rounds.divide(step);
    const HeldSums held{shared[kShared.held].as<float>(), table.bands[start.quotient]};
    Math math;
    math.request({operands.activations, shape, table, seat, held.band});
    const auto global_of = [&](const Operand& stored) {
      return is_fp4(Math::kSlotFormat) ? read_global_scale(stored, held.band.group()) : 1;
    };
    const float globals[2] = {global_of(operands.globals[0]), global_of(operands.globals[1])};
#pragma unroll 1
    for (int first = 0; !kWeightsFirst && step == steps.first && first < kStages; ++first) loader.fill(slot(first));
    math.arrange({shape, operands.type, held.band, shared[kShared.maxima]});

    const int end = min(shape.rounds.value(), start.remainder + steps.first + steps.count - step);
    step += end - start.remainder;
#pragma unroll 1
    for (int round = start.remainder; round < end;) {  // NOLINT(*-for-loop-analysis): the lambda advances it.
      const int first = round;
      const int last = min(end, first + shape.held_rounds * (held.band.wide() ? 1 : 2));
      math.with_form(params, waited, seat, held.band.wide(), [&]<int Halves>(auto multiply) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        do {
          const bool works = seat.works(shape, round);
          float sums[2][4] = {};
          await_oldest<kStages>();
          if (works) multiply(slot(stage), sums);
          __syncwarp();
          loader.fill(slot(stage));
          stage ^= kStages - 1;
          if (round == first) __syncthreads();  // The sums held before have been read.
          if (works) held.put<Halves>((round - first) * shape.ways * shape.slices.value() + warp, sums);
        } while (++round < last);
      });
      __syncthreads();
      const int first_tile = first * shape.ways;
      const int tiles = min((last - first) * shape.ways, shape.tiles - first_tile);
      if (params.gate.present()) {
        held.add_and_finish<true>(params, waited, first_tile, tiles, globals);
      } else {
        held.add_and_finish<false>(params, waited, first_tile, tiles, globals);
      }
    }
  }
}

template <bool Gated>
__global__ void __launch_bounds__(Reduce::kThreads) add_splits(const __grid_constant__ Params params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Operands& operands = params.operands.open(waited);
  const Shape& shape = params.shape;
  const Factors factors = Gated ? Factors{} : read_factors(operands.output);
  const int quads_per_row = shape.tiles * kTileRows / 4;
  const int quads = shape.rows * quads_per_row;
#pragma unroll 1
  for (auto quad = static_cast<int>(blockIdx.x * Reduce::kThreads + threadIdx.x); quad < quads;
       quad += static_cast<int>(gridDim.x) * Reduce::kThreads) {
    const auto [row, in_row] = PlainDivisor(quads_per_row).divide(quad);
    const int group = shape.groups == 0 ? 0 : load(operands.row_groups + row);
    if (group < 0) continue;
    constexpr int kInFlight = 4;
    Patch<4, 1> sum = {};
#pragma unroll 1
    for (int split = 0; split < shape.splits.value(); split += kInFlight) {
      const auto terms =
          load_patch<kInFlight, 4>(DType::f32, operands.partials + (std::int64_t{split} * quads + quad) * Constant<4>{},
                                   widen(quads) * Constant<4>{}, shape.splits.value() - split);
#pragma unroll
      for (int i = 0; i < 4 * kInFlight; ++i) sum.at[i % 4][0] += terms.at[i / 4][i % 4];
    }
    const Place place{.batch = group, .row = 4 * in_row, .col = row, .rows = 4};
    if (Gated) {
      finish_pairs(params, waited, place, sum);
    } else if (operands.plain) {
      store_patch(operands.output.d.type, plain_element(operands, place), 1, 4, sum);
    } else {
      finish(operands.output, factors, place, sum);
    }
  }
}

struct Stream {
  template <KernelRow Row>
  static Compiled<Params> compile() {
    using Packed = std::conditional_t<Row.loop == Loop::int4_stream, Int4Math, Fp4Math>;
    using Wide = std::conditional_t<Row.loop == Loop::fp8_stream, Fp8Math, HalfMath>;
    using Math = std::conditional_t<Row.loop == Loop::fp8_stream || Row.loop == Loop::half_stream, Wide, Packed>;
    return {stream_weights<Math>, kThreads, SharedPlan(Math::kSlotFormat, kMostHeldRounds).bytes()};
  }
};

}  // namespace

const Entry<Params> kReduce[] = {{add_splits<false>, Reduce::kThreads}, {add_splits<true>, Reduce::kThreads}};

}  // namespace stream

template <>
const AnyEntry& entry_in<Unit::stream>(int kernel) {
  return compile_rows<Unit::stream, stream::Stream>(kernel);
}

}  // namespace plumb::detail
