// Groups in one launch. steps/light.hpp describes the scheme.
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/sm80/stage_math.cuh"
#include "kernels/gemm/sm90/light/loader.cuh"
#include "kernels/offsets.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace light {
namespace {

template <class T, int M, int N, int Depth>
struct SharedPlan {
  static constexpr int kPitch = N + 8;  // The extra values spread a warp's sums over the banks.

  Arena<128> arena;
  Slot<T, 128> a, b;
  Slot<float, 16> sums;
  Slot<int, 16> bounds;  ///< Group g is [bounds[g], bounds[g + 1]).

  constexpr SharedPlan()
      : a(arena.add<T, 128>(Depth * M * kStrip<T>)),
        b(arena.add<T, 128>(Depth * N * kStrip<T>)),
        sums(arena.add<float, 16>(M * kPitch)),
        bounds(arena.add<int, 16>(kThreads + 1)) {}
};

/// Clamps the offsets as Problem::clamp() says. False if they are bad, and there is no status word to say so.
PLUMB_DEVICE bool find_bounds(const Operands& operands, const Shape& shape, Ptr<int, Space::shared> bounds) {
  const auto group = static_cast<int>(threadIdx.x);
  const int axis = shape.splits_k ? shape.k : shape.m;
  const std::int64_t given = group < shape.groups ? given_offset(operands.offsets, group) : axis;
  const std::int64_t before = group > 0 && group < shape.groups ? given_offset(operands.offsets, group - 1) : 0;
  int end = given < 0 ? 0 : static_cast<int>(given < axis ? given : axis);
  if (group == 0) store(bounds, 0);
  store(bounds + (group + 1), end);
  const bool bad = __syncthreads_or(given < before || given > axis ? 1 : 0) != 0;
  if (blockIdx.x == 0 && group == 0 && operands.status != 0)
    store(unsafe_assume<int, Space::global>(operands.status), bad ? PLUMB_SIZES_CLAMPED : 0);
  if (!bad) return true;

#pragma unroll 1
  for (int other = 1; other <= group; ++other) end = max(end, load(bounds + other));
  __syncthreads();
  store(bounds + (group + 1), end);
  __syncthreads();
  return operands.status != 0;
}

PLUMB_DEVICE void fill_with_nan(const Operand& d, const Shape& shape) {
#pragma unroll 1
  for (int matrix = 0; matrix < (shape.splits_k ? shape.groups : 1) * shape.splits.value(); ++matrix) {
#pragma unroll 1
    for (auto row = static_cast<int>(blockIdx.x); row < shape.m; row += static_cast<int>(gridDim.x)) {
#pragma unroll 1
      for (auto col = static_cast<int>(threadIdx.x); col < shape.n; col += kThreads)
        store_float(element_of(d, matrix, row, col), NAN);
    }
  }
}

struct Work {
  int group, matrix;  ///< Of the inputs, and of the output.
  int row, col, rows, cols, first_k, k;
};

/// It may have no rows.
template <int M, int N>
PLUMB_DEVICE Work whole_tile(const Shape& shape, Ptr<int, Space::shared> bounds, int tile) {
  const auto [tile_row, tile_col] = shape.across.divide(tile);
  Work work{.col = tile_col * N, .cols = min(N, shape.n - tile_col * N)};
  if (shape.splits_k) {
    const auto [group, own_row] = shape.down.divide(tile_row);
    work.group = group;
    work.row = own_row * M;
    work.rows = min(M, shape.m - work.row);
    work.first_k = load(bounds + group);
    work.k = load(bounds + (group + 1)) - work.first_k;
    return work;
  }
  const auto first_tile_row = [&](int group) { return static_cast<int>(load(bounds + group) / unsigned{M}) + group; };
  const auto thread = static_cast<int>(threadIdx.x);
  work.group = __syncthreads_count(thread <= shape.groups && first_tile_row(thread) <= tile_row ? 1 : 0) - 1;
  work.row = load(bounds + work.group) + (tile_row - first_tile_row(work.group)) * M;
  work.rows = min(M, load(bounds + (work.group + 1)) - work.row);
  work.k = work.group < shape.groups ? shape.k : 0;
  return work;
}

template <int M, int N, int Step>
PLUMB_DEVICE Work work_of(const Shape& shape, Ptr<int, Space::shared> bounds, int item) {
  const auto [tile, split] = shape.splits.divide(item);
  Work work = whole_tile<M, N>(shape, bounds, tile);
  work.matrix = work.group;
  if (const int splits = shape.splits.value(); splits > 1) {
    const int part = Step * shape.splits.divide(ceil_div(work.k, Step) + splits - 1).quotient;
    const int skipped = min(split * part, work.k);
    work.first_k += skipped;
    work.k = min(part, work.k - skipped);
    work.matrix = (shape.splits_k ? work.group * splits : 0) + split;
  }
  return work;
}

/// A step's loads are in flight while the one before is multiplied.
template <Major A, Major B, int Depth, class T, bool TensorCores, int M, int N>
PLUMB_DEVICE void multiply(const Operands& operands, const Work& work, StageMemory<T> tile_a, StageMemory<T> tile_b,
                           WarpMath<T, TensorCores, M, N>& math) {
  constexpr int kStep = Depth * kStrip<T>;
  Loader<T, A, M, Depth> load_a(operands.a, work.group, work.row, work.rows, work.first_k);
  Loader<T, B, N, Depth> load_b(operands.b, work.group, work.col, work.cols, work.first_k);
#pragma unroll 1
  for (int left = work.k;; left -= kStep) {
    if (left > 0) {
      load_b.request(left);
      load_a.request(left);
    }
    if (left < work.k && math.first_row() < work.rows) {
#pragma unroll
      for (int strip = 0; strip < Depth; ++strip) {
        math.multiply_first(left + kStep - strip * kStrip<T>, tile_a + strip * Constant<M * kStrip<T>>{},
                            tile_b + strip * Constant<N * kStrip<T>>{});
      }
    }
    __syncthreads();  // Without a step, this one still ends the reading of the last tile's sums.
    if (left <= 0) return;
    load_b.stage(tile_b, left);
    load_a.stage(tile_a, left);
    __syncthreads();
  }
}

template <int Pitch, class Math>
PLUMB_DEVICE void stage_sums(const Math& math, Ptr<float, Space::shared, 16> sums) {
  const int lane = ptx::lane_index();
  const auto own =
      sums + ((math.first_row() + lane / 4) * Constant<Pitch>{} + (math.first_col() / 2 + lane % 4) * Constant<2>{});
#pragma unroll
  for (int band = 0; band < Math::kBands; ++band) {
#pragma unroll
    for (int pair = 0; pair < Math::kCols / 4; ++pair) {
      store(own + ((2 * band + pair % 2) * Constant<8 * Pitch>{} + pair / 2 * Constant<8>{}),
            math.bands[band].template run<2>(pair));
    }
  }
}

/// Calls `write(place, col, patch)` for each of a thread's patches. Neighbouring threads have neighbouring columns.
template <int Rows, int Width, int N, int Pitch, class Write>
PLUMB_DEVICE void for_each_patch(const Work& work, Ptr<float, Space::shared, 16> sums, Write write) {
  constexpr int kRowStep = kThreads * Width / N;
  const unsigned thread = ptx::opaque(threadIdx.x);
  const auto col = static_cast<int>(thread % (N / Width)) * Constant<Width>{};
  if (col.value() >= work.cols) return;
#pragma unroll 1
  for (auto row = static_cast<int>(thread / (N / Width)); row < work.rows; row += Rows * kRowStep) {
    Patch<Rows, Width> patch;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const auto run = load<Width>(sums + ((row + i * kRowStep) * Constant<Pitch>{} + col));
#pragma unroll
      for (int j = 0; j < Width; ++j) patch.at[i][j] = run.words[j];
    }
    const int rows = static_cast<int>(static_cast<unsigned>(work.rows - row + kRowStep - 1) / kRowStep);
    write(Place{work.matrix, work.row + row, work.col + col.value(), rows, kRowStep}, col, patch);
  }
}

