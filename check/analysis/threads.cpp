#include "analysis/threads.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxDepth = 32;
constexpr size_t kMaxTables = 1024;

struct Sample {
  std::array<uint32_t, 3> index;
  uint32_t row;  // blockDim.x
};

// One row of 256 threads; then rows of one warp, at z = 1 and at y = 1 to 7.
Sample sample(size_t thread) {
  const auto number = static_cast<uint32_t>(thread - 2 * kRowThreads);
  if (number < 256) return {{number, 0, 0}, 256};
  const uint32_t y = (number - 256) / 32;
  return {{number % 32, y, y == 0}, 32};
}

}  // namespace

Threads::Threads(const Values& values) : values_(values), graph_(values.kernel.graph) {
  const Function& function = values.kernel.function;
  const size_t row = function.block_size[0] ? function.block_size[0] : function.max_threads;
  std::array<uint64_t, 3> largest{row - 1, 0, 0};
  bool reads_row = false;
  for (NodeId id = 1; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (node.op != Op::kSymbol || !values.needed(id)) continue;
    if (node.index == kThreadY || node.index == kThreadZ) largest[node.index] = node.bits.maximum();
    reads_row = reads_row || node.index == kBlockSizeX;
  }
  const bool more_rows = largest[1] + largest[2] > 0;
  count_ = more_rows || reads_row ? all_.size() : std::min((row + kWarpSize - 1) / kWarpSize * kWarpSize, kRowThreads);
  for (size_t thread = 0; thread < count_; ++thread) {
    if (thread < 2 * kRowThreads) {
      all_[thread] = thread % kRowThreads < row && (thread < kRowThreads || more_rows);
    } else {
      all_[thread] = std::ranges::equal(sample(thread).index, largest, std::less_equal{});
    }
    if (all_[thread]) members_.push_back(thread);
  }
}

KnownBits Threads::builtin(const Node& node, size_t thread) const {
  if (thread >= 2 * kRowThreads && node.index <= kThreadZ) return KnownBits::constant(sample(thread).index[node.index]);
  if (thread >= 2 * kRowThreads && node.index == kBlockSizeX) {
    return KnownBits::constant(std::min(sample(thread).row, values_.kernel.function.max_threads));
  }
  if (node.index >= kBlockSizeX) return node.bits;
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
  if (computable && !node.per_launch && !result[0].is_constant() && depth < kMaxDepth && tables_.size() < kMaxTables) {
    const auto &a = table(node.a, depth + 1), &b = table(node.b, depth + 1), &c = table(node.c, depth + 1);
    const auto at = [](const std::vector<KnownBits>& values, size_t thread) {
      return values[values.size() > 1 ? thread : 0];
    };
    result.resize(count_, result[0]);
    for (const uint16_t t : members_) {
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

KnownBits Threads::value(NodeId id, size_t thread) {
  const auto& values = table(id, 0);
  return values[values.size() > 1 ? thread : 0];
}

const ThreadSet& Threads::alike(NodeId id, size_t thread) {
  const auto& values = table(id, 0);
  if (values.size() == 1) return all_;
  const auto [entry, added] = alike_.try_emplace({id, values[thread]});
  for (size_t i = 0; added && i < members_.size(); ++i)
    entry->second[members_[i]] = values[members_[i]] == values[thread];
  return entry->second;
}

const ThreadSet& Threads::where(NodeId id, uint64_t value) {
  const auto [entry, added] = sets_.try_emplace(uint64_t{id} << 32 | value);
  if (added) {
    const auto& values = table(id, 0);
    if (values.size() == 1) return entry->second = values[0].may_be(value) ? all_ : ThreadSet{};
    for (const uint16_t t : members_) {
      if (values[t].may_be(value)) entry->second[t] = true;
    }
  }
  return entry->second;
}

}  // namespace plumb::check
