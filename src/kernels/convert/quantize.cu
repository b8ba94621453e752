// Quantises a tile at a time. The tile passes through shared memory, so one loop serves every layout of the input.
#include "kernels/convert/maxima.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::convert {
namespace {

template <DType Type>
using Shared = SharedStruct<std::byte[StagedValues<Type>::kBytes], std::uint32_t[kTileLines]>;

/// Where a thread's codes and scales go. Only FP8 rows fold so far that a thread's K changes from round to round, and
/// their scales do not depend on K.
struct Targets {
  BytePtr codes;
  std::uintptr_t scales;
  ScaleRows scale_rows;
  ScaleReach reach;

  PLUMB_DEVICE Targets(const QuantizeJob& job, const Region& tile, std::int64_t first_byte)
      : codes(unsafe_assume<std::uint8_t, Space::global>(job.codes.address) +
              (tile.batch * job.codes.batch_stride + tile.row * job.codes.row_stride +
               first_byte * job.codes.col_stride)),
        scales(job.scaling.address_of(
            tile.batch, tile.row,
            block_of(job.scaling.format, job.plan.grid, tile, job.plan.grid.k_of(first_line()) + run_start()))),
        scale_rows(job.scaling),
        reach(scale_reach(job.scaling, job.plan.grid, tile)) {}
};

/// `one` is NaN if the offsets are bad.
template <DType Type>
PLUMB_DEVICE void write_fp8(const QuantizeJob& job, const Region& tile, const StagedValues<Type>& staged,
                            TileMaxima maxima, float one) {
  const Grid& grid = job.plan.grid;
  const Targets to(job, tile, job.spread ? std::int64_t{tile.column} * kLineLength : tile.k);
  const bool shifted = job.codes.col_stride == 1 && (to.codes.address() | job.codes.row_stride) % 16 != 0;
  const int length = job.spread && tile.end == 0 ? 0 : tile.length;
#pragma unroll 1
  for (auto round = first_round<Type>(job); round.line < grid.lines; round.advance(grid)) {
    const int row = grid.row_of(round.line);
    const int k = grid.k_of(round.line) + run_start();
    const int count = row < tile.rows ? length - k : 0;
    const bool has_scale = run_start() == 0 && row < to.reach.rows && k < to.reach.length;
    if (!__any_sync(~0U, count > 0 || has_scale)) continue;

    const Run run = read_run<Type>(staged, round);
    const float largest = job.plan.largest == Largest::in_line
                              ? largest_in_line(run)
                              : from_bits(load(maxima + (round.line >> slot_shift(job))));
    const float scale = fp8_scale(largest, job.codes.type, job.scaling.scales.type) * one;
    if (has_scale) {
      const std::uintptr_t address = to.scales + to.scale_rows(row);
      if (job.scaling.scales.type == DType::f32) {
        store(unsafe_assume<float, Space::global>(address), scale);
      } else {
        store(unsafe_assume<std::uint16_t, Space::global>(address), to_bits(scale) >> 16);
      }
    }
    const auto codes = fp8_codes(run, scale, job.codes.type);
    const BytePtr at = to.codes + (unsigned(row) * job.codes.row_stride + unsigned(k) * job.codes.col_stride);
    shifted ? store_shifted(at, codes, count) : store_run(at, job.codes.col_stride, codes, count);
  }
}

template <DType Type>
PLUMB_DEVICE void write_fp4(const QuantizeJob& job, const Region& tile, const StagedValues<Type>& staged,
                            float global) {
  const Grid& grid = job.plan.grid;
  const int k = grid.k_of(first_line()) + run_start();
  const Targets to(job, tile, (tile.k + k) / 2);
  const bool mx = job.scaling.format == Format::mxfp4;
  const int code_rows = k < tile.length ? tile.rows : 0;
  const int scale_rows = k < to.reach.length && (!mx || k % 32 == 0) ? to.reach.rows : 0;
  const bool usable = global > 0 && isfinite(global);  // The host cannot check one that is given.
#pragma unroll 1
  for (auto round = first_round<Type>(job); round.line < grid.lines; round.advance(grid)) {
    const int row = grid.row_of(round.line);
    const Run run = read_run<Type>(staged, round);
    float largest = largest_of(run);
    std::uint32_t scale = 0;
    float step = 0;
    if (mx) {
      largest = ptx::max_nan(largest, __shfl_xor_sync(~0U, largest, 1));
      scale = isfinite(largest) ? mxfp4_scale(largest, job.rounding) : 0xFF;
      step = decode_e8m0(scale);
    } else if (!usable) {
      scale = row < code_rows ? 0x7F : 0;
    } else if (largest != 0) {
      scale = isfinite(largest) ? pack_fp8<DType::e4m3>(largest / (6 * global), 0, 0, 0) : 0x7F;
      step = decode_e4m3(scale) * global;
    }
    if (row < scale_rows) store(unsafe_assume<std::uint8_t, Space::global>(to.scales + to.scale_rows(row)), scale);
    if (row >= code_rows) continue;
    Fragment<std::uint8_t, 8> codes = {};
    if (step > 0) codes = fp4_codes(run, largest, step);
    store_run(to.codes + unsigned(row) * job.codes.row_stride, job.codes.col_stride, codes, 8);
  }
}

template <DType Type>
PLUMB_DEVICE void write_mxfp8(const QuantizeJob& job, const Region& tile, const StagedValues<Type>& staged) {
  const Grid& grid = job.plan.grid;
  const int k = grid.k_of(first_line()) + run_start();
  const Targets to(job, tile, tile.k + k);
  const int code_rows = k < tile.length ? tile.rows : 0;
  const int scale_rows = k < to.reach.length && k % 32 == 0 ? to.reach.rows : 0;
#pragma unroll 1
  for (auto round = first_round<Type>(job); round.line < grid.lines; round.advance(grid)) {
    const int row = grid.row_of(round.line);
    const Run run = read_run<Type>(staged, round);
    float largest = largest_of(run);
    largest = ptx::max_nan(largest, __shfl_xor_sync(~0U, largest, 1));
    const std::uint32_t scale = isfinite(largest) ? mxfp8_scale(largest, job.codes.type, job.rounding) : 0xFF;
    if (row < scale_rows) store(unsafe_assume<std::uint8_t, Space::global>(to.scales + to.scale_rows(row)), scale);
    if (row >= code_rows) continue;
    Fragment<std::uint8_t, 16> codes = {};
    if (scale != 0xFF) codes = mxfp8_codes(run, scale, job.codes.type);
    store_run(to.codes + unsigned(row) * job.codes.row_stride, job.codes.col_stride, codes, kRunLength);
  }
}

/// MXFP8 needs none of the maxima that threads share, so it has instances of its own.
template <DType Type, bool Mxfp8>
__global__ void __launch_bounds__(kMostThreads, 3) quantize(const __grid_constant__ QuantizeParams params) {
  const auto [memory, maxima] = Shared<Type>::bind();
  const StagedValues<Type> staged(memory);
  const auto tile_index = [&](const Grid& grid, int turn) { return params.backwards ? grid.tiles - 1 - turn : turn; };
  if (static_cast<int>(blockIdx.x) < params.prefetch.first) {
    const auto coming = params.job.early().get<&QuantizeJob::plan>();
    const Grid grid = coming.get<&QuantizePlan::grid>().layout();
    staged.prefetch_tile(coming.get<&QuantizePlan::source>(), grid,
                         grid.at(tile_index(grid, static_cast<int>(blockIdx.x))));
  }
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const QuantizeJob& job = params.job.open(waited);
  const QuantizePlan& plan = job.plan;
  const bool fp4 = is_fp4(job.scaling.format);

#pragma unroll 1
  for (auto turn = static_cast<int>(blockIdx.x); turn < plan.grid.tiles; turn += static_cast<int>(gridDim.x)) {
    const int index = tile_index(plan.grid, turn);
    const Region tile = find_tile(plan.grid, index);
    if (turn != static_cast<int>(blockIdx.x)) __syncthreads();
    staged.fill(plan.source, plan.grid, tile);
    if (const int lead = params.prefetch.lead; lead > 0 && index + lead < plan.grid.tiles)
      staged.prefetch_tile(plan.source, plan.grid, plan.grid.at(index + lead));
    if constexpr (Mxfp8) {
      staged.wait();
      write_mxfp8<Type>(job, tile, staged);
      continue;
    }
    start_maxima(job, tile, maxima);
    const auto global_at =
        unsafe_assume<float, Space::global>(job.scaling.global.address) + tile.batch * job.scaling.global.batch_stride;
    float global = job.scaling.global.present() && plan.largest == Largest::in_line ? load(global_at) : 1;
    // Within a product, it is the product that answers for its offsets.
    if (plan.grid.split() && !job.spread) global = one_if_valid(plan.grid.offsets, plan.grid.k);
    staged.wait();

    if (job.pass != Pass::write || plan.largest == Largest::in_tile) measure<Type>(job, staged, maxima);
    if (job.pass == Pass::measure) {
      publish_maxima(job, tile, index, maxima);
      continue;
    }
    if (job.pass == Pass::both) meet_band<Type>(job, tile, index, staged, maxima);
    if (fp4) {
      if (plan.largest == Largest::by_matrix) {
        global = nvfp4_global(from_bits(load(maxima)));
        if (tile.row == 0 && tile.column == 0 && thread_index() == 0) store(global_at, global);
      }
      write_fp4<Type>(job, tile, staged, global);
    } else {
      write_fp8<Type>(job, tile, staged, maxima, global);
    }
  }
}

__global__ void __launch_bounds__(kMostThreads) clear(const __grid_constant__ StepParams<Clear> params) {
  const Clear& step = await_step(params);
#pragma unroll 1
  for (std::int64_t i = std::int64_t{blockIdx.x} * kMostThreads + threadIdx.x; i < step.count;
       i += std::int64_t{gridDim.x} * kMostThreads)
    store(step.maxima + i, 0);
}

template <DType Type>
const Entry<QuantizeParams> kQuantize[] = {{quantize<Type, false>, kMostThreads, Shared<Type>::kBytes},
                                           {quantize<Type, true>, kMostThreads, Shared<Type>::kBytes}};

}  // namespace

const Entry<QuantizeParams>& quantize_entry(DType values, Format format) {
  const int mxfp8 = int{format == Format::mxfp8};
  if (values == DType::f32) return kQuantize<DType::f32>[mxfp8];
  return values == DType::bf16 ? kQuantize<DType::bf16>[mxfp8] : kQuantize<DType::f16>[mxfp8];
}

const StepEntry<Clear> kClear{clear, kMostThreads};

}  // namespace plumb::detail::convert
