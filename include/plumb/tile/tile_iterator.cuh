#pragma once

#include <cstdint>

#include "plumb/tile/copy.cuh"

namespace plumb {

enum class Direction : std::uint8_t { down, across };

/// Walks over a matrix view a tile at a time. Every tile is predicated, so the walk may run past the end.
template <ThreadMap Map, Direction Way, class Matrix>
class TileIterator {
 public:
  using Fragment = RegisterTile<detail::ValueOf<Matrix>, Map>;

  PLUMB_DEVICE TileIterator(const Matrix& matrix, int i, int j) : matrix_(matrix), i_(i), j_(j) {}

  [[nodiscard]] PLUMB_DEVICE auto tile() const { return tile_of<Map.rows, Map.cols>(matrix_, i_, j_); }
  [[nodiscard]] PLUMB_DEVICE bool done() const { return !contains(tile(), {0, 0}); }
  [[nodiscard]] PLUMB_DEVICE Fragment load() const { return plumb::load<Map>(tile()); }
  PLUMB_DEVICE void store(const Fragment& values) const { plumb::store(tile(), values); }

  PLUMB_DEVICE TileIterator& operator++() {
    ++(Way == Direction::down ? i_ : j_);
    return *this;
  }

 private:
  Matrix matrix_;
  int i_;
  int j_;
};

/// Starts at tile (i, j).
template <ThreadMap Map, Direction Way, class Matrix>
[[nodiscard]] PLUMB_DEVICE auto iterate(const Matrix& matrix, int i = 0, int j = 0) {
  if constexpr (detail::require_opened<Matrix>()) return TileIterator<Map, Way, Matrix>(matrix, i, j);
}

}  // namespace plumb
