// A layout maps coordinates to offsets. It is a plain value with CuTe's meaning; docs/layouts.md is the guide.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "plumb/core/macros.hpp"
#include "plumb/layout/int_tuple.hpp"

namespace plumb {

/// `Layout({4, {2, 3}}, {1, {4, 8}})` is CuTe's `(4,(2,3)):(1,(4,8))`. Run-time strides belong in a View, not here.
struct Layout {
  IntTuple shape;
  IntTuple stride;

  /// The layout of no modes, to append() to.
  constexpr Layout() = default;

  PLUMB_CONSTEXPR Layout(const IntTuple& extents, const IntTuple& strides) : shape(extents), stride(strides) {
    if (!congruent(shape, stride)) detail::refuse("a layout's shape and stride must be nested alike");
    check_limits();
  }

  [[nodiscard]] PLUMB_CONSTEXPR int rank() const { return shape.rank(); }
  [[nodiscard]] PLUMB_CONSTEXPR int depth() const { return shape.depth(); }
  [[nodiscard]] PLUMB_CONSTEXPR std::int64_t size() const { return plumb::size(shape); }

  /// The span of the offsets: one more than the largest, if no stride is negative.
  [[nodiscard]] PLUMB_CONSTEXPR std::int64_t cosize() const {
    std::int64_t span = 1;
    for (int i = 0; i < shape.leaves; ++i) {
      const std::int64_t step = detail::absolute(detail::within_limit(stride.leaf[i]));
      span = detail::within_limit(span + detail::checked_product(shape.leaf[i] - 1, step));
    }
    return span;
  }

  [[nodiscard]] PLUMB_CONSTEXPR Layout operator[](int mode) const { return {shape[mode], stride[mode]}; }

  PLUMB_CONSTEXPR void append(const Layout& mode) {
    const Layout added = mode.shape.leaves == 0 ? Layout(1, 0) : mode;
    Layout longer = *this;
    longer.shape.append(added.shape);
    longer.stride.append(added.stride);
    longer.check_limits();
    *this = longer;
  }

  /// The offset of one index, or of one index for each top-level mode, computed in the indices' own type.
  /// An index past the end continues along the last leaf.
  template <std::integral... Index>
  PLUMB_HOST_DEVICE constexpr auto operator()(Index... index) const {
    using Offset = std::common_type_t<int, Index...>;
    constexpr bool kByMode = sizeof...(Index) > 1;
    Offset sum = 0;
    Offset rest = 0;
    int modes = 0;
    int level = 0;
    // A fixed trip count and no indexing by a variable keep a run-time layout out of local memory.
    PLUMB_UNROLL
    for (int i = 0; i < kMaxLayoutLeaves; ++i) {
      if (i >= shape.leaves) break;
      if (level <= (kByMode ? 1 : 0)) {
        int position = 0;
        ((rest = position++ == modes ? static_cast<Offset>(index) : rest), ...);
        ++modes;
      }
      level += shape.opens[i] - shape.closes[i];
      const auto extent = static_cast<Offset>(shape.leaf[i]);
      sum += (level <= (kByMode ? 1 : 0) ? rest : rest % extent) * static_cast<Offset>(stride.leaf[i]);
      if (level > (kByMode ? 1 : 0)) rest /= extent;
    }
    if (kByMode && modes != sizeof...(Index)) detail::refuse("give a layout one index, or one for each top-level mode");
    return sum;
  }

  friend PLUMB_CONSTEXPR bool operator==(const Layout& a, const Layout& b) {
    return a.shape == b.shape && a.stride == b.stride;
  }

