#pragma once

#include <cstdint>
#include <utility>

#include "plumb/core/macros.hpp"
#include "plumb/core/multiple.hpp"
#include "plumb/layout/coordinate.hpp"
#include "plumb/layout/tiling.hpp"

namespace plumb {

namespace detail {

PLUMB_CONSTEXPR Coordinate unit_step(int dim) { return {1 - dim, dim}; }

PLUMB_CONSTEXPR Coordinate common_factors(Coordinate a, Coordinate b) {
  return {static_cast<int>(gcd(a.row, b.row)), static_cast<int>(gcd(a.col, b.col))};
}

/// A coalesced layout whose strides are coordinates.
struct Steps {
  static constexpr int kMaxModes = 10;
  int modes = 0;
  int extent[kMaxModes] = {};
  Coordinate step[kMaxModes] = {};

  PLUMB_CONSTEXPR Steps& add(int count, Coordinate by) {
    if (count == 1) return *this;
    if (modes > 0 && extent[modes - 1] * step[modes - 1] == by) {
      extent[modes - 1] *= count;
      return *this;
    }
    if (modes == kMaxModes) refuse("a thread map's threads, and its values, have at most 10 modes once coalesced");
    extent[modes] = count;
    step[modes++] = by;
    return *this;
  }

  [[nodiscard]] PLUMB_CONSTEXPR int size() const {
    int product = 1;
    for (int i = 0; i < modes; ++i) product *= extent[i];
    return product;
  }

  /// Whether the indices come in groups of `count`, each `by` apart.
  [[nodiscard]] PLUMB_CONSTEXPR bool starts_with(int count, Coordinate by) const {
    return count == 1 || (modes > 0 && extent[0] % count == 0 && step[0] == by);
  }

  /// The first index of each such group.
  [[nodiscard]] PLUMB_CONSTEXPR Steps every(int count) const {
    Steps result;
    for (int i = 0; i < modes; ++i) result.add(i == 0 ? extent[0] / count : extent[i], (i == 0 ? count : 1) * step[i]);
    return result;
  }

  /// What every row, and every column, is a multiple of.
  [[nodiscard]] PLUMB_CONSTEXPR Coordinate factors() const {
    Coordinate result;
    for (int i = 0; i < modes; ++i) result = common_factors(result, step[i]);
    return result;
  }

  friend constexpr bool operator==(const Steps&, const Steps&) = default;
};

template <unsigned Extent, Coordinate Step>
PLUMB_HOST_DEVICE constexpr void take_step(unsigned& rest, Coordinate& sum) {
  sum.row += static_cast<int>(rest % Extent) * Step.row;
  sum.col += static_cast<int>(rest % Extent) * Step.col;
  rest /= Extent;
}

template <Steps S, int... Mode>
PLUMB_HOST_DEVICE constexpr Coordinate sum_steps([[maybe_unused]] unsigned rest, std::integer_sequence<int, Mode...>) {
  Coordinate sum;
  (take_step<S.extent[Mode], S.step[Mode]>(rest, sum), ...);
  return sum;
}

/// The index wraps, so whatever it is, the result keeps to the factors.
template <Steps S>
PLUMB_HOST_DEVICE constexpr Coordinate step_to(int index) {
  return sum_steps<S>(static_cast<unsigned>(index), std::make_integer_sequence<int, S.modes>{});
}

}  // namespace detail

/// Which thread holds which elements of a rows x cols tile: a thread/value layout together with its tile's shape.
struct ThreadMap {
  int rows = 1;
  int cols = 1;
  detail::Steps thread_steps;
  detail::Steps value_steps;

  constexpr ThreadMap() = default;

  /// From CuTe's form: (thread, value) to row + col * rows.
  PLUMB_CONSTEXPR ThreadMap(int tile_rows, int tile_cols, const Layout& thread_value)
      : rows(tile_rows), cols(tile_cols) {
    if (thread_value.rank() != 2) detail::refuse("a thread/value layout has two modes: threads, then values");
    if (thread_value.cosize() > std::int64_t{rows} * cols)
      detail::refuse("this thread/value layout reaches outside its tile");
    const Layout packed = composition(Layout({rows, cols}, {1, kPackedCol}), thread_value);
    thread_steps = unpack(packed[0]);
    value_steps = unpack(packed[1]);
  }

