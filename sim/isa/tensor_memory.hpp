// What the instructions of tcgen05 share.
#pragma once

#include "isa/decoder.hpp"

namespace plumb::sim {

struct TensorAddress {
  explicit TensorAddress(std::uint64_t address) : row(address >> 16 & 0xFFFF), column(address & 0xFFFF) {}

  std::uint32_t row, column;
};

/// Returns a column's 128 words, of which `rows` in each quarter are used.
std::uint32_t* touch_column(Accessor& accessor, Block& block, std::uint32_t column, CellBytes rows = 0xFFFF);

/// Takes .cta_group, and returns its number of blocks.
std::uint32_t take_group(Decoder& decoder);

/// The blocks whose memories an instruction of this group uses.
std::span<Block> blocks_of_group(Warp& warp, std::uint32_t group);

/// Starts a piece of the tensor core's work, and returns its ticket. A warp's pieces run in order.
std::uint32_t start_tensor_work(Warp& warp, std::span<Block> blocks);

/// The tensor core's accesses for that work.
Accessor tensor_accessor(Warp& warp, int lane, std::uint8_t use, std::uint32_t ticket);

bool decode_tensor_memory(Decoder& decoder);

}  // namespace plumb::sim
