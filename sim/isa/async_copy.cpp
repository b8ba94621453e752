// cp.async, by which each thread copies up to 16 bytes.
#include <cstring>
#include <ranges>

#include "isa/copy_groups.hpp"
#include "isa/mbarrier.hpp"

namespace plumb::sim {
namespace {

/// A thread's copies share a ticket until something could tell them apart.
std::uint32_t open_ticket(Cluster& cluster, CopyGroups& groups) {
  if (groups.unfinished.empty() || groups.unfinished.back().group != groups.committed ||
      groups.tracked == groups.unfinished.back().ticket) {
    groups.unfinished.push_back({cluster.new_ticket(), groups.committed});
  }
  return groups.unfinished.back().ticket;
}

bool decode_copy(Decoder& decoder) {
  if (decoder.take_one_of({"ca", "cg"}) < 0 || decoder.take_space() != Space::shared) return false;
  decoder.expect({"global"});
  const std::size_t arguments = decoder.arguments() - int{decoder.take("L2::cache_hint")};
  decoder.take_prefixed("L2::");
  const auto bytes = static_cast<std::uint32_t>(decoder.immediate(2));
  const Value valid_bytes = decoder.word(arguments > 3 ? 3 : 2);
  decoder.run([=, to = decoder.address(0), from = decoder.address(1)](Warp& warp, Lanes lanes) {
    const std::uint8_t proxy = warp.cluster.gpu.settings.allow_common_liberties ? kAnyProxy : 0;
    for (const int lane : Each(lanes)) {
      const std::uint32_t ticket = open_ticket(warp.cluster, warp.copies[lane]);
      Accessor reader(warp, lane_bit(lane), kRead, ticket), writer(warp, lane_bit(lane), kWrite | proxy, ticket);
      const std::uint64_t source = from.at(warp, lane), target = to.at(warp, lane), valid = warp.get(valid_bytes, lane);
      if (valid > bytes) fail(Fault::illegal, "it reads ", valid, " bytes into ", bytes);
      require_aligned(target, bytes);
      std::byte* memory = writer.touch(Space::shared, target, bytes);
      std::memset(memory, 0, bytes);
      if (valid == 0) continue;
      require_aligned(source, bytes);
      std::memcpy(memory, reader.touch(Space::global, source, valid), valid);
    }
  });
  return true;
}

/// Each thread arrives once its copies so far have ended. Without .noinc the barrier expects that arrival besides.
bool decode_arrival(Decoder& decoder) {
  decoder.expect({"arrive", "b64"});
  const bool is_extra = !decoder.take("noinc");
  const auto arrive = [=, space = decoder.take_space(), where = decoder.address(0)](Warp& warp, Lanes lanes) {
    for_each_value(warp.read_any(where.base), lanes, [&](std::uint64_t base, Lanes alike) {
      Mbarrier* barrier = &use_mbarrier(warp, alike, shared_address(space, base + where.offset));
      if (is_extra) barrier->pending += std::popcount(alike);
      std::vector<std::uint32_t> tickets;
      for (const int lane : Each(alike)) {
        CopyGroups& groups = warp.copies[lane];
        for (const CopyGroups::Copy& copy : groups.unfinished | std::views::reverse) {
          if (copy.ticket <= groups.tracked) break;
          tickets.push_back(copy.ticket);
        }
        if (!groups.unfinished.empty()) groups.tracked = groups.unfinished.back().ticket;
      }
      Cluster* cluster = &warp.cluster;
      const auto complete = [=] {
        for (const std::uint32_t ticket : tickets) cluster->tickets[ticket].at_barrier = end_of_phase(*barrier);
        signal(*barrier, std::popcount(alike), 0);
      };
      cluster->completions.push_back({cluster->access_by(warp, alike), complete, &warp.copies});
    });
  };
  decoder.run_unless_deleted(arrive);
  return true;
}

}  // namespace

bool decode_async_copy(Decoder& decoder) {
  if (!decoder.is("cp") || !decoder.take("async")) return false;
  if (decoder.take("mbarrier")) return decode_arrival(decoder);
  if (decoder.take("commit_group")) {
    decoder.run([](Warp& warp, Lanes lanes) {
      for (const int lane : Each(lanes)) ++warp.copies[lane].committed;
    });
    return true;
  }
  const bool commits = decoder.take("wait_all");
  if (!commits && !decoder.take("wait_group")) return decode_copy(decoder);
  decoder.run_unless_deleted([commits, in_flight = commits ? 0 : decoder.immediate(0)](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      warp.copies[lane].committed += int{commits};
      wait_for_groups(warp, lane, warp.copies[lane], in_flight);
    }
  });
  return true;
}

}  // namespace plumb::sim
