#include "rules/catalogue.hpp"

#include "ir/limits.hpp"

namespace plumb::check {
namespace {

constexpr const Rule* kRules[] = {&kMisalignedAccess, &kTensorMapAlignment, &kPdlEarlyRead,    &kPdlEarlyWrite,
                                  &kPdlMissingWait,   &kPdlNoncoherentLoad, &kOffsetOverflow,  &kSharedRace,
                                  &kAsyncNotWaited,   &kMissingProxyFence,  &kDivergentBarrier};

}  // namespace

std::span<const Rule* const> all_rules() { return kRules; }

const Rule* rule_named(std::string_view id) {
  std::string known;
  for (const Rule* rule : kRules) {
    if (rule->id == id) return rule;
    known.append(known.empty() ? "" : ", ").append(rule->id);
  }
  throw BadInput("there is no rule '" + std::string(id) + "'; the rules are " + known);
}

std::string_view severity_name(Severity severity) {
  constexpr std::string_view kNames[] = {"error", "warning", "contract", "undecided"};
  return kNames[static_cast<size_t>(severity)];
}

}  // namespace plumb::check
