#pragma once

#include "plan/cost_model.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

/// All that a plan knows of the machine.
struct Target {
  Arch arch = Arch::host;
  int sms = 0;
  int shared_bytes = 0;  ///< The most that one block may have.
  const CostModel* costs = &kH100Costs;
  /// For tests: this row of kKernels wherever it can run, and this size of cluster wherever the kernel has it.
  int forced_kernel = kNoKernel;
  int forced_cluster = 0;

  bool operator==(const Target&) const = default;

  [[nodiscard]] constexpr bool has_wgmma() const { return is_in(arch, kHopper); }
  [[nodiscard]] constexpr int sms_within(int sm_limit) const { return sm_limit > 0 && sm_limit < sms ? sm_limit : sms; }
};

}  // namespace plumb::detail
