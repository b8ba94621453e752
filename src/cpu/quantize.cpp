#include "cpu/quantize.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/codes.hpp"
#include "cpu/offsets.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail::cpu {
namespace {

struct Range {
  std::int64_t begin = 0, end = 0;
};

/// The values of K under each column of scales. A column that no group uses covers none.
struct Columns {
  std::vector<Range> ranges;
  std::int64_t used = 0;  ///< The values of K from here on are past the last offset.
};

Columns columns_of(const Conversion& conversion) {
  const Format format = conversion.scaling.format;
  const Offsets& offsets = conversion.offsets;
  const bool int4 = format == Format::int4;
  Columns columns{std::vector<Range>(int4 ? conversion.scaling.columns(conversion.k)
                                          : scale_cols(format, conversion.k, offsets.count))};
  const std::int64_t usual_width = has_k_blocks(format) ? block_k(format) : conversion.k;
  const std::int64_t width = int4 ? std::int64_t{1} << conversion.scaling.group_shift : usual_width;
  const auto add_group = [&](std::int64_t column, std::int64_t end) {
    for (; columns.used < end; ++column) {
      columns.ranges[column] = {columns.used, std::min(columns.used + width, end)};
      columns.used = columns.ranges[column].end;
    }
  };
  if (offsets.count == kUnsplit) add_group(0, conversion.k);
  for (std::int64_t group = 0; group < offsets.count; ++group) {
    const std::int64_t end = read_index(offsets.address, offsets.index_bytes, group);
    add_group((columns.used >> k_shift(format)) + group, std::min(end, conversion.k));
  }
  return columns;
}

float finite_amax(const Operand& values, std::int64_t matrix, Range rows, Range cols) {
  float amax = 0;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t k = cols.begin; k < cols.end; ++k) {
      const float x = load(values.type, values.address_of(matrix, row, k));
      if (std::isfinite(x)) amax = std::max(amax, std::abs(x));
    }
  }
  return amax;
}

// ---- FP8

template <const CodeType& Type>
void quantize_fp8_block(const Conversion& conversion, std::int64_t matrix, Range rows, Range cols,
                        std::uintptr_t scale_address) {
  const Operand values = conversion.values, codes = conversion.codes;  // Copies, which the stores cannot alias.
  const DType scale_type = conversion.scaling.scales.type;
  float scale = std::max(finite_amax(values, matrix, rows, cols) / Type.largest, 0x1p-126F);
  if (scale_type == DType::bf16) scale = from_bf16((std::bit_cast<std::uint32_t>(scale) + 0xFFFF) >> 16);
  store(scale_type, scale_address, scale);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t k = cols.begin; k < cols.end; ++k) {
      const float x = load(values.type, values.address_of(matrix, row, k));
      write(codes.address_of(matrix, row, k), std::isfinite(x) ? encode(Type, x / scale) : Type.nan_code);
    }
  }
}

void quantize_fp8(const Conversion& conversion) {
  const Scaling& scaling = conversion.scaling;
  const Columns columns = columns_of(conversion);
  const auto quantize_one =
      conversion.codes.type == DType::e4m3 ? quantize_fp8_block<kE4m3> : quantize_fp8_block<kE5m2>;
  const int block_rows = row_of(scaling.format).block_rows;
  const std::int64_t height = block_rows == kWhole ? conversion.rows : block_rows;
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    for (std::int64_t row = 0; row < conversion.rows; row += height) {
      const Range rows{row, std::min(row + height, conversion.rows)};
      for (std::int64_t column = 0; column < std::ssize(columns.ranges); ++column) {
        quantize_one(conversion, matrix, rows, columns.ranges[column], scaling.address_of(matrix, row, column));
      }
    }
    for (std::int64_t row = 0; row < conversion.rows; ++row) {
      for (std::int64_t k = columns.used; k < conversion.k; ++k) {
        write<std::uint8_t>(conversion.codes.address_of(matrix, row, k), 0);
      }
    }
  }
}

// ---- FP4 and MXFP8

void write_global_scales(const Conversion& conversion) {
  const Operand& global = conversion.scaling.global;
  float amax = 0;
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    if (global.batch_stride != 0) amax = 0;
    amax = std::max(amax, finite_amax(conversion.values, matrix, {0, conversion.rows}, {0, conversion.k}));
    write(global.address_of(matrix, 0, 0), std::max(amax / (kE2m1.largest * kE4m3.largest), 0x1p-100F));
  }
}

