// A tile is a matrix in memory whose shape is a constant. Whatever has these members is one:
//
//   Element, kRows, kCols
//   at(row, col)                  a pointer, as aligned as the types of `row` and `col` prove
//   kContiguous                   how many elements lie side by side, down a column and along a row, from any
//                                 coordinate that is a multiple of that number
//   valid_rows(), valid_cols()    how much of it exists, as a Constant or a Multiple
#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/layout/swizzled_layout.hpp"
#include "plumb/layout/thread_map.hpp"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/view.hpp"

namespace plumb {

template <class T>
concept TileLike = requires(const T& tile) {
  typename T::Element;
  tile.at(T::kRows, T::kCols);
  tile.valid_rows();
  tile.valid_cols();
  T::kContiguous;
};

namespace detail {

template <class T>
inline constexpr bool kIsConstant = false;
template <std::int64_t Value>
inline constexpr bool kIsConstant<Constant<Value>> = true;

template <int Size, Integer Index>
PLUMB_HOST_DEVICE constexpr auto start_of_tile(Index index) {
  if constexpr (kIsConstant<Index>) {
    return index * Constant<Size>{};
  } else {
    return widen(index) * Constant<Size>{};
  }
}

/// How much of the `Size` indices from `start` lies below `extent`.
template <int Size, Integer Extent, Integer Start>
PLUMB_HOST_DEVICE constexpr auto clip(Extent extent, Start start) {
  if constexpr (kIsConstant<Extent> && kIsConstant<Start>) {
    constexpr std::int64_t kLeft = Extent::value() - Start::value();
    return Constant<(kLeft < 0 ? 0 : (kLeft < Size ? kLeft : Size))>{};
  } else {
    const std::int64_t left = (widen(extent) - widen(start)).value();
    const int inside = left < 0 ? 0 : (left < Size ? static_cast<int>(left) : Size);
    return MultipleAccess::make<gcd(gcd(factor_of<Extent>, factor_of<Start>), Size)>(inside);
  }
}

template <class Tile>
using ValidRows = decltype(std::declval<const Tile&>().valid_rows());
template <class Tile>
using ValidCols = decltype(std::declval<const Tile&>().valid_cols());

/// Whether the type alone shows that the whole tile exists.
template <class Tile>
inline constexpr bool kAlwaysWhole =
    std::is_same_v<ValidRows<Tile>, Constant<Tile::kRows>> && std::is_same_v<ValidCols<Tile>, Constant<Tile::kCols>>;

template <class Tile>
inline constexpr Space kSpaceOf = decltype(std::declval<const Tile&>().at(0, 0))::kSpace;

template <class T>
PLUMB_HOST_DEVICE constexpr bool require_tile() {
  if constexpr (require_opened<T>()) {
    static_assert(TileLike<T>, "plumb: this needs a tile; cut one from a view with tile_of<Rows, Cols>(view, i, j)");
  }
  return TileLike<T>;
}

template <int Rows, int Cols, class Part>
struct ViewTile {
  using Element = typename Part::Element;
  static constexpr int kRows = Rows;
  static constexpr int kCols = Cols;
  static constexpr Coordinate kContiguous = {kIsContiguous<Part, 0> ? 128 : 1, kIsContiguous<Part, 1> ? 128 : 1};

  Part view;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Integer auto row, Integer auto col) const {
    return view.at(row, col);
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_rows() const { return extent<0>(view); }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_cols() const { return extent<1>(view); }
};

template <int Rows, int Cols, class Whole, class FirstRow, class FirstCol>
struct SubTile {
  using Element = typename Whole::Element;
  static constexpr int kRows = Rows;
  static constexpr int kCols = Cols;
  static constexpr Coordinate kContiguous = common_factors(Whole::kContiguous, {Rows, Cols});