/// Rounds sums into contiguous rows of 16 bits at any address. A warp takes a row at a time, in aligned words but for
/// its ends.
template <int N, int Pitch>
PLUMB_DEVICE void write_in_words(const Operand& d, const Work& work, Ptr<float, Space::shared, 16> sums) {
  const int lane = ptx::opaque(ptx::lane_index()), warp = ptx::warp_index();
  auto first = unsafe_assume<Half, Space::global>(d.address_of(work.matrix, work.row + warp, work.col));
  const int lead = first.template phase<4>();  // The same for every eighth row.
  const int words = (work.cols - lead) >> 1;
  const int end = lane == 0 ? 0 : work.cols - 1;
  const bool has_end = lane == 0 ? lead == 1 : lane == 1 && lead + 2 * words < work.cols;
  auto to = first.template align_up<4>() + lane * Constant<2>{};
  const auto stride = d.row_stride * Constant<kWarps>{};
#pragma unroll 2
  for (int row = warp; row < work.rows; row += kWarps, first = first + stride, to = to + stride) {
    const auto from = sums + row * Pitch;
#pragma unroll
    for (int word = 0; word < N / 2; word += 32) {
      const auto pair = from + (lead + 2 * (lane + word));
      const Fragment<Half, 2> rounded{{pack(d.type, load(pair), load(pair + 1))}};
      if (lane + word < words) store(to + word * Constant<2>{}, rounded);
    }
    if (has_end) store(first + end, Fragment<Half, 1>{{pack(d.type, load(from + end), 0)}});
  }
}