void check_global_scales(const Conversion& conversion) {
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    const float scale = global_scale(conversion.scaling, matrix);
    if (scale > 0 && std::isfinite(scale)) continue;
    refuse("scaling.global_scale is ", scale, "; it must be positive and finite in FP32");
  }
}

std::uint8_t e8m0_scale(float amax, const CodeType& codes, Rounding rounding) {
  constexpr std::int32_t kOne = 1 << 23;
  const auto bits = std::bit_cast<std::int32_t>(amax), top = std::bit_cast<std::int32_t>(codes.largest);
  const std::int32_t fraction = bits % kOne;
  const bool rounds_up = fraction >= kOne - (kOne >> (codes.fraction_bits + 1));
  const bool above = rounding == Rounding::ceil ? fraction > top % kOne : rounding == Rounding::even && rounds_up;
  return std::max(bits / kOne - (top / kOne - 127) + (above ? 1 : 0), 0);
}

void quantize_block(const Conversion& conversion, std::int64_t matrix, std::int64_t row, std::int64_t block,
                    float global) {
  const Scaling& scaling = conversion.scaling;
  const CodeType& type = code_type(conversion.codes.type);
  const bool e4m3 = scaling.scales.type == DType::e4m3;
  const int width = block_k(scaling.format);
  std::array<float, 32> x{};
  float amax = 0;
  bool finite = true;
  for (int i = 0; i < width; ++i) {
    x[i] = load(conversion.values.type, conversion.values.address_of(matrix, row, block * width + i));
    amax = std::max(amax, std::abs(x[i]));
    finite = finite && std::isfinite(x[i]);
  }
  std::uint8_t code = e4m3 ? 0x7F : 0xFF;
  if (finite)
    code = e4m3 ? encode(kE4m3, amax / (kE2m1.largest * global)) : e8m0_scale(amax, type, conversion.rounding);
  write(scaling.address_of(matrix, row, block), code);

  const float scale = code_values(scaling.scales.type)[code];
  const float step = scale * global;
  const auto code_of = [&](int i) { return finite && scale != 0 ? encode(type, x[i] / step) : 0; };
  const int per_byte = 8 / row_of(scaling.format).bits;
  for (int i = 0; i < width; i += per_byte) {
    write<std::uint8_t>(conversion.codes.address_of(matrix, row, (block * width + i) / per_byte),
                        per_byte == 1 ? code_of(i) : code_of(i) | code_of(i + 1) << 4);
  }
}

void quantize_block_scaled(const Conversion& conversion) {
  const Scaling& scaling = conversion.scaling;
  if (conversion.given_global) check_global_scales(conversion);
  if (scaling.global.present() && !conversion.given_global) write_global_scales(conversion);
  const std::int64_t blocks = scale_cols(scaling.format, conversion.k);
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    if (scaling.tiled) {
      std::memset(reinterpret_cast<void*>(scaling.address_of(matrix, 0, 0)), 0,
                  ceil_div(conversion.rows, 128) * scaling.scales.row_stride);
    }
    const float global = global_scale(scaling, matrix);
    for (std::int64_t row = 0; row < conversion.rows; ++row) {
      for (std::int64_t block = 0; block < blocks; ++block) quantize_block(conversion, matrix, row, block, global);
    }
  }
}

// ---- INT4

void quantize_group(const Conversion& conversion, std::int64_t matrix, std::int64_t row, Range cols,
                    std::uintptr_t scale_address) {
  const Operand values = conversion.values, codes = conversion.codes;
  const DType type = conversion.scaling.scales.type;
  const auto value = [&](std::int64_t k) { return load(values.type, values.address_of(matrix, row, k)); };
  float amax = 0;
  for (std::int64_t k = cols.begin; k < cols.end; ++k)
    amax = std::isfinite(value(k)) ? std::max(amax, std::abs(value(k))) : INFINITY;
  const float ideal = std::isfinite(amax) ? std::min(amax / kLargestInt4, largest_int4_scale(type)) : NAN;
  store(type, scale_address, ideal);
  // A subnormal scale may have been rounded so far down that values would clip.
  if (ideal < 1 && (kLargestInt4 + 0.5F) * load(type, scale_address) < amax)
    write<std::uint16_t>(scale_address, read<std::uint16_t>(scale_address) + 1);

  const float scale = load(type, scale_address);
  const auto code = [&](std::int64_t k) {
    const float steps = scale > 0 ? std::clamp(value(k) / scale, -kLargestInt4, kLargestInt4) : 0;
    return kDefaultZeroPoint + static_cast<int>(std::nearbyint(steps));
  };
  for (std::int64_t k = cols.begin; k < cols.end; k += 2)
    write<std::uint8_t>(codes.address_of(matrix, row, k / 2), code(k) | code(k + 1) << 4);
}

