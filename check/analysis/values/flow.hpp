// A kernel's control flow, with a copy of the callee for each call.
#pragma once

#include <span>

#include "ir/ir.hpp"

namespace plumb::check {

struct Context {
  const Function* function = nullptr;
  uint32_t caller = kNone;
  const Instruction* call = nullptr;  // in the caller
  uint32_t entry = 0;
  uint32_t first_register = 0;  // PTX functions have registers of their own
};

struct Edge {
  enum When : uint8_t { kAlways, kIfTaken, kIfNotTaken };  // by the guard of the block's last instruction
  uint32_t from = 0;
  uint32_t to = 0;
  When when = kAlways;

  bool retreats() const { return to <= from; }
};

struct Block {
  uint32_t context = 0;
  std::span<const Instruction> code;
  uint32_t first_out = 0, out_count = 0;
  uint32_t first_in = 0, in_count = 0;
  uint32_t dominator = 0;
  uint32_t last_dominated = 0;
  bool loop_header = false;  // an edge retreats to it
  bool blind_call = false;   // it ends with a call that is not followed
};

// Blocks are numbered in dominator-tree preorder, and only the edges that close loops go back.
struct Flow {
  // Throws Incomplete past kMaxKernelSteps.
  Flow(const Module& module, const Function& root);

  std::span<const Edge> out(uint32_t block) const {
    return {edges.data() + blocks[block].first_out, blocks[block].out_count};
  }
  std::span<const uint32_t> in(uint32_t block) const {
    return {incoming.data() + blocks[block].first_in, blocks[block].in_count};
  }
  const Call& call_ending(const Block& block) const {
    return contexts[block.context].function->calls[block.code.back().extra];
  }
  bool dominates(uint32_t a, uint32_t b) const { return a <= b && b <= blocks[a].last_dominated; }

  std::vector<Context> contexts;
  std::vector<Block> blocks;
  std::vector<Edge> edges;
  std::vector<uint32_t> incoming;  // edge numbers, by target and then by source
  uint32_t register_count = 0;
  uint32_t instruction_count = 0;
};

}  // namespace plumb::check
