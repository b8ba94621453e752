// The verdicts on sites, which the rules of alignment share.
#pragma once

#include "rules/common/kernel_check.hpp"

namespace plumb::check {

struct Sites {
  const Rule& rule;
  bool (*covers)(Use);
  std::string_view contract_fix;  // where a fact breaks a contract
  std::string_view address_fix;   // otherwise; {} is the alignment
};

inline bool is_tensor_map(Use use) { return use >= Use::kTensorLoad && use <= Use::kTensorPitch; }

void check_alignment(KernelCheck& kernel, const Sites& sites);

}  // namespace plumb::check