void quantize_int4(const Conversion& conversion) {
  const Columns columns = columns_of(conversion);
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    for (std::int64_t row = 0; row < conversion.rows; ++row) {
      for (std::int64_t group = 0; group < std::ssize(columns.ranges); ++group)
        quantize_group(conversion, matrix, row, columns.ranges[group],
                       conversion.scaling.address_of(matrix, row, group));
    }
  }
}

void quantize_any(const Conversion& conversion) {
  if (conversion.scaling.format == Format::int4) return quantize_int4(conversion);
  (is_fp8(conversion.scaling.format) ? quantize_fp8 : quantize_block_scaled)(conversion);
}

}  // namespace

void quantize(const Conversion& conversion) {
  require_valid_offsets(conversion.offsets, conversion.k);
  quantize_any(conversion);
}

void dequantize(const Conversion& conversion) {
  require_valid_offsets(conversion.offsets, conversion.k);
  const Operand values = conversion.values, codes = conversion.codes;
  const Scaling& scaling = conversion.scaling;
  const Columns columns = columns_of(conversion);
  const auto& decoded = code_values(codes.type);
  const int packed = is_4_bit(codes.type) ? 1 : 0;
  for (std::int64_t matrix = 0; matrix < conversion.batch; ++matrix) {
    const float global = global_scale(scaling, matrix);
    for (std::int64_t row = 0; row < conversion.rows; ++row) {
      for (std::int64_t column = 0; column < std::ssize(columns.ranges); ++column) {
        const float scale = load_scale(scaling.scales.type, scaling.address_of(matrix, row, column));
        const auto zero =
            static_cast<float>(scaling.format == Format::int4 ? zero_point(scaling, matrix, row, column) : 0);
        for (std::int64_t k = columns.ranges[column].begin; k < columns.ranges[column].end; ++k) {
          const int code = read<std::uint8_t>(codes.address_of(matrix, row, k >> packed)) >> 4 * (k & packed);
          store(values.type, values.address_of(matrix, row, k), (decoded[code] - zero) * scale * global);
        }
      }
      for (std::int64_t k = columns.used; k < conversion.k; ++k)
        store(values.type, values.address_of(matrix, row, k), 0);
    }
  }
}

std::vector<std::uint8_t> quantize_plain_operand(Problem& whole) {
  const Offsets offsets = whole.k_offsets();
  const bool plain_b = whole.a_scaling.present();
  const Problem problem = plain_b ? whole.transposed() : whole;
  const Format format = row_of(problem.b_scaling.format).partner;
  if (problem.empty() || problem.k == 0 || problem.a_scaling.present() || format == Format::none) return {};

  const DType scales = is_fp8(format) ? DType::f32 : DType::e8m0;
  const bool blocks = has_k_blocks(format);
  Conversion conversion{.batch = problem.a.batch_stride != 0 ? problem.batch : 1,
                        .rows = problem.m,
                        .k = problem.k,
                        .values = problem.a,
                        .scaling = {.format = format},
                        .offsets = blocks ? offsets : Offsets{}};
  const std::int64_t cols = scale_cols(format, problem.k, conversion.offsets.count);
  const std::int64_t rows = conversion.batch * problem.m;
  const std::int64_t matrix_rows = conversion.batch > 1 ? problem.m : 0;
  std::vector<std::uint8_t> memory(rows * (problem.k + cols * size_of(scales)));
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  conversion.scaling.scales = {address, matrix_rows * cols, cols, blocks ? 1 : 0, scales};
  conversion.codes = {address + rows * cols * size_of(scales), matrix_rows * problem.k, problem.k, 1, DType::e4m3};
  // What lies past the last offset must not change a row's scale.
  if (!blocks && offsets.count != kUnsplit) {
    conversion.k = 0;
    for (std::int64_t group = 0; group < offsets.count; ++group) {
      const std::int64_t end = read_index(offsets.address, offsets.index_bytes, group);
      conversion.k = std::clamp(end, conversion.k, problem.k);
    }
  }
  quantize_any(conversion);

  (plain_b ? whole.b : whole.a) = plain_b ? conversion.codes.transposed() : conversion.codes;
  (plain_b ? whole.b_scaling : whole.a_scaling) = conversion.scaling;
  return memory;
}

}  // namespace plumb::detail::cpu
