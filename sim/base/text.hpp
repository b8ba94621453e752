#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plumb::sim {

std::string hex(std::uint64_t value);

/// Without the parameters and the namespaces that every kernel of Plumb has.
std::string readable_name(std::string_view mangled);

inline void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, std::int64_t number);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

}  // namespace plumb::sim
