// What each group of a grouped product is. The CPU back end and the GPU's set-up kernel both follow these functions.
#pragma once

#include <cstdint>
#include <span>

#include "plan/gate.hpp"
#include "plan/offsets.hpp"
#include "plan/problem.hpp"
#include "plumb/core/ptr.hpp"

namespace plumb::detail {

enum class Grouping : std::uint8_t {
  split_m = PLUMB_SPLIT_M,
  split_n = PLUMB_SPLIT_N,
  split_k = PLUMB_SPLIT_K,
  masked = PLUMB_MASKED,
  list = PLUMB_LIST,
  host_list = PLUMB_HOST_LIST,
};

/// The limit on the number of groups, and on each extent of a grouped product.
inline constexpr std::int64_t kGroupLimit = std::int64_t{1} << 30;

/// A grouped product that has passed validation.
struct GroupedProblem {
  /// `batch` is the number of groups, and an operand that the groups divide has batch stride 0. For a list, only the
  /// types, the activation, the options and the device count.
  Problem whole;
  Grouping grouping = Grouping::split_m;
  int index_bytes = 4;
  std::uintptr_t data = 0;
  std::uintptr_t status = 0;  ///< 0 if there is none.
  std::uintptr_t scales = 0;  ///< An FP8 list's plumb_group_scales.
  bool spread_k = false;      ///< In a K split, A and B have been copied so that a group starts at its first block.
  /// If not 0, each group's alpha is the FP32 value at this address plus 4 * group.
  std::uintptr_t group_alphas = 0;
  Gate gate;
  /// If not 0, row i of A is the one that the int32 at this address plus 4 * i names. See fuses_gather().
  std::uintptr_t a_rows = 0;
  Offsets quantized_with[2];  ///< A's and B's, where the caller has told them.

  [[nodiscard]] constexpr bool is_list() const { return grouping >= Grouping::list; }
  [[nodiscard]] constexpr bool has_offsets() const { return grouping <= Grouping::split_k; }

  /// Whether one more group, which computes beta * C, covers the output past the last offset.
  [[nodiscard]] constexpr bool has_tail() const { return grouping <= Grouping::split_n; }

  /// The extent that offsets or counts refer to.
  [[nodiscard]] constexpr std::int64_t axis() const {
    if (grouping == Grouping::split_n) return whole.n;
    return grouping == Grouping::split_k ? whole.k : whole.m;
  }

  /// An offset or count, made safe. An offset is then raised to the one before it.
  [[nodiscard]] constexpr int clamp(std::int64_t index) const {
    return static_cast<int>(index < 0 ? 0 : (index < axis() ? index : axis()));
  }

  /// The group that covers [begin, end) of the axis. Group `whole.batch` is the tail.
  [[nodiscard]] constexpr Problem group(int index, int begin, int end) const {
    const bool tail = index == whole.batch;
    const bool rows = grouping == Grouping::split_m || grouping == Grouping::masked;
    const bool cols = grouping == Grouping::split_n;
    const std::int64_t block = rows || cols ? 0 : first_block(index, begin);
    const std::int64_t depth = spread_k ? block * kFp8Block : begin;
    Problem part = whole.from(tail ? 0 : index, rows ? begin : 0, cols ? begin : 0, rows || cols ? 0 : depth);
    part.a_scaling.scales.address = part.a_scaling.scales.address_of(0, 0, block);
    part.b_scaling.scales.address = part.b_scaling.scales.address_of(0, 0, block);
    if (group_alphas != 0)
      part.output.alpha = {.address = group_alphas + 4 * std::uintptr_t(index), .type = DType::f32};
    part.batch = 1;
    part.m = rows ? end - begin : whole.m;
    part.n = cols ? end - begin : whole.n;
    part.k = rows || cols ? whole.k : end - begin;
    if (tail) {
      part.k = 0;
      part.output = {.d = part.output.d, .c = part.output.c, .beta = part.output.beta};
    }
    return part;
  }

