// Every access to memory comes through here, and is checked against the earlier ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "machine/cluster.hpp"

namespace plumb::sim {

enum class Space : std::uint8_t { generic, global, shared, local, parameter, constant, tensor };

/// A generic address is a host address, or has its space in its top byte.
inline constexpr int kWindowShift = 56;

constexpr std::uint64_t window_of(Space space) {
  return space == Space::global || space == Space::constant ? 0 : static_cast<std::uint64_t>(space) << kWindowShift;
}

constexpr Space space_of(std::uint64_t generic) {
  const auto space = static_cast<Space>(generic >> kWindowShift);
  return space >= Space::shared && space <= Space::parameter ? space : Space::global;
}

void require_aligned(std::uint64_t address, std::uint32_t align);

/// The accesses of one instruction.
class Accessor {
 public:
  /// With a ticket they are asynchronous. `lanes` must share a clock, or run an instruction as one.
  Accessor(Warp& warp, Lanes lanes, std::uint8_t use, std::uint32_t ticket = 0);

  /// Other lanes go on with the same instruction.
  void become(Lanes lanes) {
    warp_.focus = self_.lanes = access_.epoch.lanes = lanes;
    if ((lanes & group_->lanes) == 0) group_ = &warp_.clock.group_of(first_lane(lanes));
    cleared_ticket_ = 0;
  }

  /// Several lanes make the same access, each on its own account.
  void become_each_of(Lanes lanes) {
    become(lanes);
    if (!std::has_single_bit(lanes)) self_.lanes = 0;
  }

  [[nodiscard]] Lanes lanes_with_same_clock(int lane) const { return warp_.clock.group_of(lane).lanes; }
  [[nodiscard]] const Access& access() const { return access_; }

  /// Returns the bytes. `data` is what a store will put there: two stores of the same bytes do not race.
  std::byte* touch(Space space, std::uint64_t address, std::uint32_t bytes, const void* data = nullptr);

  /// Two rows for each bit of `pairs`, in one quarter of a column.
  void touch_tensor(Block& block, std::uint32_t quarter, std::uint32_t column, CellBytes pairs);

  /// Reports it if `earlier` need not be over.
  void require_after(const Access& earlier, Space space, std::uint64_t address);

  /// Keeps a block from leaving before this access is over.
  void oblige(Block& block) const;

  /// If set, it gains the writes that the accesses meet.
  std::vector<Access>* writers = nullptr;

  /// Work that this agent was given earlier is ordered before.
  std::uint32_t pipeline = 0;

 private:
  std::byte* touch_shared(std::uint32_t address, std::uint32_t bytes, const void* data);
  std::byte* touch_global(Space space, std::uint64_t address, std::uint32_t bytes, const void* data);
  void record(AccessLog& log, Cell& cell, CellBytes bytes, Space space, std::uint64_t address);
  bool supersede(Access& earlier, CellBytes bytes) const;
  [[nodiscard]] bool is_after(const Access& earlier) const;
  [[nodiscard]] bool is_after_its_wgmma(Access load) const;
  [[nodiscard]] bool is_fenced_from(const Access& earlier) const;
  [[gnu::cold]] void report(Fault fault, const char* what, Space space, std::uint64_t address,
                            const Access* earlier = nullptr) const;

  Warp& warp_;
  Cluster& cluster_;
  Access access_;
  Epoch self_;
  const WarpClock::Group* group_;
  std::uint32_t cleared_ticket_ = 0;  // The last that was found to be over. Neighbouring cells mostly have the same.
  bool changes_nothing_ = false;
};

}  // namespace plumb::sim
