#include "base/text.hpp"

#include <cxxabi.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace plumb::sim {

std::string hex(std::uint64_t value) {
  char text[19];
  std::snprintf(text, sizeof text, "0x%" PRIx64, value);
  return text;
}

std::string readable_name(std::string_view mangled) {
  std::string name(mangled);
  char* demangled = name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr;
  if (demangled == nullptr) return name;
  name = demangled;
  std::free(demangled);

  for (const std::string_view noise : {"void ", "plumb::", "detail::", "(anonymous namespace)::"}) {
    for (std::size_t at = 0; (at = name.find(noise, at)) != std::string::npos;) name.erase(at, noise.size());
  }
  int depth = 0;
  for (std::size_t at = name.size(); at-- > 0;) {
    depth += int{name[at] == ')'} - int{name[at] == '('};
    if (depth == 0) return name.substr(0, at);
  }
  return name;
}

void append(std::string& text, std::int64_t number) { text += std::to_string(number); }

}  // namespace plumb::sim
