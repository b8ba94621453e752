// A tile for each warp, straight from global memory. steps/warp_tiles.hpp describes the scheme.
#include "kernels/gemm/direct/lane_readers.cuh"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/mma.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace warp_tiles {
namespace {

constexpr int kTileN = 32, kLaneCols = kTileN / 8;

/// Tiles are numbered row by row, so that a block's warps find each other's A in L1.
template <int TileM>
PLUMB_DEVICE OutputTile tile_of(const Shape& shape, int item) {
  const auto [line, across] = shape.across.divide(item);
  const auto [batch, down] = shape.down.divide(line);
  const int row = down * TileM, col = across * kTileN;
  return {batch, row, col, min(TileM, shape.m - row), min(kTileN, shape.n - col), -1};
}

/// With operands as the readers give them, a lane has the sums of its own rows of A, in eight consecutive columns.
template <int Rows>
struct Sums {
  float atoms[Rows / 2][kLaneCols][4] = {};

  [[nodiscard]] PLUMB_DEVICE float at(int row, int col) const { return atoms[row / 2][col % 4][row % 2 * 2 + col / 4]; }

  template <ptx::MmaInput Type>
  PLUMB_DEVICE void add(const Values<Rows>& a, const Values<kLaneCols>& b) {
#pragma unroll
    for (int i = 0; i < Rows * kLaneCols; ++i) {
      const int word = i / (Rows / 2 * kLaneCols) * 2, band = i / kLaneCols % (Rows / 2), col = i % kLaneCols;
      const std::uint32_t *x = &a.words[8 * band + word], *y = &b.words[4 * col + word];
      ptx::mma<Type>(atoms[band][col], {x[0], x[4], x[1], x[5]}, {y[0], y[1]});
    }
  }
};

template <bool SinglyA, bool SinglyB, int Rows>
PLUMB_DEVICE void multiply(DType type, int k, Cursor a, Cursor b, Sums<Rows>& sums) {
  constexpr int kSteps = steps_in_flight(SinglyA || SinglyB);
  using ReaderA = std::conditional_t<SinglyA, SingleReader<Rows>, RunReader<Rows, kSteps>>;
  using ReaderB = std::conditional_t<SinglyB, SingleReader<kLaneCols>, RunReader<kLaneCols, kSteps>>;
#pragma unroll 1
  for (int left = k; left > 0; left -= kSteps * kStepK) {
    const int own_left = ptx::opaque(left - ptx::lane_index() % 4 * kLaneK);
    const ReaderB from_b(b, own_left);
    const ReaderA from_a(a, own_left);
    a.first = a.first + kSteps * kStepK * a.input.k_stride;
    b.first = b.first + kSteps * kStepK * b.input.k_stride;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step * kStepK >= left) break;
      const Values<Rows> x = from_a.values(step);
      const Values<kLaneCols> y = from_b.values(step);
      if (type == DType::bf16) {
        sums.template add<ptx::MmaInput::bf16>(x, y);
      } else {
        sums.template add<ptx::MmaInput::f16>(x, y);
      }
    }
  }
}

template <int Rows>
PLUMB_DEVICE void write_chunks(const AlignedRows<Half>& d, DType type, const OutputTile& tile, const Sums<Rows>& sums) {
  const int lane = ptx::lane_index(), row = lane / 4 * Rows;
  Patch<Rows, 8> patch;
#pragma unroll
  for (int i = 0; i < Rows * 8; ++i) patch.at[i / 8][i % 8] = sums.at(i / 8, i % 8);
  store_patch(type, d.at(tile.batch, tile.row + row, ((tile.col >> 3) + lane % 4) * Constant<8>{}), d.row_stride,
              lane % 4 * 8 < tile.cols ? tile.rows - row : 0, patch);
}

using Pitch = Constant<kTileN + 4>;  // The extra values spread the rows over the banks.

template <int TileM>
struct SharedPlan {
  Arena<16> arena;
  Slot<float, 16> sums;

  constexpr SharedPlan() : sums(arena.add<float, 16>(kWarps * TileM * Pitch{}.value())) {}
};

template <int Rows>
PLUMB_DEVICE auto staged_sums(int warp) {
  constexpr SharedPlan<8 * Rows> kShared;
  return kShared.arena.bind(dynamic_shared())[kShared.sums] + warp * 8 * Rows * Pitch{};
}

