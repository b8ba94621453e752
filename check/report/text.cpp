#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "input/files.hpp"
#include "read/words.hpp"
#include "report/report.hpp"
#include "rules/catalogue.hpp"
#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

constexpr uint64_t kMaxSourceBytes = 16 << 20;
constexpr size_t kMaxSourceColumns = 200;
constexpr size_t kMaxOtherKernels = 3;
// With the summary and the closing lines, these make at most 200.
constexpr size_t kLinesOfFindings = 160, kLinesAlwaysInFull = 100, kLinesOfDemands = 12;

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

using Lines = std::vector<std::string>;

class Sources {
 public:
  // Empty if the file is not on this machine.
  std::string_view line(const Frame& frame) {
    const auto [entry, added] = files_.try_emplace(frame.file);
    auto& [text, lines] = entry->second;
    try {
      if (added) text = read_file(frame.file, kMaxSourceBytes);
    } catch (const BadInput&) {
      return {};
    }
    for (std::string_view rest = text; added && !rest.empty();) lines.push_back(take_until(rest, '\n'));
    return frame.line - 1 < lines.size() ? trim(lines[frame.line - 1]).substr(0, kMaxSourceColumns)
                                         : std::string_view{};
  }

 private:
  std::map<std::string, std::pair<std::string, std::vector<std::string_view>>> files_;
};

// Findings that read the same. The first speaks for them.
struct Group {
  const Finding* first;
  uint64_t sites = 0;
  std::vector<std::string_view> kernels;
};

// Where in the code a value was loaded differs from kernel to kernel.
std::string without_offsets(std::string message) {
  for (const std::string_view marker : {"offset 0x", "PTX line "}) {
    for (size_t at = 0; (at = message.find(marker, at)) != std::string::npos;) {
      at += marker.size();
      message.erase(at, message.find_first_not_of("0123456789abcdef", at) - at);
    }
  }
  return message;
}

// Those with lines are merged already. A contract speaks of one kernel's arguments.
std::vector<Group> group(const std::vector<Finding>& findings) {
  std::vector<Group> groups;
  std::map<std::tuple<Severity, Reach, std::string>, size_t> numbers;
  std::set<std::pair<size_t, std::string_view>> counted_kernels;
  for (const Finding& finding : findings) {
    size_t number = groups.size();
    if (finding.frames.empty() && finding.severity <= Severity::kWarning)
      number = numbers.try_emplace({finding.severity, finding.reach, without_offsets(finding.message)}, number)
                   .first->second;
    if (number == groups.size()) groups.push_back({&finding});
    groups[number].sites += finding.sites;
    if (counted_kernels.emplace(number, finding.kernel).second) groups[number].kernels.emplace_back(finding.kernel);
    groups[number].kernels.insert(groups[number].kernels.end(), finding.other_kernels.begin(),
                                  finding.other_kernels.end());
  }
  rank_by(groups, [](const Group& one) {
    const bool ranked = one.first->severity <= Severity::kWarning;
    return std::tuple(one.first->severity, one.first->reach, ranked ? -std::ssize(one.kernels) : 0);
  });
  return groups;
}

std::string place_in_code(const Finding& finding) {
  const std::string kernel = short_name(finding.kernel);
  return finding.sass ? fmt::format("{}: {}+{:#x}", finding.input, kernel, finding.offset)
                      : fmt::format("{}:{}: {}", finding.input, finding.offset, kernel);
}

// `kernels` is how many it stands for, if no other line says so.
std::string first_line(const Finding& finding, size_t kernels = 1) {
  const Frame* own = finding.frames.empty() ? nullptr : &finding.frames[headline_of(finding)];
  return fmt::format("{}: {}: {}{} [{}]", own ? fmt::format("{}:{}", own->file, own->line) : place_in_code(finding),
                     severity_name(finding.severity), finding.message,
                     kernels > 1 ? fmt::format(", in {} kernels", kernels) : "", finding.rule->id);
}

Lines in_full(const Group& group, Sources& sources) {
  const Finding& finding = *group.first;
  Lines lines{first_line(finding)};
  const bool placed = !finding.frames.empty(), brief = finding.severity > Severity::kWarning;
  if (placed && !brief) {
    const size_t own = headline_of(finding);
    if (const std::string_view source = sources.line(finding.frames[own]); !source.empty())
      lines.push_back(fmt::format("{:>6} | {}", finding.frames[own].line, source));
    for (size_t i = own == 0; i < finding.frames.size(); ++i) {
      const Frame& frame = finding.frames[i];
      lines.push_back(fmt::format("  {} {}:{}",
                                  i == 0       ? "the instruction is at"
                                  : frame.call ? "called from"
                                               : "inlined at",
                                  frame.file, frame.line));
    }
  }
  for (const std::string& note : finding.notes) lines.push_back("  " + note);
  if (!finding.fix.empty()) lines.push_back("  fix: " + finding.fix);
  const std::string repeats = group.sites == 1 ? ""
                                               : fmt::format("; {} like it in {}", counted(group.sites, "site"),
                                                             counted(group.kernels.size(), "kernel"));
  lines.push_back(fmt::format("  in {} {}{}{}", finding.arch, finding.sass ? "SASS" : "PTX",
                              placed ? ", " + place_in_code(finding) : "", repeats));
  const size_t others = group.kernels.size() - 1, named = brief ? 0 : std::min(others, kMaxOtherKernels);
  for (size_t i = 1; i <= named; ++i) lines.push_back("  also in " + short_name(std::string(group.kernels[i])));
  if (named > 0 && named < others)
    lines.push_back(fmt::format("  and in {} more, which --format json lists", others - named));
  return lines;
}

