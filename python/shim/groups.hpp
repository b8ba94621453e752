// torch._grouped_mm's shape rules and the masked form, lowered to the library's groupings.
#pragma once

#include "operands.hpp"

namespace plumb::detail::python {

/// What the shapes say of a grouped product. Without a grouping it is a plain batch.
struct GroupedShape {
  std::optional<plumb_grouping> grouping;
  std::int64_t count = 0;
  std::vector<std::int64_t> result;
};

inline std::optional<plumb_grouping> grouping_of(Shape a, Shape b, bool has_offs, bool has_counts) {
  for (const auto& [name, shape] : {std::pair{"a", a}, {"b", b}}) {
    if (shape.size() == 2 || shape.size() == 3) continue;
    fail(kValueError, name, " has shape ", to_text(shape), "; it must have 2 or 3 dimensions");
  }
  const auto refuse = [&](const char* rule) {
    fail(kValueError, "a has shape ", to_text(a), " and b has shape ", to_text(b), rule);
  };
  if (has_offs && has_counts) fail(kValueError, "offs and counts are both given; pass one of them");
  if (a.size() == 3 && b.size() == 3) {
    if (has_offs) refuse("; offs must be None, since there is no dimension to split");
    if (a[0] != b[0]) refuse("; they must have the same number of groups");
    return has_counts ? std::optional(PLUMB_MASKED) : std::nullopt;
  }
  if (has_counts) refuse("; with counts, both must have 3 dimensions");
  if (!has_offs) refuse("; offs must say where each group ends");
  if (a.size() == 3) return PLUMB_SPLIT_N;
  return b.size() == 3 ? PLUMB_SPLIT_M : PLUMB_SPLIT_K;
}

inline GroupedShape grouped_shape(Shape a, Shape b, std::optional<Shape> offs, std::optional<Shape> counts) {
  const auto grouping = grouping_of(a, b, offs.has_value(), counts.has_value());
  require_equal_depths(a, b, b[b.size() - 2]);
  const Shape stack = a.size() == 3 ? a : b;
  const char* name = offs ? "offs" : "counts";
  const Shape sizes = offs ? *offs : counts.value_or(stack.first(1));
  if (sizes.size() != 1) fail(kValueError, name, " has shape ", to_text(sizes), "; it must have 1 dimension");
  if (stack.size() == 3 && sizes[0] != stack[0]) {
    fail(kValueError, name, " has shape ", to_text(sizes), " and ", a.size() == 3 ? "a" : "b", " has shape ",
         to_text(stack), "; they must have the same number of groups");
  }
  if (a.size() != b.size()) return {grouping, sizes[0], {a[a.size() - 2], b.back()}};
  return {grouping, sizes[0], {sizes[0], a[a.size() - 2], b.back()}};
}

inline plumb_matrix as_group_bias(const Array& bias, const GroupedShape& shape) {
  plumb_matrix matrix = as_matrix(bias);
  if (bias.rank() == 2) {
    std::swap(matrix.batch, matrix.rows);
    std::swap(matrix.batch_stride, matrix.row_stride);
  }
  const std::int64_t m = shape.result[shape.result.size() - 2];
  const std::int64_t n = shape.result.back();
  const bool per_column = matrix.rows == 1 && matrix.cols == n;
  const bool per_row = bias.rank() == 3 && matrix.rows == m && matrix.cols == 1;
  if (bias.rank() > 3 || (matrix.batch != 1 && matrix.batch != shape.count) || !(per_column || per_row)) {
    fail(kValueError, "bias has shape ", to_text(bias.shape), "; it must be [", shape.count, ", ", n, "] or [", n,
         "], or, for a value in each row, [", shape.count, ", ", m, ", 1]");
  }
  return matrix;
}

inline void describe(const Operands& operands, const GroupedShape& shape, plumb_matmul_args& args) {
  const auto& [a, b, out, c, bias] = operands;
  operands.require_result_shape(shape.result);
  args.a = as_matrix(a);
  args.b = as_matrix(b);
  args.d = as_matrix(out);
  args.a_scaling = as_scaling(a);
  args.b_scaling = as_scaling(b);
  args.a_zero_points = zero_points_of(a);
  args.b_zero_points = zero_points_of(b);
  if (c) {
    operands.require_broadcast(*c);
    args.c = as_matrix(*c);
  }
  if (bias) args.bias = as_group_bias(*bias, shape);
}

/// The description of groups by their offsets or counts.
inline plumb_groups as_groups(const Array& sizes, plumb_grouping grouping, const Array& first) {
  if (sizes.type != DLDataType{kDLInt, 32, 1} && sizes.type != DLDataType{kDLInt, 64, 1}) {
    fail(kTypeError, sizes.name, " is ", sizes.type_name(), "; it must be int32 or int64");
  }
  require_one_contiguous_dimension(sizes);
  require_same_device(sizes, first);
  return {sizeof(plumb_groups), grouping, sizes.element_bytes(), sizes.shape[0], sizes.element()};
}

/// The offsets that an operand of a K split was quantised with, and the bytes of each.
inline std::pair<const void*, int> own_offsets(const Operand& operand, std::int64_t count) {
  if (!operand.scaling || !operand.scaling->offs) return {};
  const plumb_groups own = as_groups(*operand.scaling->offs, PLUMB_SPLIT_K, operand);
  if (own.count != count) {
    fail(kValueError, operand.name, " was quantised with ", own.count, " offsets and offs has ", count,
         "; blocks of scales restart with each group, so the offsets must be the same");
  }
  return {own.data, own.index_bytes};
}

/// One product of a list.
inline plumb_group as_group(const Operands& operands, plumb_matmul_args args) {
  for (const Operand* array : {&operands.a, &operands.b}) {
    if (array->rank() != 2)
      fail(kValueError, array->name, " has shape ", to_text(array->shape), "; it must have 2 dimensions");
  }
  require_equal_depths(operands.a.shape, operands.b.shape, operands.b.shape[0]);
  const std::int64_t m = operands.a.shape[0];
  const std::int64_t n = operands.b.shape[1];
  if (operands.bias && operands.bias->shape != std::vector{n}) {
    fail(kValueError, "bias has shape ", to_text(operands.bias->shape), "; it must be [", n, "]");
  }
  describe(operands, {.count = 1, .result = {m, n}}, args);
  const plumb_matrix &a = args.a, &b = args.b, &c = args.c, &d = args.d;
  return {.m = m,
          .n = n,
          .k = a.cols,
          .a = a.data,
          .b = b.data,
          .c = c.data,
          .bias = args.bias.data,
          .d = operands.out.element(),
          .a_row_stride = a.row_stride,
          .a_col_stride = a.col_stride,
          .b_row_stride = b.row_stride,
          .b_col_stride = b.col_stride,
          .c_row_stride = c.rows == 1 ? 0 : c.row_stride,
          .c_col_stride = c.cols == 1 ? 0 : c.col_stride,
          .d_row_stride = d.row_stride,
          .d_col_stride = d.col_stride,
          .bias_stride = args.bias.col_stride,
          .alpha = args.alpha,
          .beta = args.beta};
}

/// The scales of one product of an FP8 list. The library sees no extents there, so they are checked here.
inline plumb_group_scales as_group_scales(const Operands& operands) {
  const auto scales_of = [](const Operand& operand, std::int64_t rows, std::int64_t k) {
    const Format format = operand.format();
    if (!operand.scaling || !is_in(Grouping::host_list, groupings_of(format, format))) {
      fail(kTypeError, operand.name, " is not FP8; a list of quantised operands cannot hold FP4, INT4 or MXFP8");
    }
    const plumb_matrix scales = as_matrix(operand.scaling->scales);
    if (scales.rows != scale_rows(format, rows) || scales.cols != scale_cols(format, k)) {
      fail(kValueError, operand.name, " has scales of shape [", scales.rows, ", ", scales.cols,
           "], which do not fit a product in a list");
    }
    return scales;
  };
  const std::int64_t k = operands.a.shape[1];
  const plumb_matrix a = scales_of(operands.a, operands.a.shape[0], k);
  const plumb_matrix b = scales_of(operands.b, operands.b.shape[1], k);
  const auto step = [](std::int64_t extent, std::int64_t stride) { return extent == 1 ? 0 : stride; };
  return {a.data,
          b.data,
          step(a.rows, a.row_stride),
          step(a.cols, a.col_stride),
          step(b.rows, b.row_stride),
          step(b.cols, b.col_stride)};
}

}  // namespace plumb::detail::python
