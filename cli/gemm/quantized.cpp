#include "gemm/quantized.hpp"

#include <bit>
#include <numeric>

#include "cpu/elements.hpp"
#include "plumb/core/format.hpp"
#include "plumb/core/multiple.hpp"
#include "plumb/core/operand.hpp"

namespace plumb::cli {
namespace {

using detail::Format;

/// Of the types that a format allows, the first is the usual one.
plumb_dtype first_of(detail::Set types) { return static_cast<plumb_dtype>(std::countr_zero(types)); }

void shorten(const plumb_matrix& scales) {
  const auto type = static_cast<DType>(scales.dtype);
  const auto first = reinterpret_cast<std::uintptr_t>(scales.data);
  for (std::uintptr_t address = first; address < first + bytes_in(scales); address += detail::size_of(type)) {
    const auto bits = std::bit_cast<std::uint32_t>(detail::cpu::load(type, address));
    detail::cpu::store(type, address, std::bit_cast<float>(bits & 0xFFF00000));
  }
}

}  // namespace

plumb_dtype element_type(int kind) {
  const auto format = static_cast<Format>(format_of(kind));
  return format == Format::none ? static_cast<plumb_dtype>(kind) : first_of(row_of(format).codes);
}

plumb_scaling describe_scales(plumb_format format, const plumb_matrix& codes, std::int64_t k_groups) {
  if (format == PLUMB_UNQUANTIZED) return {};
  const auto blocks = static_cast<Format>(format);
  const detail::FormatRow& row = row_of(blocks);
  const plumb_dtype type = detail::is_in(DType::f32, row.scales) ? PLUMB_F32 : first_of(row.scales);
  const std::int64_t rows = scale_rows(blocks, codes.rows);
  constexpr int kGroup = detail::kInt4Groups.back();
  const bool in_groups = format == PLUMB_INT4 && codes.cols > 0 && codes.cols % kGroup == 0;
  const std::int64_t cols = in_groups ? codes.cols / kGroup : scale_cols(blocks, codes.cols, k_groups);
  if (is_block_scaled(blocks)) {
    const std::int64_t pitch = round_up<16>(cols).value();
    const MatrixRef one = MatrixRef::strided(nullptr, type, rows, cols, pitch, 1);
    const Scales scales = Scales::of(format, one.batched(codes.batch, rows * pitch));
    return type == PLUMB_E4M3 ? scales.with_global(nullptr, codes.batch) : scales;  // E4M3 lacks the range alone.
  }
  const auto lay_out = row.block_rows == 1 && has_k_blocks(blocks) ? MatrixRef::col_major : MatrixRef::row_major;
  return Scales::of(format, lay_out(nullptr, type, rows, cols).batched(codes.batch, rows * cols));
}

std::size_t bytes_in(const plumb_matrix& matrix) {
  return matrix.batch * matrix.batch_stride * detail::size_of(static_cast<DType>(matrix.dtype));
}

plumb_format format_in_call(std::int32_t other) {
  return static_cast<plumb_format>(row_of(static_cast<Format>(other)).partner);
}

void round_to_codes(const plumb_matrix& values, const plumb_matrix& codes, const plumb_scaling& scaling,
                    const Division& division, bool short_scales) {
  std::vector<std::int64_t> ends(division.sizes.size());
  std::partial_sum(division.sizes.begin(), division.sizes.end(), ends.begin());
  const Groups split = Groups::offsets(PLUMB_SPLIT_K, ends.data(), std::ssize(ends));
  Quantization conversion(values, codes, scaling, PLUMB_HOST);
  if (division.k_groups() >= 0 && detail::has_k_blocks(static_cast<Format>(scaling.format))) conversion.groups = &split;
  conversion.quantize();
  if (short_scales) shorten(scaling.scales);
  conversion.dequantize();
}

void round_to_fp8(plumb_matrix values, plumb_format format, const Division& division) {
  // In the call, what lies past the last offset has no part in a row's scale.
  if (!detail::has_k_blocks(static_cast<Format>(format)) && division.k_groups() >= 0)
    values.cols = std::reduce(division.sizes.begin(), division.sizes.end());
  plumb_matrix codes = values;
  codes.dtype = PLUMB_E4M3;
  plumb_scaling scaling = describe_scales(format, codes, division.k_groups());
  std::vector<std::byte> code_bytes(bytes_in(codes)), scale_bytes(bytes_in(scaling.scales));
  codes.data = code_bytes.data();
  scaling.scales.data = scale_bytes.data();
  round_to_codes(values, codes, scaling, division);
}

}  // namespace plumb::cli
