// An input as the kernels read it: a batch of lines, which run along K or along the output's own dimension.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"

namespace plumb::detail {

struct Lines {
  std::uintptr_t address = 0;
  std::int64_t batch = 1;  ///< 1 where one matrix serves the whole batch.
  std::int64_t count = 0, length = 0;
  std::int64_t batch_stride = 0, pitch = 0;  
  std::int64_t step = 1;                     ///< Between the elements of a line.
  int element_bytes = 2;
  Major major = Major::k;

  /// The same elements, with the lines running the other way.
  [[nodiscard]] constexpr Lines crosswise() const {
    return {address, batch, length, count, batch_stride, step, pitch, element_bytes, major == Major::k ? Major::mn : Major::k};
  }
};

enum class Fit : std::uint8_t {
  aligned,    // TMA and cp.async can read it.
  shiftable,  // Its lines are contiguous but off the 16-byte grid, and TMA can read them by class.
  scattered,  // Only single loads can read it.
};

/// `operand` is [batch, extent, k]: A as it is, or B transposed.
Lines lines_of(const Operand& operand, std::int64_t batch, std::int64_t extent, std::int64_t k);

Fit fit_of(const Lines& lines);

/// `lines`, turned to the direction that its aligned copy takes.
Lines repack_source(const Lines& lines);

/// The aligned copy of repack_source(), at `address`. It takes batch * batch_stride elements.
Lines repacked(const Lines& lines, std::uintptr_t address = 0);

}  // namespace plumb::detail
