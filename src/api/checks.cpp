#include "api/checks.hpp"

#include <cstring>
#include <tuple>
#include <vector>

#include "api/overlap_index.hpp"
#include "api/read_struct.hpp"
#include "plumb/core/wrong_pair.hpp"
#include "problem/groups.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {
namespace {

void check_quantized_types(const plumb_matmul_args& args) {
  const Format a = checked_format(kNamesOfA, args.a, args.a_scaling);
  const Format b = checked_format(kNamesOfB, args.b, args.b_scaling);
  if (a == Format::none || b == Format::none) {
    const std::int32_t plain = a == Format::none ? args.a.dtype : args.b.dtype;
    if (plain != PLUMB_BF16 && plain != PLUMB_F16) {
      refuse(a == Format::none ? "a" : "b", " has type ", TypeName{plain},
             "; beside a quantised operand it must be BF16 or FP16, or be quantised too");
    }
  } else if (groupings_of(a, b) == 0) {
    refuse(wrong_pair(a, b).c_str());
  } else if (args.a.dtype == PLUMB_E5M2 && args.b.dtype == PLUMB_E5M2) {
    refuse("a and b both have type E5M2; one of them must be E4M3");
  }
  require_float_type("d", args.d);
  if (present(args.c) || args.c.data != nullptr) require_float_type("c", args.c);
  if (present(args.bias) || args.bias.data != nullptr) require_float_type("bias", args.bias);
}

void check_plain_types(const plumb_matmul_args& args) {
  checked_format(kNamesOfA, args.a, args.a_scaling);
  checked_format(kNamesOfB, args.b, args.b_scaling);
  require_float_type("a", args.a);
  const std::int32_t input = args.a.dtype;
  if (args.b.dtype != input) {
    refuse("b has type ", TypeName{args.b.dtype}, "; it must have a's type, ", TypeName{input});
  }
  const auto check = [&](const char* name, const plumb_matrix& matrix) {
    if (matrix.dtype == input || matrix.dtype == PLUMB_F32) return;
    refuse(name, " has type ", TypeName{matrix.dtype}, "; it must have a's type, ", TypeName{input},
           input == PLUMB_F32 ? "" : ", or FP32");
  };
  check("d", args.d);
  if (present(args.c) || args.c.data != nullptr) check("c", args.c);
  if (present(args.bias) || args.bias.data != nullptr) check("bias", args.bias);
}

void check_shapes(const plumb_matmul_args& args, std::int64_t batch, const char* batch_name) {
  const plumb_matrix &a = args.a, &b = args.b, &c = args.c, &d = args.d, &bias = args.bias;
  const auto fits = [](std::int64_t extent, std::int64_t full) { return extent == full || extent == 1; };
  for (const auto& [name, matrix] : {std::pair{"d", &d}, {"a", &a}, {"b", &b}, {"c", &c}, {"bias", &bias}}) {
    if (!present(*matrix)) continue;
    if (matrix->batch < 0 || matrix->rows < 0 || matrix->cols < 0) {
      refuse(name, " has shape ", Shape{*matrix}, "; no extent may be negative");
    }
    if (!fits(matrix->batch, batch)) {
      refuse(name, " has shape ", Shape{*matrix}, "; its batch must be 1 or ", batch_name, ", ", batch);
    }
  }
  if (b.rows != a.cols) {
    refuse("b has shape ", Shape{b}, " and a has shape ", Shape{a}, "; b must have as many rows as a has columns");
  }
  if (a.cols > std::int64_t{1} << 35) {  // Kernels count their steps of K in 32 bits.
    refuse("a has shape ", Shape{a}, "; it may have at most 2^35 columns");
  }
  if (d.rows != a.rows || d.cols != b.cols) {
    refuse("d has shape ", Shape{d}, "; it must have a's ", a.rows, " rows and b's ", b.cols, " columns");
  }
  if (present(c) && !(fits(c.rows, d.rows) && fits(c.cols, d.cols))) {
    refuse("c has shape ", Shape{c}, "; it must broadcast to d's shape, ", Shape{d});
  }
  const bool bias_is_row = bias.rows == 1 && bias.cols == d.cols;
  const bool bias_is_column = bias.rows == d.rows && bias.cols == 1;
  if (present(bias) && !bias_is_row && !bias_is_column) {
    refuse("bias has shape ", Shape{bias}, "; it must be one row of ", d.cols, " or one column of ", d.rows);
  }
}

/// Either operand may be copied whole, and strides of 0 let it have far more values than memory does.
void check_copy_sizes(const plumb_matmul_args& args, std::int64_t k_groups) {
  const double k = static_cast<double>(args.a.cols) + (k_groups == kUnsplit ? 0 : 1.0 * kFp8Block * k_groups);
  for (const auto& [name, matrix, rows] : {std::tuple{"a", &args.a, args.a.rows}, {"b", &args.b, args.b.cols}}) {
    if (1.0 * matrix->batch * rows * k <= 0x1p50) continue;
    refuse(name, " has shape ", Shape{*matrix}, "; an operand of a quantised product may have at most 2^50 values",
           k_groups == kUnsplit ? "" : ", counting 128 more of K for each group");
  }
}

void check_options(const plumb_matmul_args& args) {
  check_device(args.device);
  if (!has_row(kActivations, args.activation)) {
    refuse("activation is ", args.activation, "; it must be a plumb_activation, from 0 to ", kActivations.size() - 1);
  }
  check_sm_limit(args.sm_limit);
  if (is_set(args.beta) && !present(args.c)) {
    if (args.beta.data != nullptr) refuse("beta is read from ", args.beta.data, " but c is absent; beta scales c");
    refuse("beta is ", args.beta.value, " but c is absent; without c, beta must be 0");
  }
}

plumb_matrix transposed(const plumb_matrix& x) {
  return {x.data, x.dtype, x.batch, x.cols, x.rows, x.batch_stride, x.col_stride, x.row_stride};
}

plumb_matrix b_as_bytes(const plumb_matrix& b) { return transposed(as_bytes(transposed(b))); }

/// Some formats have scales even for codes without elements. Those are never read, and may be null.
bool reads_inputs(const Problem& problem) { return !problem.empty() && problem.k > 0; }

bool same_view(const Operand& first, const Operand& second) {
  return first.address == second.address && first.type == second.type && first.batch_stride == second.batch_stride &&
         first.row_stride == second.row_stride && first.col_stride == second.col_stride;
}

}  // namespace

