#pragma once

#include "plumb/core/macros.hpp"

namespace plumb {

/// A batch of three dimensions, innermost first, as in plumb_batch_walk. It says which matrices of A and B each of the
/// output's multiplies.
struct BatchWalk {
  int extents[2] = {};  ///< Zero where matrix i takes matrix i.
  int steps[2][3] = {};
  int first = 0;  ///< The index of the output's first matrix.

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool present() const { return extents[0] != 0; }

  /// `operand` is 0 for A and 1 for B.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int matrix_of(int operand, int matrix) const {
    if (!present()) return matrix;
    const unsigned index = first + matrix, outer = index / extents[0];
    const int* own = steps[operand];
    return static_cast<int>(index % extents[0] * own[0] + outer % extents[1] * own[1] + outer / extents[1] * own[2]);
  }

  [[nodiscard]] constexpr BatchWalk swapped() const {
    return {{extents[0], extents[1]},
            {{steps[1][0], steps[1][1], steps[1][2]}, {steps[0][0], steps[0][1], steps[0][2]}},
            first};
  }
};

}  // namespace plumb
