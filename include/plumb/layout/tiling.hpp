// Divides, which cut a layout into tiles, and products, which repeat one.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "plumb/core/macros.hpp"
#include "plumb/layout/algebra.hpp"
#include "plumb/layout/layout.hpp"

namespace plumb {

/// A layout, which applies to a whole layout, or a list of tilers, which apply mode by mode.
/// `{Layout(4, 2), 8}` is CuTe's `[4:2, 8:1]`.
struct Tiler {
  Layout layout;
  std::uint8_t lists[kMaxLayoutLeaves] = {};  // How many of the levels around each leaf are lists.

  constexpr Tiler() = default;
  PLUMB_CONSTEXPR Tiler(const Layout& whole) : layout(whole) {}
  template <std::integral Integer>
  PLUMB_CONSTEXPR Tiler(Integer extent) : layout(extent, 1) {}

  PLUMB_CONSTEXPR Tiler(const IntTuple& shape) {
    if (shape.is_integer()) {
      layout = Layout(shape, 1);
      return;
    }
    for (int i = 0; i < shape.rank(); ++i) append(Tiler(shape[i]));
  }

  PLUMB_CONSTEXPR Tiler(std::initializer_list<Tiler> modes) {
    for (const Tiler& mode : modes) append(mode);
  }

  [[nodiscard]] PLUMB_CONSTEXPR bool is_list() const { return lists[0] > 0; }

  PLUMB_CONSTEXPR void append(const Tiler& mode) {
    const int first = layout.shape.leaves;
    if (first > 0 && !is_list()) detail::refuse("only a list of tilers can be appended to");
    layout.append(mode.layout);
    for (int i = first; i < layout.shape.leaves; ++i) lists[i] = static_cast<std::uint8_t>(mode.lists[i - first] + 1);
  }