plumb_matmul_args read_args(const plumb_matmul_args* given) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_matmul_args, tf32) + sizeof(std::int32_t);
  return read_struct("args", "plumb_matmul_args", given, plumb_matmul_defaults(), kFirstReleaseSize,
                     ", which plumb_matmul_defaults() sets");
}

bool has_walk(const plumb_matmul_args& args) {
  constexpr plumb_batch_walk kNone{};
  return std::memcmp(&args.batch_walk, &kNone, sizeof kNone) != 0;
}

plumb_groups read_groups(const plumb_groups* given) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_groups, status) + sizeof(std::int32_t*);
  return read_struct("groups", "plumb_groups", given, {}, kFirstReleaseSize);
}

void require_float_type(const char* name, const plumb_matrix& matrix) {
  if (is_one_of(matrix.dtype, kValueTypes)) return;
  refuse(name, " has type ", TypeName{matrix.dtype}, "; it must be ", Names{kDTypes, kValueTypes});
}

void check_groups(const plumb_groups& groups) {
  if (groups.grouping == 0 || !has_row(kGroupings, groups.grouping)) {
    refuse("groups.grouping is ", groups.grouping, "; it must be a plumb_grouping, from 1 to ", kGroupings.size() - 1);
  }
  if (groups.count < 0 || groups.count > kGroupLimit) {
    refuse("groups.count is ", groups.count, "; it must be from 0 to 2^30");
  }
  if (!is_in(groups.grouping, kLists) && groups.index_bytes != 4 && groups.index_bytes != 8) {
    refuse("groups.index_bytes is ", groups.index_bytes, "; an offset or a count must have 4 or 8 bytes");
  }
}

