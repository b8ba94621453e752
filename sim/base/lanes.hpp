#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace plumb::sim {

/// Some of a warp's threads, a bit for each.
using Lanes = std::uint32_t;

inline constexpr int kLanes = 32;
inline constexpr Lanes kAllLanes = ~Lanes{0};

/// A value for each lane.
template <class T>
using Row = std::array<T, kLanes>;

constexpr Lanes lane_bit(int lane) { return Lanes{1} << lane; }
constexpr int first_lane(Lanes lanes) { return std::countr_zero(lanes); }

/// `for (const int lane : Each(lanes))`
class Each {
 public:
  explicit Each(Lanes lanes) : left_(lanes) {}

  [[nodiscard]] Each begin() const { return *this; }
  [[nodiscard]] static Each end() { return Each(0); }
  int operator*() const { return first_lane(left_); }
  void operator++() { left_ &= left_ - 1; }
  bool operator==(const Each&) const = default;

 private:
  Lanes left_;
};

template <class Test>
Lanes lanes_where(Test test) {
  Lanes lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= Lanes{test(lane)} << lane;
  return lanes;
}

/// Calls `visit(value, the lanes that have it)` once for each value.
template <class T, class Visit>
void for_each_value(const Row<T>& values, Lanes lanes, Visit visit) {
  while (lanes != 0) {
    const T value = values[first_lane(lanes)];
    const Lanes alike = lanes & lanes_where([&](int lane) { return values[lane] == value; });
    visit(value, alike);
    lanes &= ~alike;
  }
}

}  // namespace plumb::sim
