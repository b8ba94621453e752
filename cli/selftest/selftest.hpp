#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace plumb::cli {

struct Finding {
  std::string kernel;
  std::string fault;        // Empty if the check passed.
  double microseconds = 0;  // If it was timed.
};

struct Check {
  std::string name;
  std::function<Finding(int device)> run;
  bool needs_gpu = false;
};

struct Result : Finding {
  std::string name;
  bool skipped = false;
};
using Results = std::vector<Result>;

/// Products against FP64. For the CPU and the simulator they are smaller.
std::vector<Check> product_checks(bool full_size);

/// Products that are timed too, to compare two sets of kernels.
std::vector<Check> timed_checks(bool full_size);

/// The kernels that do not multiply, against the CPU back end.
std::vector<Check> checks_against_cpu();

/// Gives `tell` each result as it comes. A check that throws has failed.
Results run_checks(const std::vector<Check>& checks, int device, const std::function<void(const Result&)>& tell);

bool none_failed(const Results& results);

struct SelftestRequest {
  std::string device = "auto";
  bool json = false;
  double time_limit = 300;  // For the child process, in seconds.
  bool as_child = false;
};

/// Returns whether no check failed. Throws if there is no such device.
bool run_selftest(const SelftestRequest& request, std::ostream& out);

}  // namespace plumb::cli
