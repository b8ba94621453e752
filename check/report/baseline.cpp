#include "report/baseline.hpp"

#include <cctype>

#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

// The hashes that nvcc puts into names of internal linkage differ from one build to the next.
std::string stable_name(const std::string& symbol) {
  std::string kernel = demangle(symbol);
  for (const std::string_view marker : {"_GLOBAL__N_", "_INTERNAL_"}) {
    for (size_t at = 0; (at = kernel.find(marker, at)) != std::string::npos;) {
      size_t start = at, length = 0;  // A name too long to demangle still has the length in front.
      for (size_t scale = 1; start > 0 && scale < 1000 && std::isdigit(static_cast<unsigned char>(kernel[start - 1]));
           scale *= 10) {
        length += scale * (kernel[--start] - '0');
      }
      kernel.erase(start, at - start + (length ? length : std::min(kernel.find("::", at), kernel.size()) - at));
      at = start;
    }
  }
  return kernel;
}

std::string file_name(const Finding& finding) {
  return finding.frames.empty() ? "" : finding.frames[0].file.substr(finding.frames[0].file.rfind('/') + 1);
}

std::string identity(const Finding& finding, const std::string& place) {
  std::string text = std::string(finding.rule->id) + " in " + stable_name(finding.kernel) + place;
  for (const Field field : finding.origins)
    text += " arg" + std::to_string(field.argument) + '[' + std::to_string(field.offset) + ']';
  return as_stored(text);
}

// Where a baseline of some version keeps a finding.
struct Entry {
  std::string key, file;
  std::vector<uint32_t> chain;
};

Entry entry_of(const Finding& finding, int version) {
  if (version == 1) return {fingerprint(finding), "", {finding.frames.empty() ? 0 : finding.frames[0].line}};
  Entry entry{identity(finding, ""), as_stored(file_name(finding))};
  for (const Frame& frame : finding.frames) entry.chain.push_back(frame.line);
  return entry;
}

bool is_recorded(const Finding& finding) { return finding.severity <= Severity::kWarning; }

uint64_t Baseline::Sites::* count_for(const Finding& finding) {
  return finding.severity == Severity::kError ? &Baseline::Sites::errors : &Baseline::Sites::warnings;
}

Baseline record(const std::vector<Finding>& findings, int version) {
  Baseline baseline{.version = version};
  std::map<std::pair<std::string, std::string>, Baseline::Sites> by_input;
  for (const Finding& finding : findings) {
    if (!is_recorded(finding)) continue;
    const Entry entry = entry_of(finding, version);
    baseline.findings[entry.key][entry.file].insert(entry.chain);
    const uint64_t here = by_input[{entry.key, finding.input}].*count_for(finding) += finding.sites;
    uint64_t& most = baseline.sites[entry.key].*count_for(finding);
    most = std::max(most, here);
  }
  return baseline;
}

bool lacks_lines(const Baseline::ChainsByFile& files) { return files.size() == 1 && files.contains(""); }

bool is_known(const Finding& finding, const Baseline& before, const Baseline& now, bool& blindly) {
  const Entry entry = entry_of(finding, before.version);
  const auto known = before.findings.find(entry.key);
  if (known == before.findings.end()) return false;
  const Baseline::ChainsByFile& files = now.findings.at(entry.key);
  const bool by_count = before.version > 1 ? lacks_lines(known->second) || lacks_lines(files) : finding.frames.empty();
  if (const auto counted = before.sites.find(entry.key); counted != before.sites.end()) {
    if (by_count) return now.sites.at(entry.key).*count_for(finding) <= counted->second.*count_for(finding);
    if (finding.severity == Severity::kError && counted->second.errors == 0) return false;
  } else if (by_count) {
    return blindly = true;
  }
  const auto chains = known->second.find(entry.file);
  if (chains == known->second.end()) return false;
  // Lines may move. Only when there are more of them than before do they say which findings are the new ones.
  return files.at(entry.file).size() <= chains->second.size() || chains->second.contains(entry.chain);
}

}  // namespace

std::string fingerprint(const Finding& finding) {
  return identity(finding, finding.frames.empty() ? "" : " at " + file_name(finding));
}

Baseline make_baseline(const std::vector<Finding>& findings) { return record(findings, Baseline::kNewestVersion); }

Applied apply_baseline(const Baseline& baseline, std::vector<Finding>& findings) {
  const Baseline now = record(findings, baseline.version);
  Applied applied;
  applied.dropped = std::erase_if(findings, [&](const Finding& finding) {
    return is_recorded(finding) && is_known(finding, baseline, now, applied.blindly);
  });
  return applied;
}

}  // namespace plumb::check
