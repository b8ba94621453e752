#include "rules/common/names.hpp"

#include <cxxabi.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace plumb::check {
namespace {

constexpr size_t kShortLength = 100;

std::string without_signature(std::string name) {
  const std::string_view anonymous = "(anonymous namespace)::";
  for (size_t at = 0; (at = name.find(anonymous)) != std::string::npos;) name.erase(at, anonymous.size());
  if (name.starts_with("void ")) name.erase(0, 5);
  if (!name.ends_with(')')) return name;
  int depth = 0;
  for (size_t i = name.size(); i-- > 0;) {
    depth += (name[i] == ')') - (name[i] == '(');
    if (depth == 0) return name.substr(0, i);
  }
  return name;
}

std::string collapse_templates(const std::string& name, int levels) {
  std::string result;
  int depth = 0;
  for (const char c : name) {
    if (c == '>' && depth > 0) --depth;
    if (depth <= levels) result += c;
    if (c == '<' && depth++ == levels) result += "...";
  }
  return result;
}

// The pieces that any text which matches the pattern contains.
std::vector<std::string_view> literals_of(std::string_view pattern) {
  std::vector<std::string_view> pieces;
  for (pattern = pattern.substr(0, pattern.find_first_of("[\\")); !pattern.empty();) {
    const size_t end = std::min(pattern.find_first_of("*?^$"), pattern.size());
    if (end > 0) pieces.push_back(pattern.substr(0, end));
    pattern.remove_prefix(std::min(end + 1, pattern.size()));
  }
  return pieces;
}

}  // namespace

std::string demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                          &std::free);
  return plain ? plain.get() : name;
}

std::string short_name(const std::string& name) {
  const std::string full = without_signature(demangle(name));
  std::string result = full;
  for (int levels = 3; levels >= 0 && result.size() > kShortLength; --levels) result = collapse_templates(full, levels);
  return result.size() > kShortLength ? result.substr(0, kShortLength) + "..." : result;
}

bool pattern_matches(const std::string& pattern, const std::string& text) {
  std::string glob = pattern.starts_with('^') ? pattern.substr(1) : "*" + pattern;
  glob = glob.ends_with('$') ? glob.substr(0, glob.size() - 1) : glob + "*";
  return fnmatch(glob.c_str(), text.c_str(), 0) == 0;
}

bool KernelName::matches(const std::string& pattern) const {
  return pattern_matches(pattern, mangled) || pattern_matches(pattern, demangled) ||
         pattern_matches(pattern, without_signature(demangled));
}

PatternSet::PatternSet(const std::vector<std::string>& patterns) : ending_(1) {
  std::unordered_map<std::string_view, size_t> numbers, uses;
  for (size_t i = 0; i < patterns.size(); ++i) {
    const auto [entry, added] = numbers.try_emplace(patterns[i], distinct_.size());
    if (added) {
      distinct_.push_back({patterns[i]});
      for (const std::string_view piece : literals_of(patterns[i])) ++uses[piece];
    }
    distinct_[entry->second].positions.push_back(i);
  }
  for (size_t i = 0; i < distinct_.size(); ++i) {
    const std::vector<std::string_view> pieces = literals_of(distinct_[i].pattern);
    const auto rarest = std::ranges::min_element(pieces, {}, [&](std::string_view piece) { return uses[piece]; });
    size_t node = 0;
    for (const unsigned char c : pieces.empty() ? std::string_view{} : *rarest) {
      node = children_.try_emplace(256 * node + c, ending_.size()).first->second;
      if (node == ending_.size()) ending_.emplace_back();
    }
    ending_[node].push_back(i);
  }
}

void PatternSet::collect(std::string_view text, std::vector<size_t>& candidates) const {
  for (; !text.empty() && !children_.empty(); text.remove_prefix(1)) {
    size_t node = 0;
    for (const unsigned char c : text) {
      const auto child = children_.find(256 * node + c);
      if (child == children_.end()) break;
      node = child->second;
      candidates.insert(candidates.end(), ending_[node].begin(), ending_[node].end());
    }
  }
}

std::vector<size_t> PatternSet::matching(const std::string& kernel) const {
  if (distinct_.empty()) return {};
  const KernelName name(kernel);
  std::vector<size_t> candidates = ending_[0], found;
  for (const std::string& text : {name.mangled, name.demangled, without_signature(name.demangled)})
    collect(text, candidates);
  std::ranges::sort(candidates);
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  for (const size_t candidate : candidates) {
    const Distinct& one = distinct_[candidate];
    if (name.matches(one.pattern)) found.insert(found.end(), one.positions.begin(), one.positions.end());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace plumb::check
