// st.async, by which each thread sends its registers to a block of the cluster.
#include <cstring>

#include "isa/mbarrier.hpp"

namespace plumb::sim {

bool decode_async_store(Decoder& decoder) {
  if (!decoder.is("st") || !decoder.take("async")) return false;
  decoder.take("weak");
  decoder.take_space();
  decoder.expect({"mbarrier::complete_tx::bytes"});
  decoder.take_one_of({"v2", "v4"});
  if (decoder.take_type().bytes() != 4) decoder.refuse();
  decoder.run([to = decoder.address(0), words = decoder.words(1), where = decoder.address(2)](Warp& warp, Lanes lanes) {
    const auto bytes = static_cast<std::uint32_t>(4 * words.size());
    Cluster* cluster = &warp.cluster;
    for_each_value(warp.read_any(where.base), lanes, [&](std::uint64_t base, Lanes alike) {
      const auto named = static_cast<std::uint32_t>(base + where.offset);
      Mbarrier* barrier = &use_mbarrier(warp, alike, named);
      const std::uint32_t ticket = cluster->new_ticket();
      for (const int lane : Each(alike)) {
        const auto address = static_cast<std::uint32_t>(to.at(warp, lane));
        if (address >> kRankShift != named >> kRankShift)
          fail(Fault::illegal, "the mbarrier is not with the destination");
        require_aligned(address, bytes);
        Accessor writer(warp, lane_bit(lane), kWrite, ticket);
        std::byte* memory = writer.touch(Space::shared, address, bytes);
        for (std::size_t i = 0; i < words.size(); ++i) {
          const auto word = static_cast<std::uint32_t>(warp.get(words[i], lane));
          std::memcpy(memory + 4 * i, &word, 4);
        }
        writer.oblige(cluster->block_at(address));
      }
      const auto complete = [=] {
        cluster->tickets[ticket].at_barrier = end_of_phase(*barrier);
        signal(*barrier, 0, -std::int64_t{bytes} * std::popcount(alike));
      };
      cluster->completions.push_back({cluster->access_by(warp, alike), complete});
    });
  });
  return true;
}

}  // namespace plumb::sim