  Whole whole;
  FirstRow first_row;
  FirstCol first_col;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Integer auto row, Integer auto col) const {
    return whole.at(first_row + row, first_col + col);
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_rows() const {
    return valid<Rows, Whole::kRows>(whole.valid_rows(), first_row);
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_cols() const {
    return valid<Cols, Whole::kCols>(whole.valid_cols(), first_col);
  }

 private:
  template <int Size, int WholeSize, class Valid, class First>
  PLUMB_HOST_DEVICE static constexpr auto valid(Valid of_whole, First first) {
    if constexpr (std::is_same_v<Valid, Constant<WholeSize>>) {
      return Constant<Size>{};
    } else {
      return clip<Size>(of_whole, first);
    }
  }
};

template <class Original>
struct TransposedTile {
  using Element = typename Original::Element;
  static constexpr int kRows = Original::kCols;
  static constexpr int kCols = Original::kRows;
  static constexpr Coordinate kContiguous = {Original::kContiguous.col, Original::kContiguous.row};

  Original original;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Integer auto row, Integer auto col) const {
    return original.at(col, row);
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_rows() const { return original.valid_cols(); }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto valid_cols() const { return original.valid_rows(); }
};

/// What mode(i) is a multiple of, for every i that is a multiple of `step`.
PLUMB_CONSTEXPR std::int64_t offset_factor(const Layout& mode, std::int64_t step) {
  std::int64_t factor = 0;
  for (int i = 0; step != 0 && i < mode.shape.leaves; ++i) {
    // This digit is a multiple of `shared`. The next ones keep a factor only if this one is always 0.
    const std::int64_t extent = mode.shape.leaf[i];
    const std::int64_t shared = i + 1 == mode.shape.leaves ? step : gcd(step, extent);
    if (shared % extent != 0 || i + 1 == mode.shape.leaves) factor = gcd(factor, shared * mode.stride.leaf[i]);
    step = step % extent == 0 ? step / extent : 1;
  }
  return factor;
}

template <SwizzledLayout L, class Pointer>
struct LayoutTile {
  static_assert(L.layout.rank() == 2, "plumb: a tile's layout has two modes, rows and columns; group() the others");
  using Element = typename Pointer::Element;
  static constexpr int kRows = static_cast<int>(L.layout[0].size());
  static constexpr int kCols = static_cast<int>(L.layout[1].size());

  /// A swizzle keeps runs of 2^base offsets together. Inside it the origin counts towards alignment too.
  static constexpr std::int64_t kGrain = L.swizzle.bits == 0 ? 0 : std::int64_t{1} << L.swizzle.base;

  static PLUMB_CONSTEXPR int contiguous(int dim) {
    const Layout mode = coalesce(L.layout[dim]);
    if (mode.stride.leaf[0] != 1) return 1;
    if (kGrain == 0) return static_cast<int>(mode.shape.leaf[0]);
    const std::int64_t starts = gcd(offset_factor(mode, mode.shape.leaf[0]), offset_factor(L.layout[1 - dim], 1));
    return static_cast<int>(gcd(gcd(mode.shape.leaf[0], kGrain), gcd(starts, L.origin)));
  }
  static constexpr Coordinate kContiguous = {contiguous(0), contiguous(1)};

  Pointer data;

  template <Integer Row, Integer Col>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr auto at(Row row, Col col) const {
    constexpr std::int64_t kFactor = gcd(
        gcd(offset_factor(coalesce(L.layout[0]), factor_of<Row>), offset_factor(coalesce(L.layout[1]), factor_of<Col>)),
        gcd(kGrain, L.origin));
    return data + MultipleAccess::make<kFactor>(offset<L>(value_of(row), value_of(col)));
  }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Constant<kRows> valid_rows() const { return {}; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Constant<kCols> valid_cols() const { return {}; }
};

}  // namespace detail

/// Tile (i, j) of a matrix view, or of a larger tile. Where it hangs over a view's edge, loads give zero and stores are
/// skipped. The indices must not be negative, nor lie outside a larger tile.
template <int Rows, int Cols, class Whole, Integer I = Constant<0>, Integer J = Constant<0>>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto tile_of(const Whole& whole, I i = {}, J j = {}) {
  static_assert(Rows > 0 && Cols > 0, "plumb: a tile has at least one row and one column");
  if constexpr (TileLike<Whole>) {
    static_assert(Whole::kRows % Rows == 0 && Whole::kCols % Cols == 0,
                  "plumb: a tile can only be cut into parts whose shape divides its own");
    using FirstRow = decltype(i * Constant<Rows>{});
    using FirstCol = decltype(j * Constant<Cols>{});
    return detail::SubTile<Rows, Cols, Whole, FirstRow, FirstCol>{whole, i * Constant<Rows>{}, j * Constant<Cols>{}};
  } else if constexpr (detail::require_opened<Whole>()) {
    static_assert(Whole::kRank == 2, "plumb: tile_of needs a view of two dimensions; fix the others with slice<Dim>()");
    const auto first_row = detail::start_of_tile<Rows>(i);
    const auto first_col = detail::start_of_tile<Cols>(j);
    const View part{
        whole.at(first_row, first_col),
        Tuple{detail::clip<Rows>(extent<0>(whole), first_row), detail::clip<Cols>(extent<1>(whole), first_col)},
        whole.strides};
    return detail::ViewTile<Rows, Cols, std::remove_const_t<decltype(part)>>{part};
  }
}

/// The memory at `data`, arranged by a constant layout of two modes. CuTe's make_tensor.
template <SwizzledLayout L, class T, Space S, int AlignBits>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto make_tile(BitPtr<T, S, AlignBits> data) {
  return detail::LayoutTile<L, BitPtr<T, S, AlignBits>>{data};
}

template <Layout L, class T, Space S, int AlignBits>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr auto make_tile(BitPtr<T, S, AlignBits> data) {
  return make_tile<SwizzledLayout{{}, L}>(data);
}

/// The same memory with rows and columns exchanged.
template <TileLike Tile>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr detail::TransposedTile<Tile> transposed(const Tile& tile) {
  return {tile};
}

template <TileLike Tile>
[[nodiscard]] PLUMB_HOST_DEVICE constexpr bool contains(const Tile& tile, Coordinate place) {
  return place.row < value_of(tile.valid_rows()) && place.col < value_of(tile.valid_cols());
}

}  // namespace plumb
