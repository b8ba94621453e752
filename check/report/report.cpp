#include "report/report.hpp"

#include <algorithm>
#include <filesystem>

#include "read/words.hpp"
#include "rules/common/kernel_findings.hpp"

namespace plumb::check {
namespace {

bool is_installed(std::string_view path) {
  return contains(path, "/site-packages/") || contains(path, "/dist-packages/");
}

bool is_own_header(const Frame& frame) { return !contains('/' + frame.file, "/include/") && !is_installed(frame.file); }

bool is_own_source(const Frame& frame) {
  const std::string extension = std::filesystem::path(frame.file).extension();
  if (extension.empty()) return is_own_header(frame);  // A standard header, or NVRTC's default_program.
  return !is_one_of(extension, ".h .hh .hpp .hxx .cuh .inl .ipp .inc") && !is_installed(frame.file);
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

void merge_and_rank(std::vector<Finding>& findings) {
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
      merged[index].reach = std::min(merged[index].reach, finding.reach);
      merged[index].sites += finding.sites;
      if (new_kernel) merged[index].other_kernels.push_back(finding.kernel);
    }
  }
  findings = std::move(merged);
  rank_by(findings, [](const Finding& finding) { return std::pair(finding.severity, finding.reach); });
}

// A kernel that lies wholly in a library's headers has no better line than its innermost.
size_t headline_of(const Finding& finding) {
  for (const auto is_own : {is_own_source, is_own_header}) {
    const auto own = std::ranges::find_if(finding.frames, is_own);
    if (own != finding.frames.end()) return own - finding.frames.begin();
  }
  return 0;
}

}  // namespace plumb::check
