// Allocating tensor memory, and moving it to and from registers.
#include "isa/tensor_memory.hpp"

#include <cstring>
#include <set>
#include <utility>

namespace plumb::sim {
namespace {

constexpr std::uint32_t kUnit = 32;  // Columns.

std::uint32_t units_of(std::uint64_t columns) {
  if (columns < kUnit || columns > TensorMemory::kColumns || !std::has_single_bit(columns)) {
    fail(Fault::illegal, columns, " columns are no power of two from 32 to 512");
  }
  return columns / kUnit;
}

void allocate(Warp& warp, Lanes lanes, std::uint64_t result, std::uint32_t units) {
  TensorMemory& memory = warp.block.tensor;
  if (memory.relinquished) fail(Fault::illegal, "the block has given up its right to allocate");
  const std::uint32_t wanted = (1U << units) - 1;
  std::uint32_t first = 0;
  while ((memory.allocated >> first & wanted) != 0) first += units;
  if (first * kUnit >= TensorMemory::kColumns) return warp.paths.divert(lanes, warp.pc, Sleep(memory.allocated));

  memory.allocated |= wanted << first;
  memory.allocations.push_back(warp.cluster.access_by(warp, lane_bit(first_lane(lanes)), kWrite));
  memory.words.resize(TensorMemory::kRows * TensorMemory::kColumns, warp.cluster.replays ? 0 : ~0U);
  memory.cells.resize(4 * TensorMemory::kColumns);
  const std::uint32_t address = first * kUnit;
  require_aligned(result, sizeof address);
  Accessor writer(warp, lane_bit(first_lane(lanes)), kWrite | kAnyProxy);
  std::memcpy(writer.touch(Space::shared, result, sizeof address), &address, sizeof address);
  warp.clock.synchronise(lanes);
}

void deallocate(Warp& warp, Lanes lanes, std::uint32_t group, TensorAddress start, std::uint32_t units) {
  warp.clock.synchronise(lanes);
  TensorMemory& memory = warp.block.tensor;
  // With liberties it must still follow every write, but not the loads.
  Accessor writer(warp, lanes, (warp.cluster.gpu.settings.allow_common_liberties ? 0 : kWrite) | kAnyProxy);
  for (const Block& block : blocks_of_group(warp, group)) {
    if (block.tensor.allocations.size() <= memory.deallocations)
      fail(Fault::illegal, "a block of the pair has not allocated");
    writer.require_after(block.tensor.allocations[memory.deallocations], Space::tensor, start.column);
  }
  for (std::uint32_t column = start.column; column < start.column + units * kUnit; ++column) {
    touch_column(writer, warp.block, column);
    for (std::uint32_t quarter = 0; quarter < 4; ++quarter) memory.cells[4 * column + quarter].written = 0;
  }
  memory.allocated &= ~(((1U << units) - 1) << start.column / kUnit);
  ++memory.deallocations;
}

enum Layout : std::int8_t { k32x32b, k16x64b, k16x128b, k16x256b, k16x32bx2 };

/// Where register i of lane t is.
TensorAddress place_of(int layout, std::uint32_t t, std::uint32_t i, std::uint32_t half_offset) {
  const auto at = [](std::uint32_t row, std::uint32_t column) { return TensorAddress(row << 16 | column); };
  switch (layout) {
    case k32x32b:
      return at(t, i);
    case k16x64b:
      return at(t / 4 + t % 2 * 8, 2 * i + t / 2 % 2);
    case k16x128b:
      return at(t / 4 + i % 2 * 8, i / 2 * 4 + t % 4);
    case k16x256b:
      return at(t / 4 + i / 2 % 2 * 8, i / 4 * 8 + t % 4 * 2 + i % 2);
    default:
      return at(t % 16, i + t / 16 * half_offset);
  }
}

struct Transfer {
  void operator()(Warp& warp, Lanes lanes) const {
    if (lanes != kAllLanes) fail(Fault::illegal, "it needs all 32 threads");
    const TensorAddress start(address.at(warp, 0));
    const std::uint32_t quarter = warp.index % 4, first_row = start.row % kLanes;
    // The hardware gives a warp its own quarter, whichever the address names.
    const bool is_own = start.row / kLanes == quarter || warp.cluster.gpu.settings.allow_common_liberties;
    if (!is_own || first_row % (layout == k32x32b ? 32 : 16) != 0) {
      fail(Fault::out_of_range, "warp ", warp.index, " cannot start at lane ", start.row, " of tensor memory");
    }
    std::uint32_t& ticket = is_load ? warp.tensor_loads : warp.tensor_stores;
    if (ticket == 0) ticket = warp.cluster.new_ticket();

    Accessor accessor(warp, lanes, (is_load ? kRead : kWrite) | kAnyProxy, ticket);
    for (const std::uint32_t column : columns) {
      accessor.touch_tensor(warp.block, quarter, start.column + column,
                            layout == k32x32b ? 0xFFFF : 0xFF << first_row / 2);
    }
    std::uint32_t* corner = &warp.block.tensor.words[start.column * TensorMemory::kRows + quarter * kLanes + first_row];
    for (std::size_t i = 0; i < registers.size(); ++i) {
      Row<std::uint32_t>& row = warp.row<std::uint32_t>(registers[i]);
      for (int lane = 0; lane < kLanes; ++lane) {
        std::uint32_t& word = corner[offsets[i][lane]];
        is_load ? row[lane] = word : word = row[lane];
      }
    }
  }

