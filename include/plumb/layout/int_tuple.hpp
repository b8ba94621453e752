#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "plumb/core/error.hpp"
#include "plumb/core/macros.hpp"

namespace plumb {

/// Limits of the layout algebra: the integers in one tuple, its nesting, and any size, stride or offset.
inline constexpr int kMaxLayoutLeaves = 32;
inline constexpr int kMaxLayoutDepth = 8;
inline constexpr std::int64_t kMaxLayoutSize = std::int64_t{1} << 60;

/// In a coordinate given to slice(), keeps a whole mode. CuTe writes it `_`.
inline constexpr std::int64_t kAll = INT64_MIN;

namespace detail {

/// Not constexpr, so a constant expression that gets here fails to compile, and the compiler quotes the calling line.
/// Keep each reason on that one line. At run time the host throws and the device traps.
[[noreturn]] PLUMB_HOST_DEVICE void refuse([[maybe_unused]] const char* reason) {
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  throw Error(PLUMB_INVALID_ARGUMENT, reason);
#endif
}

PLUMB_CONSTEXPR std::int64_t absolute(std::int64_t value) { return value < 0 ? -value : value; }

PLUMB_CONSTEXPR std::int64_t within_limit(std::int64_t value) {
  if (value > kMaxLayoutSize || value < -kMaxLayoutSize) refuse("a size, stride or offset is over the limit of 2^60");
  return value;
}

PLUMB_CONSTEXPR std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  const bool fits = within_limit(a) == 0 || absolute(within_limit(b)) <= kMaxLayoutSize / absolute(a);
  return within_limit(fits ? a * b : INT64_MAX);
}

}  // namespace detail

/// An integer, or a nested tuple of integers such as `{4, {2, 3}}`: a shape, a stride or a coordinate.
/// The members are public only so that it can be a template argument. Leaf i is written
/// with `opens[i]` parentheses before it and `closes[i]` after it.
struct IntTuple {
  int leaves = 0;
  std::int64_t leaf[kMaxLayoutLeaves] = {};
  std::uint8_t opens[kMaxLayoutLeaves] = {};
  std::uint8_t closes[kMaxLayoutLeaves] = {};

  /// The empty tuple, to append() to.
  constexpr IntTuple() = default;

  template <std::integral Integer>
  PLUMB_CONSTEXPR IntTuple(Integer value) : leaves(1), leaf{static_cast<std::int64_t>(value)} {}

  PLUMB_CONSTEXPR IntTuple(std::initializer_list<IntTuple> modes) {
    for (const IntTuple& mode : modes) append(mode);
  }

  [[nodiscard]] PLUMB_CONSTEXPR bool is_integer() const { return leaves == 1 && opens[0] == 0; }

  /// The number of top-level modes. An integer is its own only mode.
  [[nodiscard]] PLUMB_CONSTEXPR int rank() const {
    int count = 0;
    for (int first = 0; first < leaves; first = end_of_mode(first)) ++count;
    return count;
  }

  [[nodiscard]] PLUMB_CONSTEXPR int depth() const {
    int deepest = 0;
    for (int i = 0, level = 0; i < leaves; level -= closes[i++]) {
      level += opens[i];
      if (level > deepest) deepest = level;
    }
    return deepest;
  }

  [[nodiscard]] PLUMB_CONSTEXPR IntTuple operator[](int mode) const {
    if (mode < 0 || mode >= rank()) detail::refuse("there is no such mode: the index must be below the rank");
    if (is_integer()) return *this;
    int first = 0;
    for (int skipped = 0; skipped < mode; ++skipped) first = end_of_mode(first);
    const int end = end_of_mode(first);
    IntTuple result;
    for (int i = first; i < end; ++i) result.push_leaf(leaf[i], opens[i], closes[i]);
    if (first == 0) --result.opens[0];
    if (end == leaves) --result.closes[result.leaves - 1];
    return result;
  }

  /// Adds a top-level mode. An integer first becomes a tuple of one mode.
  PLUMB_CONSTEXPR void append(IntTuple mode) {
    if (mode.leaves == 0) detail::refuse("an empty tuple cannot be a mode of another");
    if (is_integer()) {
      opens[0] = 1;
    } else if (leaves == 0) {
      ++mode.opens[0];
    } else {
      --closes[leaves - 1];
    }
    ++mode.closes[mode.leaves - 1];
    for (int i = 0; i < mode.leaves; ++i) push_leaf(mode.leaf[i], mode.opens[i], mode.closes[i]);
    if (depth() > kMaxLayoutDepth) detail::refuse("the nesting is over the limit of 8 levels");
  }

  friend PLUMB_CONSTEXPR bool congruent(const IntTuple& a, const IntTuple& b) {
    bool same = a.leaves == b.leaves;
    for (int i = 0; same && i < a.leaves; ++i) same = a.opens[i] == b.opens[i] && a.closes[i] == b.closes[i];
    return same;
  }

  friend PLUMB_CONSTEXPR bool operator==(const IntTuple& a, const IntTuple& b) {
    bool same = congruent(a, b);
    for (int i = 0; same && i < a.leaves; ++i) same = a.leaf[i] == b.leaf[i];
    return same;
  }

 private:
  PLUMB_CONSTEXPR void push_leaf(std::int64_t value, std::uint8_t before, std::uint8_t after) {
    if (leaves == kMaxLayoutLeaves) detail::refuse("a tuple is over the limit of 32 integers: coalesce it first");
    leaf[leaves] = value;
    opens[leaves] = before;
    closes[leaves++] = after;
  }

  /// One past the last leaf of the top-level mode that starts at leaf `first`.
  [[nodiscard]] PLUMB_CONSTEXPR int end_of_mode(int first) const {
    int level = (first == 0 ? 0 : 1) + opens[first] - closes[first];
    int end = first + 1;
    for (; level > 1; ++end) level += opens[end] - closes[end];
    return end;
  }
};

/// The product of a shape's extents.
PLUMB_CONSTEXPR std::int64_t size(const IntTuple& shape) {
  std::int64_t product = 1;
  for (int i = 0; i < shape.leaves; ++i) {
    if (shape.leaf[i] < 1) detail::refuse("every extent of a shape must be at least 1");
    product = detail::checked_product(product, shape.leaf[i]);
  }
  return product;
}

/// The coordinate of `index` in `shape`, nested like it. The first leaf varies fastest and the last does not wrap.
PLUMB_CONSTEXPR IntTuple idx2crd(std::int64_t index, const IntTuple& shape) {
  if (index < 0) detail::refuse("an index cannot be negative");
  size(shape);  // Refuses a bad extent before it divides.
  IntTuple coordinate = shape;
  for (int i = 0; i < shape.leaves; ++i) {
    coordinate.leaf[i] = i + 1 == shape.leaves ? index : index % shape.leaf[i];
    index /= shape.leaf[i];
  }
  return coordinate;
}

}  // namespace plumb