template <int M, int N, int Pitch>
PLUMB_DEVICE void finish_tile(const Output& output, const Work& work, Ptr<float, Space::shared, 16> sums) {
  const bool bare = output.bare();
  const Factors factors = bare ? Factors{} : read_factors(output);
  if (const auto quads = rows_in_quads(output, factors, work.matrix, work.col, work.cols)) {
    constexpr int kRows = M * N > 8 * kThreads ? 4 : 2;
    return for_each_patch<kRows, 4, N, Pitch>(work, sums, [&](Place place, auto col, const auto& patch) {
      const PatchRows<4> rows = quads->from(place, col);
      bare ? store_patch(rows.d.first, rows.d.stride, place.rows, patch) : finish(output, factors, place, rows, patch);
    });
  }
  if (output.plain()) return write_in_words<N, Pitch>(output.d, work, sums);
  for_each_patch<8, 1, N, Pitch>(work, sums, [&](Place place, auto /*col*/, const auto& patch) {
    if (!bare) return finish(output, factors, place, patch);
    store_patch(element_of(output.d, place.batch, place.row, place.col), output.d.row_stride * place.row_step,
                place.rows, patch);
  });
}

template <class T, bool TensorCores, int M, int N, int Depth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) light_gemm(const __grid_constant__ Params params) {
  using Shared = SharedPlan<T, M, N, Depth>;
  constexpr Shared kShared;
  const auto shared = kShared.arena.bind(dynamic_shared());
  const Shape& shape = params.shape;
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Operands& operands = params.operands.open(waited);
  if (!find_bounds(operands, shape, shared[kShared.bounds])) return fill_with_nan(operands.outputs[0].d, shape);

#pragma unroll 1
  for (auto item = static_cast<int>(blockIdx.x); item < shape.items; item += static_cast<int>(gridDim.x)) {
    const Work work = work_of<M, N, Depth * kStrip<T>>(shape, shared[kShared.bounds], item);
    if (work.rows <= 0) continue;
    const auto with_layout = [&]<Major A, Major B>() PLUMB_INLINE_LAMBDA {
      WarpMath<T, TensorCores, M, N> math({A, B, shape.type});
      multiply<A, B, Depth>(operands, work, shared[kShared.a], shared[kShared.b], math);
      stage_sums<Shared::kPitch>(math, shared[kShared.sums]);
    };
    if (shape.major_b == Major::k) {
      with_layout.template operator()<Major::k, Major::k>();
    } else if (M < 64 || shape.major_a == Major::k) {
      with_layout.template operator()<Major::k, Major::mn>();
    } else if constexpr (M >= 64) {
      with_layout.template operator()<Major::mn, Major::mn>();
    }
    __syncthreads();
    finish_tile<M, N, Shared::kPitch>(operands.outputs[work.group < shape.groups ? 0 : 1], work, shared[kShared.sums]);
  }
}

struct Light {
  template <KernelRow Row>
  static Compiled<Params> compile() {
    using T = std::conditional_t<Row.loop == Loop::light, Half, float>;
    constexpr int kDepth = Row.tile_k / kStrip<T>;
    return {light_gemm<T, Row.loop != Loop::light_fp32, Row.tile_m, Row.tile_n, kDepth>, kThreads,
            SharedPlan<T, Row.tile_m, Row.tile_n, kDepth>{}.arena.bytes()};
  }
};

}  // namespace
}  // namespace light

template <>
const AnyEntry& entry_in<Unit::light>(int kernel) {
  return compile_rows<Unit::light, light::Light>(kernel);
}

}  // namespace plumb::detail
