#include "analysis/order/thread_set.hpp"

#include <algorithm>
#include <bit>
#include <functional>

namespace plumb::check {

ThreadSet::ThreadSet(const Warps& warps) {
  if (warps == Warps{}) return;
  size_t count = 0;
  for (size_t warp = 0; warp < kRowThreads / kWarpSize; ++warp) count += warps[warp] ? std::popcount(warps[warp]) : 0;
  shared_ = std::make_shared<const Shared>(Shared{warps, count});
}

ThreadSet ThreadSet::lanes(uint32_t mask) {
  Warps warps{};
  warps.fill(mask);
  return ThreadSet(warps);
}

ThreadSet ThreadSet::range(size_t first, size_t end) {
  const auto below = [](size_t bound, size_t warp) {
    return (uint64_t{1} << (std::clamp(bound, warp * kWarpSize, (warp + 1) * kWarpSize) - warp * kWarpSize)) - 1;
  };
  Warps warps{};
  for (size_t warp = 0; warp < warps.size(); ++warp) warps[warp] = below(end, warp) & ~below(first, warp);
  return ThreadSet(warps);
}

bool ThreadSet::covers_bits(const ThreadSet& other) const {
  uint32_t outside = 0;
  for (size_t warp = 0; warp < shared_->warps.size(); ++warp)
    outside |= other.shared_->warps[warp] & ~shared_->warps[warp];
  return outside == 0;
}

size_t ThreadSet::first() const {
  size_t warp = 0;
  while (shared_->warps[warp] == 0) ++warp;
  return warp * kWarpSize + std::countr_zero(shared_->warps[warp]);
}

template <class Operation>
ThreadSet ThreadSet::combine(const ThreadSet& other, Operation operation) const {
  Warps warps{};
  std::ranges::transform(shared_->warps, other.shared_->warps, warps.begin(), operation);
  return warps == shared_->warps ? *this : ThreadSet(warps);
}

ThreadSet ThreadSet::whole_warps() const {
  return none() ? *this : combine(*this, [](uint32_t lanes, uint32_t) { return lanes ? UINT32_MAX : 0; });
}

ThreadSet ThreadSet::operator&(const ThreadSet& other) const {
  if (other.covers(*this)) return *this;
  return covers(other) ? other : combine(other, std::bit_and{});
}

ThreadSet ThreadSet::operator|(const ThreadSet& other) const {
  if (covers(other)) return *this;
  return other.covers(*this) ? other : combine(other, std::bit_or{});
}

ThreadSet ThreadSet::operator-(const ThreadSet& other) const {
  if (other.covers(*this)) return {};
  return other.none() ? *this : combine(other, [](uint32_t ours, uint32_t theirs) { return ours & ~theirs; });
}

}  // namespace plumb::check
