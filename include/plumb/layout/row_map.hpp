// How a thread map holds its tile's rows.
#pragma once

#include "plumb/layout/thread_map.hpp"

namespace plumb {

/// The map of a column with one value for each row of `map`'s tile. Every thread that holds part of a row has its
/// value.
PLUMB_CONSTEXPR ThreadMap row_map(const ThreadMap& map) {
  ThreadMap column;
  column.rows = map.rows;
  for (int i = 0; i < map.thread_steps.modes; ++i) {
    column.thread_steps.add(map.thread_steps.extent[i], {map.thread_steps.step[i].row, 0});
  }
  for (int i = 0; i < map.value_steps.modes; ++i) {
    if (const int down = map.value_steps.step[i].row; down != 0) {
      column.value_steps.add(map.value_steps.extent[i], {down, 0});
    }
  }
  return column;
}

namespace detail {

/// For each of a thread's values, which of its values under row_map() lies in the same row.
PLUMB_CONSTEXPR Steps row_of_values(const ThreadMap& map) {
  Steps slots;
  for (int i = 0, rows = 1; i < map.value_steps.modes; ++i) {
    const bool goes_down = map.value_steps.step[i].row != 0;
    slots.add(map.value_steps.extent[i], {goes_down ? rows : 0, 0});
    if (goes_down) rows *= map.value_steps.extent[i];
  }
  return slots;
}

inline constexpr int kRowsLeaveTheWarp = -1;

/// The bits of the lane index in which the threads that share a row differ, or kRowsLeaveTheWarp.
PLUMB_CONSTEXPR int lanes_along_row(const ThreadMap& map) {
  int bits = 0;
  int held = 1;  // Elements of one row that these lanes hold between them.
  for (int i = 0; i < map.value_steps.modes; ++i) {
    if (map.value_steps.step[i].row == 0) held *= map.value_steps.extent[i];
  }
  for (int i = 0, stride = 1; i < map.thread_steps.modes; stride *= map.thread_steps.extent[i++]) {
    const Coordinate step = map.thread_steps.step[i];
    if (step.row != 0 || step.col == 0) continue;
    if (32 % (stride * map.thread_steps.extent[i]) != 0) return kRowsLeaveTheWarp;
    bits |= stride * (map.thread_steps.extent[i] - 1);
    held *= map.thread_steps.extent[i];
  }
  return held == map.cols && map.threads() % 32 == 0 ? bits : kRowsLeaveTheWarp;
}

}  // namespace detail
}  // namespace plumb
