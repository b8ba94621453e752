#include "analysis/values/tensor_maps.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr NodeId kAbsent = Graph::kAbsent;
constexpr int kMaxSumDepth = 6, kStrides = 4;
// A map's first word starts its address. Its strides are in units of 16 bytes, and share one word for their top bits.
constexpr int32_t kFirstStride = 12, kStrideTops = 28;

constexpr Access kMap{.use = Use::kTensorMap, .alignment = 64};
constexpr Access kAddress{.use = Use::kTensorAddress, .space = Space::kGlobal, .alignment = 16};
constexpr Access kPitch{.use = Use::kTensorPitch, .alignment = 16};

using Spot = std::pair<NodeId, int32_t>;

bool shifts_by(const Graph& graph, NodeId id, Op op, uint64_t amount) {
  return graph[id].op == op && graph[graph[id].b].bits == KnownBits::constant(amount);
}

// The sum without its term 4*lane, or kAbsent if it has none.
NodeId without_lane(Graph& graph, NodeId id, int depth = 0) {
  const Node node = graph[id];
  if (shifts_by(graph, id, Op::kShiftLeft, 2) && graph[node.a].op == Op::kSymbol && graph[node.a].index == kLane)
    return graph.constant(node.width, 0);
  if (depth == kMaxSumDepth || (node.op != Op::kAdd && node.op != Op::kResize && node.op != Op::kPack)) return kAbsent;
  if (const NodeId a = without_lane(graph, node.a, depth + 1)) return graph.make(node.op, node.width, a, node.b);
  const NodeId b = node.op == Op::kAdd ? without_lane(graph, node.b, depth + 1) : kAbsent;
  return b ? graph.make(Op::kAdd, node.width, node.a, b) : kAbsent;
}

// The bytes that a stored word gives in units of 16, or kAbsent.
NodeId stride_in(const Graph& graph, NodeId word) {
  if (graph[word].op == Op::kResize) word = graph[word].a;
  return shifts_by(graph, word, Op::kShiftRight, 4) ? graph[word].a : kAbsent;
}

class Recovery {
 public:
  explicit Recovery(Kernel& kernel) : kernel_(kernel), graph_(kernel.graph) {}

  void run() {
    for (const Event& event : kernel_.events) {
      if (is(event, Use::kStore, 4) && reads_back(event)) updated_.insert(graph_.base_and_offset(event.a));
    }
    for (uint32_t i = 0; i < kernel_.events.size(); ++i) find_maps(i);
    if (maps_.empty()) return;
    for (uint32_t i = 0; i < kernel_.events.size(); ++i) find_fields(i);
    insert_added();
  }

 private:
  static bool is(const Event& event, Use use, int bytes) {
    return event.access && event.access->use == use && event.access->alignment == bytes && event.data;
  }

  // Whether it stores a word that it has read from the same place, with some bits replaced.
  bool reads_back(const Event& store) const {
    const Node& word = graph_[store.data];
    for (const NodeId part : {store.data, word.a, word.b}) {
      const Node& kept = graph_[part];
      if (kept.op != Op::kAnd || graph_[kept.a].op != Op::kLoad || graph_[kept.a].a != store.a) continue;
      const uint64_t replaced = ~graph_[kept.b].bits.one & UINT32_MAX;
      if (replaced == 0xf || replaced == 0xf0 || replaced == 0xf00 || replaced == 0xf000) return true;
    }
    return false;
  }

  void add(uint32_t beside, const Access& access, NodeId value) {
    const Event& event = kernel_.events[beside];
    added_.emplace(beside, Event{event.instruction, &access, event.block, event.guard, value});
  }

  void add_map(uint32_t beside, NodeId address) {
    add(beside, kMap, address);
    maps_.insert(graph_.base_and_offset(address));
  }

  void find_maps(uint32_t index) {
    const Event& event = kernel_.events[index];
    if (event.access && event.access->use >= Use::kTensorLoad && event.access->use <= Use::kTensorMap)
      maps_.insert(graph_.base_and_offset(event.a));
    // tensormap.cp_fenceproxy has each lane move one word.
    if (is(event, Use::kAtomic, 4) && event.access->blind_exchange && graph_[event.data].op == Op::kLoad) {
      const NodeId to = without_lane(graph_, event.a), from = without_lane(graph_, graph_[event.data].a);
      if (!to || !from) return;
      add_map(index, to);
      add_map(index, from);
    }
    if (!is(event, Use::kStore, 4) || !stride_in(graph_, event.data)) return;
    const auto [base, offset] = graph_.base_and_offset(event.a);
    for (int32_t at = kFirstStride; at < kFirstStride + 4 * kStrides; at += 4) {
      if (updated_.contains({base, int64_t{offset} - at + kStrideTops}))
        return add_map(index, graph_.make(Op::kSub, 32, event.a, graph_.constant(32, at)));
    }
  }

  void find_fields(uint32_t index) {
    const Event& event = kernel_.events[index];
    const auto [base, offset] = graph_.base_and_offset(event.a);
    if (is(event, Use::kStore, 8) && maps_.contains({base, offset})) add(index, kAddress, event.data);
    const NodeId stride = is(event, Use::kStore, 4) ? stride_in(graph_, event.data) : kAbsent;
    for (int32_t at = kFirstStride; stride && at < kFirstStride + 4 * kStrides; at += 4) {
      if (maps_.contains({base, int64_t{offset} - at})) return add(index, kPitch, stride);
    }
  }

  void insert_added() {
    std::vector<Event> events;
    auto next = added_.begin();
    for (BlockValues& block : kernel_.values) {
      const uint32_t first = std::exchange(block.first_event, events.size());
      for (uint32_t i = first; i < block.end_event; ++i) {
        events.push_back(kernel_.events[i]);
        for (; next != added_.end() && next->first == i; ++next) events.push_back(next->second);
      }
      block.end_event = events.size();
    }
    kernel_.events = std::move(events);
  }

  Kernel& kernel_;
  Graph& graph_;
  std::set<Spot> maps_, updated_;
  std::multimap<uint32_t, Event> added_;  // by the event that each follows
};

}  // namespace

void recover_tensor_maps(Kernel& kernel) {
  if (arch_number(kernel.module.arch) >= 90) Recovery(kernel).run();
}

}  // namespace plumb::check
