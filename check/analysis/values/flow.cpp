#include "analysis/values/flow.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/limits.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxCallDepth = 256;

class Explorer {
 public:
  Explorer(const Module& module, Flow& flow) : module_(module), flow_(flow) {}

  void explore(const Function& root) {
    flow_.contexts.push_back({.function = &root});
    flow_.register_count = root.register_widths.size();
    flow_.blocks.push_back({.out_count = 1});  // An empty entry, so that no loop starts there.
    connect(0, 0, 0, Edge::kAlways);
    for (uint32_t block = 1; block < flow_.blocks.size(); ++block) {
      const uint32_t first = flow_.edges.size();
      leave(block);
      flow_.blocks[block].first_out = first;
      flow_.blocks[block].out_count = flow_.edges.size() - first;
    }
  }

 private:
  void connect(uint32_t from, uint32_t context, size_t position, Edge::When when) {
    const auto [entry, added] = known_.try_emplace(uint64_t{context} << 32 | position, flow_.blocks.size());
    flow_.edges.push_back({from, entry->second, when});
    if (added) {
      const auto& code = flow_.contexts[context].function->code;
      size_t end = position + 1;
      while (!ends_block(code[end - 1].op) && !code[end].leader) ++end;
      flow_.blocks.push_back({.context = context, .code = {&code[position], end - position}});
      flow_.instruction_count += end - position;
    }
    if (std::max<size_t>({flow_.instruction_count, flow_.register_count / 4, flow_.edges.size()}) > kMaxKernelSteps) {
      throw Incomplete("with its calls expanded it passes the limit of " + std::to_string(kMaxKernelSteps) + " steps");
    }
  }

  // kNone for a callee that has no body here, or that is already running.
  uint32_t enter(uint32_t caller, const Instruction& instruction) {
    const Call& call = flow_.contexts[caller].function->calls[instruction.extra];
    if (call.function == kNone) return kNone;
    const Function& callee = module_.functions[call.function];
    int depth = 0;
    for (uint32_t c = caller; c != kNone; c = flow_.contexts[c].caller) {
      const Context& running = flow_.contexts[c];
      if ((running.function == &callee && running.entry == call.entry) || ++depth > kMaxCallDepth) return kNone;
    }
    flow_.contexts.push_back({&callee, caller, &instruction, call.entry, module_.sass ? 0 : flow_.register_count});
    const uint32_t needed = flow_.contexts.back().first_register + callee.register_widths.size();
    flow_.register_count = std::max(flow_.register_count, needed);
    return flow_.contexts.size() - 1;
  }

  void leave(uint32_t block) {
    const uint32_t here = flow_.blocks[block].context;
    const Context context = flow_.contexts[here];
    const Instruction& last = flow_.blocks[block].code.back();
    const size_t next = &last - context.function->code.data() + 1;
    if (!ends_block(last.op)) return connect(block, here, next, Edge::kAlways);

    const Edge::When taken = last.guard ? Edge::kIfTaken : Edge::kAlways;
    if (last.op == Op::kJump) connect(block, here, last.extra, taken);
    if (last.op == Op::kSwitch) {
      for (const uint32_t target : context.function->jump_tables[last.extra]) connect(block, here, target, taken);
    }
    if (last.op == Op::kReturn && context.call) {
      connect(block, context.caller, context.call - flow_.contexts[context.caller].function->code.data() + 1, taken);
    }
    if (last.op == Op::kCall) {
      const uint32_t callee = enter(here, last);
      flow_.blocks[block].blind_call = callee == kNone;
      if (callee == kNone) return connect(block, here, next, Edge::kAlways);
      connect(block, callee, flow_.contexts[callee].entry, taken);
    }
    if (last.guard) connect(block, here, next, Edge::kIfNotTaken);
  }

  const Module& module_;
  Flow& flow_;
  std::unordered_map<uint64_t, uint32_t> known_;
};

