#pragma once

#include "plan/cost_model.hpp"
#include "problem/problem.hpp"
#include "steps/kernels.hpp"

namespace plumb::detail {

/// For tests: this row of kKernels wherever it can run, and the rest wherever that kernel allows it.
struct Forced {
  int kernel = kNoKernel;
  int cluster = 0;
  bool swap = false;
  bool along_k = false;  ///< The cluster splits K.
  bool permutes = false;

  bool operator==(const Forced&) const = default;
};

/// All that a plan knows of the machine.
struct Target {
  Arch arch = Arch::host;
  int sms = 0;
  int shared_bytes = 0;          ///< The most that one block may have.
  double memory_peak = 3.352e6;  ///< Bytes in a microsecond; by default an H100's.
  const CostModel* costs = &kHopperCosts;
  Forced forced;
  const char* advice = "";  ///< What the GPU's user should know; see plumb_device_advice().

  bool operator==(const Target&) const = default;

  [[nodiscard]] constexpr bool has_wgmma() const { return is_in(arch, kHopper); }
  [[nodiscard]] constexpr int sms_within(int sm_limit) const { return sm_limit > 0 && sm_limit < sms ? sm_limit : sms; }

  /// Nothing shows that tcgen05 rounds as the portable kernel does, which takes over for some rows and not for others.
  [[nodiscard]] constexpr bool runs_pairs(const Options& options) const {
    return arch == Arch::sm100 && sms_within(options.sm_limit) >= 2 && !options.batch_invariant;
  }
};

}  // namespace plumb::detail
