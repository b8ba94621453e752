#include "rig/coded_operand.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/codes.hpp"

namespace plumb::rig {
namespace {

namespace cpu = detail::cpu;

std::int64_t blocks_in(std::int64_t length, std::int64_t block) { return (length + block - 1) / block; }
std::int64_t width_of(plumb_format format) { return format == PLUMB_NVFP4 ? 16 : (format >= PLUMB_MXFP4 ? 32 : 128); }
bool has_blocks(plumb_format format) { return format >= PLUMB_FP8_1X128; }

std::int64_t scale_row(plumb_format format, std::int64_t row) {
  if (format == PLUMB_FP8_TENSOR) return 0;
  return format == PLUMB_FP8_128X128 ? row / 128 : row;
}

/// Depends on the position and not on the shape, so that a row is the same in a taller operand.
std::uint64_t random_at(std::uint64_t seed, Position p) {
  return scramble(scramble(scramble(scramble(seed) + p.batch) + p.row) + p.col);
}

/// From 1 up to 2.
double significand(std::uint64_t random) { return 1 + static_cast<std::uint32_t>(random >> 32) * 0x1p-32; }

/// What random bytes stand for: a code, or a plain value before it is scaled.
struct Palette {
  std::array<std::uint8_t, 256> codes{};
  std::array<float, 256> values{};

