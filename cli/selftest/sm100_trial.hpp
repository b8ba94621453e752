// Tries the SM100 kernels, which are off until their user turns them on. A fault on a GPU ends its process and a hang
// cannot be cancelled, so they run in another.
#pragma once

#include <optional>
#include <string>

#include "selftest/selftest.hpp"

namespace plumb::cli {

inline constexpr const char* kSm100Switch = "PLUMB_ENABLE_SM100";

struct Sm100Trial {
  Results results;
  std::optional<double> speedup;  // The geometric mean, over the timed checks.
  bool enable = false;
  std::string advice;
};

/// Has a child process run `checks`. If it ends badly or overruns `seconds`, the last result is a failure that says so.
Results try_sm100_kernels(const std::vector<Check>& checks, int device, double seconds,
                          const std::function<void(const Result&)>& tell);

/// `portable` has the same checks, run without those kernels.
Sm100Trial judge(const Results& tried, const Results& portable);

}  // namespace plumb::cli
