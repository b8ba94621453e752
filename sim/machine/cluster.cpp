#include "machine/cluster.hpp"

#include <algorithm>
#include <cstring>

#include "base/fault.hpp"

namespace plumb::sim {
namespace {

constexpr std::size_t kRegisterAlign = 64;

std::uint32_t special_value(std::string_view name, const Warp& warp, int lane) {
  const Shape& shape = warp.cluster.grid.shape;
  const std::uint64_t cluster = warp.cluster.gpu.origins[warp.cluster.origin].cluster_index;
  const std::uint32_t rank = warp.block.rank;
  if (name.size() > 2 && name.end()[-2] == '.' && name.back() >= 'x' && name.back() <= 'z') {
    const int axis = name.back() - 'x';
    const std::string_view vector = name.substr(0, name.size() - 2);
    if (vector == "%tid") return coordinates_of(warp.index * kLanes + lane, shape.block)[axis];
    if (vector == "%ntid") return shape.block[axis];
    if (vector == "%ctaid") return shape.block_at(cluster, rank)[axis];
    if (vector == "%nctaid") return shape.grid[axis];
    if (vector == "%clusterid") return coordinates_of(cluster, shape.clusters())[axis];
    if (vector == "%nclusterid") return shape.clusters()[axis];
    if (vector == "%cluster_ctaid") return coordinates_of(rank, shape.cluster)[axis];
    if (vector == "%cluster_nctaid") return shape.cluster[axis];
  }
  if (name == "%laneid") return lane;
  if (name == "%warpid") return warp.index;
  if (name == "%cluster_ctarank") return rank;
  if (name == "%cluster_nctarank") return volume(shape.cluster);
  if (name == "%dynamic_smem_size") return shape.shared_bytes;
  if (name == "%lanemask_eq") return lane_bit(lane);
  if (name == "%lanemask_lt") return lane_bit(lane) - 1;
  if (name == "%lanemask_le") return 2 * lane_bit(lane) - 1;
  if (name == "%lanemask_gt") return ~(2 * lane_bit(lane) - 1);
  if (name == "%lanemask_ge") return ~(lane_bit(lane) - 1);
  fail(Fault::not_simulated, "the register ", name);
}

}  // namespace

Cluster::Cluster(Gpu& owner, Releasers& released_by_grid, bool is_replay)
    : gpu(owner),
      origin(gpu.origins.size() - 1),
      grid(*gpu.origins.back().grid),
      program(*grid.program),
      replays(is_replay),
      blocks(volume(grid.shape.cluster)),
      released_in_grid(released_by_grid) {
  const Listing& listing = program.listing;
  const std::uint32_t threads = volume(grid.shape.block), warps_in_block = grid.shape.warps_in_block();
  live_warps = blocks.size() * warps_in_block;
  agents = kFirstThreadAgent + live_warps * kLanes;
  gpu.cluster_log.clear();
  gpu.registers.assign(std::size_t{live_warps} * program.register_bytes + kRegisterAlign, kFreshByte);
  std::byte* registers = gpu.registers.data();
  registers += -reinterpret_cast<std::uintptr_t>(registers) % kRegisterAlign;

  for (Block& block : blocks) {
    block.rank = &block - blocks.data();
    block.live_warps = warps_in_block;
    block.shared.assign(listing.dynamic_shared + grid.shape.shared_bytes, replays ? std::byte{0} : kFreshByte);
    block.cells.resize(block.shared.size() / kCellBytes + 1);
    block.warpgroups.resize(program.accumulators > 0 ? warps_in_block / 4 : 0);
    for (std::uint32_t index = 0; index < warps_in_block; ++index, registers += program.register_bytes) {
      const Lanes lanes = lanes_where([&](int lane) { return index * kLanes + lane < threads; });
      const WarpClock clock(kFirstThreadAgent + warps.size() * kLanes);
      warps.push_back({*this, block, index, registers, Paths(lanes), clock, agents++});
      warps.back().local.assign(std::size_t{kLanes} * listing.local_bytes, kFreshByte);
      warps.back().wgmma.accumulators.resize(program.accumulators);
      set_presets(warps.back());
    }
  }
}

void Cluster::set_presets(Warp& warp) const {
  for (const Preset& preset : program.listing.presets) {
    Row<std::uint32_t>& row = warp.row<std::uint32_t>(program.value_of(preset.reg));
    const std::uint32_t offset = preset.shared_offset + (preset.dynamic ? program.listing.dynamic_shared : 0);
    row.fill(preset.special.empty() ? warp.block.rank << kRankShift | offset : special_value(preset.special, warp, 0));
    if (!preset.special.starts_with("%tid") && !preset.special.starts_with("%lane")) continue;
    for (int lane = 1; lane < kLanes; ++lane) row[lane] = special_value(preset.special, warp, lane);
  }
}

Block& Cluster::block_at(std::uint32_t address) {
  const std::uint32_t rank = address >> kRankShift;
  if (rank >= blocks.size())
    fail(Fault::out_of_range, "shared address ", hex(address), " is in no block of the cluster");
  return blocks[rank];
}

std::uint32_t Cluster::new_ticket(Ticket ticket) {
  tickets.push_back(ticket);
  return tickets.size() - 1;
}

void Cluster::report(Fault fault, const std::string& what, const Access& access, const Access* earlier) const {
  if (replays || !gpu.is_news(access, earlier != nullptr ? *earlier : access)) return;
  gpu.report(fault, program.listing.name,
             what + (earlier != nullptr ? gpu.describe(*earlier) : "") + gpu.describe(access));
}

void Cluster::exit(Warp& warp, Lanes lanes) {
  Block& block = warp.block;
  block.last_exit = access_by(warp, lanes);
  warp.clock.release(lanes, block.at_exit);
  warp.paths.exit(lanes);
  if (warp.paths.alive != 0) return;

  --live_warps;
  --block.live_warps;
  for (NamedBarrier& named : block.barriers) block.settle(named);
  settle_barrier();
  if (block.live_warps == 0) finish(block);
}

void Cluster::settle_barrier() {
  const auto has_come = [&](const Warp& warp) {
    return warp.paths.alive == 0 || warp.cluster_arrivals > barrier.phase;
  };
  if (!std::ranges::all_of(warps, has_come)) return;
  barrier.complete = barrier.gathering;
  ++barrier.phase;
}

void Cluster::finish(Block& block) const {
  for (const Access& access : block.obligations) {
    if (is_over(access, block.at_exit)) continue;
    report(Fault::early_exit, "a block may exit before this use of its memory is over", block.last_exit, &access);
  }
  if (block.tensor.allocated != 0) report(Fault::early_exit, "a block exits with tensor memory", block.last_exit);
}

}  // namespace plumb::sim
