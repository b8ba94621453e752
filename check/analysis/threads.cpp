#include "analysis/threads.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxDepth = 32;
constexpr size_t kMaxTables = 1024;

}  // namespace

Threads::Threads(const Values& values) : values_(values), graph_(values.kernel.graph) {
  const Function& function = values.kernel.function;
  const size_t row = function.block_size[0] ? function.block_size[0] : function.max_threads;
  bool more_rows = false;
  for (NodeId id = 1; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    more_rows = more_rows ||
                (node.op == Op::kSymbol && (node.index == kThreadY || node.index == kThreadZ) && values.needed(id));
  }
  count_ = more_rows ? 2 * kRowThreads : std::min((row + kWarpSize - 1) / kWarpSize * kWarpSize, kRowThreads);
  for (size_t thread = 0; thread < count_; ++thread) all_[thread] = thread % kRowThreads < row;
}

KnownBits Threads::builtin(const Node& node, size_t thread) const {
  if (node.index == kThreadX) return KnownBits::constant(thread % kRowThreads);
  if (node.index == kLane) return KnownBits::constant(thread % kWarpSize);
  if (node.index == kElected) return KnownBits::constant(thread % kWarpSize == 0);
  return thread < kRowThreads ? KnownBits::constant(0) : node.bits;
}

const std::vector<KnownBits>& Threads::table(NodeId id, int depth) {
  if (const auto known = tables_.find(id); known != tables_.end()) return known->second;
  const Node& node = graph_[id];
  std::vector<KnownBits> result{values_.bits(id)};
  const bool computable = is_arithmetic(node.op) || node.op == Op::kSymbol || node.op == Op::kShuffle;
  if (computable && decides(id) && depth < kMaxDepth && tables_.size() < kMaxTables) {
    const auto &a = table(node.a, depth + 1), &b = table(node.b, depth + 1), &c = table(node.c, depth + 1);
    const auto at = [](const std::vector<KnownBits>& values, size_t thread) {
      return values[values.size() > 1 ? thread : 0];
    };
    result.resize(count_, result[0]);
    for (size_t t = 0; t < count_; ++t) {
      if (node.op == Op::kSymbol) {
        result[t] = builtin(node, t);
      } else if (node.op != Op::kShuffle) {
        result[t] = transfer(node.op, node.width, graph_[node.a].width, at(a, t), at(b, t), at(c, t));
      } else if (at(b, t).is_constant()) {
        result[t] = at(a, t - t % kWarpSize + at(b, t).one % kWarpSize);
      }
    }
  }
  return tables_[id] = std::move(result);
}

const ThreadSet& Threads::where(NodeId id, uint64_t value) {
  const auto [entry, added] = sets_.try_emplace(uint64_t{id} << 32 | value);
  if (added) {
    const auto& values = table(id, 0);
    for (size_t t = 0; t < count_; ++t) entry->second[t] = all_[t] && values[values.size() > 1 ? t : 0].may_be(value);
  }
  return entry->second;
}

}  // namespace plumb::check
