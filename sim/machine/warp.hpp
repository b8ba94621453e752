#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "machine/clock.hpp"
#include "machine/paths.hpp"
#include "machine/program.hpp"

namespace plumb::sim {

struct Block;
class Cluster;

/// One thread's unfinished copies, which it commits in groups and waits for oldest first.
struct CopyGroups {
  struct Copy {
    std::uint32_t ticket, group;
  };

  std::vector<Copy> unfinished;
  std::uint32_t committed = 0;
  std::uint32_t tracked = 0;  ///< The last ticket that an mbarrier tracks.
};

/// A warp's part in its warpgroup's wgmmas, which are numbered from 1.
struct WgmmaState {
  struct Accumulator {
    std::uint32_t written_by = 0;     ///< The wgmma whose result it holds.
    std::uint32_t fences_before = 0;  ///< If another instruction used it: one more than `fences` was then.
  };

  std::uint32_t issued = 0, complete = 0, fences = 0;
  std::vector<std::uint32_t> groups;  ///< The last wgmma of each that is committed and not waited for.
  std::vector<Accumulator> accumulators;

  /// When each wgmma that takes A from registers was issued. It has needed the warp's earlier loads.
  std::vector<std::uint32_t> loads_consumed;
};

struct Warp {
  template <class T>
  [[nodiscard]] T& at(Value value) const {
    const auto mask = static_cast<std::uintptr_t>(std::intptr_t{value.in_warp});
    return *reinterpret_cast<T*>((reinterpret_cast<std::uintptr_t>(registers) & mask) + value.offset);
  }

  /// `T` is the size that the value is stored in. A register of 16 bits has garbage above them.
  template <class T>
  [[nodiscard]] Row<T>& row(Value value) const {
    return at<Row<T>>(value);
  }

  template <class T>
  void write(Value to, const Row<T>& values, Lanes lanes) const {
    Row<T>& target = row<T>(to);
    if (lanes == kAllLanes) {
      target = values;
      return;
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      const T keep = T{lanes >> lane & 1} - 1;
      target[lane] = (target[lane] & keep) | (values[lane] & ~keep);
    }
  }

  /// These serve registers of either size.
  [[nodiscard]] Row<std::uint64_t> read_any(Value from) const;
  void write_any(Value to, const Row<std::uint64_t>& values, Lanes lanes) const;
  [[nodiscard]] std::uint64_t get(Value from, int lane) const {
    return from.bytes == 4 ? row<std::uint32_t>(from)[lane] : row<std::uint64_t>(from)[lane];
  }
  void set(Value to, int lane, std::uint64_t value) const {
    if (to.bytes == 4) row<std::uint32_t>(to)[lane] = value;
    if (to.bytes != 4) row<std::uint64_t>(to)[lane] = value;
  }

  [[nodiscard]] Lanes predicate(Value from) const { return from.negated ? ~at<Lanes>(from) : at<Lanes>(from); }
  void set_predicate(Value to, Lanes values, Lanes lanes) const {
    at<Lanes>(to) = (at<Lanes>(to) & ~lanes) | (values & lanes);
  }

  Cluster& cluster;
  Block& block;
  std::uint32_t index;  ///< In the block.
  std::byte* registers;
  Paths paths;
  WarpClock clock;
  std::uint32_t engine;  ///< The agent of the tensor cores' work that it starts.
  std::vector<std::byte> local;

  std::uint32_t pc = 0;  ///< Of the instruction that runs.
  Lanes focus = 0;       ///< The lanes to blame if it fails.

  struct Poll {
    bool operator==(const Poll&) const = default;
    std::uint32_t pc = UINT32_MAX, barrier = 0, phase = 0;
  };
  Poll last_failed_poll;
  std::uint32_t cluster_arrivals = 0;

  Row<CopyGroups> copies, bulk_reads, bulk_writes;
  WgmmaState wgmma;
  std::uint32_t tensor_operations = 0;
  std::uint32_t tensor_loads = 0, tensor_stores = 0;  ///< The tickets of those not waited for, or 0.
};

}  // namespace plumb::sim
