#pragma once

#include <cstddef>
#include <vector>

#include "ptx/lexer.hpp"

namespace plumb::sim {

struct Variable {
  std::string_view space, name;
  std::uint32_t bytes = 0;  ///< 0 for dynamic shared memory.
  std::uint32_t align = 1;
  std::vector<std::byte> contents;  ///< Of one in global or constant memory.

  /// Puts it at or after `end`, which it moves on. Returns its offset.
  std::uint32_t place_at(std::uint32_t& end) const;
};

/// From its state space to the end of its initialiser.
Variable take_variable(Lexer& lexer);

/// The size of a type such as .b32 or .f16x2; 0 for anything else.
std::uint32_t bytes_of_type(std::string_view directive);

}  // namespace plumb::sim
