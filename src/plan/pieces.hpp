// Brings a problem into the form that plans are made for.
#pragma once

#include <cstdint>

#include "plumb/core/multiple.hpp"
#include "problem/problem.hpp"

namespace plumb::detail {

/// Kernels count rows, columns and tiles in 32 bits, so this visits a problem that is not empty in pieces of at most
/// `limit` of each. There is nearly always one.
template <class Visit>
void for_each_piece(const Problem& whole, const Visit& visit, std::int64_t limit = std::int64_t{1} << 30) {
  constexpr int kSmallestTile = 16;
  constexpr int kKeepsAlignment = 128;
  Problem first = with_row_major_output(whole);
  const std::int64_t tiles = ceil_div(first.m, kSmallestTile) * ceil_div(first.n, kSmallestTile);
  if (first.m <= limit && first.n <= limit && first.batch * tiles <= limit) return visit(first);

  const std::int64_t batch = first.batch / 2;
  const std::int64_t row = batch == 0 && first.m >= first.n ? round_up<kKeepsAlignment>(first.m / 2).value() : 0;
  const std::int64_t col = batch == 0 && row == 0 ? round_up<kKeepsAlignment>(first.n / 2).value() : 0;
  const Problem second = first.from(batch, row, col);
  (batch != 0 ? first.batch : (row != 0 ? first.m : first.n)) = batch + row + col;
  for_each_piece(first, visit, limit);
  for_each_piece(second, visit, limit);
}

}  // namespace plumb::detail
