#include "gemm/quantized.hpp"

#include <numeric>

#include "plumb/core/multiple.hpp"
#include "plumb/core/operand.hpp"

namespace plumb::cli {

plumb_dtype element_type(int kind) {
  const plumb_format format = format_of(kind);
  if (format == PLUMB_UNQUANTIZED) return static_cast<plumb_dtype>(kind);
  return format >= PLUMB_NVFP4 ? PLUMB_E2M1 : PLUMB_E4M3;
}

plumb_scaling describe_scales(plumb_format format, const plumb_matrix& codes, std::int64_t k_groups) {
  if (format == PLUMB_UNQUANTIZED) return {};
  if (format >= PLUMB_NVFP4) {
    const bool nvfp4 = format == PLUMB_NVFP4;
    const std::int64_t cols = codes.cols / (nvfp4 ? 16 : 32);
    const std::int64_t pitch = round_up<16>(cols).value();
    const MatrixRef one = MatrixRef::strided(nullptr, nvfp4 ? PLUMB_E4M3 : PLUMB_E8M0, codes.rows, cols, pitch, 1);
    const Scales scales = Scales::of(format, one.batched(codes.batch, codes.rows * pitch));
    return nvfp4 ? scales.with_global(nullptr, codes.batch) : scales;
  }
  std::int64_t rows = format == PLUMB_FP8_128X128 ? ceil_div(codes.rows, 128) : codes.rows;
  std::int64_t cols = k_groups < 0 ? ceil_div(codes.cols, 128) : codes.cols / 128 + k_groups;
  if (format == PLUMB_FP8_TENSOR) rows = 1;
  if (format <= PLUMB_FP8_ROW) cols = 1;
  const auto lay_out = format == PLUMB_FP8_1X128 ? MatrixRef::col_major : MatrixRef::row_major;
  return Scales::of(format, lay_out(nullptr, PLUMB_F32, rows, cols).batched(codes.batch, rows * cols));
}

std::size_t bytes_in(const plumb_matrix& matrix) {
  return matrix.batch * matrix.batch_stride * detail::size_of(static_cast<DType>(matrix.dtype));
}

plumb_format format_in_call(std::int32_t other) {
  if (other == PLUMB_UNQUANTIZED || other >= PLUMB_NVFP4) return PLUMB_UNQUANTIZED;
  return other <= PLUMB_FP8_ROW ? PLUMB_FP8_ROW : PLUMB_FP8_1X128;
}

void round_to_codes(const plumb_matrix& values, const plumb_matrix& codes, const plumb_scaling& scaling,
                    const Division& division) {
  std::vector<std::int64_t> ends(division.sizes.size());
  std::partial_sum(division.sizes.begin(), division.sizes.end(), ends.begin());
  const Groups split = Groups::offsets(PLUMB_SPLIT_K, ends.data(), std::ssize(ends));
  Quantization conversion(values, codes, scaling, PLUMB_HOST);
  if (division.k_groups() >= 0 && scaling.format >= PLUMB_FP8_1X128) conversion.groups = &split;
  conversion.quantize();
  conversion.dequantize();
}

void round_to_fp8(plumb_matrix values, plumb_format format, const Division& division) {
  // In the call, what lies past the last offset has no part in a row's scale.
  if (format == PLUMB_FP8_ROW && division.k_groups() >= 0)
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