  Palette(plumb_dtype type, Fill::Kind kind) {
    for (int i = 0; i < 256; ++i) {
      const double real = (i - 127.5) / 128;
      if (type < PLUMB_E4M3) {
        values[i] = kind == Fill::integers ? i % 7 - 3 : round_to(type, real / 1.01);
        continue;
      }
      if (type == PLUMB_U4) {
        values[i] = codes[i] = i % 16;
        continue;
      }
      const cpu::CodeType& code = cpu::code_type(static_cast<DType>(type));
      codes[i] = type == PLUMB_E2M1 ? i % 16 : cpu::encode(code, kind == Fill::integers ? i % 7 - 3 : 448 * real);
      values[i] = cpu::decode(code, codes[i]);
    }
  }
};

}  // namespace

std::vector<Stretch> stretches_of(plumb_format format, std::int64_t k, const Sizes* k_sizes, int group_size) {
  std::vector<Stretch> stretches;
  if (format == PLUMB_INT4) {
    const std::int64_t width = group_size == 0 ? k : group_size;
    for (std::int64_t first = 0; first < k; first += width) stretches.push_back({first / width, first, first + width});
    return stretches;
  }
  std::int64_t begin = 0;
  std::int64_t group = 0;
  for (const std::int64_t size : k_sizes != nullptr ? *k_sizes : Sizes{k}) {
    const std::int64_t end = begin + size;
    const std::int64_t width = has_blocks(format) ? width_of(format) : size;
    for (std::int64_t column = has_blocks(format) ? begin / 128 + group : 0; begin < end; ++column) {
      stretches.push_back({column, begin, std::min(begin + width, end)});
      begin = stretches.back().end;
    }
    ++group;
  }
  return stretches;
}

CodedOperand::CodedOperand(const Coding& coding, const Storage& storage, std::int64_t batch, std::int64_t rows,
                           std::int64_t k, const Sizes* k_sizes)
    : codes(storage, coding.type, batch, rows, coding.is_4_bit() ? k / 2 : k),
      coding_(coding),
      rows_(rows),
      k_(k),
      k_sizes_(k_sizes) {
  if (coding.is_plain()) return;
  batch = codes.matrix.batch;
  columns_ = k_sizes != nullptr ? k / 128 + std::ssize(*k_sizes) : blocks_in(k, width_of(coding.format));
  if (!has_blocks(coding.format)) columns_ = 1;
  if (coding.is_int4()) columns_ = coding.group == 0 ? 1 : k / coding.group;
  if (coding.zeros != Zeros::none) zero_points = {coding.scales, PLUMB_U8, batch, rows, columns_};
  if (coding.tiled) {
    const Storage& given = coding.scales;
    scales = {{.offset = given.offset, .place = given.place, .batch_pad = given.batch_pad, .shared = given.shared},
              coding.scale_type,
              batch,
              1,
              blocks_in(rows, 128) * blocks_in(columns_, 4) * 512};
  } else {
    const std::int64_t height = coding.format == PLUMB_FP8_128X128 ? blocks_in(rows, 128) : rows;
    scales = {coding.scales, coding.scale_type, batch, coding.format == PLUMB_FP8_TENSOR ? 1 : height, columns_};
  }
  std::ranges::fill(scales.bytes, coding.padding);
  if (coding.globals == Globals::none) return;
  global = {{.place = Place::last, .shared = coding.globals == Globals::one}, PLUMB_F32, batch, 1, 1};
}

std::uintptr_t CodedOperand::scale_address(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
  if (!coding_.tiled) return scales.matrix.address({matrix, scale_row(coding_.format, row), column});
  const std::int64_t tile = row / 128 * blocks_in(columns_, 4) + column / 4;
  return scales.matrix.address({matrix, 0, 512 * tile + 16 * (row % 32) + 4 * (row % 128 / 32) + column % 4});
}

plumb_matrix CodedOperand::describe_codes(plumb_matrix placed) const {
  placed.cols = k_;
  return placed;
}

plumb_scaling CodedOperand::describe_scaling(plumb_matrix placed, const plumb_matrix& placed_global) const {
  if (coding_.tiled) {
    placed.rows = rows_;
    placed.cols = columns_;
  }
  return {coding_.format, coding_.tiled ? PLUMB_SCALES_128X4 : PLUMB_SCALES_STRIDED, placed, placed_global};
}

// With integers, every scale has few enough bits that all sums are exact.
float CodedOperand::draw_scale(Position block, Fill::Kind kind, std::uint64_t seed) {
  const std::uintptr_t address = scale_address(block.batch, block.row, block.col);
  const std::uint64_t random =
      random_at(seed, {scales.matrix.batch == 1 ? 0 : block.batch, scale_row(coding_.format, block.row), block.col});
  const double power = std::ldexp(1.0, static_cast<int>(random % 4) - 2);
  const bool integers = kind == Fill::integers;
  if (coding_.is_fp8()) {
    const double real = coding_.short_scales ? std::floor(8 * significand(random)) / 4096 : significand(random) / 448;
    const double scale = integers ? power : round_to(coding_.scale_type, power * real);
    store(coding_.scale_type, address, scale);
    return scale;
  }
  if (coding_.is_int4()) {
    const double scale = int4_scale(block.row, kind, random);
    store(coding_.scale_type, address, scale);
    return scale;
  }
  auto& code = at<std::uint8_t>(address);
  if (coding_.last_scale >= coding_.first_scale) {
    code = coding_.first_scale + block.row % (coding_.last_scale - coding_.first_scale + 1);
  } else if (coding_.scale_type == PLUMB_E8M0) {
    code = (coding_.is_fp4() || integers ? 125 : 116) + random % 4;
  } else {
    code = cpu::encode(cpu::kE4m3, integers ? 0.25 * (1 + random % 15) : power * significand(random));
  }
  return cpu::code_values(static_cast<DType>(coding_.scale_type))[code];
}

double CodedOperand::int4_scale(std::int64_t row, Fill::Kind kind, std::uint64_t random) const {
  if (const int range = coding_.last_scale - coding_.first_scale + 1; range > 0)
    return std::ldexp(random % 3 == 0 ? -1 : 1, coding_.first_scale + static_cast<int>(row % range));
  const double power = std::ldexp(random % 5 == 0 ? -1 : 1, static_cast<int>(random % 4) - 6);
  if (coding_.rounded_to != PLUMB_NO_DTYPE) return round_to(coding_.scale_type, power * significand(random));
  if (coding_.zeros == Zeros::bytes) return power;
  return (kind == Fill::integers ? 0.125 : power) * static_cast<double>(random >> 32 & 15);
}

int CodedOperand::draw_zero_point(Position block, std::uint64_t seed) {
  if (coding_.zeros == Zeros::none) return coding_.is_int4() ? 8 : 0;
  if (zero_points.matrix.batch == 1) block.batch = 0;
  return at<std::uint8_t>(zero_points.matrix.address(block)) =
             random_at(~seed, block) % (coding_.zeros == Zeros::bytes ? 256 : 16);
}

float CodedOperand::draw_global(std::int64_t matrix, Fill::Kind kind, std::uint64_t seed) {
  if (coding_.globals == Globals::none) return 1;
  if (coding_.globals == Globals::one) matrix = 0;
  const double power = std::array{0.25, 2.0, 0.5}[(matrix + seed) % 3];
  const double value = kind == Fill::integers ? power : power * significand(random_at(seed, {matrix}));
  return at<float>(global.matrix.address({matrix, 0, 0})) = static_cast<float>(value);
}

Image CodedOperand::fill(const Sizes& used_rows, Fill::Kind kind, std::uint64_t seed, plumb_format in_call) {
  const bool is_plain = coding_.is_plain();
  const bool hides_fp8 = is_plain && in_call != PLUMB_UNQUANTIZED;
  const Palette palette(hides_fp8 ? PLUMB_E4M3 : coding_.type, kind);
  const std::vector<Stretch> stretches = stretches_of(is_plain ? in_call : coding_.format, k_, k_sizes_, coding_.group);
  const std::int64_t step = codes.matrix.col_stride * bytes_of(coding_.type);
  Image values({}, PLUMB_F32, codes.matrix.batch, rows_, k_);
  for (std::int64_t matrix = 0; matrix < codes.matrix.batch; ++matrix) {
    const float global_scale = draw_global(matrix, kind, seed);
    for (std::int64_t row = 0; row < used_rows[matrix]; ++row) {
      const std::uintptr_t from = codes.matrix.address({matrix, row, 0});
      const std::uintptr_t to = values.matrix.address({matrix, row, 0});
      const std::uint64_t row_seed = random_at(seed + 1, {matrix, row});
      for (const auto& [column, begin, end] : stretches) {
        int exponent = coding_.exponent;
        if (hides_fp8) exponent = static_cast<int>(scramble(row_seed - column) % 4) - (kind == Fill::integers ? 2 : 11);
        const float scale = is_plain ? std::ldexp(1.0F, exponent) : draw_scale({matrix, row, column}, kind, seed);
        const auto zero = static_cast<float>(draw_zero_point({matrix, row, column}, seed));
        for (std::int64_t k = begin; k < end; ++k) {
          const auto pick = static_cast<std::uint8_t>(scramble(row_seed + k));
          // The largest code pins the scale that the library will choose.
          const float value = (hides_fp8 && k == begin ? 448 : palette.values[pick] - zero) * scale * global_scale;
          at<float>(to + 4 * k) = coding_.rounded_to == PLUMB_NO_DTYPE ? value : round_to(coding_.rounded_to, value);
          if (is_plain) {
            store(coding_.type, from + k * step, value);
          } else if (coding_.is_4_bit()) {
            auto& byte = at<std::uint8_t>(from + k / 2 * step);
            byte = k % 2 == 0 ? palette.codes[pick] : byte | palette.codes[pick] << 4;
          } else {
            at<std::uint8_t>(from + k * step) = palette.codes[pick];
          }
        }
      }
    }
  }
  return values;
}

}  // namespace plumb::rig
