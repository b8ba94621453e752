// Quantises and dequantises on the CPU, to the same bits as the GPU.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/elements.hpp"
#include "problem/conversion.hpp"

namespace plumb::detail::cpu {

/// 1 if there is none.
inline float global_scale(const Scaling& scaling, std::int64_t matrix) {
  return scaling.global.present() ? read<float>(scaling.global.address_of(matrix, 0, 0)) : 1;
}

inline int zero_point(const Scaling& scaling, std::int64_t matrix, std::int64_t row, std::int64_t group) {
  return scaling.zero_points.present() ? read<std::uint8_t>(scaling.zero_point_address(matrix, row, group))
                                       : kDefaultZeroPoint;
}

void quantize(const Conversion& conversion);
void dequantize(const Conversion& conversion);

/// If the problem has a 16-bit operand beside an FP8 one, puts an E4M3 copy in its place. The result holds that copy.
[[nodiscard]] std::vector<std::uint8_t> quantize_plain_operand(Problem& whole);

}  // namespace plumb::detail::cpu
