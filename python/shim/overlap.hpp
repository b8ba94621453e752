// Overlap among arrays that the library is not given together.
#pragma once

#include "array.hpp"

namespace plumb::detail::python {

/// The places of an array among the first `written`, and of one that shares memory with it, which may be itself.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Array> arrays, std::size_t written);

}  // namespace plumb::detail::python
