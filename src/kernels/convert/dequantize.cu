// Codes and scales to values. Most of the traffic is the output, so each thread takes what fills one 16-byte store.
#include "kernels/convert/codes.hpp"
#include "kernels/convert/tile.cuh"
#include "kernels/global_scale.cuh"
#include "kernels/step.cuh"
#include "plumb/gemm/finish.cuh"

namespace plumb::detail::convert {
namespace {

constexpr int kPiece = 8;
constexpr int kPiecesPerLine = kLineLength / kPiece;

template <Family Of>
constexpr bool kIsPacked = Of == Family::fp4 || Of == Family::int4;

template <class T>
PLUMB_DEVICE std::uint32_t load_bits(std::uintptr_t address) {
  return load<1>(unsafe_assume<T, Space::global>(address)).word(0);
}

template <Family Of>
PLUMB_DEVICE std::uint32_t load_scale(DType type, std::uintptr_t address) {
  if constexpr (Of == Family::int4) return load_bits<std::uint16_t>(address);
  if constexpr (Of != Family::fp8) return load_bits<std::uint8_t>(address);
  return type == DType::f32 ? load_bits<float>(address) : load_bits<std::uint16_t>(address);
}

template <Family Of>
PLUMB_DEVICE float decode_scale(DType type, std::uint32_t bits) {
  if constexpr (Of == Family::int4) return type == DType::f16 ? ptx::unpack_f16(bits) : ptx::unpack_bf16(bits);
  if constexpr (Of != Family::fp8) return type == DType::e4m3 ? decode_e4m3(bits) : decode_e8m0(bits);
  return from_bits(type == DType::f32 ? bits : bits << 16);
}

template <Family Of>
PLUMB_DEVICE std::int64_t column_of(const Scaling& scaling, const Grid& grid, const Region& tile, int k) {
  if constexpr (Of == Family::int4) return (tile.k + k) >> scaling.group_shift;
  return block_of(scaling.format, grid, tile, k);
}

template <Family Of>
PLUMB_DEVICE std::uint32_t load_zero_point(const Scaling& scaling, std::int64_t batch, std::int64_t row,
                                           std::int64_t column) {
  if (Of != Family::int4 || !scaling.zero_points.present()) return kDefaultZeroPoint;
  return load_bits<std::uint8_t>(scaling.zero_point_address(batch, row, column));
}

template <Family Of>
PLUMB_DEVICE float decode(DType type, std::uint32_t code, [[maybe_unused]] std::uint32_t zero_point) {
  constexpr std::uint32_t kUnitSteps = 0x4B000000;  // Floats from 2^23 on are 1 apart.
  if constexpr (Of == Family::int4) return from_bits(kUnitSteps | code % 16) - from_bits(kUnitSteps | zero_point);
  if constexpr (kIsPacked<Of>) return decode_e2m1(code);
  return type == DType::e4m3 ? decode_e4m3(code) : decode_e5m2(code);
}

PLUMB_DEVICE void store_piece(DType type, Ptr<std::uint32_t, Space::global, 16> to, const float (&values)[kPiece]) {
  const auto store_words = [&](auto offset, auto word) {
    store(to + offset, Fragment<std::uint32_t, 4>{{word(0), word(1), word(2), word(3)}});
  };
  if (type == DType::bf16)
    return store_words(constant<0>, [&](int i) { return ptx::pack_bf16(values[2 * i], values[2 * i + 1]); });
  if (type == DType::f16)
    return store_words(constant<0>, [&](int i) { return ptx::pack_f16(values[2 * i], values[2 * i + 1]); });
  store_words(constant<0>, [&](int i) { return to_bits(values[i]); });
  store_words(constant<4>, [&](int i) { return to_bits(values[4 + i]); });
}

/// `codes` and `values` start at the tile's corner.
template <Family Of, int CodeBytes>
PLUMB_DEVICE void by_pieces(const DequantizeJob& job, const Region& tile, const AlignedRows<Byte, CodeBytes>& codes,
                            const AlignedRows<std::byte>& values, float global) {
  using Code = std::conditional_t<kIsPacked<Of>, Nibble, std::uint8_t>;
  constexpr int kInFlight = kIsPacked<Of> ? 4 : 2;
  const Grid& grid = job.grid;
  const int line = thread_index() / kPiecesPerLine;
  const int in_row = grid.in_row(line) * kPiecesPerLine + thread_index() % kPiecesPerLine;
  const int k = in_row * kPiece;
  if (k >= tile.length) return;
  const int row_step = grid.row_of(grid.threads / kPiecesPerLine);
  const auto from = codes.first + in_row * Constant<CodeBytes>{};
  const auto to = values.first + (job.values.type == DType::f32 ? 2 : 1) * in_row * Constant<16>{};
  const std::int64_t column = column_of<Of>(job.scaling, grid, tile, k);
  const std::uintptr_t scales = job.scaling.address_of(tile.batch, tile.row, column);
  const ScaleRows scale_rows(job.scaling);

#pragma unroll 1
  for (int first = grid.row_of(line); first < tile.rows; first += kInFlight * row_step) {
    Fragment<Code, kPiece> pieces[kInFlight];
    std::uint32_t scale_bits[kInFlight], zero_points[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned row = min(first + i * row_step, tile.rows - 1);
      pieces[i] = load<kPiece>((from + row * codes.row_stride).template as<Code>());
      scale_bits[i] = load_scale<Of>(job.scaling.scales.type, scales + scale_rows(row));
      zero_points[i] = load_zero_point<Of>(job.scaling, tile.batch, tile.row + row, column);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float scale = decode_scale<Of>(job.scaling.scales.type, scale_bits[i]);
      float piece[kPiece];
#pragma unroll
      for (int j = 0; j < kPiece; ++j)
        piece[j] = decode<Of>(job.codes.type, pieces[i].template run<1>(j).word(0), zero_points[i]) * scale * global;
      const int row = first + i * row_step;
      if (row < tile.rows)
        store_piece(job.values.type, (to + unsigned(row) * values.row_stride).template as<std::uint32_t>(), piece);
    }
  }
}

/// Any strides. Past the last offset of a K split it writes zeros.
template <Family Of>
PLUMB_DEVICE void by_elements(const DequantizeJob& job, const Region& tile, float global) {
  const Grid& grid = job.grid;
  const bool down = grid.lines == kTileLines && magnitude(job.values.row_stride) < magnitude(job.values.col_stride);
#pragma unroll 1
  for (int index = thread_index(); index < grid.lines * kLineLength; index += grid.threads) {
    const int line = down ? index % kTileLines : index / kLineLength;
    const int k = grid.k_of(line) + (down ? index / kTileLines : index % kLineLength);
    if (grid.row_of(line) >= tile.rows || k >= tile.length) continue;
    const std::int64_t row = tile.row + grid.row_of(line);
    float value = 0;
    if (tile.end != 0) {
      const std::uint32_t byte =
          load_bits<std::uint8_t>(job.codes.address_of(tile.batch, row, (tile.k + k) >> (kIsPacked<Of> ? 1 : 0)));
      const DType type = job.scaling.scales.type;
      const std::int64_t column = column_of<Of>(job.scaling, grid, tile, k);
      const std::uint32_t scale = load_scale<Of>(type, job.scaling.address_of(tile.batch, row, column));
      const std::uint32_t zero_point = load_zero_point<Of>(job.scaling, tile.batch, row, column);
      value = decode<Of>(job.codes.type, kIsPacked<Of> ? byte >> (k % 2 * 4) : byte, zero_point) *
              decode_scale<Of>(type, scale);
    }
    store_float(element_of(job.values, tile.batch, row, tile.k + k), value * global);
  }
}

template <Family Of>
__global__ void __launch_bounds__(kMostThreads, Of == Family::int4 ? 4 : 5)
    dequantize(const __grid_constant__ StepParams<DequantizeJob> params) {
  const DequantizeJob& job = await_step(params);
#pragma unroll 1
  for (auto index = static_cast<int>(blockIdx.x); index < job.grid.tiles; index += static_cast<int>(gridDim.x)) {
    const Region tile = Of != Family::fp8 ? job.grid.at(index) : find_tile(job.grid, index);
    float global = Of != Family::fp8 ? read_global_scale(job.scaling.global, tile.batch)
                                     : one_if_valid(job.grid.offsets, job.grid.k);
    if (job.coarse_global) global = coarse_part(global);
    const auto codes = aligned_rows<Byte, kIsPacked<Of> ? 4 : 8>(
        job.codes.from(tile.batch, tile.row, tile.k >> (kIsPacked<Of> ? 1 : 0)));
    const auto values = aligned_rows<std::byte>(job.values.from(tile.batch, tile.row, tile.k));
    if (codes && values && tile.end != 0 && tile.length % kPiece == 0) {
      by_pieces<Of>(job, tile, *codes, *values, global);
    } else {
      by_elements<Of>(job, tile, global);
    }
  }
}

__global__ void __launch_bounds__(kMostThreads) scale_alphas(const __grid_constant__ StepParams<ScaleAlphas> params) {
  const ScaleAlphas& alphas = await_step(params);
#pragma unroll 1
  for (std::int64_t i = std::int64_t{blockIdx.x} * kMostThreads + threadIdx.x; i < alphas.count;
       i += std::int64_t{gridDim.x} * kMostThreads) {
    const float a = read_global_scale(alphas.globals[0], i), b = read_global_scale(alphas.globals[1], i);
    const float globals = alphas.without_coarse_parts ? a / coarse_part(a) * (b / coarse_part(b)) : a * b;
    store(alphas.to + i, read_scalar(alphas.alpha) * globals);
  }
}

template <Family Of>
const StepEntry<DequantizeJob> kDequantize{dequantize<Of>, kMostThreads};

}  // namespace

const StepEntry<DequantizeJob>& dequantize_entry(Format format) {
  if (is_fp8(format)) return kDequantize<Family::fp8>;
  if (format == Format::int4) return kDequantize<Family::int4>;
  return is_fp4(format) ? kDequantize<Family::fp4> : kDequantize<Family::mxfp8>;
}

const StepEntry<ScaleAlphas> kScaleAlphas{scale_alphas, kMostThreads};

}  // namespace plumb::detail::convert
