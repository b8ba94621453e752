#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace plumb::cli {

struct Finding {
  std::string kernel;
  std::string fault;  // Empty if the check passed.
};

struct Check {
  std::string name;
  std::function<Finding(int device)> run;
  bool needs_gpu = false;
};

/// Products against FP64. For the CPU and the simulator they are smaller.
std::vector<Check> product_checks(bool full_size);

/// The kernels that do not multiply, against the CPU back end.
std::vector<Check> checks_against_cpu();

/// Prints a line for each check, and returns whether none failed. A check that throws has failed.
bool run_checks(const std::vector<Check>& checks, int device, std::ostream& out);

/// Throws if there is no such device.
bool run_selftest(const std::string& device_name, std::ostream& out);

}  // namespace plumb::cli
