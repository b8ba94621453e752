#pragma once

#include <optional>
#include <string>
#include <vector>

namespace plumb::check {

struct Options {
  std::vector<std::string> paths, archs, kernels, pdl, facts;
  std::string format = "text";
  std::string explain, config, baseline, new_baseline;
  bool all = false, contracts = false, undecided = false;
  unsigned swizzle = 0, element_bytes = 0;
  unsigned jobs = 0;      // 0 for one for each core
  double time_limit = 0;  // 0 for none
};

// Returns the exit code if there is nothing left to do: after --help, --version or a mistake.
std::optional<int> parse_options(int argc, char** argv, Options& options);

}  // namespace plumb::check