  /// A list's group. Like any Problem, it has stride 0 along an extent of 1.
  [[nodiscard]] PLUMB_HOST_DEVICE Problem group(const plumb_group& entry, const plumb_group_scales& own = {}) const {
    const auto operand = [](const void* data, std::int64_t rows, std::int64_t row_stride, std::int64_t cols,
                            std::int64_t col_stride, DType type) {
      return Operand{__builtin_bit_cast(std::uintptr_t, data), 0, rows == 1 ? 0 : row_stride,
                     cols == 1 ? 0 : col_stride, type};
    };
    const auto scalar = [](const plumb_scalar& x) {
      constexpr auto kUnknown = static_cast<DType>(UINT8_MAX);  // runnable() refuses it.
      const DType type = x.dtype >= PLUMB_BF16 && x.dtype <= PLUMB_F64 ? static_cast<DType>(x.dtype) : kUnknown;
      return Scalar{__builtin_bit_cast(std::uintptr_t, x.data), x.value, x.data != nullptr ? type : DType::none};
    };
    const auto scaling = [&](Scaling x, const void* data, std::int64_t rows, std::int64_t row_stride,
                             std::int64_t col_stride) {
      x.scales = operand(data, scale_rows(x.format, rows), row_stride, scale_cols(x.format, entry.k), col_stride,
                         x.scales.type);
      return x;
    };
    const Output& types = whole.output;
    const bool reads_c = entry.c != nullptr && (entry.beta.data != nullptr || entry.beta.value != 0);
    return {.m = entry.m,
            .n = entry.n,
            .k = entry.k,
            .a = operand(entry.a, entry.m, entry.a_row_stride, entry.k, entry.a_col_stride, whole.a.type),
            .b = operand(entry.b, entry.k, entry.b_row_stride, entry.n, entry.b_col_stride, whole.b.type),
            .output = {.d = operand(entry.d, entry.m, entry.d_row_stride, entry.n, entry.d_col_stride, types.d.type),
                       .c = operand(entry.c, entry.m, entry.c_row_stride, entry.n, entry.c_col_stride,
                                    reads_c ? types.c.type : DType::none),
                       .bias = operand(entry.bias, 1, 0, entry.n, entry.bias_stride,
                                       entry.bias != nullptr ? types.bias.type : DType::none),
                       .alpha = scalar(entry.alpha),
                       .beta = scalar(entry.beta),
                       .activation = types.activation},
            .options = whole.options,
            .device = whole.device,
            .a_scaling = scaling(whole.a_scaling, own.a, entry.m, own.a_row_stride, own.a_col_stride),
            .b_scaling = scaling(whole.b_scaling, own.b, entry.n, own.b_row_stride, own.b_col_stride)};
  }
};

/// The entries of a list that lies in host memory.
inline std::span<const plumb_group> host_entries(const GroupedProblem& problem) {
  return {raw_pointer(unsafe_assume<const plumb_group, Space::global>(problem.data)),
          static_cast<std::size_t>(problem.whole.batch)};
}

/// Group `index` of a list that lies in host memory.
inline Problem host_group(const GroupedProblem& problem, std::size_t index) {
  if (problem.scales == 0) return problem.group(host_entries(problem)[index]);
  return problem.group(host_entries(problem)[index],
                       raw_pointer(unsafe_assume<const plumb_group_scales, Space::global>(problem.scales))[index]);
}

/// Whether the scales of `rows` rows keep to kLargestScaleSpan.
constexpr bool within_scale_span(const Scaling& scaling, std::int64_t rows) {
  const std::int64_t steps = is_fp8(scaling.format) ? scale_rows(scaling.format, rows) - 1 : 0;
  const std::int64_t stride = scaling.scales.row_stride;
  if (steps <= 0 || stride == 0) return true;
  if (steps >= kLargestScaleSpan || stride >= kLargestScaleSpan || stride <= -kLargestScaleSpan) return false;
  return steps * (stride < 0 ? -stride : stride) < kLargestScaleSpan;
}

/// Whether a list's group can be run, as far as its description tells. One that cannot is skipped.
constexpr bool runnable(const Problem& group) {
  if ((group.m | group.n | group.k) < 0 || group.m > kGroupLimit || group.n > kGroupLimit || group.k > kGroupLimit)
    return false;
  if (group.m * group.n >= kGroupLimit << 10) return false;  // No memory holds it, and tiles are counted in 32 bits.
  const auto sound = [](const auto& x) {
    return x.type == DType::none ||
           (x.type <= DType::e5m2 && x.address != 0 && (x.address & (size_of(x.type) - 1)) == 0);
  };
  const Output& output = group.output;
  const bool inputs = sound(group.a) && sound(group.b) && sound(group.a_scaling.scales) &&
                      sound(group.b_scaling.scales) && within_scale_span(group.a_scaling, group.m) &&
                      within_scale_span(group.b_scaling, group.n);
  return group.empty() || ((group.k == 0 || inputs) && sound(output.d) && sound(output.c) && sound(output.bias) &&
                           sound(output.alpha) && sound(output.beta));
}

}  // namespace plumb::detail
