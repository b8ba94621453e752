// How the conversion kernels cut up an operand.
#pragma once

#include <cstdint>

#include "steps/conversions.hpp"

namespace plumb::detail::convert {

Source source_of(const Operand& operand, std::int64_t batch, std::int64_t rows, std::int64_t k);

/// Tiles of 128 rows by 128, or lower and wider ones if `free_shape`. There is a tile even if rows or K are 0.
Grid grid_of(std::int64_t batch, std::int64_t rows, std::int64_t k, const Offsets& offsets, bool free_shape);

}  // namespace plumb::detail::convert
