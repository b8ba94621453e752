// Where tensor cores keep their operands. mma.sync and wgmma agree: a warp works on 16 x 8 sums, and on 256 bits of K.
#pragma once

#include "plumb/layout/thread_map.hpp"

namespace plumb::detail {

/// A grid of warps over M x N sums. Each warp takes one block of them, and warps are numbered down M first.
struct WarpGrid {
  int m, n;
  int warps_m, warps_n;

  [[nodiscard]] PLUMB_CONSTEXPR int atoms_m() const { return m / warps_m / 16; }
  [[nodiscard]] PLUMB_CONSTEXPR int atoms_n() const { return n / warps_n / 8; }

  [[nodiscard]] PLUMB_CONSTEXPR ThreadMap sums() const {
    ThreadMap map = lanes(m, n, 2);
    map.thread_steps.add(warps_m, {m / warps_m, 0}).add(warps_n, {0, n / warps_n});
    map.value_steps.add(2, {8, 0}).add(atoms_n(), {0, 8}).add(atoms_m(), {16, 0});
    return map;
  }

  /// Over [M, K]. `per_word` elements fill a register. With 16-bit elements and one warp across, this is sums(): one
  /// product's result can be the next one's A.
  [[nodiscard]] PLUMB_CONSTEXPR ThreadMap a(int k, int per_word) const {
    ThreadMap map = lanes(m, k, per_word);
    map.thread_steps.add(warps_m, {m / warps_m, 0}).add(warps_n, {0, 0});
    map.value_steps.add(2, {8, 0}).add(k / (4 * per_word), {0, 4 * per_word}).add(atoms_m(), {16, 0});
    return map;
  }

  /// Over [N, K].
  [[nodiscard]] PLUMB_CONSTEXPR ThreadMap b(int k, int per_word) const {
    ThreadMap map = lanes(n, k, per_word);
    map.thread_steps.add(warps_m, {0, 0}).add(warps_n, {n / warps_n, 0});
    map.value_steps.add(k / (4 * per_word), {0, 4 * per_word}).add(atoms_n(), {8, 0});
    return map;
  }

 private:
  /// Four lanes share a row, `run` elements each, and a warp covers 8 rows.
  static PLUMB_CONSTEXPR ThreadMap lanes(int rows, int cols, int run) {
    ThreadMap map;
    map.rows = rows;
    map.cols = cols;
    map.thread_steps.add(4, {0, run}).add(8, {1, 0});
    map.value_steps.add(run, {0, 1});
    return map;
  }
};

}  // namespace plumb::detail
