#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

namespace plumb::sim {

/// What `.target` names: sm_90a is {90, 'a'}.
struct Target {
  int capability = 0;
  char suffix = 0;

  [[nodiscard]] bool runs_on(int gpu) const;
};

Target target_of(std::string_view ptx);

/// Where things are in one file of PTX. Each value is the text from the declaration to the file's end.
struct Module {
  explicit Module(std::string_view ptx);

  std::string_view text;
  Target target;
  std::unordered_map<std::string_view, std::string_view> kernels, functions, variables;
  std::unordered_map<std::uint64_t, std::string_view> files;

  /// The addresses of those variables in global memory that a kernel has needed.
  std::unordered_map<std::string_view, std::uint64_t> placed;
};

}  // namespace plumb::sim
