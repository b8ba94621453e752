// Whether strided views share memory. Exact, so that slices and interleaved views of one buffer count as disjoint.
#pragma once

#include <array>
#include <cstdint>

namespace plumb::detail {

/// The bytes of a view: `element_bytes` at lowest + sum of index[i] * step[i], where index[i] is 0 to last[i].
struct Footprint {
  std::uintptr_t lowest = 0;
  std::int64_t element_bytes = 0;  // 0 for a view without elements.
  std::array<std::int64_t, 3> step{};
  std::array<std::int64_t, 3> last{};

  [[nodiscard]] std::int64_t span() const {
    return element_bytes + step[0] * last[0] + step[1] * last[1] + step[2] * last[2];
  }
};

/// The question is a knapsack problem, so the search gives up on huge views with unrelated, interleaved strides.
enum class Overlap : std::uint8_t { no, yes, undecided };

Overlap overlap(const Footprint& first, const Footprint& second);

/// Whether two indices name one element.
Overlap self_overlap(const Footprint& view);

}  // namespace plumb::detail
