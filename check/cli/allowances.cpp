#include "cli/allowances.hpp"

#include "read/words.hpp"

namespace plumb::check {
namespace {

// An allowance's conditions, with kNone, 0 or nothing for those that it lacks. A finding looks up each way to meet
// them.
struct Conditions {
  const Rule* rule;
  size_t pattern;
  uint32_t line;
  std::string_view file;
  uint32_t argument, offset;

  auto operator<=>(const Conditions&) const = default;
};

std::vector<Field> arguments_met(const Finding& finding) {
  std::vector<Field> met{{kNone, kNone}};
  const std::vector<Field>& origins = finding.origins;
  if (origins.empty() || std::ranges::count(origins, origins[0].argument, &Field::argument) < std::ssize(origins))
    return met;
  met.push_back({origins[0].argument, kNone});
  if (origins.size() == 1) met.push_back(origins[0]);
  return met;
}

// A file may be named by any tail of its path.
std::vector<std::pair<uint32_t, std::string_view>> lines_met(const Finding& finding) {
  std::vector<std::pair<uint32_t, std::string_view>> met(1);
  for (const Frame& frame : finding.frames) {
    for (std::string_view tail = frame.file; !tail.empty(); take_until(tail, '/')) met.emplace_back(frame.line, tail);
  }
  return met;
}

}  // namespace

std::vector<Allowance> apply_allowances(const std::vector<Allowance>& allowances, Report& report) {
  if (allowances.empty()) return {};
  std::vector<std::string> patterns;
  std::map<std::string_view, size_t> numbers;
  std::map<Conditions, size_t> first;
  for (size_t i = 0; i < allowances.size(); ++i) {
    const Allowance& one = allowances[i];
    const auto [number, added] = numbers.try_emplace(one.kernel, patterns.size());
    if (added) patterns.push_back(one.kernel);
    const ArgumentName argument = one.argument.value_or(ArgumentName{kNone});
    first.try_emplace(
        {one.rule, number->second, one.line, one.file, argument.position, argument.offset.value_or(kNone)}, i);
  }
  const PatternSet set(patterns);
  std::map<std::string, std::vector<size_t>> patterns_met;
  std::vector<bool> used(allowances.size());
  report.allowed += std::erase_if(report.outcome.findings, [&](const Finding& finding) {
    if (finding.severity > Severity::kWarning) return false;
    const auto [met, added] = patterns_met.try_emplace(finding.kernel);
    if (added) met->second = set.matching(finding.kernel);
    size_t earliest = SIZE_MAX;
    for (const Field field : arguments_met(finding)) {
      for (const auto& [line, file] : lines_met(finding)) {
        for (const size_t pattern : met->second) {
          const auto found = first.find({finding.rule, pattern, line, file, field.argument, field.offset});
          if (found != first.end()) earliest = std::min(earliest, found->second);
        }
      }
    }
    if (earliest != SIZE_MAX) used[earliest] = true;
    return earliest != SIZE_MAX;
  });
  std::vector<Allowance> idle;
  for (size_t i = 0; i < allowances.size(); ++i) {
    if (!used[i]) idle.push_back(allowances[i]);
  }
  return idle;
}

}  // namespace plumb::check
