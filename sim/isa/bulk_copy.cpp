// cp.async.bulk: the tensor memory accelerator's copies, of boxes and of plain ranges.
#include <algorithm>
#include <cstring>

#include "isa/copy_groups.hpp"
#include "isa/formats.hpp"
#include "isa/mbarrier.hpp"
#include "isa/tensor_map.hpp"

namespace plumb::sim {
namespace {

/// 16 bytes of shared memory, and as many of them as lie within the tensor.
struct Piece {
  std::uint32_t shared_offset;
  std::uint32_t valid_bytes;
  std::uint64_t global;
};

struct Pieces {
  std::vector<Piece> list;
  std::int64_t bytes = 0;  // As an mbarrier counts them.
  bool rounds_to_tf32 = false;
};

void round_to_tf32(std::byte* cell) {
  std::uint32_t words[kCellBytes / 4];
  std::memcpy(words, cell, kCellBytes);
  for (std::uint32_t& word : words) word = encode(Format::tf32, decode(Format::f32, word));
  std::memcpy(cell, words, kCellBytes);
}

Pieces pieces_of_box(const TensorMap& map, std::span<const std::int64_t> corner, std::uint32_t start) {
  if (corner.size() != map.rank) fail(Fault::illegal, "the tensor map has ", map.rank, " dimensions");
  if (corner[0] * map.element_bits % 128 != 0) fail(Fault::misaligned, "the box does not start on 16 bytes");
  require_aligned(start, 128);
  const std::int64_t step = map.is_padded != 0 ? 8 : 16;
  const std::int64_t first_byte = corner[0] * map.element_bits / 8, line_bytes = map.box[0] * map.element_bits / 8;
  const auto extent_bytes = static_cast<std::int64_t>(map.extents[0] * map.element_bits / 8);
  if (map.swizzle_bytes > 16 && line_bytes * 16 / step != map.swizzle_bytes) {
    fail(Fault::not_simulated, "a box that is narrower than its swizzle");
  }
  std::uint32_t lines = 1;
  for (std::uint32_t dimension = 1; dimension < map.rank; ++dimension) lines *= map.box[dimension];
  if (lines * line_bytes > kSharedOffsetMask) fail(Fault::out_of_range, "the box is larger than shared memory");

  Pieces pieces{.bytes = lines * line_bytes, .rounds_to_tf32 = map.rounds_to_tf32 != 0};
  pieces.list.reserve(pieces.bytes / step);
  for (std::uint32_t line = 0; line < lines; ++line) {
    std::uint64_t address = map.address;
    bool is_inside = true;
    for (std::uint32_t dimension = 1, rest = line; dimension < map.rank; rest /= map.box[dimension++]) {
      const std::uint64_t at = corner[dimension] + rest % map.box[dimension];
      is_inside &= at < map.extents[dimension];
      address += at * map.strides[dimension - 1];
    }
    for (std::int64_t byte = first_byte; byte < first_byte + line_bytes; byte += step, start += kCellBytes) {
      const std::int64_t valid = is_inside && byte >= 0 ? std::clamp<std::int64_t>(extent_bytes - byte, 0, step) : 0;
      pieces.list.push_back({swizzled(start, map.swizzle_bytes), static_cast<std::uint32_t>(valid), address + byte});
    }
  }
  return pieces;
}

/// The operands that loads and stores have in common.
struct Copy {
  /// A map is read for as long as `ticket` lasts.
  Pieces pieces(Warp& warp, int lane, std::uint32_t ticket) const {
    const std::uint32_t start = shared.at(warp, lane) & kSharedOffsetMask;
    const std::uint64_t address = global.at(warp, lane);
    if (!corner.empty()) {
      std::array<std::int64_t, TensorMap::kMostDimensions> at{};
      for (std::size_t i = 0; i < corner.size(); ++i) at[i] = static_cast<std::int32_t>(warp.get(corner[i], lane));
      Accessor reader(warp, lane_bit(lane), kRead | kAnyProxy, ticket);
      return pieces_of_box(read_tensor_map(warp, reader, address), std::span(at).first(corner.size()), start);
    }
    Pieces range{.bytes = static_cast<std::int64_t>(warp.get(size, lane))};
    if (range.bytes > kSharedOffsetMask) fail(Fault::out_of_range, "a copy of ", range.bytes, " bytes");
    for (const std::uint64_t number : {address, std::uint64_t{start}, warp.get(size, lane)})
      require_aligned(number, kCellBytes);
    for (std::uint32_t at = 0; at < range.bytes; at += kCellBytes)
      range.list.push_back({start + at, kCellBytes, address + at});
    return range;
  }

  Address shared, global;
  std::vector<Value> corner;  // Empty for a plain range.
  Value size;
};

struct Load {
  void operator()(Warp& warp, Lanes lanes) const {
    for (const int lane : Each(lanes)) {
      warp.focus = lane_bit(lane);
      const std::uint32_t named_rank = static_cast<std::uint32_t>(copy.shared.at(warp, lane)) >> kRankShift;
      warp.cluster.block_at(named_rank << kRankShift);
      const Lanes ranks = multicasts ? warp.get(mask, lane) & 0xFFFF : lane_bit(named_rank);
      if (ranks == 0) fail(Fault::illegal, "a multicast to no block");
      // Global memory is read once, and that is known to be over where the nearest block's share has arrived.
      const int nearest = (ranks & lane_bit(warp.block.rank)) != 0 ? warp.block.rank : first_lane(ranks);
      const std::uint32_t ticket = warp.cluster.new_ticket();
      const Pieces pieces = copy.pieces(warp, lane, ticket);
      Accessor reader(warp, lane_bit(lane), kRead | kAsyncProxy, ticket);
      for (const Piece& piece : pieces.list) {
        if (piece.valid_bytes > 0) reader.touch(Space::global, piece.global, piece.valid_bytes);
      }
      for (const int rank : Each(ranks))
        deliver(warp, lane, pieces, rank, rank == nearest ? ticket : warp.cluster.new_ticket());
    }
  }

