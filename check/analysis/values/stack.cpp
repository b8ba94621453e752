#include "analysis/values/stack.hpp"

#include <utility>

#include "ir/limits.hpp"

namespace plumb::check {

namespace {

// Undoes the merging of narrow stores into a word, for the bits of `mask`.
NodeId source_of_field(const Graph& graph, NodeId word, uint64_t mask) {
  for (int step = 0; step < 16; ++step) {
    const Node& node = graph[word];
    const uint64_t a = graph[node.a].bits.maximum(), b = graph[node.b].bits.maximum();
    if (node.op == Op::kAnd && (mask & ~graph[node.b].bits.one) == 0) {
      word = node.a;
    } else if (node.op == Op::kAdd && (a & b) == 0 && ((a & mask) == 0 || (b & mask) == 0)) {
      word = a & mask ? node.a : node.b;
    } else {
      break;
    }
  }
  return word;
}

}  // namespace

void Stack::begin_round(NodeId unknown) {
  unknown_ = unknown;
  learned_ = false;
  if (work_ > 4 * size_t{kMaxKernelSteps}) disable();
}

void Stack::add_definitions(Definitions& definitions) const {
  for (const auto& [place, word] : words_) {
    if (!word.read || disabled_) continue;
    for (const uint32_t block : word.writers) definitions.emplace_back(word.variable, block);
  }
}

std::optional<std::pair<uint32_t, int64_t>> Stack::locate(NodeId address, uint32_t offset) const {
  const auto [base, displacement] = graph_.base_and_offset(address);
  if (disabled_ || graph_[base].op != Op::kSymbol || graph_[base].points_to >= kOtherMemory) return std::nullopt;
  return std::pair{graph_[base].points_to, int64_t{displacement} + offset};
}

Stack::Word& Stack::word(uint32_t variable, int64_t offset) {
  const auto number = static_cast<uint32_t>(first_variable_ + words_.size());
  return words_.try_emplace({variable, offset & ~int64_t{3}}, Word{number}).first->second;
}

void Stack::write(Word& word, NodeId value, NodeId guard) {
  if (writes_.insert(uint64_t{word.variable} << 32 | block_).second) {
    word.writers.push_back(block_);
    learned_ = learned_ || word.read;
  }
  const NodeId old = values_.get(word.variable);
  if (guard != Graph::kAbsent && old != Graph::kAbsent) {
    value = old == unknown_ || value == unknown_ ? unknown_ : graph_.make(Op::kSelect, 32, guard, value, old);
  }
  values_.set(word.variable, value);
}

NodeId Stack::load(NodeId address, uint32_t offset, int width) {
  const auto place = locate(address, offset);
  if (!place || place->second % std::min(width / 8, 4) != 0) return Graph::kAbsent;
  NodeId parts[2]{};
  for (int i = 0; 32 * i < width; ++i) {
    Word& source = word(place->first, place->second + 4 * i);
    if (!std::exchange(source.read, true)) learned_ = true;
    parts[i] = values_.get(source.variable);
  }
  for (int i = 0; 32 * i < width; ++i) {
    if (parts[i] == Graph::kAbsent || parts[i] == unknown_) return Graph::kAbsent;
  }
  if (width == 64) return graph_.make(Op::kPack, 64, parts[0], parts[1]);
  const int64_t shift = 8 * (place->second & 3);
  const NodeId field = source_of_field(graph_, parts[0], low_mask(width) << shift);
  return graph_.resize(graph_.make(Op::kShiftRight, 32, field, graph_.constant(32, shift)), width);
}

void Stack::store(NodeId address, uint32_t offset, NodeId value, NodeId guard, const Access& access) {
  const int width = graph_[value].width;
  const auto place = locate(address, offset);
  if (!place) {
    uint32_t variable = graph_[address].points_to;
    if (variable == kOtherMemory || variable == kNoPointer) {
      if (access.space != Space::kLocal) return;
      variable = kAnyStack;
    }
    // Where the address is the variable plus a bounded index, only that range can change.
    const auto [sum, displacement] = graph_.base_and_offset(address);
    int64_t from = INT32_MIN, to = INT32_MAX;
    for (const auto& [base, index] :
         {std::pair{graph_[sum].a, graph_[sum].b}, std::pair{graph_[sum].b, graph_[sum].a}}) {
      const auto start = graph_[sum].op == Op::kAdd ? locate(base, offset) : std::nullopt;
      if (!start || graph_[index].bits.maximum() > INT32_MAX) continue;
      from = start->second + displacement;
      to = from + static_cast<int64_t>(graph_[index].bits.maximum()) + width / 8;
    }
    const uint32_t stored = graph_[value].points_to;
    return forget(variable, from, to, stored == kNoPointer || stored == kAnyStack);
  }
  const auto [variable, at] = *place;
  if (at % std::min(width / 8, 4) != 0) return forget(variable, at, at + width / 8);
  for (int i = 0; 32 * i < width; ++i) {
    Word& target = word(variable, at + 4 * i);
    target.spill = target.spill || access.spill;
    NodeId bits = graph_.resize(graph_.make(Op::kShiftRight, width, value, graph_.constant(32, 32 * i)), 32);
    if (width < 32) {
      const NodeId old = values_.get(target.variable), shift = graph_.constant(32, 8 * (at & 3));
      bits = graph_.make(Op::kShiftLeft, 32, bits, shift);
      if (old != Graph::kAbsent) {
        const NodeId others = graph_.make(Op::kAnd, 32, old, graph_.constant(32, ~(low_mask(width) << 8 * (at & 3))));
        bits = old == unknown_ ? unknown_ : graph_.make(Op::kOr, 32, others, bits);
      }
    }
    write(target, bits, guard);
  }
}

void Stack::forget(uint32_t variable, int64_t from, int64_t to, bool keep_pointers) {
  if (disabled_) return;
  if (work_ > 4 * size_t{kMaxKernelSteps}) {
    learned_ = true;  // The next round gives up on the stack.
    return;
  }
  auto entry = variable == kAnyStack ? words_.begin() : words_.lower_bound({variable, from - 3});
  const auto end = variable == kAnyStack ? words_.end() : words_.lower_bound({variable, to});
  bool high_word = false;
  for (; entry != end; ++entry, ++work_) {
    Word& word = entry->second;
    const NodeId value = values_.get(word.variable);
    const bool pointer = graph_[value].points_to != kNoPointer && graph_[value].points_to != kAnyStack;
    const bool kept = word.spill || (keep_pointers && (pointer || high_word));
    high_word = pointer && entry->first.second % 8 == 0;
    if (!kept && word.read && value != unknown_) write(word, unknown_, Graph::kAbsent);
  }
}

}  // namespace plumb::check
