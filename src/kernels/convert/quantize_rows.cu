// Quantises activations to FP8 by row or by 128 values. Their rows are aligned and contiguous, so each thread keeps its
// values in registers between measuring and encoding them, and a product waits far less than for the general kernel.
#include "kernels/convert/run.cuh"
#include "kernels/entries.hpp"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::convert {
namespace {

using Shared = SharedStruct<float[QuantizeRows::kMostThreads / 32]>;
using Packed = Fragment<Half, kRunLength>;

/// Over the 2^bits threads of a row, from the largest of each eight.
PLUMB_DEVICE float largest_in_row(float largest, int bits) {
  if (bits > 3) largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 8));
  if (bits > 4) largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 16));
  if (bits <= 5) return largest;
  const auto [of_warps] = Shared::bind();
  const int warp = ptx::warp_index();
  if (ptx::lane_index() == 0) store(of_warps + warp, largest);
  __syncthreads();
  const float other = load(of_warps + (warp ^ (ptx::lane_index() & ((1 << (bits - 5)) - 1))));
  return from_bits(__reduce_max_sync(~0U, to_bits(other)));
}

/// What a run's E4M3 codes stand for.
template <DType Type>
PLUMB_DEVICE Packed values_of(const Fragment<std::uint8_t, kRunLength>& codes, float scale) {
  Packed values;
#pragma unroll
  for (int i = 0; i < kRunLength / 2; ++i) {
    const float first = decode_e4m3(codes.get(2 * i)) * scale, second = decode_e4m3(codes.get(2 * i + 1)) * scale;
    values.set_word(i, Type == DType::bf16 ? ptx::pack_bf16(first, second) : ptx::pack_f16(first, second));
  }
  return values;
}

template <DType Type, int Runs, bool Rounds>
__global__ void __launch_bounds__(QuantizeRows::kMostThreads)
    quantize_rows(const __grid_constant__ QuantizeRowsParams params) {
  const auto [rows, k, bits, by_row] = params.shape;
  const auto row = static_cast<int>(blockIdx.x * (blockDim.x >> bits) + (threadIdx.x >> bits));
  const auto start = [&](int run) {
    return ((run << bits) + static_cast<int>(threadIdx.x & ((1 << bits) - 1))) * Constant<kRunLength>{};
  };
  const auto inside = [&](int run) { return row < rows && start(run).value() < k; };
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    if (inside(run)) prefetch(params.values.early().at(0, row, start(run)));
  }
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

  Packed values[Runs] = {};
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    const auto from = params.values.open(waited).at(0, row, start(run));
    if (!inside(run)) continue;
    values[run].set_run(0, load<8>(from));
    values[run].set_run(1, load<8>(from + Constant<8>{}));
  }
  float largest[Runs], of_row = 0;
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    largest[run] = largest_in_line(widen_run<Type>(values[run]));
    of_row = fmaxf(of_row, largest[run]);
  }
  if (by_row) of_row = largest_in_row(of_row, bits);

  const Operand& scales = params.scales.open(waited);
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    if (!inside(run)) break;
    const int first = start(run).value();
    const float scale = fp8_scale(by_row ? of_row : largest[run], params.type, DType::f32);
    if constexpr (Rounds) {
      const Packed rounded = values_of<Type>(fp8_codes(widen_run<Type>(values[run]), scale, DType::e4m3), scale);
      const auto to = params.codes.open(waited).at(0, row, 2 * start(run)).template as<Half>();
      store(to, rounded.run<8>(0));
      store(to + Constant<8>{}, rounded.run<8>(1));
      continue;
    }
    if (by_row ? first == 0 : first % kLineLength == 0)
      store(unsafe_assume<float, Space::global>(scales.address) +
                (row * scales.row_stride + first / kLineLength * scales.col_stride),
            scale);
    store(params.codes.open(waited).at(0, row, start(run)),
          fp8_codes(widen_run<Type>(values[run]), scale, params.type));
  }
}

template <DType Type, int Runs, bool Rounds = false>
const Entry<QuantizeRowsParams> kQuantizeRows{quantize_rows<Type, Runs, Rounds>, QuantizeRows::kMostThreads,
                                              Shared::kBytes};

}  // namespace

const Entry<QuantizeRowsParams>& quantize_rows_entry(DType values, int runs, bool rounds) {
  if (rounds) return values == DType::bf16 ? kQuantizeRows<DType::bf16, 1, true> : kQuantizeRows<DType::f16, 1, true>;
  constexpr int kMost = QuantizeRows::kMostRuns;
  if (values == DType::bf16) return runs == 1 ? kQuantizeRows<DType::bf16, 1> : kQuantizeRows<DType::bf16, kMost>;
  return runs == 1 ? kQuantizeRows<DType::f16, 1> : kQuantizeRows<DType::f16, kMost>;
}

}  // namespace plumb::detail::convert
