// The names of kernels and variables, as people read and type them.
#pragma once

#include <string>
#include <string_view>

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

}  // namespace plumb::check
