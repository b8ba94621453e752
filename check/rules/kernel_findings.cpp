#include "rules/kernel_findings.hpp"

namespace plumb::check {

Finding* KernelFindings::add(Finding finding) {
  std::string key = finding.message;
  if (!finding.frames.empty()) key += finding.frames[0].file + std::to_string(finding.frames[0].line);
  // An allowance may name an outer frame, so errors are kept apart by all of theirs.
  for (size_t i = 1; i < finding.frames.size() && finding.severity <= Severity::kWarning; ++i)
    key += ':' + std::to_string(finding.frames[i].line);
  for (const Field field : finding.origins) key += ',' + std::to_string(uint64_t{field.argument} << 32 | field.offset);
  const auto [entry, added] = first_.try_emplace(std::move(key), list.size());
  if (added) return &list.emplace_back(std::move(finding));
  ++list[entry->second].sites;
  return nullptr;
}

}  // namespace plumb::check
