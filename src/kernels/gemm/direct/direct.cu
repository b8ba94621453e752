// Vectors and small matrices, straight from global memory. steps/direct.hpp describes the scheme.
#include "kernels/gemm/direct/reader.cuh"
#include "kernels/gemm/params.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace direct {
namespace {

/// A thread's share of an item.
template <int Rows>
struct Work {
  int batch, split, way;
  Multiple<Rows> row;
  Multiple<4> col;
  Multiple<4> first_k;
  int end_k;  ///< 0 if the thread has no tile.
  bool has_tile;

  PLUMB_DEVICE Work(const Shape& shape, int item) {
    const auto [bits, lowest_bit] = shape.ways;
    const auto thread = static_cast<int>(threadIdx.x);
    const Division in_grid = shape.splits.divide(item);
    const int in_block = (thread & ((1 << lowest_bit) - 1)) | thread >> (lowest_bit + bits) << lowest_bit;
    const int tile = (in_grid.quotient << (kThreadBits - bits)) + in_block;
    const Division shorter = shape.along_shorter.divide(tile);
    const Division longer = shape.along_longer.divide(shorter.quotient);
    batch = longer.quotient;
    split = in_grid.remainder;
    way = thread >> lowest_bit & (shape.ways.count() - 1);
    row = (shape.m < shape.n ? shorter : longer).remainder * Constant<Rows>{};
    col = (shape.m < shape.n ? longer : shorter).remainder * Constant<4>{};
    first_k = (split * shape.split_steps + way) * Constant<4>{};
    has_tile = tile < shape.tiles;
    end_k = has_tile ? min(shape.k, (split + 1) * shape.split_steps * 4) : 0;
  }
};

template <DType Type, Access A, Access B, class T, int Rows>
PLUMB_DEVICE void multiply(const Input<T>& a, const Input<T>& b, const Shape& shape, const Work<Rows>& work,
                           Patch<Rows, 4>& sums) {
  constexpr int kInFlight = steps_in_flight(sizeof(T), Rows, A, B);
  const auto distance = shape.ways.count() * Constant<4>{};
  Reader<T, Rows, A> read_a(a, work.batch, work.row, shape.m - work.row.value(), work.first_k);
  Reader<T, 4, B> read_b(b, work.batch, work.col, shape.n - work.col.value(), work.first_k);
#pragma unroll 1
  for (int left = work.end_k - work.first_k.value(); left > 0; left -= kInFlight * distance.value()) {
    typename Reader<T, Rows, A>::Step x[kInFlight];
    typename Reader<T, 4, B>::Step y[kInFlight];
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
      y[step] = read_b.request(left - step * distance.value(), distance);
      x[step] = read_a.request(left - step * distance.value(), distance);
    }
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
      if (Rows > 1 && left <= step * distance.value()) break;
#pragma unroll
      for (int i = 0; i < 16 * Rows; ++i) {
        const int k = i / (4 * Rows), row = i / 4 % Rows, col = i % 4;
        sums.at[row][col] =
            __fmaf_rn(x[step].template at<Type>(row, k), y[step].template at<Type>(col, k), sums.at[row][col]);
      }
    }
  }
}

template <int Rows>
struct SharedPlan {
  Arena<16> arena;
  Slot<float, 16> sums;

  constexpr SharedPlan() : sums(arena.add<float, 16>(4 * Rows * kThreads)) {}
};

/// Leaves in way 0 the sum of all ways: first within each warp, and then through shared memory.
template <int Rows>
PLUMB_DEVICE void add_ways(Ways ways, int way, Patch<Rows, 4>& sums) {
  const int end = ways.count() << ways.lowest_bit;
  int distance = 1 << ways.lowest_bit;
#pragma unroll 1
  for (; distance < min(end, 32); distance *= 2) {
#pragma unroll
    for (int i = 0; i < 4 * Rows; ++i) sums.at[i / 4][i % 4] += __shfl_xor_sync(~0U, sums.at[i / 4][i % 4], distance);
  }
  if (distance >= end) return;

  constexpr SharedPlan<Rows> kShared;
  const auto place = [&](int row, int threads_on) {
    return kShared.arena.bind(dynamic_shared())[kShared.sums] +
           (row * kThreads + static_cast<int>(threadIdx.x) + threads_on) * Constant<4>{};
  };
  __syncthreads();  // Those of the item before have been read.
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    const float* own = sums.at[row];
    store(place(row, 0), Fragment<float, 4>{{own[0], own[1], own[2], own[3]}});
  }
  __syncthreads();
#pragma unroll 1
  for (int other = distance; way == 0 && other < end; other += distance) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const auto terms = load<4>(place(row, other));
#pragma unroll
      for (int col = 0; col < 4; ++col) sums.at[row][col] += terms.words[col];
    }
  }
}

template <int Rows>
PLUMB_DEVICE void finish_tile(const Output& output, Factors factors, Place place, int cols, Patch<Rows, 4> sums) {
  if (const auto quads = rows_in_quads(output, factors, place.batch, place.col, cols))
    return finish(output, factors, place, quads->from(place, {}), sums);
#pragma unroll 1
  for (const int end = place.col + cols; place.col < end; ++place.col) {
    Patch<Rows, 1> column;
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      column.at[row][0] = sums.at[row][0];
      // Moving the next column to the front lets the outer loop stay rolled.
#pragma unroll
      for (int col = 1; col < 4; ++col) sums.at[row][col - 1] = sums.at[row][col];
    }
    finish(output, factors, place, column);
  }
}

template <class T, int Rows>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) direct_gemm(const __grid_constant__ Params<T> params) {
  const Shape& shape = params.shape;
  auto item = static_cast<int>(blockIdx.x);
  Work<Rows> work(shape, item);
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Input<T>&a = params.a.open(waited), &b = params.b.open(waited);
  const bool split = shape.splits.value() > 1;
  const Output& output = params.destination.outputs[split ? 1 : 0].open(waited);
  const Factors factors = read_factors(output);

#pragma unroll 1
  for (;; work = Work<Rows>(shape, item)) {
    Patch<Rows, 4> sums = {};
    with_access<Rows>(shape.a, [&]<Access A>() PLUMB_INLINE_LAMBDA {
      with_access<4>(shape.b, [&]<Access B>() PLUMB_INLINE_LAMBDA {
        if constexpr (sizeof(T) == 4) {
          multiply<DType::f32, A, B>(a, b, shape, work, sums);
        } else if (shape.type == DType::bf16) {
          multiply<DType::bf16, A, B>(a, b, shape, work, sums);
        } else {
          multiply<DType::f16, A, B>(a, b, shape, work, sums);
        }
      });
    });
    add_ways(shape.ways, work.way, sums);
    if (work.has_tile && work.way == 0) {
      const Place place{.batch = work.batch * shape.splits.value() + work.split,
                        .row = work.row.value(),
                        .col = work.col.value(),
                        .rows = min(Rows, shape.m - work.row.value())};
      finish_tile(output, factors, place, split ? 4 : min(4, shape.n - place.col), sums);
    }
    item += static_cast<int>(gridDim.x);
    if (item >= shape.items) return;
  }
}

struct Direct {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    static_assert(Row.tile_n == 4 && Row.tile_k == 4);
    return {direct_gemm<Element<Row>, Row.tile_m>, kThreads, SharedPlan<Row.tile_m>{}.arena.bytes()};
  }
};

}  // namespace
}  // namespace direct

template <>
const AnyEntry& entry_in<Unit::direct>(int kernel) {
  return compile_rows<Unit::direct, direct::Direct>(kernel);
}

}  // namespace plumb::detail
