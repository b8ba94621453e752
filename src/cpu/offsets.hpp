#pragma once

#include <cstdint>

#include "problem/offsets.hpp"

namespace plumb::detail::cpu {

/// Refuses offsets that do not ascend from 0 to at most `extent`.
void require_valid_offsets(const Offsets& offsets, std::int64_t extent);

}  // namespace plumb::detail::cpu
