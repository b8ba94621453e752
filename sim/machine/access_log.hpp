// The accesses that a later one could still race with, for each 16 bytes of memory.
#pragma once

#include <cstdint>
#include <vector>

#include "machine/clock.hpp"

namespace plumb::sim {

inline constexpr std::uint32_t kCellBytes = 16;

/// Some of a cell's bytes, a bit for each.
using CellBytes = std::uint16_t;

struct Cell {
  std::uint32_t first = 0;  ///< Of its list in the log.
  CellBytes written = 0;
};

/// How memory is used: a sum of these.
enum Use : std::uint8_t {
  kRead = 1,
  kWrite = 2,
  kStrong = 4,      ///< Atomic or volatile. Two such accesses do not race.
  kAsyncProxy = 8,  ///< By the copy engine or a tensor core.
  kTicketed = 16,   ///< It lasts until its ticket ends.
  kAnyProxy = 32,   ///< It needs no proxy fence, before or after.
};

struct Access {
  Epoch epoch;  ///< Who made it, and when. With kTicketed, the time is the ticket's number.
  std::uint32_t pc = 0;
  std::uint32_t origin = 0;  ///< Indexes Gpu::origins.
  CellBytes bytes = 0;
  std::uint8_t use = 0;
};

class AccessLog {
 public:
  /// Calls `meet(access)` for each of the cell's, which may narrow it. Those that are left empty go.
  template <class Meet>
  void revise(Cell& cell, Meet meet) {
    for (std::uint32_t* link = &cell.first; *link != 0;) {
      const std::uint32_t index = *link;
      Node& node = nodes_[index];
      meet(node.access);
      if (node.access.bytes != 0 && node.access.epoch.lanes != 0) {
        link = &node.next;
      } else {
        *link = node.next;
        node.next = spare_;
        spare_ = index;
      }
    }
  }

  void add(Cell& cell, const Access& access) {
    if (spare_ == 0) {
      spare_ = nodes_.size();
      nodes_.emplace_back();
    }
    const std::uint32_t index = spare_;
    spare_ = nodes_[index].next;
    nodes_[index] = {access, cell.first};
    cell.first = index;
  }

  /// The cells must be emptied too.
  void clear() {
    nodes_.resize(1);
    spare_ = 0;
  }

 private:
  struct Node {
    Access access;
    std::uint32_t next = 0;
  };

  std::vector<Node> nodes_{1};
  std::uint32_t spare_ = 0;
};

}  // namespace plumb::sim
