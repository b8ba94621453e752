// Coalescing, composition, complement and inverses.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"
#include "plumb/layout/layout.hpp"

namespace plumb {
namespace detail {

/// A layout without its nesting.
struct FlatModes {
  int count = 0;
  std::int64_t extent[kMaxLayoutLeaves + 1] = {};
  std::int64_t stride[kMaxLayoutLeaves + 1] = {};

  /// Adds a mode, as part of the previous one if it continues it. A mode of extent 1 is dropped, unless it is the
  /// `last`, whose stride says where indices past the end go.
  PLUMB_CONSTEXPR void merge(std::int64_t next_extent, std::int64_t next_stride, bool last = false) {
    if (next_extent == 1 && !last) return;
    if (count > 0 && next_stride % extent[count - 1] == 0 && next_stride / extent[count - 1] == stride[count - 1]) {
      extent[count - 1] *= next_extent;
      return;
    }
    if (count > kMaxLayoutLeaves) refuse("the result is over the limit of 32 integers");
    extent[count] = next_extent;
    stride[count++] = next_stride;
  }

  [[nodiscard]] PLUMB_CONSTEXPR std::int64_t at(std::int64_t index) const {
    std::int64_t sum = 0;
    for (int i = 0; i < count; index /= extent[i++]) {
      sum = within_limit(sum + checked_product(i + 1 == count ? index : index % extent[i], stride[i]));
    }
    return sum;
  }

  [[nodiscard]] PLUMB_CONSTEXPR Layout layout() const {
    if (count <= 1) return count == 0 ? Layout(1, 0) : Layout(extent[0], stride[0]);
    IntTuple extents;
    IntTuple strides;
    for (int i = 0; i < count; ++i) {
      extents.append(extent[i]);
      strides.append(stride[i]);
    }
    return {extents, strides};
  }
};

/// The leaves that move the offset, by rising stride. `position` is a leaf's stride in the index.
struct SortedLeaves {
  struct Leaf {
    std::int64_t extent = 0, stride = 0, position = 0;
  };
  int count = 0;
  Leaf leaf[kMaxLayoutLeaves] = {};

  PLUMB_CONSTEXPR explicit SortedLeaves(const Layout& layout) {
    std::int64_t position = 1;
    for (int i = 0; i < layout.shape.leaves; position *= layout.shape.leaf[i++]) {
      const Leaf next{layout.shape.leaf[i], layout.stride.leaf[i], position};
      if (next.extent == 1 || next.stride == 0) continue;
      int slot = count++;
      for (; slot > 0 && leaf[slot - 1].stride > next.stride; --slot) leaf[slot] = leaf[slot - 1];
      leaf[slot] = next;
    }
  }
};

/// Finds the layout R with R(c) = A(B(c)), one leaf of B at a time.
///
/// Write B's offsets as numbers whose digits are A's coordinates. A is linear in those digits, so R is right if
/// adding up the contributions of B's leaves never carries from one digit to the next. `reach_` tracks the largest sum
/// in each digit, which proves it. Carries can also cancel each other; only trying every point shows that.
class Composer {
 public:
  static constexpr std::int64_t kMaxPointsTried = 1024;

  PLUMB_CONSTEXPR Composer(const Layout& a, const Layout& b) : b_(b), try_points_(b.size() <= kMaxPointsTried) {
    for (int i = 0; i < a.shape.leaves; ++i) a_.merge(a.shape.leaf[i], a.stride.leaf[i], i + 1 == a.shape.leaves);
  }

  PLUMB_CONSTEXPR Layout compose() {
    const Layout result = compose_mode(b_);
    if (carries_ && !(try_points_ && matches_everywhere(result))) {
      refuse("no layout is this composition: the second layout's modes add up across a mode boundary of the first");
    }
    return result;
  }

 private:
  PLUMB_CONSTEXPR Layout compose_mode(const Layout& mode) {
    if (mode.shape.is_integer()) return compose_leaf(mode.shape.leaf[0], mode.stride.leaf[0]);
    Layout result;
    for (int i = 0, rank = mode.rank(); i < rank; ++i) result.append(compose_mode(mode[i]));
    return result;
  }

  PLUMB_CONSTEXPR Layout compose_leaf(std::int64_t extent, std::int64_t step) {
    if (extent == 1) return {1, step > 0 ? a_.at(step) : 0};
    if (step < 0) refuse("the second layout of a composition yields indices, so its strides cannot be negative");
    FlatModes result;
    while (true) {
      const std::int64_t run = even_run(extent, step);
      if (extent % run != 0) {
        refuse("no layout is this composition: a mode of the second layout does not divide the first's modes evenly");
      }
      record_reach(run, step);
      result.merge(run, a_.at(step));
      extent /= run;
      if (extent == 1) return result.layout();
      step *= run;
    }
  }

  /// How many of A(0), A(step), A(2 step)... are evenly spaced, up to `extent`.
  [[nodiscard]] PLUMB_CONSTEXPR std::int64_t even_run(std::int64_t extent, std::int64_t step) const {
    std::int64_t run = extent;
    std::int64_t rest = step;
    for (int i = 0; i + 1 < a_.count; rest /= a_.extent[i++]) {
      const std::int64_t digit = rest % a_.extent[i];
      if (digit != 0 && (a_.extent[i] - 1) / digit + 1 < run) run = (a_.extent[i] - 1) / digit + 1;
    }
    while (try_points_ && run < extent && a_.at(run * step) - a_.at((run - 1) * step) == a_.at(step)) ++run;
    return run;
  }