// The first groups in full, the next in a line each, and a count of the rest.
void write_findings(Lines& lines, const std::vector<Group>& groups, bool all) {
  Sources sources;
  const size_t start = lines.size();
  size_t next = 0;
  for (; next < groups.size(); ++next) {
    const Lines more = in_full(groups[next], sources);
    const size_t used = lines.size() - start + more.size();
    if (!all && used > kLinesAlwaysInFull && used + (groups.size() - next - 1) > kLinesOfFindings) break;
    lines.insert(lines.end(), more.begin(), more.end());
  }
  const size_t full = next;
  for (; next < groups.size() && lines.size() - start < kLinesOfFindings; ++next)
    lines.push_back(first_line(*groups[next].first, groups[next].kernels.size()));
  if (full == groups.size()) return;
  lines.push_back(fmt::format("{} shortened and {} left out; --all prints them", counted(next - full, "finding"),
                              groups.size() - next));
}

// One line for each message. The rules take turns, so that many pitches hide no tensor map.
void write_demands(Lines& lines, const std::vector<Finding>& demands, bool all) {
  struct Demand {
    const Finding* first;
    std::set<std::string_view> kernels;
    size_t turn;
  };
  std::vector<Demand> distinct;
  std::map<std::string, size_t> numbers;
  for (const Finding& demand : demands) {
    const size_t number =
        numbers
            .try_emplace(demand.frames.empty() ? without_offsets(demand.message) : first_line(demand), distinct.size())
            .first->second;
    if (number == distinct.size()) distinct.push_back({&demand, {}, 0});
    distinct[number].kernels.insert(demand.kernel);
  }
  if (distinct.empty()) return;
  rank_by(distinct, [](const Demand& demand) { return -std::ssize(demand.kernels); });
  std::map<const Rule*, size_t> turns;
  for (Demand& demand : distinct) demand.turn = turns[demand.first->rule]++;
  rank_by(distinct, [](const Demand& demand) { return demand.turn; });

  if (!lines.back().empty()) lines.emplace_back();
  lines.emplace_back("callers must meet these contracts, which the element's type and cudaMalloc do not:");
  const size_t shown = all ? distinct.size() : std::min(distinct.size(), kLinesOfDemands);
  for (size_t i = 0; i < shown; ++i) lines.push_back(first_line(*distinct[i].first, distinct[i].kernels.size()));
  if (shown < distinct.size()) lines.push_back(fmt::format("and {} more; --all prints them", distinct.size() - shown));
}

void write_summary(Lines& lines, const Outcome& outcome) {
  const std::vector<Finding>& findings = outcome.findings;
  const auto tally = [&](const Rule* rule) {
    uint64_t errors = 0, warnings = 0;
    std::set<std::string_view> kernels;
    for (const Finding& finding : findings) {
      if (finding.severity > Severity::kWarning || (rule && finding.rule != rule)) continue;
      ++(finding.severity == Severity::kError ? errors : warnings);
      kernels.insert(finding.kernel);
      kernels.insert(finding.other_kernels.begin(), finding.other_kernels.end());
    }
    if (kernels.empty()) return std::string();
    return fmt::format("{}{}{} in {}", errors ? counted(errors, "error") : "", errors && warnings ? " and " : "",
                       warnings ? counted(warnings, "warning") : "", counted(kernels.size(), "kernel"));
  };
  const std::string total = tally(nullptr);
  if (findings.empty() && outcome.demands.empty()) return;
  lines.push_back("summary: " + (total.empty() ? "no errors or warnings" : total));
  for (const Rule* rule : all_rules()) {
    if (const std::string part = tally(rule); !part.empty()) lines.push_back(fmt::format("  {}: {}", rule->id, part));
  }
  lines.emplace_back();
}

}  // namespace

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

std::string to_text(const Report& report, bool all) {
  Lines lines;
  write_summary(lines, report.outcome);
  write_findings(lines, group(report.outcome.findings), all);
  write_demands(lines, report.outcome.demands, all);
  std::string text;
  for (const std::string& line : lines) text += printable(line) + '\n';
  text += fmt::format("{}, {}", counted(report.count(Severity::kError), "error"),
                      counted(report.count(Severity::kWarning), "warning"));
  if (report.allowed) text += fmt::format(", {} allowed", report.allowed);
  if (report.in_baseline) text += fmt::format(", {} in the baseline", report.in_baseline);
  return text + '\n' + coverage_line(report);
}

}  // namespace plumb::check
