// What each group of a grouped product is. The CPU back end and the GPU's set-up kernel both follow these functions.
#pragma once

#include <cstdint>
#include <span>

#include "plumb/core/ptr.hpp"
#include "problem/problem.hpp"

namespace plumb::detail {

/// The group that covers [begin, end) of the axis. Group `whole.batch` is the tail.
constexpr Problem group_of(const Problem& whole, int index, int begin, int end) {
  const Groups& groups = whole.groups;
  const bool tail = index == whole.batch;
  const bool rows = groups.grouping == Grouping::split_m || groups.grouping == Grouping::masked;
  const bool cols = groups.grouping == Grouping::split_n;
  const std::int64_t depth = groups.spread_k ? first_block(index, begin) * kFp8Block : begin;
  Problem part = whole.from(tail ? 0 : index, rows ? begin : 0, cols ? begin : 0, rows || cols ? 0 : depth);
  const auto restart = [&](Scaling& x) {
    x.scales.address = x.scales.address_of(0, 0, (begin >> k_shift(x.format)) + index);
  };
  if (!rows && !cols) restart(part.a_scaling), restart(part.b_scaling);
  if (groups.alphas != 0)
    part.output.alpha = {.address = groups.alphas + 4 * std::uintptr_t(index), .type = DType::f32};
  part.groups = {};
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
PLUMB_HOST_DEVICE Problem group_of(const Problem& whole, const plumb_group& entry, const plumb_group_scales& own = {}) {
  const auto operand = [](const void* data, std::int64_t rows, std::int64_t row_stride, std::int64_t cols,
                          std::int64_t col_stride, DType type) {
    return Operand{__builtin_bit_cast(std::uintptr_t, data), 0, rows == 1 ? 0 : row_stride, cols == 1 ? 0 : col_stride,
                   type};
  };
  const auto scalar = [](const plumb_scalar& x) {
    constexpr DType kNoScalar = DType::e8m0;  // runnable() refuses it.
    const DType type = is_one_of(x.dtype, kScalarTypes) ? static_cast<DType>(x.dtype) : kNoScalar;
    return Scalar{__builtin_bit_cast(std::uintptr_t, x.data), x.value, x.data != nullptr ? type : DType::none};
  };
  const auto scaling = [&](Scaling x, const void* data, std::int64_t rows, std::int64_t row_stride,
                           std::int64_t col_stride) {
    x.scales =
        operand(data, scale_rows(x.format, rows), row_stride, scale_cols(x.format, entry.k), col_stride, x.scales.type);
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

/// The entries of a list that lies in host memory.
inline std::span<const plumb_group> host_entries(const Problem& problem) {
  return {raw_pointer(unsafe_assume<const plumb_group, Space::global>(problem.groups.data)),
          static_cast<std::size_t>(problem.batch)};
}

/// Group `index` of a list that lies in host memory.
inline Problem host_group(const Problem& problem, std::size_t index) {
  if (problem.groups.scales == 0) return group_of(problem, host_entries(problem)[index]);
  return group_of(problem, host_entries(problem)[index],
                  raw_pointer(unsafe_assume<const plumb_group_scales, Space::global>(problem.groups.scales))[index]);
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
    return x.type == DType::none || (x.address != 0 && (x.address & (size_of(x.type) - 1)) == 0);
  };
  const auto sound_scalar = [&](const Scalar& x) {
    return sound(x) && (x.type == DType::none || is_in(x.type, kScalarTypes));
  };
  const Output& output = group.output;
  const bool inputs = sound(group.a) && sound(group.b) && sound(group.a_scaling.scales) &&
                      sound(group.b_scaling.scales) && within_scale_span(group.a_scaling, group.m) &&
                      within_scale_span(group.b_scaling, group.n);
  return group.empty() || ((group.k == 0 || inputs) && sound(output.d) && sound(output.c) && sound(output.bias) &&
                           sound_scalar(output.alpha) && sound_scalar(output.beta));
}

}  // namespace plumb::detail
