#include "machine/global_memory.hpp"

#include <cstdlib>
#include <cstring>

namespace plumb::sim {

std::byte* GlobalMemory::allocate(std::size_t bytes) {
  // The gap keeps an access just past one allocation out of the next.
  constexpr std::size_t kAlign = 1024, kGap = 4096;
  void* data = nullptr;
  if (bytes > PTRDIFF_MAX || posix_memalign(&data, kAlign, bytes + kGap) != 0) return nullptr;
  auto* cells = static_cast<Cell*>(std::calloc(bytes / kCellBytes + 1, sizeof(Cell)));
  if (cells == nullptr) {
    std::free(data);
    return nullptr;
  }
  std::memset(data, static_cast<int>(kFreshByte), bytes);
  const auto address = reinterpret_cast<std::uint64_t>(data);
  allocations_[address] = {address, bytes, cells};
  return static_cast<std::byte*>(data);
}

bool GlobalMemory::free(std::uint64_t address) {
  const auto entry = allocations_.extract(address);
  if (!entry) return false;
  forget_accesses();
  recent_ = {};
  std::free(entry.mapped().cells);
  std::free(reinterpret_cast<void*>(address));
  return true;
}

const GlobalMemory::Allocation* GlobalMemory::search(std::uint64_t address, std::uint64_t bytes) {
  const auto next = allocations_.upper_bound(address);
  if (next == allocations_.begin() || !std::prev(next)->second.holds(address, bytes)) return nullptr;
  recent_ = std::prev(next)->second;
  return &recent_;
}

void GlobalMemory::mark_written(std::uint64_t address, std::uint64_t bytes) {
  const Allocation* allocation = find(address, bytes);
  if (allocation == nullptr) return;
  for_each_cell(address - allocation->address, bytes,
                [cells = allocation->cells](std::uint64_t cell, CellBytes mask) { cells[cell].written |= mask; });
}

void GlobalMemory::forget_accesses() {
  for (Cell* cell : used_) cell->first = 0;
  used_.clear();
  log.clear();
}

}  // namespace plumb::sim
