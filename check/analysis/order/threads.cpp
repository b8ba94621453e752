#include "analysis/order/threads.hpp"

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

KnownBits at(const std::vector<KnownBits>& table, size_t thread) { return table[table.size() > 1 ? thread : 0]; }

}  // namespace

Threads::Threads(const Values& values) : values_(values), graph_(values.kernel.graph) {
  const BlockShape& block_shape = values.kernel.block_shape;
  const size_t row = block_shape.size[0] ? block_shape.size[0] : block_shape.max_threads;
  std::array<uint64_t, 3> largest{};
  bool reads_row = false;
  for (NodeId id = 1; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (node.op != Op::kSymbol || !values.needed(id)) continue;
    if (node.index == kThreadY || node.index == kThreadZ) largest[node.index] = node.bits.maximum();
    reads_row = reads_row || node.index == kBlockSizeX;
  }
  const bool more_rows = largest[1] + largest[2] > 0;
  count_ = more_rows || reads_row ? kSetThreads : std::min((row + kWarpSize - 1) / kWarpSize * kWarpSize, kRowThreads);
  ThreadSet::Warps warps{};
  for (size_t first = 0; first < count_; first += kWarpSize) {
    const std::array<uint32_t, 3> index = first < 2 * kRowThreads
                                              ? std::array<uint32_t, 3>{static_cast<uint32_t>(first % kRowThreads)}
                                              : sample(first).index;
    const bool exists = first / kRowThreads == 1 ? more_rows : index[1] <= largest[1] && index[2] <= largest[2];
    if (exists && index[0] < row) warps[first / kWarpSize] = low_mask(static_cast<int>(row - index[0]));
  }
  all_ = ThreadSet(warps);
}

KnownBits Threads::builtin(const Node& node, size_t thread) const {
  if (thread >= 2 * kRowThreads && node.index <= kThreadZ) return KnownBits::constant(sample(thread).index[node.index]);
  if (thread >= 2 * kRowThreads && node.index == kBlockSizeX) {
    return KnownBits::constant(std::min(sample(thread).row, values_.kernel.block_shape.max_threads));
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
    result.resize(count_, result[0]);
    if (node.op == Op::kSymbol) {
      for (size_t t = 0; t < count_; ++t) result[t] = builtin(node, t);
    } else if (node.op == Op::kShuffle) {
      for (size_t t = 0; t < count_; ++t) {
        const size_t source = t - t % kWarpSize + at(b, t).one % kWarpSize;
        if (at(b, t).is_constant() && all_.has(source)) result[t] = at(a, source);
      }
    } else {
      transfer_each(node.op, node.width, graph_[node.a].width, a, b, c, result);
    }
  }
  return tables_[id] = std::move(result);
}

KnownBits Threads::value(NodeId id, size_t thread) { return at(table(id, 0), thread); }

template <class Predicate>
ThreadSet Threads::members_with(const std::vector<KnownBits>& table, Predicate predicate) const {
  if (table.size() == 1) return predicate(table[0]) ? all_ : ThreadSet{};
  ThreadSet::Warps warps{};
  for (size_t first = 0; first < count_; first += kWarpSize) {
    uint32_t lanes = 0;
    for (size_t lane = kWarpSize; lane-- > 0;) lanes = 2 * lanes + predicate(table[first + lane]);
    warps[first / kWarpSize] = lanes;
  }
  return all_ & ThreadSet(warps);
}

const ThreadSet& Threads::alike(NodeId id, size_t thread) {
  const KnownBits own = value(id, thread);
  const auto [entry, added] = alike_.try_emplace({id, own});
  if (added) entry->second = members_with(table(id, 0), [own](KnownBits bits) { return bits == own; });
  return entry->second;
}

const ThreadSet& Threads::where(NodeId id, uint64_t value) {
  const auto [entry, added] = sets_.try_emplace(uint64_t{id} << 32 | value);
  if (added) entry->second = members_with(table(id, 0), [value](KnownBits bits) { return bits.may_be(value); });
  return entry->second;
}

}  // namespace plumb::check