 private:
  PLUMB_CONSTEXPR void check_limits() const {
    static_cast<void>(size());
    static_cast<void>(cosize());
  }
};

PLUMB_CONSTEXPR std::int64_t size(const Layout& layout) { return layout.size(); }
PLUMB_CONSTEXPR std::int64_t cosize(const Layout& layout) { return layout.cosize(); }

/// The compact layout whose first leaf varies fastest.
PLUMB_CONSTEXPR Layout column_major(const IntTuple& shape) {
  IntTuple stride = shape;
  std::int64_t step = size(shape);
  for (int i = shape.leaves - 1; i >= 0; --i) stride.leaf[i] = step /= shape.leaf[i];
  return {shape, stride};
}

/// The compact layout whose last leaf varies fastest.
PLUMB_CONSTEXPR Layout row_major(const IntTuple& shape) {
  IntTuple stride = shape;
  std::int64_t step = size(shape);
  for (int i = 0; i < shape.leaves; ++i) stride.leaf[i] = step /= shape.leaf[i];
  return {shape, stride};
}

/// The layout whose top-level modes are `modes`.
template <std::same_as<Layout>... Modes>
PLUMB_CONSTEXPR Layout make_layout(const Modes&... modes) {
  Layout result;
  (result.append(modes), ...);
  return result;
}

PLUMB_CONSTEXPR Layout flatten(const Layout& layout) {
  if (layout.shape.is_integer()) return layout;
  Layout result;
  for (int i = 0; i < layout.shape.leaves; ++i) result.append({layout.shape.leaf[i], layout.stride.leaf[i]});
  return result;
}

/// Nests the top-level modes from `begin` up to `end` in one mode.
PLUMB_CONSTEXPR Layout group(const Layout& layout, int begin, int end) {
  const int rank = layout.rank();
  if (begin < 0 || begin >= end || end > rank) detail::refuse("group needs 0 <= begin < end <= rank");
  Layout result;
  Layout nested;
  for (int mode = 0; mode < rank; ++mode) {
    (mode >= begin && mode < end ? nested : result).append(layout[mode]);
    if (mode + 1 == end) result.append(nested);
  }
  return result;
}

struct LayoutSlice {
  Layout layout;
  std::int64_t offset = 0;
};

namespace detail {

PLUMB_CONSTEXPR void collect_slice(const IntTuple& coordinate, const Layout& layout, LayoutSlice& result) {
  if (!coordinate.is_integer()) {
    const int rank = layout.rank();
    if (coordinate.rank() != rank) refuse("a tuple in a coordinate must have the rank of the mode that it indexes");
    for (int mode = 0; mode < rank; ++mode) collect_slice(coordinate[mode], layout[mode], result);
  } else if (const std::int64_t index = coordinate.leaf[0]; index == kAll) {
    result.layout.append(layout);
  } else {
    if (index < 0 || index >= layout.size()) refuse("a coordinate lies outside the layout's shape");
    result.offset += layout(index);
  }
}

}  // namespace detail

/// The modes that `coordinate` marks with kAll, and the offset at which its integers put them.
PLUMB_CONSTEXPR LayoutSlice slice_and_offset(const IntTuple& coordinate, const Layout& layout) {
  if (coordinate == kAll) return {layout, 0};
  LayoutSlice result;
  detail::collect_slice(coordinate, layout, result);
  return result;
}

PLUMB_CONSTEXPR Layout slice(const IntTuple& coordinate, const Layout& layout) {
  return slice_and_offset(coordinate, layout).layout;
}

/// The offset of a coordinate at any depth of nesting.
PLUMB_CONSTEXPR std::int64_t crd2idx(const IntTuple& coordinate, const Layout& layout) {
  const LayoutSlice point = slice_and_offset(coordinate, layout);
  if (point.layout.rank() != 0) detail::refuse("crd2idx needs a whole coordinate: use slice to keep a mode");
  return point.offset;
}

namespace detail {

template <std::int64_t Extent, std::int64_t Stride, bool Last, class Offset>
PLUMB_HOST_DEVICE constexpr Offset take_digit(Offset& rest) {
  // Indices are never negative, and unsigned division by a constant is cheaper.
  using Unsigned = std::make_unsigned_t<Offset>;
  const auto index = static_cast<Unsigned>(rest);
  rest = static_cast<Offset>(index / static_cast<Unsigned>(Extent));
  return static_cast<Offset>(Last ? index : index % static_cast<Unsigned>(Extent)) * static_cast<Offset>(Stride);
}

template <Layout L, class Offset, int... Leaf>
PLUMB_HOST_DEVICE constexpr Offset sum_digits([[maybe_unused]] Offset rest, std::integer_sequence<int, Leaf...>) {
  Offset sum = 0;
  ((sum += take_digit<L.shape.leaf[Leaf], L.stride.leaf[Leaf], Leaf + 1 == sizeof...(Leaf)>(rest)), ...);
  return sum;
}

template <Layout L, class Offset>
PLUMB_HOST_DEVICE constexpr Offset offset_of_index(Offset index) {
  return sum_digits<L>(index, std::make_integer_sequence<int, L.shape.leaves>{});
}

template <Layout L, int... Mode, class... Offset>
PLUMB_HOST_DEVICE constexpr auto sum_modes(std::integer_sequence<int, Mode...>, Offset... index) {
  return (offset_of_index<L[Mode]>(index) + ...);
}

}  // namespace detail

/// `L(index...)` for a constant layout. It is plain integer arithmetic at every optimisation level, and device code may
/// name a namespace-scope constant here.
template <Layout L, std::integral... Index>
PLUMB_HOST_DEVICE constexpr auto offset(Index... index) {
  using Offset = std::common_type_t<int, Index...>;
  static_assert(sizeof...(Index) == 1 || sizeof...(Index) == L.rank(),
                "give a layout one index, or one for each top-level mode");
  static_assert(sizeof(Offset) == 8 || (L.size() <= INT32_MAX && L.cosize() <= INT32_MAX),
                "this layout's offsets do not fit 32 bits: pass a 64-bit index");
  if constexpr (sizeof...(Index) == 1) {
    return detail::offset_of_index<L>(static_cast<Offset>(index)...);
  } else {
    return detail::sum_modes<L>(std::make_integer_sequence<int, sizeof...(Index)>{}, static_cast<Offset>(index)...);
  }
}

}  // namespace plumb
