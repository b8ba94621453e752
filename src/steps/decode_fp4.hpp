// A product's step that decodes one matrix of FP4 weights into the workspace, without its global scale. Every value
// is exact in 16 bits, so unlike Dequantize it works on pairs, and it is short enough for weights of a megabyte.
#pragma once

#include <cstdint>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/core/divisor.hpp"
#include "steps/conversions.hpp"

namespace plumb::detail {

struct DecodeFp4 {
  static constexpr int kThreads = 256;
  static constexpr int kRows = 4;  ///< Of an item, which has eight values of each.

  struct Operands {
    AlignedRows<Byte, 4> codes;
    Ptr<Byte, Space::global> scales;
    std::int64_t scale_stride;
    AlignedRows<Half> values;

    [[nodiscard]] constexpr auto codes_at(int row, int chunk) const { return codes.at(0, row, chunk * Constant<4>{}); }
    [[nodiscard]] constexpr auto scale_at(int row, int block) const { return scales + (row * scale_stride + block); }
  };

  struct Shape {
    Divisor chunks;  ///< In a row.
    int rows, items;
    DType type;
    Format format;
  };

  Operands operands;
  Shape shape;
  int blocks;
  convert::Side side;
};

}  // namespace plumb::detail
