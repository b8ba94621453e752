#include "machine/accessor.hpp"

#include <algorithm>
#include <cstring>

#include "base/fault.hpp"

namespace plumb::sim {
namespace {

constexpr const char* kSpaceNames[] = {"generic", "global", "shared", "local", "parameter", "constant", "tensor"};

[[noreturn]] void fail_range(Space space, std::uint64_t address, std::uint32_t bytes) {
  fail(Fault::out_of_range, bytes, " bytes at ", kSpaceNames[static_cast<int>(space)], " address ", hex(address));
}

bool conflict(std::uint8_t first, std::uint8_t second) {
  return ((first | second) & kWrite) != 0 && (first & second & kStrong) == 0;
}

}  // namespace

void require_aligned(std::uint64_t address, std::uint32_t align) {
  if ((address & (align - 1)) != 0) fail(Fault::misaligned, "address ", hex(address), " is no multiple of ", align);
}

Accessor::Accessor(Warp& warp, Lanes lanes, std::uint8_t use, std::uint32_t ticket)
    : warp_(warp),
      cluster_(warp.cluster),
      access_(cluster_.access_by(warp, lanes, use)),
      self_(access_.epoch),
      group_(&warp.clock.group_of(first_lane(lanes))) {
  warp.focus = lanes;
  if (ticket == 0) return;
  access_.use |= kTicketed;
  access_.epoch.time = ticket;
}

std::byte* Accessor::touch(Space space, std::uint64_t address, std::uint32_t bytes, const void* data) {
  if (space == Space::generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  if (space == Space::shared) return touch_shared(address, bytes, data);
  if (space == Space::global || space == Space::constant) return touch_global(space, address, bytes, data);

  const Listing& listing = cluster_.program.listing;
  const std::uint32_t size = space == Space::local ? listing.local_bytes : listing.parameter_bytes;
  if (address > size || bytes > size - address) fail_range(space, address, bytes);
  if (space == Space::local) return &warp_.local[first_lane(access_.epoch.lanes) * size + address];
  if ((access_.use & kWrite) != 0) fail(Fault::illegal, "a write to the kernel's parameters");
  return const_cast<std::byte*>(&cluster_.grid.parameters[address]);
}

std::byte* Accessor::touch_shared(std::uint32_t address, std::uint32_t bytes, const void* data) {
  const bool is_own = address >> kRankShift == warp_.block.rank;
  Block& block = is_own ? warp_.block : cluster_.block_at(address);
  const std::uint32_t offset = address & kSharedOffsetMask;
  if (offset < cluster_.program.listing.first_shared || std::uint64_t{offset} + bytes > block.shared.size()) {
    fail_range(Space::shared, address, bytes);
  }
  std::byte* const memory = &block.shared[offset];
  if (cluster_.replays) return memory;

  if (!is_own) oblige(block);
  changes_nothing_ = data != nullptr && std::memcmp(memory, data, bytes) == 0;
  for_each_cell(offset, bytes, [&](std::uint64_t index, CellBytes mask) {
    record(cluster_.gpu.cluster_log, block.cells[index], mask, Space::shared, address);
  });
  return memory;
}

std::byte* Accessor::touch_global(Space space, std::uint64_t address, std::uint32_t bytes, const void* data) {
  GlobalMemory& global = cluster_.gpu.memory;
  const GlobalMemory::Allocation* allocation = global.find(address, bytes);
  if (allocation == nullptr) fail_range(space, address, bytes);
  auto* const memory = reinterpret_cast<std::byte*>(address);
  if (space == Space::constant) return memory;

  for (std::uint32_t done = 0; (access_.use & kWrite) != 0 && done < bytes; done += kCellBytes) {
    Store& store = cluster_.stores.emplace_back(Store{access_, memory + done, std::min(bytes - done, kCellBytes)});
    std::memcpy(store.contents.data(), store.address, store.bytes);
  }
  if (cluster_.replays) return memory;

  if (cluster_.grid.shape.starts_early && !group_->clock.has_seen(kGridWait)) {
    report(Fault::before_grid_wait, "the kernel before may still be using", space, address);
  }
  changes_nothing_ = data != nullptr && std::memcmp(memory, data, bytes) == 0;
  for_each_cell(address - allocation->address, bytes, [&](std::uint64_t index, CellBytes mask) {
    Cell& cell = allocation->cells[index];
    for (const int byte : Each((access_.use & kRead) != 0 ? mask & ~cell.written : 0)) {
      cluster_.unwritten_global.push_back(allocation->address + index * kCellBytes + byte);
    }
    if (cell.first == 0) global.note_use(cell);
    record(global.log, cell, mask, space, address);
  });
  return memory;
}

void Accessor::touch_tensor(Block& block, std::uint32_t quarter, std::uint32_t column, CellBytes pairs) {
  const std::uint32_t address = quarter * kLanes << 16 | column;
  if (column >= TensorMemory::kColumns || (block.tensor.allocated >> column / 32 & 1) == 0) {
    fail(Fault::out_of_range, "column ", column, " of tensor memory is not allocated");
  }
  if (cluster_.replays) return;
  record(cluster_.gpu.cluster_log, block.tensor.cells[4 * column + quarter], pairs, Space::tensor, address);
}

void Accessor::oblige(Block& block) const {
  if (block.live_warps == 0) {
    return cluster_.report(Fault::early_exit, "a block has exited before this use of its memory", access_,
                           &block.last_exit);
  }
  const Epoch* last = block.obligations.empty() ? nullptr : &block.obligations.back().epoch;
  if (last == nullptr || std::memcmp(last, &access_.epoch, sizeof(Epoch)) != 0) block.obligations.push_back(access_);
}

void Accessor::record(AccessLog& log, Cell& cell, CellBytes bytes, Space space, std::uint64_t address) {
  const bool is_exclusive = (access_.use & (kWrite | kStrong)) == kWrite;
  bool is_covered = false;
  log.revise(cell, [&](Access& earlier) {
    if ((earlier.bytes & bytes) == 0) return;
    const bool is_cleared =
        (earlier.use & kTicketed) != 0 && earlier.epoch.time == cleared_ticket_ && earlier.origin == access_.origin;
    if (!is_cleared && conflict(earlier.use, access_.use)) require_after(earlier, space, address);
    if (is_exclusive) {
      earlier.bytes &= ~bytes;
    } else if (earlier.use == access_.use) {
      is_covered |= supersede(earlier, bytes);
    }
  });
  if ((access_.use & kRead) != 0 && (bytes & ~cell.written) != 0) {
    std::vector<Access>& reads = cluster_.unwritten_reads;
    if (std::ranges::find(reads, access_.pc, &Access::pc) == reads.end()) reads.push_back(access_);
  }
  if ((access_.use & kWrite) != 0) cell.written |= bytes;
  access_.bytes = bytes;
  if (!is_covered) log.add(cell, access_);
}

/// For two accesses of one kind that do not exclude each other. Drops what this one makes needless of the earlier, and
/// returns whether the earlier makes this one needless.
bool Accessor::supersede(Access& earlier, CellBytes bytes) const {
  const bool is_within = (earlier.bytes & ~bytes) == 0;
  if (earlier.origin != access_.origin) {
    if (!is_after(earlier))
      return (bytes & ~earlier.bytes) == 0 && cluster_.gpu.origins[earlier.origin].grid.get() == &cluster_.grid;
    if (is_within) earlier.bytes = 0;
    return false;
  }
  if (!is_within) return false;
  const bool is_ticketed = (access_.use & kTicketed) != 0;
  const bool is_same_warp = earlier.epoch.agent == access_.epoch.agent;
  if (earlier.epoch.time == access_.epoch.time && (is_ticketed || (is_same_warp && earlier.pc == access_.pc))) {
    earlier.bytes = bytes;
    if (!is_ticketed) earlier.epoch.lanes |= access_.epoch.lanes;
    return true;
  }
  if (is_ticketed && is_after(earlier)) earlier.bytes = 0;
  if (!is_ticketed && is_same_warp) earlier.epoch.lanes &= ~access_.epoch.lanes;
  return false;
}

bool Accessor::is_after(const Access& earlier) const {
  if (earlier.origin != access_.origin) {
    const Grid& other = *cluster_.gpu.origins[earlier.origin].grid;
    return &other == &cluster_.grid ? group_->clock.has_seen(kOtherClusters) : cluster_.grid.follows(other);
  }
  if (pipeline != 0 && (earlier.use & kTicketed) != 0 &&
      cluster_.tickets[earlier.epoch.time].in_wait.agent == pipeline) {
    return true;
  }
  return cluster_.is_over(earlier, group_->clock, self_);
}

bool Accessor::is_after_its_wgmma(Access load) const {
  const auto& times = cluster_.warps[(load.epoch.agent - kFirstThreadAgent) / kLanes].wgmma.loads_consumed;
  const auto next = std::ranges::lower_bound(times, load.epoch.time);
  if (next == times.end()) return false;
  load.epoch.time = *next;
  return is_after(load);
}

bool Accessor::is_fenced_from(const Access& earlier) const {
  const bool crosses =
      (access_.use & (kAsyncProxy | kAnyProxy)) == kAsyncProxy && (earlier.use & (kAsyncProxy | kAnyProxy)) == 0;
  if (!crosses || earlier.origin != access_.origin) return true;
  if ((earlier.use & kTicketed) == 0) {
    return group_->clock.has_proxied(earlier.epoch) ||
           (earlier.use == kRead && (cluster_.gpu.settings.allow_common_liberties || is_after_its_wgmma(earlier)));
  }
  const auto has_proxied = [&](Epoch end) { return end.time != 0 && group_->clock.has_proxied(end); };
  const Ticket& ticket = cluster_.tickets[earlier.epoch.time];
  return has_proxied(ticket.at_barrier) || has_proxied(ticket.in_wait);
}

void Accessor::require_after(const Access& earlier, Space space, std::uint64_t address) {
  if (writers != nullptr &&
      (writers->empty() || std::memcmp(&writers->back().epoch, &earlier.epoch, sizeof(Epoch)) != 0)) {
    writers->push_back(earlier);
  }
  if (!is_after(earlier)) {
    if (changes_nothing_ && earlier.use == kWrite) return;
    report(Fault::race, "nothing orders these two accesses to", space, address, &earlier);
  } else if (!is_fenced_from(earlier)) {
    report(Fault::missing_proxy_fence, "no fence.proxy.async lies between these two accesses to", space, address,
           &earlier);
  } else if ((earlier.use & kTicketed) != 0 && earlier.origin == access_.origin) {
    cleared_ticket_ = earlier.epoch.time;
  }
}

void Accessor::report(Fault fault, const char* what, Space space, std::uint64_t address, const Access* earlier) const {
  cluster_.report(fault, concat(what, " ", kSpaceNames[static_cast<int>(space)], " address ", hex(address)), access_,
                  earlier);
}

}  // namespace plumb::sim