  bool is_load;
  int layout;
  Address address;
  std::vector<Value> registers;
  std::vector<Row<std::uint32_t>> offsets;
  std::set<std::uint32_t> columns;
};

bool decode_transfer(Decoder& decoder, bool is_load) {
  const int layout = decoder.take_one_of({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"});
  if (layout < 0 || decoder.take_prefixed("x").empty()) return false;
  decoder.expect({"b32"});
  Transfer transfer{is_load, layout, decoder.address(int{is_load}),
                    decoder.words(is_load ? 0 : decoder.arguments() - 1)};
  const std::uint32_t half_offset = layout == k16x32bx2 ? decoder.immediate(int{is_load} + 1) : 0;
  for (std::uint32_t i = 0; i < transfer.registers.size(); ++i) {
    Row<std::uint32_t>& offsets = transfer.offsets.emplace_back();
    for (int lane = 0; lane < kLanes; ++lane) {
      const TensorAddress place = place_of(layout, lane, i, half_offset);
      offsets[lane] = place.column * TensorMemory::kRows + place.row;
      transfer.columns.insert(place.column);
    }
  }
  decoder.run(transfer);
  return true;
}

}  // namespace

std::uint32_t* touch_column(Accessor& accessor, Block& block, std::uint32_t column, CellBytes rows) {
  for (std::uint32_t quarter = 0; quarter < 4; ++quarter) accessor.touch_tensor(block, quarter, column, rows);
  return &block.tensor.words[column * TensorMemory::kRows];
}

std::uint32_t take_group(Decoder& decoder) {
  const int index = decoder.take_one_of({"cta_group::1", "cta_group::2"});
  if (index < 0) decoder.refuse();
  return index + 1;
}

std::span<Block> blocks_of_group(Warp& warp, std::uint32_t group) {
  if (warp.cluster.blocks.size() % group != 0) fail(Fault::illegal, "a pair needs a cluster of even size");
  return std::span(warp.cluster.blocks).subspan(warp.block.rank - warp.block.rank % group, group);
}

std::uint32_t start_tensor_work(Warp& warp, std::span<Block> blocks) {
  const std::uint32_t ticket = warp.cluster.new_ticket({.in_wait = {warp.engine, 1, ++warp.tensor_operations}});
  for (Block& block : blocks) Accessor(warp, warp.focus, kWrite, ticket).oblige(block);
  return ticket;
}

Accessor tensor_accessor(Warp& warp, int lane, std::uint8_t use, std::uint32_t ticket) {
  Accessor accessor(warp, lane_bit(lane), use, ticket);
  accessor.pipeline = warp.engine;
  return accessor;
}

bool decode_tensor_memory(Decoder& decoder) {
  decoder.expect({"sync", "aligned"});
  decoder.converge();
  if (const int direction = decoder.take_one_of({"st", "ld"}); direction >= 0)
    return decode_transfer(decoder, direction == 1);
  if (const int waited = decoder.take_one_of({"wait::st", "wait::ld"}); waited >= 0) {
    decoder.run_unless_deleted([waited](Warp& warp, Lanes lanes) {
      const std::uint32_t ticket = std::exchange(waited == 1 ? warp.tensor_loads : warp.tensor_stores, 0);
      if (ticket != 0) warp.cluster.tickets[ticket].in_wait = warp.clock.now(lanes);
      warp.clock.synchronise(lanes);
    });
    return true;
  }

  const std::uint32_t group = take_group(decoder);
  if (decoder.take("relinquish_alloc_permit")) {
    decoder.run([](Warp& warp, Lanes /*lanes*/) { warp.block.tensor.relinquished = true; });
    return true;
  }
  decoder.expect({"b32"});
  decoder.take_space();
  const bool frees = decoder.take_one_of({"alloc", "dealloc"}) == 1;
  decoder.run([=, where = decoder.address(0), count = decoder.word(1)](Warp& warp, Lanes lanes) {
    const int lane = first_lane(lanes);
    const std::uint32_t units = units_of(warp.get(count, lane));
    frees ? deallocate(warp, lanes, group, TensorAddress(where.at(warp, lane)), units)
          : allocate(warp, lanes, where.at(warp, lane), units);
  });
  return true;
}

}  // namespace plumb::sim
