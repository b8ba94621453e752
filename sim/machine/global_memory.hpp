#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "machine/access_log.hpp"

namespace plumb::sim {

/// What fresh memory holds: NaN in every format that has one.
inline constexpr std::byte kFreshByte{0xFF};

/// Device addresses are host addresses.
class GlobalMemory {
 public:
  struct Allocation {
    [[nodiscard]] bool holds(std::uint64_t from, std::uint64_t count) const {
      return from - address <= bytes && count <= bytes - (from - address);
    }

    std::uint64_t address = 0, bytes = 0;
    Cell* cells = nullptr;
  };

  /// Null if the host has too little memory.
  std::byte* allocate(std::size_t bytes);

  /// False if no allocation starts there.
  bool free(std::uint64_t address);

  /// Null unless one allocation holds all of it.
  const Allocation* find(std::uint64_t address, std::uint64_t bytes) {
    return recent_.cells != nullptr && recent_.holds(address, bytes) ? &recent_ : search(address, bytes);
  }

  /// For what the host copies in.
  void mark_written(std::uint64_t address, std::uint64_t bytes);

  /// Call this before the log gains an access to an empty cell.
  void note_use(Cell& cell) { used_.push_back(&cell); }
  void forget_accesses();

  AccessLog log;

 private:
  const Allocation* search(std::uint64_t address, std::uint64_t bytes);

  std::map<std::uint64_t, Allocation> allocations_;
  Allocation recent_;
  std::vector<Cell*> used_;
};

/// Calls `visit(index of a cell, its bytes)` for each cell that a range touches.
template <class Visit>
void for_each_cell(std::uint64_t offset, std::uint64_t bytes, Visit visit) {
  for (std::uint64_t cell = offset / kCellBytes, skipped = offset % kCellBytes; bytes > 0; ++cell, skipped = 0) {
    const std::uint64_t count = bytes < kCellBytes - skipped ? bytes : kCellBytes - skipped;
    visit(cell, static_cast<CellBytes>(((1U << count) - 1) << skipped));
    bytes -= count;
  }
}

}  // namespace plumb::sim