Problem to_problem(const plumb_matmul_args& args, std::int64_t batch, const char* batch_name, std::int64_t k_groups) {
  if (has_walk(args)) refuse("batch_walk is set; it cannot be combined with groups");
  if (is_quantized(args)) {
    check_quantized_types(args);
    check_copy_sizes(args, k_groups);
  } else {
    check_plain_types(args);
  }
  check_shapes(args, batch, batch_name);
  check_options(args);
  const Problem problem{
      .batch = batch,
      .m = args.d.rows,
      .n = args.d.cols,
      .k = args.a.cols,
      .a = to_operand("a", as_bytes(args.a)),
      .b = to_operand("b", b_as_bytes(args.b)),
      .output = {.d = to_operand("d", args.d),
                 .c = is_set(args.beta) ? to_operand("c", args.c) : Operand{},
                 .bias = to_operand("bias", args.bias),
                 .alpha = to_scalar("alpha", args.alpha),
                 .beta = to_scalar("beta", args.beta),
                 .activation = static_cast<Activation>(args.activation)},
      .options = {.sm_limit = args.sm_limit,
                  .pdl = args.pdl != 0,
                  .batch_invariant = args.batch_invariant != 0,
                  .tf32 = args.tf32 != 0 && args.a.dtype == PLUMB_F32},
      .device = args.device,
      .a_scaling = to_scaling(kNamesOfA, args.a, args.a_scaling, args.a_zero_points, k_groups),
      .b_scaling = to_scaling(kNamesOfB, transposed(args.b), args.b_scaling, args.b_zero_points, k_groups),
  };
  require_distinct_elements("d", args.d, problem.output.d);
  return problem;
}

Regions::Regions(const plumb_matmul_args& args, const Problem& problem)
    : inputs{region("a", as_bytes(args.a), problem.a),
             region("b", b_as_bytes(args.b), problem.b),
             region("bias", args.bias, problem.output.bias),
             region("alpha", args.alpha, problem.output.alpha),
             region("beta", args.beta, problem.output.beta),
             reads_inputs(problem) ? scales_region(kNamesOfA, args.a_scaling, problem.a_scaling) : Region{},
             reads_inputs(problem) ? scales_region(kNamesOfB, args.b_scaling, problem.b_scaling) : Region{},
             region(kNamesOfA.global, args.a_scaling.global_scale, problem.a_scaling.global),
             region(kNamesOfB.global, args.b_scaling.global_scale, problem.b_scaling.global),
             region(kNamesOfA.zero_points, args.a_zero_points, problem.a_scaling.zero_points),
             region(kNamesOfB.zero_points, args.b_zero_points, problem.b_scaling.zero_points)},
      c(region("c", args.c, problem.output.c)),
      d(region("d", args.d, problem.output.d)) {
  for (const Region& input : inputs) {
    require_apart(d, input, "the output must share no memory with an input other than c");
  }
  if (!same_view(problem.output.c, problem.output.d)) {
    require_apart(d, c, "c must be d itself, with the same type and strides, or share no memory with it");
  }
}

void require_apart(const Region& written, const Regions& operands, const char* rule) {
  for (const Region& input : operands.inputs) require_apart(written, input, rule);
  require_apart(written, operands.c, rule);
  require_apart(written, operands.d, rule);
}

void require_groups_apart(std::span<const Regions> groups) {
  std::vector<Footprint> written;
  written.reserve(groups.size());
  for (const Regions& group : groups) written.push_back(group.d.bytes);
  const OverlapIndex outputs(written);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const auto require_unwritten = [&](const Region& operand) {
      if (operand.bytes.element_bytes == 0) return;
      const auto writer = outputs.find(operand.bytes, group);
      if (!writer) return;
      const Region& d = groups[*writer].d;
      refuse("group ", *writer, ": d at ", d.data, verb(overlap(d.bytes, operand.bytes)), operand.name, " of group ",
             group, " at ", operand.data,
             "; groups run in no order, so an output must share no memory with another group");
    };
    require_unwritten(groups[group].d);
    require_unwritten(groups[group].c);
    for (const Region& input : groups[group].inputs) require_unwritten(input);
  }
}

}  // namespace plumb::detail
