#include "machine/warp.hpp"

namespace plumb::sim {

Row<std::uint64_t> Warp::read_any(Value from) const {
  if (from.bytes != 4) return row<std::uint64_t>(from);
  const Row<std::uint32_t>& narrow = row<std::uint32_t>(from);
  Row<std::uint64_t> wide;
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = narrow[lane];
  return wide;
}

void Warp::write_any(Value to, const Row<std::uint64_t>& values, Lanes lanes) const {
  if (to.bytes != 4) return write(to, values, lanes);
  Row<std::uint32_t> narrow;
  for (int lane = 0; lane < kLanes; ++lane) narrow[lane] = values[lane];
  write(to, narrow, lanes);
}

}  // namespace plumb::sim