  PLUMB_CONSTEXPR void record_reach(std::int64_t run, std::int64_t step) {
    for (int i = 0; i + 1 < a_.count; step /= a_.extent[i++]) {
      reach_[i] += (run - 1) * (step % a_.extent[i]);
      carries_ = carries_ || reach_[i] >= a_.extent[i];
    }
  }

  /// From the last index down, where a carry is most likely.
  [[nodiscard]] PLUMB_CONSTEXPR bool matches_everywhere(const Layout& result) const {
    std::int64_t index = b_.size() - 1;
    while (index >= 0 && result(index) == a_.at(b_(index))) --index;
    return index < 0;
  }

  FlatModes a_;
  Layout b_;
  bool try_points_;
  bool carries_ = false;
  std::int64_t reach_[kMaxLayoutLeaves + 1] = {};
};

PLUMB_CONSTEXPR FlatModes complement_modes(const Layout& layout, std::int64_t span, bool keep_last) {
  if (within_limit(span) < 1) refuse("a complement's span must be at least 1");
  const SortedLeaves sorted(layout);
  FlatModes gaps;
  std::int64_t covered = 1;
  for (int i = 0; i < sorted.count; ++i) {
    if (sorted.leaf[i].stride < covered) {
      refuse("this layout has no complement: its modes overlap or interleave, or a stride is negative");
    }
    gaps.merge(sorted.leaf[i].stride / covered, covered);
    covered = checked_product(sorted.leaf[i].extent, sorted.leaf[i].stride);
  }
  gaps.merge((span + covered - 1) / covered, covered, keep_last);
  return gaps;
}

}  // namespace detail

/// The same function of one index, in the fewest modes.
PLUMB_CONSTEXPR Layout coalesce(const Layout& layout) {
  detail::FlatModes modes;
  for (int i = 0; i < layout.shape.leaves; ++i) modes.merge(layout.shape.leaf[i], layout.stride.leaf[i]);
  return modes.layout();
}

/// Coalesces separately each mode for which `profile` has an integer.
PLUMB_CONSTEXPR Layout coalesce(const Layout& layout, const IntTuple& profile) {
  if (profile.is_integer()) return coalesce(layout);
  if (profile.rank() > layout.rank()) detail::refuse("the profile has more modes than the layout");
  Layout result;
  for (int i = 0; i < layout.rank(); ++i) {
    result.append(i < profile.rank() ? coalesce(layout[i], profile[i]) : layout[i]);
  }
  return result;
}

/// Coalesces, without the modes of stride 0.
PLUMB_CONSTEXPR Layout filter(const Layout& layout) {
  detail::FlatModes modes;
  for (int i = 0; i < layout.shape.leaves; ++i) {
    if (layout.stride.leaf[i] != 0) modes.merge(layout.shape.leaf[i], layout.stride.leaf[i]);
  }
  return modes.layout();
}

/// The layout R that takes B's coordinates and has R(c) = A(B(c)). Refuses if there is none.
PLUMB_CONSTEXPR Layout composition(const Layout& a, const Layout& b) { return detail::Composer(a, b).compose(); }

/// The rising layout of the places where copies of `layout` start so as to fill `span` offsets without overlap.
PLUMB_CONSTEXPR Layout complement(const Layout& layout, std::int64_t span) {
  return detail::complement_modes(layout, span, false).layout();
}

PLUMB_CONSTEXPR Layout complement(const Layout& layout) { return complement(layout, layout.cosize()); }

/// R with L(R(i)) = i, over the run of offsets 0, 1, 2... that whole modes of L produce.
PLUMB_CONSTEXPR Layout right_inverse(const Layout& layout) {
  const detail::SortedLeaves sorted(coalesce(layout));
  detail::FlatModes inverse;
  std::int64_t covered = 1;
  for (int i = 0; i < sorted.count; ++i) {
    if (sorted.leaf[i].stride != covered) continue;
    inverse.merge(sorted.leaf[i].extent, sorted.leaf[i].position);
    covered *= sorted.leaf[i].extent;
  }
  return inverse.layout();
}

/// R with R(L(i)) = i. Where a stride of 0 gives several indices one offset, R gives the first of them.
PLUMB_CONSTEXPR Layout left_inverse(const Layout& layout) {
  const detail::SortedLeaves sorted(coalesce(layout));
  detail::FlatModes inverse;
  detail::SortedLeaves::Leaf below{1, 1, 0};
  for (int i = 0; i < sorted.count; below = sorted.leaf[i++]) {
    const std::int64_t stride = sorted.leaf[i].stride;
    if (stride % below.stride != 0 || stride / below.stride < below.extent) {
      detail::refuse("left_inverse needs modes that do not overlap, with positive strides that divide one another");
    }
    inverse.merge(stride / below.stride, below.position);
  }
  inverse.merge(below.extent, below.position);
  return inverse.layout();
}

}  // namespace plumb