  [[nodiscard]] PLUMB_CONSTEXPR Tiler operator[](int mode) const {
    Tiler result(layout[mode]);
    if (!is_list()) return result;
    int first = 0;
    for (int i = 0; i < mode; ++i) first += layout.shape[i].leaves;
    for (int i = 0; i < result.layout.shape.leaves; ++i) {
      result.lists[i] = static_cast<std::uint8_t>(lists[first + i] - 1);
    }
    return result;
  }
};

namespace detail {

enum class TileOperation : std::uint8_t { compose, divide, multiply };

PLUMB_CONSTEXPR Layout tile_whole(TileOperation how, const Layout& layout, const Layout& tile) {
  if (how == TileOperation::compose) return composition(layout, tile);
  if (how == TileOperation::divide) return composition(layout, make_layout(tile, complement(tile, layout.size())));
  // With its last mode kept, the complement stays clear of the layout even where the tile indexes past its end.
  const Layout starts = complement_modes(layout, checked_product(layout.size(), tile.cosize()), true).layout();
  return make_layout(layout, composition(starts, tile));
}

PLUMB_CONSTEXPR Layout tile_by_mode(TileOperation how, const Layout& layout, const Tiler& tiler) {
  if (!tiler.is_list()) return tile_whole(how, layout, tiler.layout);
  const int tiled = tiler.layout.rank();
  if (tiled > layout.rank()) refuse("the tiler has more modes than the layout");
  Layout result;
  for (int i = 0; i < tiled; ++i) result.append(tile_by_mode(how, layout[i], tiler[i]));
  for (int i = tiled; how != TileOperation::compose && i < layout.rank(); ++i) result.append(layout[i]);
  return result;
}

/// ((a, A), (b, B), c) to ((a, b), (A, B, c)), following the tiler's lists.
PLUMB_CONSTEXPR Layout gather_halves(const Layout& pairs, const Tiler& tiler) {
  if (!tiler.is_list()) return pairs;
  Layout first;
  Layout second;
  const int tiled = tiler.layout.rank();
  for (int i = 0; i < tiled; ++i) {
    const Layout halves = gather_halves(pairs[i], tiler[i]);
    first.append(halves[0]);
    second.append(halves[1]);
  }
  for (int i = tiled; i < pairs.rank(); ++i) second.append(pairs[i]);
  return make_layout(first, second);
}

PLUMB_CONSTEXPR Layout append_modes(Layout result, const Layout& modes) {
  for (int i = 0; i < modes.rank(); ++i) result.append(modes[i]);
  return result;
}

PLUMB_CONSTEXPR Layout unnest_second(const Layout& zipped) { return append_modes(make_layout(zipped[0]), zipped[1]); }
PLUMB_CONSTEXPR Layout unnest_both(const Layout& zipped) {
  return append_modes(append_modes({}, zipped[0]), zipped[1]);
}

PLUMB_CONSTEXPR Layout pad_to_rank(const Layout& layout, int rank) {
  Layout result = append_modes({}, layout);
  for (int i = layout.rank(); i < rank; ++i) result.append({1, 0});
  return result;
}

PLUMB_CONSTEXPR Layout paired_product(const Layout& block, const Layout& grid, bool block_first) {
  const int rank = block.rank() > grid.rank() ? block.rank() : grid.rank();
  const Layout product = tile_whole(TileOperation::multiply, pad_to_rank(block, rank), pad_to_rank(grid, rank));
  const Layout inner = product[block_first ? 0 : 1];
  const Layout outer = product[block_first ? 1 : 0];
  Layout result;
  for (int i = 0; i < rank; ++i) result.append(make_layout(inner[i], outer[i]));
  return result;
}

}  // namespace detail

/// Composes mode by mode. As in CuTe, modes past the tiler's last are dropped.
PLUMB_CONSTEXPR Layout composition(const Layout& layout, const Tiler& tiler) {
  return detail::tile_by_mode(detail::TileOperation::compose, layout, tiler);
}

/// (M, N, L) to ((TileM, RestM), (TileN, RestN), L). A tile that does not divide its mode rounds the rest up.
PLUMB_CONSTEXPR Layout logical_divide(const Layout& layout, const Tiler& tiler) {
  return detail::tile_by_mode(detail::TileOperation::divide, layout, tiler);
}

/// ((TileM, TileN), (RestM, RestN, L))
PLUMB_CONSTEXPR Layout zipped_divide(const Layout& layout, const Tiler& tiler) {
  return detail::gather_halves(logical_divide(layout, tiler), tiler);
}

/// ((TileM, TileN), RestM, RestN, L)
PLUMB_CONSTEXPR Layout tiled_divide(const Layout& layout, const Tiler& tiler) {
  return detail::unnest_second(zipped_divide(layout, tiler));
}

/// (TileM, TileN, RestM, RestN, L)
PLUMB_CONSTEXPR Layout flat_divide(const Layout& layout, const Tiler& tiler) {
  return detail::unnest_both(zipped_divide(layout, tiler));
}

/// (M, N, L) to ((M, TileM), (N, TileN), L): a copy of the layout at each place of the tiler.
PLUMB_CONSTEXPR Layout logical_product(const Layout& layout, const Tiler& tiler) {
  return detail::tile_by_mode(detail::TileOperation::multiply, layout, tiler);
}

/// ((M, N), (TileM, TileN, L))
PLUMB_CONSTEXPR Layout zipped_product(const Layout& layout, const Tiler& tiler) {
  return detail::gather_halves(logical_product(layout, tiler), tiler);
}

/// ((M, N), TileM, TileN, L)
PLUMB_CONSTEXPR Layout tiled_product(const Layout& layout, const Tiler& tiler) {
  return detail::unnest_second(zipped_product(layout, tiler));
}

/// (M, N, TileM, TileN, L)
PLUMB_CONSTEXPR Layout flat_product(const Layout& layout, const Tiler& tiler) {
  return detail::unnest_both(zipped_product(layout, tiler));
}

/// ((M, GridM), (N, GridN)): whole blocks, arranged as `grid` says.
PLUMB_CONSTEXPR Layout blocked_product(const Layout& block, const Layout& grid) {
  return detail::paired_product(block, grid, true);
}

/// ((GridM, M), (GridN, N)): the blocks' elements are interleaved.
PLUMB_CONSTEXPR Layout raked_product(const Layout& block, const Layout& grid) {
  return detail::paired_product(block, grid, false);
}

/// Repeats `block` to fill `shape`, along the first mode first.
PLUMB_CONSTEXPR Layout tile_to_shape(const Layout& block, const IntTuple& shape) {
  if (block.rank() > shape.rank()) detail::refuse("the block has more modes than the shape that it is to fill");
  IntTuple repeats;
  for (int i = 0; i < shape.rank(); ++i) {
    const std::int64_t extent = i < block.rank() ? block[i].size() : 1;
    if (size(shape[i]) % extent != 0) detail::refuse("each mode of the block must divide that mode of the shape");
    repeats.append(size(shape[i]) / extent);
  }
  return blocked_product(block, column_major(repeats));
}

}  // namespace plumb
