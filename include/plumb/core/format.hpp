// The tables of element types, activations, quantised formats and their pairs. Each is indexed by its enum, whose
// order means nothing else.
#pragma once

#include <array>
#include <cstdint>

#include "plumb/core/macros.hpp"
#include "plumb/plumb.h"

namespace plumb {

enum class DType : std::uint8_t {
  none = PLUMB_NO_DTYPE,
  bf16 = PLUMB_BF16,
  f16 = PLUMB_F16,
  f32 = PLUMB_F32,
  f64 = PLUMB_F64,
  e4m3 = PLUMB_E4M3,
  e5m2 = PLUMB_E5M2,
  e2m1 = PLUMB_E2M1,
  e8m0 = PLUMB_E8M0,
  u4 = PLUMB_U4,
  u8 = PLUMB_U8,
};

enum class Activation : std::uint8_t {
  none = PLUMB_NO_ACTIVATION,
  relu = PLUMB_RELU,
  gelu = PLUMB_GELU,
  gelu_tanh = PLUMB_GELU_TANH,
  silu = PLUMB_SILU,
};

namespace detail {

enum class Format : std::uint8_t {
  none = PLUMB_UNQUANTIZED,
  fp8_tensor = PLUMB_FP8_TENSOR,
  fp8_row = PLUMB_FP8_ROW,
  fp8_1x128 = PLUMB_FP8_1X128,
  fp8_128x128 = PLUMB_FP8_128X128,
  nvfp4 = PLUMB_NVFP4,
  mxfp4 = PLUMB_MXFP4,
  mxfp8 = PLUMB_MXFP8,
  int4 = PLUMB_INT4,
};

enum class Grouping : std::uint8_t {
  none = 0,
  split_m = PLUMB_SPLIT_M,
  split_n = PLUMB_SPLIT_N,
  split_k = PLUMB_SPLIT_K,
  masked = PLUMB_MASKED,
  list = PLUMB_LIST,
  host_list = PLUMB_HOST_LIST,
};

/// Some of an enum's values, a bit for each.
using Set = std::uint32_t;

template <class... Enum>
PLUMB_HOST_DEVICE constexpr Set set_of(Enum... values) {
  return ((Set{1} << static_cast<int>(values)) | ... | 0);
}

/// `value` is below 32.
template <class Enum>
PLUMB_HOST_DEVICE constexpr bool is_in(Enum value, Set set) {
  return (set >> static_cast<int>(value) & 1) != 0;
}

/// For any number that a caller may give.
PLUMB_HOST_DEVICE constexpr bool is_one_of(std::int32_t given, Set set) {
  return given >= 0 && given < 32 && is_in(given, set);
}

// ---- The tables

struct DTypeRow {
  const char* name;
  int bytes;    ///< An element of E2M1 or U4 is a byte: two values.
  bool value;   ///< Of an unquantised operand or a result.
  bool scalar;  ///< Of an alpha or a beta in memory.
};

inline constexpr auto kDTypes = std::to_array<DTypeRow>({
    {"PLUMB_NO_DTYPE", 1, false, false},
    {"BF16", 2, true, true},
    {"FP16", 2, true, true},
    {"FP32", 4, true, true},
    {"FP64", 8, false, true},
    {"E4M3", 1, false, false},
    {"E5M2", 1, false, false},
    {"E2M1", 1, false, false},
    {"E8M0", 1, false, false},
    {"U4", 1, false, false},
    {"U8", 1, false, false},
});

struct ActivationRow {
  const char* name;  ///< As Python spells it.
  bool cheap;        ///< Kernels apply it to their accumulators in place.
  bool gates;        ///< A layer of experts can use it.
};

inline constexpr auto kActivations = std::to_array<ActivationRow>({
    {"none", true, false},
    {"relu", true, false},
    {"gelu", false, false},
    {"gelu_tanh", false, true},
    {"silu", false, true},
});

/// A block's extent, where it is all of the operand's.
inline constexpr int kWhole = 0;

/// Formats that the same kernels multiply. The scales of FP4 and MXFP8 are bytes, and the others' are floats.
enum class Family : std::uint8_t { plain, fp8, fp4, mxfp8, int4 };

struct FormatRow {
  const char* name;  ///< As Python spells it.
  Family family;
  Set codes;
  int bits;
  int block_rows, block_k;  ///< What one scale covers: powers of two, or kWhole.
  Set scales;
  bool global;     ///< It may have a global scale.
  bool tiled;      ///< Its scales may lie in the 128x4 layout.
  Format partner;  ///< What a 16-bit operand beside it is quantised to, if anything.
};

inline constexpr Set kFp8Codes = set_of(DType::e4m3, DType::e5m2);
inline constexpr Set kFloatScales = set_of(DType::f32, DType::bf16);

inline constexpr auto kFormats = std::to_array<FormatRow>({
    {"unquantised", Family::plain, 0, 16, kWhole, kWhole, 0, false, false, Format::none},
    {"fp8_tensor", Family::fp8, kFp8Codes, 8, kWhole, kWhole, kFloatScales, false, false, Format::fp8_row},
    {"fp8_row", Family::fp8, kFp8Codes, 8, 1, kWhole, kFloatScales, false, false, Format::fp8_row},
    {"fp8_1x128", Family::fp8, kFp8Codes, 8, 1, 128, kFloatScales, false, false, Format::fp8_1x128},
    {"fp8_128x128", Family::fp8, kFp8Codes, 8, 128, 128, kFloatScales, false, false, Format::fp8_1x128},
    {"nvfp4", Family::fp4, set_of(DType::e2m1), 4, 1, 16, set_of(DType::e4m3), true, true, Format::none},
    {"mxfp4", Family::fp4, set_of(DType::e2m1), 4, 1, 32, set_of(DType::e8m0), true, true, Format::none},
    {"mxfp8", Family::mxfp8, kFp8Codes, 8, 1, 32, set_of(DType::e8m0), false, true, Format::mxfp8},
    {"int4", Family::int4, set_of(DType::u4), 4, 1, kWhole, set_of(DType::bf16, DType::f16), false, false,
     Format::none},
});

/// The shorter groups that an INT4 operand's scales may cover, in place of its whole rows.
inline constexpr auto kInt4Groups = std::to_array({32, 64, 128});
inline constexpr int kDefaultZeroPoint = 8;

struct GroupingRow {
  const char* name;
  bool a, b, d;  ///< Whether each group has its own matrix.
};

inline constexpr auto kGroupings = std::to_array<GroupingRow>({
    {"no groups", false, false, false},
    {"PLUMB_SPLIT_M", false, true, false},
    {"PLUMB_SPLIT_N", true, false, false},
    {"PLUMB_SPLIT_K", false, false, true},
    {"PLUMB_MASKED", true, true, true},
    {"PLUMB_LIST", true, true, true},
    {"PLUMB_HOST_LIST", true, true, true},
});

inline constexpr Set kByRowsOrColumns = set_of(Grouping::none, Grouping::split_m, Grouping::split_n, Grouping::masked);
inline constexpr Set kLists = set_of(Grouping::list, Grouping::host_list);
inline constexpr Set kEveryGrouping = kByRowsOrColumns | set_of(Grouping::split_k) | kLists;

constexpr Set formats_of(Family family) {
  Set formats = 0;
  for (std::size_t row = 0; row < kFormats.size(); ++row) formats |= kFormats[row].family == family ? set_of(row) : 0;
  return formats;
}

/// The 4-bit formats that FP8 can multiply.
inline constexpr Set kW4a8Weights = set_of(Format::mxfp4, Format::int4);

/// Operands of these formats can be multiplied, in either order.
struct PairRow {
  Set one, other;
  Set groupings;
};

inline constexpr auto kPairs = std::to_array<PairRow>({
    {set_of(Format::none), set_of(Format::none), kEveryGrouping},
    {formats_of(Family::fp8), formats_of(Family::fp8), kEveryGrouping},
    {formats_of(Family::fp8), set_of(Format::none), kEveryGrouping & ~kLists},
    {formats_of(Family::fp4), formats_of(Family::fp4) | set_of(Format::none), kByRowsOrColumns},
    {set_of(Format::mxfp8), set_of(Format::mxfp8, Format::none), kByRowsOrColumns},
    {set_of(Format::int4), set_of(Format::none), kByRowsOrColumns},
    {set_of(Format::fp8_tensor, Format::fp8_row), kW4a8Weights, kByRowsOrColumns},
});

// ---- Reading them on the host

constexpr const DTypeRow& row_of(DType type) { return kDTypes[static_cast<int>(type)]; }
constexpr const ActivationRow& row_of(Activation activation) { return kActivations[static_cast<int>(activation)]; }
constexpr const GroupingRow& row_of(Grouping grouping) { return kGroupings[static_cast<int>(grouping)]; }
constexpr const FormatRow& row_of(Format format) { return kFormats[static_cast<int>(format)]; }

/// Whether a number that a caller gives names a row.
template <class Table>
constexpr bool has_row(const Table& table, std::int32_t given) {
  return given >= 0 && given < std::ssize(table);
}

/// Empty if the two cannot be multiplied at all.
constexpr Set groupings_of(Format a, Format b) {
  for (const PairRow& pair : kPairs) {
    if ((is_in(a, pair.one) && is_in(b, pair.other)) || (is_in(b, pair.one) && is_in(a, pair.other)))
      return pair.groupings;
  }
  return 0;
}

/// The formats that this one can be multiplied by.
constexpr Set factors_of(Format format) {
  Set others = 0;
  for (const PairRow& pair : kPairs)
    others |= (is_in(format, pair.one) ? pair.other : 0) | (is_in(format, pair.other) ? pair.one : 0);
  return others;
}

// ---- Reading them in a kernel, where a column is one constant and costs no load

/// Each row's value, in `Bits` bits.
template <int Bits, class Table, class Column>
constexpr std::uint64_t pack_column(const Table& table, Column column) {
  static_assert(Bits * std::tuple_size_v<Table> <= 64);
  std::uint64_t packed = 0;
  for (std::size_t row = 0; row < table.size(); ++row) packed |= std::uint64_t(column(table[row])) << Bits * row;
  return packed;
}

template <class Enum>
PLUMB_HOST_DEVICE constexpr int nibble_of(std::uint64_t packed, Enum row) {
  return static_cast<int>(packed >> 4 * static_cast<int>(row)) & 15;
}

constexpr int log2_of_block(int extent) { return extent <= 1 ? 0 : 1 + log2_of_block(extent / 2); }

inline constexpr std::uint64_t kTypeBytes = pack_column<4>(kDTypes, [](auto row) { return row.bytes; });
inline constexpr Set kValueTypes = pack_column<1>(kDTypes, [](auto row) { return row.value; });
inline constexpr Set kScalarTypes = pack_column<1>(kDTypes, [](auto row) { return row.scalar; });
inline constexpr Set kCheapActivations = pack_column<1>(kActivations, [](auto row) { return row.cheap; });
inline constexpr Set kFp8Formats = formats_of(Family::fp8);
inline constexpr Set kFp4Formats = formats_of(Family::fp4);
inline constexpr Set k4BitFormats = pack_column<1>(kFormats, [](auto row) { return row.bits == 4; });
inline constexpr Set kBlockScaled = pack_column<1>(kFormats, [](auto row) { return row.tiled; });
inline constexpr Set kBlockedRows = pack_column<1>(kFormats, [](auto row) { return row.block_rows != kWhole; });
inline constexpr Set kBlockedK = pack_column<1>(kFormats, [](auto row) { return row.block_k != kWhole; });
inline constexpr std::uint64_t kRowShifts =
    pack_column<4>(kFormats, [](auto row) { return log2_of_block(row.block_rows); });
inline constexpr std::uint64_t kKShifts = pack_column<4>(kFormats, [](auto row) { return log2_of_block(row.block_k); });

PLUMB_HOST_DEVICE constexpr int size_of(DType type) { return nibble_of(kTypeBytes, type); }
PLUMB_HOST_DEVICE constexpr bool is_cheap(Activation activation) { return is_in(activation, kCheapActivations); }
PLUMB_HOST_DEVICE constexpr bool is_fp8(Format format) { return is_in(format, kFp8Formats); }
PLUMB_HOST_DEVICE constexpr bool is_fp4(Format format) { return is_in(format, kFp4Formats); }
PLUMB_HOST_DEVICE constexpr bool is_4_bit(Format format) { return is_in(format, k4BitFormats); }
PLUMB_HOST_DEVICE constexpr bool is_4_bit(DType type) { return type == DType::e2m1 || type == DType::u4; }

/// FP4 and MXFP8: K is a whole number of blocks, and Blackwell's tensor cores apply their scales.
PLUMB_HOST_DEVICE constexpr bool is_block_scaled(Format format) { return is_in(format, kBlockScaled); }

/// Whether the format makes scales change along K. An INT4 operand's may too.
PLUMB_HOST_DEVICE constexpr bool has_k_blocks(Format format) { return is_in(format, kBlockedK); }

/// A block's extents, as powers of two. They are 0 for kWhole, along which scales have stride 0.
PLUMB_HOST_DEVICE constexpr int row_shift(Format format) { return nibble_of(kRowShifts, format); }
PLUMB_HOST_DEVICE constexpr int k_shift(Format format) { return nibble_of(kKShifts, format); }

/// Only if has_k_blocks().
PLUMB_HOST_DEVICE constexpr int block_k(Format format) { return 1 << k_shift(format); }

PLUMB_HOST_DEVICE constexpr std::int64_t scale_rows(Format format, std::int64_t rows) {
  return is_in(format, kBlockedRows) ? (rows + (1 << row_shift(format)) - 1) >> row_shift(format) : 1;
}

PLUMB_HOST_DEVICE constexpr std::int64_t scale_cols(Format format, std::int64_t k) {
  return has_k_blocks(format) ? (k + block_k(format) - 1) >> k_shift(format) : 1;
}

/// Stands for the number of groups when they do not split K.
inline constexpr std::int64_t kUnsplit = -1;

/// The columns of scales, where blocks restart with each of `k_groups` groups.
constexpr std::int64_t scale_cols(Format format, std::int64_t k, std::int64_t k_groups) {
  return k_groups == kUnsplit || !has_k_blocks(format) ? scale_cols(format, k) : (k >> k_shift(format)) + k_groups;
}

}  // namespace detail
}  // namespace plumb