// Block i becomes block number[i].
void renumber(Flow& flow, const std::vector<uint32_t>& number) {
  std::vector<Block> blocks(flow.blocks.size());
  for (size_t i = 0; i < blocks.size(); ++i) {
    Block& block = blocks[number[i]] = flow.blocks[i];
    block.dominator = number[block.dominator];
    block.in_count = 0;
  }
  flow.blocks = std::move(blocks);
  for (Edge& edge : flow.edges) {
    edge = {number[edge.from], number[edge.to], edge.when};
    ++flow.blocks[edge.to].in_count;
  }
  uint32_t total = 0;
  for (Block& block : flow.blocks) {
    block.first_in = total;
    total += std::exchange(block.in_count, 0);
  }
  flow.incoming.resize(total);
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    for (const Edge& edge : flow.out(block)) {
      Block& target = flow.blocks[edge.to];
      flow.incoming[target.first_in + target.in_count++] = &edge - flow.edges.data();
    }
  }
}

std::vector<uint32_t> reverse_postorder(const Flow& flow) {
  std::vector<uint32_t> number(flow.blocks.size(), kNone);
  std::vector<std::pair<uint32_t, uint32_t>> stack{{0, 0}};
  for (uint32_t left = flow.blocks.size(); !stack.empty();) {
    auto& [block, next] = stack.back();
    if (next == flow.blocks[block].out_count) {
      number[block] = --left;
      stack.pop_back();
    } else if (const uint32_t to = flow.out(block)[next++].to; number[to] == kNone) {
      number[to] = 0;
      stack.emplace_back(to, 0);
    }
  }
  return number;
}

// A pass of Cooper, Harvey and Kennedy's iteration. Taking the latest source first keeps many exits to one label
// linear.
bool refine_dominators(Flow& flow, bool first_pass) {
  bool changed = false;
  for (uint32_t block = 1; block < flow.blocks.size(); ++block) {
    uint32_t common = kNone;
    const auto sources = flow.in(block);
    for (size_t i = sources.size(); i-- > 0;) {
      uint32_t other = flow.edges[sources[i]].from;
      if (first_pass && other >= block) continue;
      if (common == kNone) common = other;
      while (common != other) {
        uint32_t& later = common > other ? common : other;
        later = flow.blocks[later].dominator;
      }
    }
    changed = std::exchange(flow.blocks[block].dominator, common) != common || changed;
  }
  return changed;
}

std::vector<uint32_t> dominator_preorder(Flow& flow) {
  const size_t count = flow.blocks.size();
  std::vector<uint32_t> size(count, 1), number(count, 0), next_child(count, 1);
  for (size_t block = count; block-- > 1;) size[flow.blocks[block].dominator] += size[block];
  for (size_t block = 0; block < count; ++block) {
    if (block > 0) {
      number[block] = next_child[flow.blocks[block].dominator];
      next_child[flow.blocks[block].dominator] += size[block];
      next_child[block] = number[block] + 1;
    }
    flow.blocks[block].last_dominated = number[block] + size[block] - 1;
  }
  return number;
}

// The edges that close loops change no dominator if each loop has one way in, and deep nests make them slow to follow.
void find_dominators(Flow& flow) {
  refine_dominators(flow, true);
  const std::vector<uint32_t> number = dominator_preorder(flow);
  const bool reducible = std::ranges::all_of(flow.edges, [&](const Edge& edge) {
    return !edge.retreats() ||
           (number[edge.to] <= number[edge.from] && number[edge.from] <= flow.blocks[edge.to].last_dominated);
  });
  while (!reducible && refine_dominators(flow, false)) {
  }
}

}  // namespace

Flow::Flow(const Module& module, const Function& root) {
  Explorer(module, *this).explore(root);
  renumber(*this, reverse_postorder(*this));
  find_dominators(*this);
  renumber(*this, dominator_preorder(*this));
  for (const Edge& edge : edges) {
    if (edge.retreats()) blocks[edge.to].loop_header = true;
  }
}

}  // namespace plumb::check
