// One kernel's findings. Unrolling repeats a finding many times over, and only the first is explained.
#pragma once

#include <unordered_map>

#include "rules/finding.hpp"

namespace plumb::check {

// The same for findings that say the same about the same place. The place of an error or a warning is its whole chain
// of callers, since each of them may need a fix or an allowance of its own.
std::string repeat_key(const Finding& finding);

class KernelFindings {
 public:
  // Its message, frames and origins must be final. Returns it, for the rest to be filled in, or null for a repeat.
  Finding* add(Finding finding);

  std::vector<Finding> list;
  std::vector<Finding> demands;  // the contracts that are listed unasked

 private:
  std::unordered_map<std::string, size_t> first_;
};

}  // namespace plumb::check
