#include "api/validate.hpp"

#include "api/checks.hpp"

namespace plumb::detail {

Problem validate_query(const plumb_matmul_args* args) {
  const plumb_matmul_args given = read_args(args);
  return to_problem(given, given.d.batch);
}

Problem validate_call(const plumb_matmul_args* args, const void* workspace, std::size_t workspace_bytes) {
  const plumb_matmul_args given = read_args(args);
  const Problem problem = to_problem(given, given.d.batch);
  const Regions operands(given, problem);
  require_apart(workspace_region(workspace, workspace_bytes), operands, kWorkspaceRule);
  return problem;
}

}  // namespace plumb::detail
