// The steps of validation that dense and grouped calls share. Each throws an Error that names the cause.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "api/regions.hpp"
#include "api/validate_scaling.hpp"
#include "problem/problem.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {

plumb_matmul_args read_args(const plumb_matmul_args* given);
bool has_walk(const plumb_matmul_args& args);
plumb_groups read_groups(const plumb_groups* given);

inline bool is_set(const plumb_scalar& scalar) { return scalar.data != nullptr || scalar.value != 0; }
inline bool is_quantized(const plumb_matmul_args& args) {
  return args.a_scaling.format != PLUMB_UNQUANTIZED || args.b_scaling.format != PLUMB_UNQUANTIZED;
}

inline void check_device(std::int32_t device) {
  if (device < PLUMB_HOST) refuse("device is ", device, "; it must be a CUDA device's number or PLUMB_HOST");
}

inline void check_sm_limit(std::int32_t sm_limit) {
  if (sm_limit < 0) refuse("sm_limit is ", sm_limit, "; it must be positive, or 0 for all multiprocessors");
}

/// Puts the group's number in front of any refusal.
template <typename Check>
void in_group(std::size_t index, const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    refuse("group ", index, ": ", error.what());
  }
}

/// BF16, FP16 or FP32.
void require_float_type(const char* name, const plumb_matrix& matrix);

/// Checks all but the addresses.
void check_groups(const plumb_groups& groups);

/// Checks all but null and overlapping addresses. Each operand's batch must be 1 or `batch`.
Problem to_problem(const plumb_matmul_args& args, std::int64_t batch, const char* batch_name = "d's",
                   std::int64_t k_groups = kUnsplit);

/// The operands' memory, none of it null, and D apart from the rest.
struct Regions {
  Regions(const plumb_matmul_args& args, const Problem& problem);

  std::array<Region, 11> inputs;
  Region c, d;
};

void require_apart(const Region& written, const Regions& operands, const char* rule);

/// Each group's D must be apart from all operands of the others.
void require_groups_apart(std::span<const Regions> groups);

}  // namespace plumb::detail
