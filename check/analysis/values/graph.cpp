#include "analysis/values/graph.hpp"

#include <utility>

namespace plumb::check {
namespace {

constexpr int kMaxSimplifyDepth = 12;
constexpr size_t kMaxSources = 128;

uint64_t hash(const Node& node) {
  uint64_t h = (uint64_t{node.a} << 32 | node.b) * 0x9e3779b97f4a7c15;
  h = (h ^ h >> 29 ^ node.value) * 0xbf58476d1ce4e5b9;
  h = (h ^ h >> 31 ^ (uint64_t{node.c ^ node.index} << 16 | static_cast<uint64_t>(node.op) << 8 | node.width)) *
      0x94d049bb133111eb;
  return h >> 32;
}

bool same(const Node& x, const Node& y) {
  return x.op == y.op && x.width == y.width && x.a == y.a && x.b == y.b && x.c == y.c && x.index == y.index &&
         x.value == y.value;
}

bool commutes(Op op) {
  return op == Op::kAdd || op == Op::kMul || op == Op::kAnd || op == Op::kOr || op == Op::kXor || op == Op::kEqual;
}

// A stack variable wins over other memory, so that no store to the stack goes unseen.
uint32_t merge_targets(uint32_t a, uint32_t b) {
  if (a == kNoPointer || (a == kOtherMemory && b != kNoPointer)) return b;
  return b == kNoPointer || b == kOtherMemory || a == b ? a : kAnyStack;
}

uint32_t target_of(Op op, const Node& a, const Node& b, const Node& c) {
  switch (op) {
    case Op::kAdd:
    case Op::kOr:
    case Op::kXor:
    case Op::kPack:
      // A value from the stack is only an index if a known variable is added to it.
      if (std::min(a.points_to, b.points_to) < kOtherMemory) return std::min(a.points_to, b.points_to);
      return merge_targets(a.points_to, b.points_to);
    case Op::kSelect:
      return merge_targets(b.points_to, c.points_to);
    case Op::kAnd:
      return b.bits.maximum() < 65536 ? kNoPointer : merge_targets(a.points_to, b.points_to);
    case Op::kSub:
    case Op::kResize:
    case Op::kSignExtend:
      return a.points_to;
    default:
      return kNoPointer;
  }
}

uint32_t lane_bits_of(const Node& node, const Node& a, const Node& b, const Node& c) {
  if (node.op == Op::kShuffle) return node.b == Graph::kAbsent || b.lane_bits ? UINT32_MAX : 0;
  if ((a.lane_bits | b.lane_bits | c.lane_bits) == 0 || node.op == Op::kVoteAll || node.op == Op::kVoteAny) return 0;
  const bool by_constant = b.op == Op::kConstant;
  if (node.op == Op::kResize) return a.lane_bits;
  if (node.op == Op::kAnd && by_constant && node.width <= 32) return a.lane_bits & b.value;
  const bool right = node.op == Op::kShiftRight || node.op == Op::kShiftRightSigned;
  return right && by_constant && b.value < 31 && a.lane_bits < 1U << 31 ? a.lane_bits >> b.value : UINT32_MAX;
}

}  // namespace

Graph::Graph(size_t expected_nodes) : table_(256, kAbsent) {
  nodes_.reserve(expected_nodes);
  first_user_.reserve(expected_nodes);
  add_unique({.width = 1, .bits = KnownBits::constant(0)});
}

NodeId Graph::negation_of(NodeId id) const {
  const Node& node = nodes_[id];
  return node.op == Op::kXor && node.width == 1 && is_constant(node.b) ? node.a : kAbsent;
}

std::pair<NodeId, int32_t> Graph::base_and_offset(NodeId id) const {
  uint32_t offset = 0;
  for (int step = 0; step < 8; ++step) {
    const Node& node = nodes_[id];
    // A window among generic addresses changes only the high word.
    const bool swapped = node.op == Op::kAdd && nodes_[node.a].bits.trailing_known() >= 32;
    const NodeId rest = swapped ? node.b : node.a;
    const KnownBits addend = nodes_[swapped ? node.a : node.b].bits;
    const bool adds_constant = node.op == Op::kAdd && addend.trailing_known() >= 32;
    const bool keeps_low_word = node.op == Op::kResize || node.op == Op::kPack || node.op == Op::kSignExtend;
    if ((!adds_constant && !keeps_low_word) || node.width < 32 || nodes_[node.a].width < 32) break;
    if (adds_constant) offset += addend.one;
    id = rest;
  }
  return {id, static_cast<int32_t>(offset)};
}

std::vector<bool> Graph::slice(std::vector<NodeId> roots) const {
  std::vector<bool> marked(size());
  while (!roots.empty()) {
    const NodeId id = roots.back();
    roots.pop_back();
    if (id == kAbsent || marked[id]) continue;
    marked[id] = true;
    for_operands(id, [&](NodeId operand) { roots.push_back(operand); });
  }
  return marked;
}

std::vector<NodeId> Graph::nearest_sources(std::vector<NodeId> seen) const {
  for (size_t i = 0; i < seen.size() && seen.size() < kMaxSources; ++i) {
    for_operands(seen[i], [&](NodeId operand) {
      if (seen.size() < kMaxSources && std::ranges::find(seen, operand) == seen.end()) seen.push_back(operand);
    });
  }
  return seen;
}

NodeId Graph::add_unique(const Node& node) {
  nodes_.push_back(node);
  first_user_.push_back(kAbsent);
  return nodes_.size() - 1;
}

NodeId Graph::intern(const Node& node) {
  if (const NodeId newest = std::max({node.a, node.b, node.c})) {
    const NodeId user = first_user_[newest];
    if (user != kAbsent && same(nodes_[user], node)) return user;
    if (user == kAbsent) {
      first_user_[newest] = size();
      return add_unique(node);
    }
  }
  const auto slot_for = [&](const Node& wanted) -> NodeId& {
    size_t slot = hash(wanted) & (table_.size() - 1);
    while (table_[slot] != kAbsent && !same(nodes_[table_[slot]], wanted)) slot = (slot + 1) & (table_.size() - 1);
    return table_[slot];
  };
  if (3 * interned_ > table_.size()) {
    for (const NodeId id : std::exchange(table_, std::vector<NodeId>(4 * table_.size(), kAbsent))) {
      if (id != kAbsent) slot_for(nodes_[id]) = id;
    }
  }
  NodeId& slot = slot_for(node);
  if (slot == kAbsent) {
    slot = add_unique(node);
    ++interned_;
  }
  return slot;
}

NodeId Graph::constant(int width, uint64_t value) {
  value &= low_mask(width);
  return intern(
      {.op = Op::kConstant, .width = static_cast<uint8_t>(width), .value = value, .bits = KnownBits::constant(value)});
}

NodeId Graph::resize(NodeId id, int width) {
  return id == kAbsent || nodes_[id].width == width ? id : build(Op::kResize, width, id, kAbsent, kAbsent);
}

NodeId Graph::make(Op op, int width, NodeId a, NodeId b, NodeId c) {
  if (op == Op::kResize) return resize(a, width);
  if (op == Op::kSelect) return build(op, width, resize(a, 1), resize(b, width), resize(c, width));
  if (op == Op::kSignExtend) return nodes_[a].width < width ? build(op, width, a, b, c) : resize(a, width);
  const int operand_width = op == Op::kPack ? width / 2 : width;
  a = resize(a, operand_width);
  b = resize(b, is_shift(op) || op == Op::kShuffle ? 32 : operand_width);
  if (commutes(op) && (is_constant(a) || (a > b && !is_constant(b)))) std::swap(a, b);
  return build(op, is_comparison(op) ? 1 : width, a, b, c);
}

NodeId Graph::build(Op op, int width, NodeId a, NodeId b, NodeId c) {
  const KnownBits bits = is_arithmetic(op)
                             ? transfer(op, width, nodes_[a].width, nodes_[a].bits, nodes_[b].bits, nodes_[c].bits)
                             : nodes_[a].bits;
  if (bits.is_constant()) return constant(width, bits.one);
  if (depth_ < kMaxSimplifyDepth) {
    ++depth_;
    const NodeId simpler = simplify(op, width, a, b, c);
    --depth_;
    if (simpler != kAbsent) return simpler;
  }
  const Node &x = nodes_[a], &y = nodes_[b], &z = nodes_[c];
  Node node{.op = op,
            .width = static_cast<uint8_t>(width),
            .per_thread = x.per_thread || y.per_thread || z.per_thread,
            .per_launch = x.per_launch || y.per_launch || z.per_launch || (op == Op::kShuffle && b == kAbsent),
            .a = a,
            .b = b,
            .c = c,
            .block = std::max({x.block, y.block, z.block}),
            .points_to = target_of(op, x, y, z),
            .bits = bits};
  node.lane_bits = lane_bits_of(node, x, y, z);
  // Which lanes a shuffle with no lane operand reads is not recorded, so two of them may differ.
  return op == Op::kShuffle && b == kAbsent ? add_unique(node) : intern(node);
}

NodeId Graph::add_phi(uint32_t block, int width, std::span<const NodeId> inputs, bool closes_loop) {
  Node phi{.op = Op::kPhi,
           .width = static_cast<uint8_t>(width),
           .per_launch = true,
           .block = block,
           .index = static_cast<uint32_t>(phi_inputs_.size()),
           .lane_bits = UINT32_MAX,
           .value = inputs.size(),
           .bits = closes_loop ? KnownBits::unknown(width) : KnownBits{UINT64_MAX, UINT64_MAX}};
  for (const NodeId input : inputs) {
    const NodeId resized = phi_inputs_.emplace_back(resize(input, width));
    if (resized == kAbsent) continue;
    phi.bits = phi.bits.join(nodes_[resized].bits);
    phi.points_to = merge_targets(phi.points_to, nodes_[resized].points_to);
  }
  return add_unique(phi);
}

void Graph::set_input(NodeId phi, size_t position, NodeId input) {
  const NodeId resized = resize(input, nodes_[phi].width);
  phi_inputs_[nodes_[phi].index + position] = resized;
}

}  // namespace plumb::check