  /// As CuTe's make_tiled_copy: `threads` and `values` each number the places of a grid, and a thread holds one whole
  /// grid of values.
  static PLUMB_CONSTEXPR ThreadMap raked(const Layout& threads, const Layout& values) {
    const Layout holders = raked_product(threads, values);
    const Layout places = right_inverse(holders);
    if (holders.rank() != 2 || places.size() != holders.size()) {
      detail::refuse("the thread and value layouts must each have two modes, and number their places 0, 1, 2...");
    }
    return {static_cast<int>(holders[0].size()), static_cast<int>(holders[1].size()),
            composition(places, column_major({threads.size(), values.size()}))};
  }

  /// Coalesced for a row-major tile: neighbouring threads hold neighbouring runs of `run` elements of a row.
  static PLUMB_CONSTEXPR ThreadMap along_rows(int rows, int cols, int threads, int run) {
    if (!fits_along_rows(rows, cols, threads, run)) {
      detail::refuse("these threads cannot share this tile evenly: use fewer threads, a shorter run or a larger tile");
    }
    const auto across = static_cast<int>(detail::gcd(cols / run, threads));
    ThreadMap pass;
    pass.rows = threads / across;
    pass.cols = across * run;
    pass.thread_steps.add(across, {0, run}).add(pass.rows, {1, 0});
    pass.value_steps.add(run, {0, 1});
    return pass.repeated(rows, cols);
  }

  static PLUMB_CONSTEXPR bool fits_along_rows(int rows, int cols, int threads, int run) {
    return rows > 0 && cols > 0 && threads > 0 && run > 0 && cols % run == 0 &&
           rows % (threads / detail::gcd(cols / run, threads)) == 0;
  }

  /// The same threads over a larger tile, across first and then down.
  [[nodiscard]] PLUMB_CONSTEXPR ThreadMap repeated(int tile_rows, int tile_cols) const {
    if (tile_rows < rows || tile_cols < cols || tile_rows % rows != 0 || tile_cols % cols != 0) {
      detail::refuse("a thread map can only be repeated over a whole multiple of its own shape");
    }
    ThreadMap result = *this;
    result.value_steps.add(tile_cols / cols, {0, cols}).add(tile_rows / rows, {rows, 0});
    result.rows = tile_rows;
    result.cols = tile_cols;
    return result;
  }

  [[nodiscard]] PLUMB_CONSTEXPR ThreadMap transposed() const {
    ThreadMap result;
    result.rows = cols;
    result.cols = rows;
    result.thread_steps = swap_dims(thread_steps);
    result.value_steps = swap_dims(value_steps);
    return result;
  }

  [[nodiscard]] PLUMB_CONSTEXPR int threads() const { return thread_steps.size(); }
  [[nodiscard]] PLUMB_CONSTEXPR int values() const { return value_steps.size(); }

  friend constexpr bool operator==(const ThreadMap&, const ThreadMap&) = default;

 private:
  static constexpr std::int64_t kPackedCol = std::int64_t{1} << 31;

  static PLUMB_CONSTEXPR detail::Steps unpack(const Layout& packed) {
    detail::Steps steps;
    for (int i = 0; i < packed.shape.leaves; ++i) {
      const std::int64_t stride = packed.stride.leaf[i];
      steps.add(static_cast<int>(packed.shape.leaf[i]),
                {static_cast<int>(stride % kPackedCol), static_cast<int>(stride / kPackedCol)});
    }
    return steps;
  }

  static PLUMB_CONSTEXPR detail::Steps swap_dims(detail::Steps steps) {
    for (int i = 0; i < steps.modes; ++i) steps.step[i] = {steps.step[i].col, steps.step[i].row};
    return steps;
  }
};

/// A coordinate tensor: where each of one thread's values lies. Use it for masks and predicates.
template <ThreadMap Map>
class Coordinates {
 public:
  /// `origin` is added to every coordinate: give the tile's place in its matrix to get coordinates in the matrix.
  PLUMB_HOST_DEVICE constexpr explicit Coordinates(int thread, Coordinate origin = {})
      : first_(origin + detail::step_to<Map.thread_steps>(thread)) {}

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Coordinate operator[](int value) const {
    return first_ + detail::step_to<Map.value_steps>(value);
  }

 private:
  Coordinate first_;
};

}  // namespace plumb