  void deliver(Warp& warp, int lane, const Pieces& pieces, std::uint32_t rank, std::uint32_t ticket) const {
    Cluster* cluster = &warp.cluster;
    const auto named = static_cast<std::uint32_t>(barrier.at(warp, lane));
    std::uint32_t home = named >> kRankShift;
    if (multicasts) home = in_pairs ? (rank & ~1U) | (home & 1) : rank;
    if (in_pairs ? home / 2 != rank / 2 : home != rank)
      fail(Fault::illegal, "the mbarrier is not with the destination");
    Mbarrier* signalled = &use_mbarrier(warp, lane_bit(lane), home << kRankShift | (named & kSharedOffsetMask));

    Accessor writer(warp, lane_bit(lane), kWrite | kAsyncProxy, ticket);
    for (const Piece& piece : pieces.list) {
      std::byte* memory = writer.touch(Space::shared, rank << kRankShift | piece.shared_offset, kCellBytes);
      std::memset(memory, 0, kCellBytes);
      if (piece.valid_bytes > 0) std::memcpy(memory, reinterpret_cast<const void*>(piece.global), piece.valid_bytes);
      if (pieces.rounds_to_tf32) round_to_tf32(memory);
    }
    writer.oblige(cluster->blocks[rank]);
    const auto complete = [=, bytes = pieces.bytes] {
      cluster->tickets[ticket].at_barrier = end_of_phase(*signalled);
      signal(*signalled, 0, -bytes);
    };
    cluster->completions.push_back({writer.access(), complete});
  }

  Copy copy;
  Address barrier;
  bool multicasts, in_pairs;
  Value mask;
};

/// The hardware writes all 16 bytes of a piece, even past the tensor's inner extent.
void store(const Copy& copy, Warp& warp, int lane) {
  const auto start = [&](CopyGroups& groups) {
    return groups.unfinished.emplace_back(CopyGroups::Copy{warp.cluster.new_ticket(), groups.committed}).ticket;
  };
  const std::uint32_t reading = start(warp.bulk_reads[lane]);
  Accessor reader(warp, lane_bit(lane), kRead | kAsyncProxy, reading);
  Accessor writer(warp, lane_bit(lane), kWrite | kAsyncProxy, start(warp.bulk_writes[lane]));
  const Pieces pieces = copy.pieces(warp, lane, reading);
  for (const Piece& piece : pieces.list) {
    if (piece.valid_bytes == 0) continue;
    const std::byte* memory =
        reader.touch(Space::shared, warp.block.rank << kRankShift | piece.shared_offset, kCellBytes);
    std::memcpy(writer.touch(Space::global, piece.global, kCellBytes), memory, kCellBytes);
  }
  if (!warp.cluster.gpu.settings.allow_common_liberties) reader.oblige(warp.block);
}

bool decode_groups(Decoder& decoder) {
  if (decoder.take("commit_group")) {
    decoder.run([](Warp& warp, Lanes lanes) {
      for (const int lane : Each(lanes)) warp.bulk_writes[lane].committed = ++warp.bulk_reads[lane].committed;
    });
    return true;
  }
  if (!decoder.take("wait_group")) return false;
  decoder.run_unless_deleted(
      [only_reads = decoder.take("read"), in_flight = decoder.immediate(0)](Warp& warp, Lanes lanes) {
        for (const int lane : Each(lanes)) {
          wait_for_groups(warp, lane, warp.bulk_reads[lane], in_flight);
          if (!only_reads) wait_for_groups(warp, lane, warp.bulk_writes[lane], in_flight);
        }
      });
  return true;
}

}  // namespace

bool decode_bulk_copy(Decoder& decoder) {
  if (!decoder.is("cp") || !decoder.take("bulk")) return false;
  decoder.expect({"async"});
  if (decode_groups(decoder)) return true;
  decoder.expect({"global"});
  decoder.take("L2::cache_hint");
  const bool is_tensor = decoder.take("tensor");
  const std::size_t rank = is_tensor ? 1 + decoder.take_one_of({"1d", "2d", "3d", "4d", "5d"}) : 0;
  decoder.take("tile");
  if (decoder.take("prefetch")) {
    decoder.expect({"L2"});
    decoder.do_nothing();
    return true;
  }

  decoder.take_space();
  const bool is_store = decoder.take("bulk_group");
  Copy copy{.shared = decoder.address(int{is_store}), .global = decoder.address(int{!is_store})};
  for (std::size_t i = 1; i <= rank; ++i) copy.corner.push_back(decoder.word(int{!is_store}, i));
  if (!is_tensor) copy.size = decoder.word(2);
  if (is_store) {
    decoder.run([copy](Warp& warp, Lanes lanes) {
      for (const int lane : Each(lanes)) store(copy, warp, lane);
    });
    return true;
  }
  decoder.expect({"mbarrier::complete_tx::bytes"});
  const std::size_t barrier = is_tensor ? 2 : 3;
  const bool multicasts = decoder.take("multicast::cluster");
  decoder.run(Load{.copy = copy,
                   .barrier = decoder.address(barrier),
                   .multicasts = multicasts,
                   .in_pairs = decoder.take_prefixed("cta_group::") == "2",
                   .mask = multicasts ? decoder.word(barrier + 1) : Value{}});
  return true;
}

}  // namespace plumb::sim
