#include "rules/common/kernel_findings.hpp"

namespace plumb::check {

std::string repeat_key(const Finding& finding) {
  std::string key = finding.message;
  for (const Frame& frame : finding.frames) {
    key.append(1, '\n').append(frame.file).append(1, ':').append(std::to_string(frame.line));
    if (finding.severity > Severity::kWarning) break;
  }
  return key;
}

Finding* KernelFindings::add(Finding finding) {
  std::string key = repeat_key(finding);
  for (const Field field : finding.origins) key += ',' + std::to_string(uint64_t{field.argument} << 32 | field.offset);
  const auto [entry, added] = first_.try_emplace(std::move(key), list.size());
  if (added) return &list.emplace_back(std::move(finding));
  ++list[entry->second].sites;
  return nullptr;
}

}  // namespace plumb::check
