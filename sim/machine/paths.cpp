#include "machine/paths.hpp"

#include <algorithm>

namespace plumb::sim {

bool Paths::can_run() const {
  return running != 0 || std::ranges::any_of(waiting_, [](const Path& path) { return path.sleep.is_over(); });
}

bool Paths::select() {
  if (running != 0) divert(running, next);
  next = rejoin = UINT32_MAX;
  for (const Path& path : waiting_) {
    if (path.sleep.is_over()) next = std::min(next, path.pc);
  }
  std::erase_if(waiting_, [&](const Path& path) {
    if (path.pc == next) running |= path.lanes;
    if (path.pc > next) rejoin = std::min(rejoin, path.pc);
    return path.pc == next;
  });
  return running != 0;
}

void Paths::divert(Lanes lanes, std::uint32_t pc, Sleep sleep) {
  waiting_.push_back({pc, lanes, sleep});
  running &= ~lanes;
  rejoin = 0;
}

}  // namespace plumb::sim
