#pragma once

#include "plumb/core/macros.hpp"

namespace plumb {

/// A place in a tile.
struct Coordinate {
  int row = 0;
  int col = 0;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int operator[](int dim) const { return dim == 0 ? row : col; }
  friend PLUMB_HOST_DEVICE constexpr Coordinate operator+(Coordinate a, Coordinate b) {
    return {a.row + b.row, a.col + b.col};
  }
  friend PLUMB_HOST_DEVICE constexpr Coordinate operator*(int times, Coordinate a) {
    return {times * a.row, times * a.col};
  }
  friend constexpr bool operator==(const Coordinate&, const Coordinate&) = default;
};

}  // namespace plumb
