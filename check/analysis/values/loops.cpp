#include "analysis/values/loops.hpp"

#include <numeric>
#include <utility>

namespace plumb::check {

Loops::Loops(const Flow& flow) : around(flow.blocks.size(), kNone), position(around.size()), end(around.size()) {
  std::vector<uint32_t> outermost(around.size()), size(around.size(), 1), pending;
  std::iota(outermost.begin(), outermost.end(), 0);
  const auto find = [&](uint32_t block) {
    while (outermost[block] != block) block = outermost[block] = outermost[outermost[block]];
    return block;
  };
  // Inner loops first, each by walking back from its latches. One that is done counts as its header.
  for (uint32_t header = around.size(); header-- > 0;) {
    for (pending = {header}; flow.blocks[header].loop_header && !pending.empty();) {
      const uint32_t block = pending.back();
      pending.pop_back();
      for (const uint32_t edge : flow.in(block)) {
        const uint32_t from = find(flow.edges[edge].from);
        if (from == header || !flow.dominates(header, from)) continue;
        around[from] = outermost[from] = header;
        size[header] += size[from];
        pending.push_back(from);
      }
    }
  }
  uint32_t next_outside = 0;
  std::vector<uint32_t> next_inside(around.size());
  for (uint32_t block = 0; block < around.size(); ++block) {
    uint32_t& next = around[block] == kNone ? next_outside : next_inside[around[block]];
    position[block] = next;
    end[block] = next += size[block];
    next_inside[block] = position[block] + 1;
  }
}

}  // namespace plumb::check
