#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "machine/access_log.hpp"
#include "machine/program.hpp"

namespace plumb::sim {

/// A shared address has its block's rank from this bit up.
inline constexpr int kRankShift = 24;
inline constexpr std::uint32_t kSharedOffsetMask = (1U << kRankShift) - 1;

struct NamedBarrier {
  enum class Reduction : std::uint8_t { none, count, all, any };
  struct Waiter {
    Warp* warp;
    Lanes lanes;
    Reduction reduction;
    Value result;
  };

  std::uint32_t generation = 0;
  std::uint32_t wanted = 0;  ///< Warps; 0 for all that have not exited.
  std::uint32_t arrived = 0, votes = 0, voters = 0;
  Clock clock;
  std::vector<Waiter> waiters;
};

/// The wgmmas that some of a warpgroup's warps have issued, and the others not yet.
struct Warpgroup {
  struct Step {
    Access first;  ///< By the warp that came first.
    std::uint64_t descriptor = 0;
    int warps = 0;
    std::vector<float> b;
    std::vector<Access> writers;  ///< Of B.
  };

  std::deque<Step> steps;
  std::uint32_t issued_by_all = 0;
};

struct AcquiredMap {
  std::uint64_t address;
  Epoch epoch;
  std::array<std::byte, 128> contents;
};

struct TensorMemory {
  static constexpr std::uint32_t kRows = 128, kColumns = 512;

  std::vector<std::uint32_t> words;  ///< Column after column.
  std::vector<Cell> cells;           ///< For each 32 rows of a column. A bit stands for two rows.
  std::uint32_t allocated = 0;       ///< A bit for each 32 columns.
  std::vector<Access> allocations;
  std::uint32_t deallocations = 0;
  bool relinquished = false;
};

struct Block {
  /// Lets the barrier's waiters go, if all have come.
  void settle(NamedBarrier& barrier) const;

  std::uint32_t rank = 0;
  std::uint32_t live_warps = 0;
  std::vector<std::byte> shared;
  std::vector<Cell> cells;
  std::array<NamedBarrier, 16> barriers;
  std::vector<Warpgroup> warpgroups;
  std::vector<AcquiredMap> maps;
  TensorMemory tensor;

  std::vector<Access> obligations;  ///< Uses of its memory that must be known to be over when it exits.
  Clock at_exit;
  Access last_exit;
};

}  // namespace plumb::sim
