#include "plan/checks.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "plan/refuse.hpp"

namespace plumb::detail {
namespace {

// ---- Structs, types and shapes

template <typename Struct>
Struct read_struct(const char* name, const char* type, const Struct* given, Struct known, std::size_t first_size,
                   const char* hint) {
  constexpr std::size_t kLargestSize = 4096;
  if (given == nullptr) refuse(name, " is null; it must point to a ", type);
  if (given->size < first_size || given->size > kLargestSize) {
    refuse(name, ".size is ", given->size, "; it must be sizeof(", type, ")", hint);
  }
  std::memcpy(&known, given, std::min(given->size, sizeof known));
  if (given->size > sizeof known) {
    std::array<char, kLargestSize> bytes{};
    std::memcpy(bytes.data(), given, given->size);
    for (std::size_t at = sizeof known; at < given->size; ++at) {
      if (bytes[at] == 0) continue;
      refuse<PLUMB_UNSUPPORTED>(name, " sets a field at byte ", at, ", but this release of Plumb knows only the first ",
                                sizeof known, " bytes; use a newer libplumb.so");
    }
  }
  return known;
}

bool has_elements(const plumb_matrix& matrix) {
  return present(matrix) && matrix.batch > 0 && matrix.rows > 0 && matrix.cols > 0;
}

void check_types(const plumb_matmul_args& args) {
  const std::int32_t input = args.a.dtype;
  if (input != PLUMB_BF16 && input != PLUMB_F16 && input != PLUMB_F32) {
    refuse("a has type ", TypeName{input}, "; it must be BF16, FP16 or FP32");
  }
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

void check_options(const plumb_matmul_args& args) {
  if (args.device < PLUMB_HOST) refuse("device is ", args.device, "; it must be a CUDA device's number or PLUMB_HOST");
  if (args.activation < PLUMB_NO_ACTIVATION || args.activation > PLUMB_SILU) {
    refuse("activation is ", args.activation, "; it must be a plumb_activation, from 0 to ", int{PLUMB_SILU});
  }
  if (args.sm_limit < 0) refuse("sm_limit is ", args.sm_limit, "; it must be positive, or 0 for all multiprocessors");
  if (is_set(args.beta) && !present(args.c)) {
    if (args.beta.data != nullptr) refuse("beta is read from ", args.beta.data, " but c is absent; beta scales c");
    refuse("beta is ", args.beta.value, " but c is absent; without c, beta must be 0");
  }
}

// ---- Addresses

std::uintptr_t aligned_address(const char* name, const void* data, std::int32_t dtype) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const int bytes = size_of(static_cast<DType>(dtype));
  if ((address & (bytes - 1)) != 0) {
    refuse(name, " is at ", data, "; the address of ", TypeName{dtype}, " elements must be a multiple of ", bytes);
  }
  return address;
}

Operand to_operand(const char* name, const plumb_matrix& matrix) {
  const auto type = static_cast<DType>(matrix.dtype);
  if (!has_elements(matrix)) return {.type = type};
  const std::int64_t limit = kMaxSpanBytes / size_of(type);
  std::int64_t span = 1;
  const auto checked = [&](std::int64_t extent, std::int64_t stride) -> std::int64_t {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(extent - 1, stride, &reach) || reach > limit - span || reach < span - limit) {
      refuse(name, " has shape ", Shape{matrix}, " and strides ", Strides{matrix}, "; it may span at most 2^58 bytes");
    }
    span += std::abs(reach);
    return extent == 1 ? 0 : stride;
  };
  return {aligned_address(name, matrix.data, matrix.dtype), checked(matrix.batch, matrix.batch_stride),
          checked(matrix.rows, matrix.row_stride), checked(matrix.cols, matrix.col_stride), type};
}

Scalar to_scalar(const char* name, const plumb_scalar& scalar) {
  if (scalar.data == nullptr) return {.value = scalar.value};
  if (scalar.dtype < PLUMB_BF16 || scalar.dtype > PLUMB_F64) {
    refuse(name, " has type ", TypeName{scalar.dtype}, "; it must be BF16, FP16, FP32 or FP64");
  }
  return {.address = aligned_address(name, scalar.data, scalar.dtype), .type = static_cast<DType>(scalar.dtype)};
}

Footprint footprint(const plumb_matrix& matrix, const Operand& operand) {
  if (!has_elements(matrix) || !operand.present()) return {};
  Footprint bytes{operand.address,
                  size_of(operand.type),
                  {operand.batch_stride, operand.row_stride, operand.col_stride},
                  {matrix.batch - 1, matrix.rows - 1, matrix.cols - 1}};
  for (int i = 0; i < 3; ++i) {
    if (bytes.step[i] < 0) bytes.lowest += bytes.step[i] * bytes.element_bytes * bytes.last[i];
    bytes.step[i] = std::abs(bytes.step[i]) * bytes.element_bytes;
  }
  return bytes;
}

Region region(const char* name, const plumb_matrix& matrix, const Operand& operand) {
  const Footprint bytes = footprint(matrix, operand);
  if (bytes.element_bytes != 0) {
    if (matrix.data == nullptr) refuse(name, " is null; with shape ", Shape{matrix}, " it must point to its elements");
    if (bytes.lowest > operand.address || bytes.lowest + bytes.span() < bytes.lowest) {
      refuse(name, " at ", matrix.data, " has shape ", Shape{matrix}, " and strides ", Strides{matrix},
             "; its elements must lie within the address space");
    }
  }
  return {name, matrix.data, bytes};
}

Region region(const char* name, const plumb_scalar& given, const Scalar& scalar) {
  return {name, given.data, {scalar.address, given.data != nullptr ? size_of(scalar.type) : 0}};
}

const char* verb(Overlap found) { return found == Overlap::yes ? " overlaps " : " cannot be shown not to overlap "; }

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

plumb_groups read_groups(const plumb_groups* given) {
  constexpr std::size_t kFirstReleaseSize = offsetof(plumb_groups, status) + sizeof(std::int32_t*);
  return read_struct("groups", "plumb_groups", given, {}, kFirstReleaseSize, "");
}

Problem to_problem(const plumb_matmul_args& args, std::int64_t batch, const char* batch_name) {
  check_types(args);
  check_shapes(args, batch, batch_name);
  check_options(args);
  const Problem problem{
      .batch = batch,
      .m = args.d.rows,
      .n = args.d.cols,
      .k = args.a.cols,
      .a = to_operand("a", args.a),
      .b = to_operand("b", args.b),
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
  };
  if (const Overlap found = self_overlap(footprint(args.d, problem.output.d)); found != Overlap::no) {
    refuse("d with shape ", Shape{args.d}, " and strides ", Strides{args.d}, verb(found),
           "itself; every element of the output needs its own address");
  }
  return problem;
}

Regions::Regions(const plumb_matmul_args& args, const Problem& problem)
    : inputs{region("a", args.a, problem.a), region("b", args.b, problem.b),
             region("bias", args.bias, problem.output.bias), region("alpha", args.alpha, problem.output.alpha),
             region("beta", args.beta, problem.output.beta)},
      c(region("c", args.c, problem.output.c)),
      d(region("d", args.d, problem.output.d)) {
  for (const Region& input : inputs) {
    require_apart(d, input, "the output must share no memory with an input other than c");
  }
  if (!same_view(problem.output.c, problem.output.d)) {
    require_apart(d, c, "c must be d itself, with the same type and strides, or share no memory with it");
  }
}

Region workspace_region(const void* workspace, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(workspace);
  if (workspace == nullptr && bytes != 0) refuse("workspace is null; workspace_bytes must then be 0, not ", bytes);
  if (bytes > kMaxSpanBytes || address + bytes < address) {
    refuse("workspace_bytes is ", bytes, "; the workspace at ", workspace, " must lie within the address space");
  }
  return {"workspace", workspace, {address, static_cast<std::int64_t>(bytes)}};
}

void require_apart(const Region& written, const Region& other, const char* rule) {
  if (const Overlap found = overlap(written.bytes, other.bytes); found != Overlap::no) {
    refuse(written.name, " at ", written.data, verb(found), other.name, " at ", other.data, "; ", rule);
  }
}

void require_apart(const Region& written, const Regions& operands, const char* rule) {
  for (const Region& input : operands.inputs) require_apart(written, input, rule);
  require_apart(written, operands.c, rule);
  require_apart(written, operands.d, rule);
}

}  // namespace plumb::detail