template <int Rows>
PLUMB_DEVICE void stage(const Sums<Rows>& sums) {
  const int lane = ptx::opaque(ptx::lane_index());
  const auto own = staged_sums<Rows>(ptx::warp_index()) + (lane / 4 * Rows * Pitch{} + lane % 4 * Constant<8>{});
#pragma unroll
  for (int i = 0; i < 2 * Rows; ++i) {
    const int row = i / 2, col = i % 2 * 4;
    store(own + (row * Pitch{} + i % 2 * Constant<4>{}),
          Fragment<float, 4>{{sums.at(row, col), sums.at(row, col + 1), sums.at(row, col + 2), sums.at(row, col + 3)}});
  }
}

/// For any output. Each lane takes a column of the staged sums, so that neighbours write neighbours. The `ways` warps
/// that have parts of them share the rows.
template <int Rows>
PLUMB_DEVICE void finish_staged(const Output& output, bool bare, const OutputTile& tile, int ways, int way) {
  constexpr int kAtOnce = 8;
  const int lane = ptx::opaque(ptx::lane_index());
  const auto first_way = staged_sums<Rows>(ptx::warp_index() - way);
  if (lane >= tile.cols) return;
  const Factors factors = bare ? Factors{} : read_factors(output);
#pragma unroll 1
  for (int row = way * kAtOnce; row < tile.rows; row += ways * kAtOnce) {
    const auto from = first_way + (row * Pitch{} + lane);
    Patch<kAtOnce, 1> column;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) column.at[i][0] = load(from + i * Pitch{});
    if (ways > 1) {
#pragma unroll
      for (int i = kAtOnce; i < kWarps * kAtOnce; ++i)
        column.at[i % kAtOnce][0] += load(from + (i / kAtOnce * 8 * Rows + i % kAtOnce) * Pitch{});
    }
    const Place place{tile.batch, tile.row + row, tile.col + lane, tile.rows - row};
    if (bare) {
      store_patch(element_of(output.d, place.batch, place.row, place.col), output.d.row_stride, place.rows, column);
    } else {
      finish(output, factors, place, column);
    }
  }
}

template <int TileM>
__global__ void __launch_bounds__(kThreads, resident_blocks(TileM)) warp_gemm(const __grid_constant__ Params params) {
  constexpr int kRows = TileM / 8;
  const Shape& shape = params.shape;
  const int bits = shape.way_bits, way = ptx::warp_index() & ((1 << bits) - 1);
  const auto sync_ways = [&] { bits > 0 ? __syncthreads() : __syncwarp(); };
  // Block 0's first warp always has an item, and so waits.
#pragma unroll 1
  for (int item = (static_cast<int>(blockIdx.x) * kWarps + ptx::warp_index()) >> bits; item < shape.items;
       item += static_cast<int>(gridDim.x) * kWarps >> bits) {
    const OutputTile tile = tile_of<TileM>(shape, item);
    const int lane = ptx::lane_index(), row = lane / 4 * kRows, col = lane / 4 * kLaneCols;
    const int first_k = way * shape.way_k + lane % 4 * kLaneK, k = min(shape.way_k, shape.k - way * shape.way_k);
    const auto first_a = opaque(params.a.early().at(shape.walk.matrix_of(0, tile.batch), tile.row + row, first_k));
    const auto first_b = opaque(params.b.early().at(shape.walk.matrix_of(1, tile.batch), tile.col + col, first_k));
    const GridToken waited = grid_wait();
    if (params.release_early) launch_dependents();

    const Cursor a{params.a.open(waited), params.form_a, first_a.open(waited), tile.rows - row};
    const Cursor b{params.b.open(waited), params.form_b, first_b.open(waited), tile.cols - col};
    Sums<kRows> sums;
    with_singly(a.form, [&]<bool A>() PLUMB_INLINE_LAMBDA {
      with_singly(b.form, [&]<bool B>() PLUMB_INLINE_LAMBDA { multiply<A, B>(params.type, k, a, b, sums); });
    });

    const Output& output = params.output.open(waited);
    if (params.in_chunks) {
      write_chunks(params.chunks.open(waited), output.d.type, tile, sums);
      continue;
    }
    stage(sums);
    sync_ways();
    finish_staged<kRows>(output, params.bare, tile, 1 << bits, way);
    sync_ways();
  }
}

struct WarpTiles {
  template <KernelRow Row>
  static Compiled<Params> compile() {
    static_assert(Row.tile_n == kTileN && Row.tile_k == kStepK);
    return {warp_gemm<Row.tile_m>, kThreads, SharedPlan<Row.tile_m>{}.arena.bytes()};
  }
};

}  // namespace
}  // namespace warp_tiles

template <>
const AnyEntry& entry_in<Unit::warp_tiles>(int kernel) {
  return compile_rows<Unit::warp_tiles, warp_tiles::WarpTiles>(kernel);
}

}  // namespace plumb::detail
