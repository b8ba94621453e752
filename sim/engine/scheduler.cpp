#include "engine/scheduler.hpp"

#include <algorithm>
#include <random>

#include "base/fault.hpp"
#include "isa/decode.hpp"

namespace plumb::sim {
namespace {

constexpr std::uint32_t kLongestTurn = 20'000;
constexpr std::uint64_t kMostInstructions = 500'000'000;  // Of one cluster: some ten seconds.

/// What comes before an instruction that is not plain. False if its lanes must wait for others.
bool prepare(Warp& warp, Instruction& instruction, Lanes lanes) {
  if (instruction.action == nullptr) decode(warp.cluster.gpu, warp.cluster.program, warp.pc);
  if (instruction.converges) {
    const Row<std::uint32_t>& members = warp.row<std::uint32_t>(instruction.members);
    Lanes needed = 0;
    for (int lane = 0; lane < kLanes; ++lane) needed |= members[lane] & -(lanes >> lane & 1);
    if ((lanes & ~needed) != 0) fail(Fault::illegal, "a thread is not in its own member mask");
    if ((needed & warp.paths.alive & ~warp.paths.running) != 0) {
      warp.paths.park(warp.pc);
      return false;
    }
  }
  if (instruction.names_accumulator) follow_accumulators(warp, lanes);
  return true;
}

void take_turn(Warp& warp, std::uint32_t budget) {
  Paths& paths = warp.paths;
  Instruction* const code = warp.cluster.program.code.data();
  std::uint32_t left = budget;
  while (left > 0 && paths.select()) {
    for (; left > 0 && paths.next < paths.rejoin && paths.running != 0; --left) {
      warp.pc = paths.next++;
      Instruction& instruction = code[warp.pc];
      const Lanes lanes = paths.running & (warp.at<Lanes>({instruction.guard, -1}) ^ instruction.guard_flip);
      if (lanes == 0) continue;
      warp.focus = lanes;
      if (instruction.is_plain || prepare(warp, instruction, lanes)) (*instruction.action)(warp, lanes);
    }
  }
  warp.cluster.instructions += budget - left;
}

class Scheduler {
 public:
  Scheduler(Cluster& cluster, std::uint64_t seed)
      : cluster_(cluster), seed_(seed), dice_(seed + cluster.gpu.origins.back().cluster_index * 0x9E37) {}

  bool run() {
    while (cluster_.live_warps > 0) {
      Warp* warp = next_warp();
      if (!cluster_.completions.empty() && (warp == nullptr || ends_work_now())) {
        if (!end_work()) return false;
      } else if (warp == nullptr) {
        return stop_all("every thread waits");
      } else if (cluster_.instructions > kMostInstructions) {
        return stop_all(concat("a cluster has not ended after ", kMostInstructions, " instructions"));
      } else if (!attempt(*warp)) {
        return false;
      }
    }
    return true;
  }

 private:
  [[nodiscard]] bool is_random() const { return seed_ > 1; }

  Warp* next_warp() {
    const std::size_t count = cluster_.warps.size();
    turn_ = is_random() ? dice_() : turn_ + 1;
    for (std::size_t tried = 0; tried < count; ++tried, ++turn_) {
      // The two fixed schedules go round in opposite directions.
      Warp& warp = cluster_.warps[seed_ == 1 ? count - 1 - turn_ % count : turn_ % count];
      if (warp.paths.can_run()) return &warp;
    }
    return nullptr;
  }

  /// A warp that polls two barriers in turn never sleeps, so even late work ends after a while.
  bool ends_work_now() {
    if (is_random()) return dice_() % (2 + seed_ % 7) == 0;
    return seed_ == 0 || cluster_.instructions - last_end_ > 100 * kLongestTurn;
  }

  bool end_work() {
    std::vector<Completion>& pending = cluster_.completions;
    auto chosen = pending.begin() + (is_random() ? dice_() % pending.size() : 0);
    if (chosen->queue != nullptr) chosen = std::ranges::find(pending, chosen->queue, &Completion::queue);
    const Completion completion = std::move(*chosen);
    pending.erase(chosen);
    last_end_ = cluster_.instructions;
    try {
      completion.signal();
      return true;
    } catch (const FatalFault& fault) {
      return stop(fault.fault(), fault.what() + cluster_.gpu.describe(completion.start));
    }
  }

  bool attempt(Warp& warp) {
    try {
      take_turn(warp, is_random() ? 1 + dice_() % (kLongestTurn >> dice_() % 8) : kLongestTurn);
      return true;
    } catch (const FatalFault& fault) {
      return stop(fault.fault(), fault.what() + cluster_.gpu.describe(cluster_.access_by(warp, warp.focus)));
    }
  }

  /// Names one thread for each place where some are.
  bool stop_all(std::string text) {
    std::vector<std::uint32_t> places;
    for (Warp& warp : cluster_.warps) {
      if (warp.paths.running != 0) warp.paths.divert(warp.paths.running, warp.paths.next);
      for (const Paths::Path& path : warp.paths.waiting()) {
        Access place = cluster_.access_by(warp, path.lanes);
        // Lanes that sleep at a barrier have passed its instruction.
        if (warp.paths.waiting().size() > 1 || warp.pc + 1 != path.pc) place.pc = path.pc;
        if (std::ranges::find(places, place.pc) != places.end()) continue;
        places.push_back(place.pc);
        text += cluster_.gpu.describe(place);
      }
    }
    return stop(Fault::deadlock, text);
  }

  [[nodiscard]] bool stop(Fault fault, const std::string& text) const {
    if (!cluster_.replays) cluster_.gpu.report(fault, cluster_.program.listing.name, text);
    return false;
  }

  Cluster& cluster_;
  std::uint64_t seed_;
  std::minstd_rand dice_;
  std::size_t turn_ = -1;
  std::uint64_t last_end_ = 0;
};

}  // namespace

bool run_cluster(Cluster& cluster, std::uint64_t seed) { return Scheduler(cluster, seed).run(); }

}  // namespace plumb::sim
