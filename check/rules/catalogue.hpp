#pragma once

#include <span>
#include <string_view>

#include "rules/finding.hpp"

namespace plumb::check {

struct RuleInfo {
  Rule rule;
  std::string_view id;
  Severity severity;
  std::string_view summary;
  std::string_view explanation;
};

// In the order of Rule.
std::span<const RuleInfo> all_rules();
inline const RuleInfo& info(Rule rule) { return all_rules()[static_cast<size_t>(rule)]; }

// Throws BadInput, with the list of rules.
Rule rule_named(std::string_view id);

std::string_view severity_name(Severity severity);

}  // namespace plumb::check
