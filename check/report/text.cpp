#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "input/files.hpp"
#include "read/words.hpp"
#include "report/report.hpp"
#include "rules/catalogue.hpp"
#include "rules/common/kernel_findings.hpp"
#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

constexpr uint64_t kMaxSourceBytes = 16 << 20;
constexpr size_t kMaxSourceColumns = 200;
constexpr size_t kMaxOtherKernels = 3;

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

class Sources {
 public:
  // Empty if the file is not on this machine.
  std::string_view line(const Frame& frame) {
    const auto [entry, added] = files_.try_emplace(frame.file);
    try {
      if (added) entry->second = read_file(frame.file, kMaxSourceBytes);
    } catch (const BadInput&) {
      return {};
    }
    std::string_view rest = entry->second;
    for (uint32_t number = 1; number < frame.line && !rest.empty(); ++number) take_until(rest, '\n');
    return trim(take_until(rest, '\n')).substr(0, kMaxSourceColumns);
  }

 private:
  std::map<std::string, std::string> files_;
};

void write_finding(std::string& text, const Finding& finding, Sources& sources) {
  const auto line = [&](const std::string& content) { text += printable(content) + '\n'; };
  const std::string kernel = short_name(finding.kernel);
  const std::string code = finding.sass ? fmt::format("{}: {}+{:#x}", finding.input, kernel, finding.offset)
                                        : fmt::format("{}:{}: {}", finding.input, finding.offset, kernel);
  const bool placed = !finding.frames.empty();
  line(fmt::format("{}: {}: {} [{}]",
                   placed ? fmt::format("{}:{}", finding.frames[0].file, finding.frames[0].line) : code,
                   severity_name(finding.severity), finding.message, finding.rule->id));
  const bool brief = finding.severity > Severity::kWarning;
  if (placed && !brief) {
    if (const std::string_view source = sources.line(finding.frames[0]); !source.empty())
      line(fmt::format("{:>6} | {}", finding.frames[0].line, source));
    for (size_t i = 1; i < finding.frames.size(); ++i) {
      const Frame& frame = finding.frames[i];
      line(fmt::format("  {} {}:{}", frame.call ? "called from" : "inlined at", frame.file, frame.line));
    }
  }
  for (const std::string& note : finding.notes) line("  " + note);
  if (!finding.fix.empty()) line("  fix: " + finding.fix);
  const std::string repeats = finding.sites == 1 ? ""
                                                 : fmt::format("; {} like it in {}", counted(finding.sites, "site"),
                                                               counted(1 + finding.other_kernels.size(), "kernel"));
  line(fmt::format("  in {} {}{}{}", finding.arch, finding.sass ? "SASS" : "PTX", placed ? ", " + code : "", repeats));
  const size_t others = finding.other_kernels.size(), named = brief ? 0 : std::min(others, kMaxOtherKernels);
  for (size_t i = 0; i < named; ++i) line("  also in " + short_name(finding.other_kernels[i]));
  if (named > 0 && named < others) line(fmt::format("  and in {} more, which --format json lists", others - named));
}

}  // namespace

size_t Report::count(Severity severity) const {
  return std::ranges::count(outcome.findings, severity, &Finding::severity);
}

int Report::exit_code() const {
  if (!outcome.bad_inputs.empty()) return 2;
  if (count(Severity::kError) > 0) return 1;
  return outcome.incomplete.empty() ? 0 : 3;
}

void merge_across_kernels(std::vector<Finding>& findings) {
  std::map<std::string, std::pair<size_t, std::set<std::string>>> first;
  std::vector<Finding> merged;
  for (Finding& finding : findings) {
    // A contract speaks of one kernel's arguments.
    const bool shared = !finding.frames.empty() && finding.severity != Severity::kContract;
    const std::string key = repeat_key(finding) + '\n' + (shared ? "" : finding.kernel);
    const auto [entry, added] = first.try_emplace(key, merged.size(), std::set<std::string>{});
    auto& [index, kernels] = entry->second;
    const bool new_kernel = kernels.insert(finding.kernel).second;
    if (added) {
      merged.push_back(std::move(finding));
    } else {
      merged[index].sites += finding.sites;
      if (new_kernel) merged[index].other_kernels.push_back(finding.kernel);
    }
  }
  findings.clear();
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kContract, Severity::kUndecided}) {
    for (Finding& finding : merged) {
      if (finding.severity == severity) findings.push_back(std::move(finding));
    }
  }
}

std::string printable(std::string_view text) {
  std::string safe(text);
  for (char& c : safe) {
    if ((static_cast<unsigned char>(c) < ' ' && c != '\t') || c == 0x7f) c = c == '\n' ? ' ' : '?';
  }
  return safe;
}

std::string coverage_line(const Report& report) {
  const Coverage& c = report.outcome.coverage;
  const auto share = [&](uint64_t count) {
    return fmt::format("{} ({:.1f}%)", count, 100.0 * count / std::max<uint64_t>(c.sites(), 1));
  };
  std::string text = fmt::format(
      "coverage: {} ({} with PDL) in {} and {}; {}: {} proved, {} under contract, {} faulty, {} undecided",
      counted(c.kernels, "kernel"), c.pdl_kernels, counted(c.ptx_modules, "PTX file"), counted(c.cubins, "cubin"),
      counted(c.sites(), "site"), share(c.proved), share(c.contracts), c.faults, share(c.undecided));
  if (c.unfollowed_calls) text += fmt::format("; {} not followed", counted(c.unfollowed_calls, "call"));
  if (const auto& unknown = report.outcome.unknown_opcodes; !unknown.empty()) {
    std::string names;
    for (const std::string& name : unknown) names += (names.empty() ? "" : ", ") + name;
    text += fmt::format("; {} ({:.100}{})", counted(unknown.size(), "unknown opcode"), printable(names),
                        names.size() > 100 ? "..." : "");
  }
  return printable(text) + '\n';
}

std::string to_text(const Report& report) {
  std::string text;
  Sources sources;
  for (const Finding& finding : report.outcome.findings) write_finding(text, finding, sources);
  text += fmt::format("{}, {}", counted(report.count(Severity::kError), "error"),
                      counted(report.count(Severity::kWarning), "warning"));
  if (report.allowed) text += fmt::format(", {} allowed", report.allowed);
  if (report.in_baseline) text += fmt::format(", {} in the baseline", report.in_baseline);
  return text + '\n' + coverage_line(report);
}

}  // namespace plumb::check
