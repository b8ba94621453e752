#include "api/validate.hpp"

#include <array>

#include "api/checks.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {
namespace {

constexpr std::int64_t kMostWalked = std::int64_t{1} << 30;

void check_walk(const char* name, const plumb_matrix& matrix, const std::int32_t (&steps)[3],
                const std::array<std::int64_t, 3>& extents) {
  std::int64_t last = 0;
  for (int i = 0; i < 3; ++i) {
    if (steps[i] < 0) refuse("batch_walk.", name, "_steps[", i, "] is ", steps[i], "; it must not be negative");
    last += (extents[i] - 1) * steps[i];
  }
  if (matrix.batch <= last || matrix.batch > kMostWalked)
    refuse(name, " has shape ", Shape{matrix}, "; batch_walk reaches its matrix ", last,
           ", and its batch must hold that and be at most 2^30");
}

Problem dense_problem(const plumb_matmul_args& args) {
  if (!has_walk(args)) return to_problem(args, args.d.batch);
  const auto& [extents, a, b] = args.batch_walk;
  const std::int64_t batch = args.d.batch, inner = std::int64_t{extents[0]} * extents[1];
  if (is_quantized(args)) refuse<PLUMB_UNSUPPORTED>("batch_walk is set; it takes no quantised operands");
  if (extents[0] < 1 || extents[1] < 1 || batch < 1 || batch > kMostWalked || batch % inner != 0)
    refuse("batch_walk.extents are ", extents[0], " and ", extents[1], ", and d has shape ", Shape{args.d},
           "; they must be positive, and its batch a positive multiple of their product, up to 2^30");
  check_walk("a", args.a, a, {extents[0], extents[1], batch / inner});
  check_walk("b", args.b, b, {extents[0], extents[1], batch / inner});

  plumb_matmul_args one = args;
  one.a.batch = one.b.batch = 1;
  one.batch_walk = {};
  Problem problem = to_problem(one, batch);
  problem.a = to_operand("a", args.a);
  problem.b = to_operand("b", args.b);
  problem.walk = {{extents[0], extents[1]}, {{a[0], a[1], a[2]}, {b[0], b[1], b[2]}}};
  problem.walked[0] = args.a.batch;
  problem.walked[1] = args.b.batch;
  return problem;
}

}  // namespace

Problem validate_query(const plumb_matmul_args* args) { return dense_problem(read_args(args)); }

Problem validate_call(const plumb_matmul_args* args, const void* workspace, std::size_t workspace_bytes) {
  const plumb_matmul_args given = read_args(args);
  const Problem problem = dense_problem(given);
  const Regions operands(given, problem);
  require_apart(workspace_region(workspace, workspace_bytes), operands, kWorkspaceRule);
  return problem;
}

KeptProduct validate_call(const plumb_matmul_args* args, const plumb_matrix* pre_activation, const void* workspace,
                          std::size_t workspace_bytes) {
  constexpr const char* kName = "pre_activation";
  const plumb_matmul_args given = read_args(args);
  const Problem problem = dense_problem(given);
  if (pre_activation == nullptr) refuse("pre_activation is null; it must point to a plumb_matrix");
  const plumb_matrix &kept = *pre_activation, &d = given.d;
  if (kept.dtype != d.dtype)
    refuse("pre_activation has type ", TypeName{kept.dtype}, "; it must have d's type, ", TypeName{d.dtype});
  if (kept.batch != d.batch || kept.rows != d.rows || kept.cols != d.cols)
    refuse("pre_activation has shape ", Shape{kept}, "; it must have d's shape, ", Shape{d});
  const Operand operand = to_operand(kName, kept);
  require_distinct_elements(kName, kept, operand);
  const Regions operands(given, problem);
  const Region written = region(kName, kept, operand), scratch = workspace_region(workspace, workspace_bytes);
  require_apart(written, operands, "pre_activation must share no memory with another operand");
  require_apart(scratch, operands, kWorkspaceRule);
  require_apart(scratch, written, kWorkspaceRule);
  return {problem, operand};
}

}  // namespace plumb::detail
