#include "rules/common/names.hpp"

#include <cxxabi.h>
#include <fnmatch.h>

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

}  // namespace plumb::check
