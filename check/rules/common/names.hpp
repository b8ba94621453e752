// The names of kernels and variables, as people read and type them.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace plumb::check {

std::string demangle(const std::string& name);

// Demangled, without result and parameters, and with as many levels of template arguments as fit a line.
std::string short_name(const std::string& name);

// `pattern` is a shell pattern that may match any part of the text, unless ^ or $ ties it to an end.
bool pattern_matches(const std::string& pattern, const std::string& text);

struct KernelName {
  explicit KernelName(const std::string& name) : mangled(name), demangled(demangle(name)) {}
  bool matches(const std::string& pattern) const;

  std::string mangled, demangled;
};

// Finds the patterns that match a kernel without trying each, so that a configuration may have one for every kernel.
class PatternSet {
 public:
  // The empty pattern matches every kernel.
  explicit PatternSet(const std::vector<std::string>& patterns);

  // Their positions, in order.
  std::vector<size_t> matching(const std::string& kernel) const;

 private:
  struct Distinct {
    std::string pattern;
    std::vector<size_t> positions;
  };

  void collect(std::string_view text, std::vector<size_t>& candidates) const;

  std::vector<Distinct> distinct_;
  // A trie of one literal piece of each distinct pattern. Those with no such piece are at its root, node 0.
  std::unordered_map<size_t, size_t> children_;  // by 256 * node + character
  std::vector<std::vector<size_t>> ending_;
};

}  // namespace plumb::check
