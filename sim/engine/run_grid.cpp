#include "engine/run_grid.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <ranges>

#include "base/fault.hpp"
#include "engine/scheduler.hpp"

namespace plumb::sim {
namespace {

void exchange(Store& store) { std::swap_ranges(store.address, store.address + store.bytes, store.contents.begin()); }

/// Takes back the stores, each of which then holds what it wrote. redo() is the reverse.
void undo(std::vector<Store>& stores) { std::ranges::for_each(stores | std::views::reverse, exchange); }
void redo(std::vector<Store>& stores) { std::ranges::for_each(stores, exchange); }

bool is_alike(const Store& first, const Store& second) {
  return first.address == second.address && first.bytes == second.bytes &&
         std::memcmp(first.contents.data(), second.contents.data(), first.bytes) == 0;
}

/// Warps that only drop what they read may still take another path, and so shift the turns of the others.
std::list<Store> by_address(const std::vector<Store>& stores) {
  std::list<Store> sorted(stores.begin(), stores.end());
  sorted.sort([](const Store& first, const Store& second) { return first.address < second.address; });
  return sorted;
}

/// Kernels read padding on purpose, and drop it. So such a read is a fault only if it matters: if the
/// cluster does something else when it runs again, on the same schedule, with other bytes there.
void judge_unwritten_reads(Cluster& cluster) {
  Gpu& gpu = cluster.gpu;
  std::vector<std::uint64_t>& unwritten = cluster.unwritten_global;
  std::ranges::sort(unwritten);
  unwritten.erase(std::unique(unwritten.begin(), unwritten.end()), unwritten.end());
  const auto invert_unwritten = [&] {
    for (const std::uint64_t address : unwritten) *reinterpret_cast<std::byte*>(address) ^= kFreshByte;
  };

  undo(cluster.stores);
  invert_unwritten();
  Cluster replay(gpu, cluster.released_in_grid, true);
  const bool has_ended = run_cluster(replay, gpu.settings.seed);
  undo(replay.stores);
  invert_unwritten();
  const std::list<Store> own = by_address(cluster.stores), other = by_address(replay.stores);
  const auto [first, second] = std::ranges::mismatch(own, other, is_alike);
  const bool is_same = first == own.end() && second == other.end();
  redo(cluster.stores);
  if ((has_ended && is_same) || !gpu.is_news(cluster.unwritten_reads.front(), cluster.unwritten_reads.back())) return;

  constexpr int kMostReads = 4;
  std::string text = "what the kernel does depends on one of these reads";
  for (const Access& read : cluster.unwritten_reads | std::views::take(kMostReads)) text += gpu.describe(read);
  if (!is_same) text += "\n  It changes this store" + gpu.describe((first != own.end() ? first : second)->access);
  gpu.report(Fault::never_written, cluster.program.listing.name, text);
}

}  // namespace

bool run_grid(Gpu& gpu, const std::shared_ptr<const Grid>& grid) {
  if (std::ranges::all_of(gpu.origins, [&](const Origin& origin) { return grid->follows(*origin.grid); })) {
    gpu.memory.forget_accesses();
    gpu.origins.clear();
  }
  for (auto& [name, synchronisation] : gpu.synchronisations)
    synchronisation.is_deleted = gpu.settings.deleted.contains(name);

  Releasers released;
  const std::uint64_t clusters = volume(grid->shape.clusters());
  for (std::uint64_t turn = 0; turn < clusters; ++turn) {
    gpu.origins.push_back({grid, gpu.settings.seed % 2 == 0 ? turn : clusters - 1 - turn});
    try {
      Cluster cluster(gpu, released, false);
      if (!run_cluster(cluster, gpu.settings.seed)) return false;
      if (!cluster.unwritten_reads.empty()) judge_unwritten_reads(cluster);
    } catch (const FatalFault& fault) {
      gpu.report(fault.fault(), grid->program->listing.name, fault.what());
      return false;
    }
  }
  return true;
}

}  // namespace plumb::sim
