// The ways to bring a product's operands to a kernel.
#pragma once

#include <cstdint>
#include <span>

#include "plan/planner.hpp"

namespace plumb::detail {

/// What happens to an operand before the kernel reads it.
enum class Preparation : std::uint8_t {
  none,
  align,       // Codes, and block scales, are copied to aligned rows along K, unless they lie so already.
  quantize,    // To the other operand's partner format.
  dequantize,  // To the other operand's type, or to BF16.
  round_trip,  // It is quantised, and then dequantised to BF16.
  split,       // FP16 becomes two BF16 pieces, one after the other along K ...
  repeat,      // ... and the 4-bit operand beside it is dequantised once for each.
};

struct Route {
  Preparation a = Preparation::none, b = Preparation::none;
  bool only_streamed = false;
  bool reads_tiles_of_a = false, reads_tiles_of_b = false;  ///< The kernel can read scales in the 128x4 layout.
  bool reads_words = false;  ///< It can read FP4's rows of scales at any address and pitch.
};

/// The fastest first. A later one needs less workspace.
class Routes {
 public:
  Routes(const Problem& problem, const Target& target);

  [[nodiscard]] std::span<const Route> all() const { return std::span(routes_).first(count_); }

 private:
  void add(Route route) { routes_[count_++] = route; }
  void add_for_block_scales(const Problem& problem, const Target& target);
  void add_for_fp8(const Problem& problem, const Target& target);
  void add_for_mxfp8(const Problem& problem);
  void add_for_4_bits(const Problem& problem, const Target& target);
  void add_for_w4a8(const Problem& problem, const Target& target);

  Route routes_[3];
  int count_ = 0;
};

/// A problem whose operands point to their prepared copies.
struct Prepared {
  Problem problem;
  bool alpha_for_each_matrix = false;  ///< Of a dense batch: consecutive FP32 values, from the output's alpha on.
};

Prepared add_preparation(Planner& planner, const Problem& problem, Route route);

// ---- Named rules

/// Whether a DecodeFp4 step can turn this one matrix, [rows, K], into `type`.
bool decodes_by_pairs(const Operand& codes, const Scaling& scaling, DType type, std::int64_t values,
                      const Target& target);

/// Beside more rows than this, a 4-bit operand of a dense product is decoded once, not by every tile. Beside
/// fewer, the estimates decide for FP4.
inline constexpr std::int64_t kMostRowsForFp4Kernel = 2048;

/// Whether the rows are so few that the streaming kernel beats the others, if it can read the operands.
bool has_few_rows_to_stream(const Problem& problem);

/// Whether a dense product has more rows than that beside its 4-bit weights, and the estimates decide.
bool may_stream_in_bands(const Problem& problem, const Target& target);

/// The estimate that those bands must beat.
double time_in_tiles(const Problem& problem, const Target& target);

/// Whether the rows are so few that the streaming kernel also beats Hopper's kernel for 4-bit weights by FP8.
bool streams_beside_fp8(const Problem& problem);

/// Whether the mean group has at most so many rows, and they are the kernel's N. Masked groups count as half full.
bool has_few_rows_in_groups(const Problem& problem, int most_rows);

/// Whether groups have so few rows that the weights' bytes bound the product, and a kernel of more stages is faster.
bool has_narrow_groups(const Problem& problem);

}  // namespace plumb::detail
