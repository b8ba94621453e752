// The steps that quantise, dequantise and copy whole operands. Each kernel strides over its work.
#pragma once

#include <cstdint>

#include "steps/conversion_tiles.hpp"

namespace plumb::detail::convert {

/// The operand of a product that a step prepares, if any.
enum class Side : std::uint8_t { a, b, none };

/// The bits of magnitudes, which are ordered as the magnitudes are.
using Maxima = Ptr<std::uint32_t, Space::global, 16>;

struct Clear {
  Maxima maxima;
  std::int64_t count;
  int blocks;
};

enum class Pass : std::uint8_t {
  measure,  // Only leaves the maxima.
  write,
  both,  // See reads_once().
};

struct QuantizeJob {
  QuantizePlan plan;
  Operand codes;
  Scaling scaling;
  Maxima maxima;
  Rounding rounding;
  bool spread;  ///< In a K split, each group's codes go to its first block.
  Pass pass;
};

/// The tiles that L2 is asked for.
struct TilePrefetch {
  int first = 0;  ///< So many, while the kernel before ends.
  int lead = 0;   ///< Each block asks for the tile this far ahead of its own.
};

struct Quantize {
  QuantizeJob job;
  TilePrefetch prefetch;
  DType values;
  int blocks;
  Side side;
};

/// 16-bit values in aligned rows, their transpose or both, to E4M3 with FP32 scales. A block takes one square tile.
struct QuantizeBoth {
  static constexpr int kThreads = kTileLines;
  static constexpr int kThreadRows = kRunLength, kThreadCols = 8;  ///< The matrix has whole multiples of these.

  struct Form {
    AlignedRows<Byte> codes;
    Operand scales;
    Maxima maxima;
    int rows;
    bool wanted = true;
  };

  AlignedRows<Half> values;
  Form forms[2];  ///< Straight and transposed.
  Divisor across;
  Pass pass;  ///< Pass::both for blocks. The other two are for fp8_row.
  DType value_type;
  int blocks;
  bool one_scale;  ///< A whole tile has one.
  int lead;        ///< A block prefetches for the one that starts this much later.
};

/// 16-bit values in aligned rows, to fp8_row or fp8_1x128 with FP32 scales. A thread holds `runs` runs of one row.
struct QuantizeRows {
  static constexpr int kMostThreads = 512;
  static constexpr int kMostRuns = 4;

  struct Shape {
    int rows, k;
    int thread_bits;  ///< A row has 2^this threads, at least those of a line.
    bool by_row;
  };

  AlignedRows<Half> values;
  AlignedRows<Byte> codes;
  Operand scales;
  Shape shape;
  DType value_type, code_type;
  int runs, threads, blocks;
  Side side;
  bool rounds = false;  ///< `codes` gets their values instead, in the input's type, and there are no scales.
};

/// A warp takes one group at a time.
struct QuantizeInt4 {
  static constexpr int kWarps = 8;

  Operand values, codes;
  Scaling scaling;
  std::int64_t batch, rows;
  int groups, group_size;  ///< In a row.
  int blocks;
};

struct DequantizeJob {
  Grid grid;
  Operand values, codes;
  Scaling scaling;
  bool coarse_global;
};

struct Dequantize {
  DequantizeJob job;
  int blocks;
  Side side;
};

/// Writes `count` values: alpha times each matrix's global scales.
struct ScaleAlphas {
  Scalar alpha;
  Operand globals[2];
  Ptr<float, Space::global> to;
  std::int64_t count;
  int blocks;
  bool without_coarse_parts;
};

/// What a copy keeps of each value. An FP16 value is exactly the sum of its two BF16 pieces.
enum class Piece : std::uint8_t { all, high, low };

/// Copies elements of 1 or 2 bytes, from any strides, to aligned rows along K. In a K split each group moves to its
/// first block.
struct RelayoutJob {
  Grid grid;
  Source source;
  Scaling tiled;  ///< Replaces the source, if it is in the 128x4 layout.
  AlignedRows<std::byte> to;
  Piece piece;
  Side side;
  bool scales;  ///< Not the operand's codes or values.
};

struct Relayout {
  static constexpr int kMostJobs = 4;

  RelayoutJob jobs[kMostJobs];
  int count = 0;
  int blocks = 0;
};

}  // namespace plumb::detail::convert
