// One kernel's findings. Unrolling repeats a finding many times over, and only the first is explained.
#pragma once

#include <unordered_map>

#include "rules/finding.hpp"

namespace plumb::check {

class KernelFindings {
 public:
  // Its message, frames and origins must be final. Returns it, for the rest to be filled in, or null for a repeat.
  Finding* add(Finding finding);

  std::vector<Finding> list;

 private:
  std::unordered_map<std::string, size_t> first_;
};

}  // namespace plumb::check
