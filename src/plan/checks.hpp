// The steps of validation that dense and grouped calls share. Each throws an Error that names the cause.
#pragma once

#include <array>
#include <cstddef>

#include "plan/overlap.hpp"
#include "plan/problem.hpp"

namespace plumb::detail {

/// Fields that the caller's release lacks keep their defaults. Fields that ours lacks must be zero, which means off.
plumb_matmul_args read_args(const plumb_matmul_args* given);
plumb_groups read_groups(const plumb_groups* given);

inline bool present(const plumb_matrix& matrix) { return matrix.dtype != PLUMB_NO_DTYPE; }
inline bool is_set(const plumb_scalar& scalar) { return scalar.data != nullptr || scalar.value != 0; }

/// Checks all but null and overlapping addresses. Each operand's batch must be 1 or `batch`.
Problem to_problem(const plumb_matmul_args& args, std::int64_t batch, const char* batch_name = "d's");

/// The memory of one argument.
struct Region {
  const char* name;
  const void* data;
  Footprint bytes;
};

/// The operands' memory, none of it null, and D apart from the rest.
struct Regions {
  Regions(const plumb_matmul_args& args, const Problem& problem);

  std::array<Region, 5> inputs;
  Region c, d;
};

Region workspace_region(const void* workspace, std::size_t bytes);

void require_apart(const Region& written, const Region& other, const char* rule);
void require_apart(const Region& written, const Regions& operands, const char* rule);

inline constexpr const char* kWorkspaceRule = "the workspace must share no memory with an operand";

}  // namespace plumb::detail
