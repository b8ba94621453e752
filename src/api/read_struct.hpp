#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "problem/refuse.hpp"

namespace plumb::detail {

/// Copies a struct that begins with its own size over `known`, whose fields stay where the caller's release lacks them.
/// Fields that our release lacks must be zero, which means off.
template <typename Struct>
Struct read_struct(const char* name, const char* type, const Struct* given, Struct known, std::size_t first_size,
                   const char* hint = "") {
  constexpr std::size_t kLargestSize = 4096;
  if (given == nullptr) refuse(name, " is null; it must point to a ", type);
  if (given->size == sizeof known) return *given;
  if (given->size < first_size || given->size > kLargestSize || given->size % alignof(Struct) != 0) {
    refuse(name, ".size is ", given->size, "; it must be sizeof(", type, ")", hint);
  }
  std::memcpy(&known, given, std::min(given->size, sizeof known));
  if (given->size > sizeof known) {
    std::array<char, kLargestSize> bytes{};
    std::memcpy(bytes.data(), given, given->size);
    for (std::size_t at = sizeof known; at < given->size; ++at) {
      if (bytes[at] == 0) continue;
      refuse<PLUMB_UNSUPPORTED>(name, " sets a field at byte ", at, ", but this release of Plumb knows only the first ",
                                sizeof known, " bytes; use a newer libplumb.so");
    }
  }
  return known;
}

}  // namespace plumb::detail
