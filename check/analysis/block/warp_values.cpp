#include "analysis/block/warp_values.hpp"

namespace plumb::check {
namespace {

constexpr uint32_t kAll = UINT32_MAX, kSampleGrid = 2;
constexpr uint64_t kElsewhere = 0xf00000;  // Past all shared memory.

}  // namespace

uint64_t sample_of(const Program& program, const Trial& trial, NodeId id) {
  const Kernel& kernel = program.kernel;
  const Node& node = kernel.graph[id];
  uint64_t sample = program.is_size[id] ? trial.size : trial.flag;
  if (node.op == Op::kLoad) {  // Neighbours rise, as the ends of ranges do.
    const uint64_t word = (kernel.graph.base_and_offset(node.a).second + node.value) / 4;
    return sample * (program.is_size[id] ? 1 + word % 4 : 1) & low_mask(node.width);
  }
  if (node.value == 4 && kernel.function.parameters[node.index].size == 8) sample = 0;
  if (const auto limit = kernel.launch.limits.find({node.index, node.value}); limit != kernel.launch.limits.end())
    sample = std::min(sample, limit->second);
  const KnownBits stated = stated_bits(kernel, node, program.values.facts);
  // A stated multiple is rounded up to, so that it leaves something to do.
  if (sample != 0 && (sample & ~stated.zero) == 0) sample = uint64_t{1} << std::min(stated.trailing_known(), 63);
  return (sample & ~stated.zero) | stated.one;
}

WarpValues::WarpValues(const Program& program, const Trial& trial, uint32_t warp)
    : program_(program),
      graph_(program.kernel.graph),
      trial_(trial),
      first_thread_(warp * kLanes),
      values_(program.slot_count) {
  values_[0].known = kAll;
}

uint32_t WarpValues::where(NodeId predicate, bool value, uint32_t lanes) const {
  const Value& of = (*this)[predicate];
  if (of.same) return (of.common != 0) == value ? lanes & of.known : 0;
  uint32_t found = 0;
  for (uint32_t lane = 0; lane < kLanes; ++lane) found |= static_cast<uint32_t>((of.lanes[lane] != 0) == value) << lane;
  return found & lanes & of.known;
}

void WarpValues::set(NodeId id, uint32_t active, uint32_t known, uint64_t common) {
  Value& value = values_[program_.slots[id]];
  const uint32_t others = value.known & ~active;
  if ((known & active) == 0) {
    value.known = others;
  } else if (others == 0 || (value.same && value.common == common)) {
    value = {others | (known & active), true, common, value.lanes};
  } else {
    Lanes lanes;
    lanes.fill(common);
    set(id, active, known, lanes);
  }
}

void WarpValues::set(NodeId id, uint32_t active, uint32_t known, const Lanes& lanes) {
  Value& value = values_[program_.slots[id]];
  const uint32_t others = value.known & ~active;
  known &= active;
  if (others == 0 && known != 0) {
    const uint64_t first = lanes[std::countr_zero(known)];
    uint32_t rest = known;
    while (rest && lanes[std::countr_zero(rest)] == first) rest &= rest - 1;
    if (rest == 0) return set(id, active, known, first);
  }
  value.known = others | known;
  if (known == 0) return;
  if (!value.lanes) value.lanes = storage_.emplace_back().data();
  for (uint32_t lane = 0; lane < kLanes; ++lane) value.lanes[lane] = others >> lane & 1 ? value[lane] : lanes[lane];
  value.same = false;
}

void WarpValues::forget(std::span<const NodeId> nodes, uint32_t active) {
  for (const NodeId id : nodes) values_[program_.slots[id]].known &= ~active;
}

void WarpValues::compute(uint32_t block, uint32_t active) {
  for (const NodeId id : program_.code[block].nodes) evaluate(id, active);
}

// A phi may be another's input, so all are read before any is written.
void WarpValues::cross(const Edge& edge, uint32_t active) {
  const std::vector<NodeId>& phis = program_.code[edge.to].phis;
  if (incoming_.size() < phis.size()) incoming_.resize(phis.size());
  for (size_t i = 0; i < phis.size(); ++i) {
    const NodeId input = graph_.inputs(phis[i])[program_.kernel.input_position(edge)];
    auto& [value, lanes] = incoming_[i];
    value = input ? (*this)[input] : Value{};
    if (!value.same) std::copy_n(value.lanes, kLanes, lanes.begin());
  }
  for (size_t i = 0; i < phis.size(); ++i) {
    const auto& [value, lanes] = incoming_[i];
    value.same ? set(phis[i], active, value.known, value.common) : set(phis[i], active, value.known, lanes);
  }
}

void WarpValues::evaluate(NodeId id, uint32_t active) {
  const Node& node = graph_[id];
  if (is_arithmetic(node.op)) return calculate(id, active);
  switch (node.op) {
    case Op::kConstant:
      return set(id, active, kAll, node.value);
    case Op::kSymbol:
      return set_symbol(id, active);
    case Op::kArgument:
    case Op::kLoad:
      return set(id, active, kAll, sample_of(program_, trial_, id));
    case Op::kOpaque:
      return set(id, active, kAll, program_.is_test[id] || node.index == kTrueIfConverged);
    default:
      return exchange(id, active);
  }
}

void WarpValues::calculate(NodeId id, uint32_t active) {
  const Node& node = graph_[id];
  const Value &a = (*this)[node.a], &b = (*this)[node.b], &c = (*this)[node.c];
  uint32_t known = a.known & b.known & c.known & active;
  // One operand may settle the result.
  if (known != active && node.op == Op::kSelect) {
    known = where(node.a, true, b.known & active) | where(node.a, false, c.known & active);
  } else if (known != active && node.width == 1 && (node.op == Op::kAnd || node.op == Op::kOr)) {
    known |= where(node.a, node.op == Op::kOr, active) | where(node.b, node.op == Op::kOr, active);
  }
  const int from = graph_[node.a].width;
  if (known == 0) return set(id, active, 0, 0);
  if (a.same && b.same && c.same) {
    const std::optional<uint64_t> result = fold(node.op, node.width, from, a.common, b.common, c.common);
    return set(id, active, result ? known : 0, result.value_or(0));
  }
  const auto numbers = [](const Value& value) {
    return value.same ? Numbers(&value.common, 1) : Numbers(value.lanes, kLanes);
  };
  Lanes results;
  known &= fold_each(node.op, node.width, from, numbers(a), numbers(b), numbers(c), results);
  set(id, active, known, results);
}

void WarpValues::set_symbol(NodeId id, uint32_t active) {
  const Kernel& kernel = program_.kernel;
  const uint32_t index = graph_[id].index;
  if (index <= kElected) {
    Lanes lanes;
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] = index <= kThreadZ ? trial_.index_of(first_thread_ + lane)[index]
                    : index == kLane  ? lane
                                      : lane == 0;
    return set(id, active, kAll, lanes);
  }
  uint64_t value = 0;
  if (index <= kBlockSizeZ) value = trial_.shape[index - kBlockSizeX];
  if (index >= kGridSizeX && index <= kGridSizeZ)
    value = kernel.launch.grid[0] ? kernel.launch.grid[index - kGridSizeX] : kSampleGrid;
  if (index == kWindow) value = kernel.module.sass ? kWindowWord : kSharedWindow;
  if (index > kWindow)
    value =
        program_.values.nominal(id) + (kernel.variable(id)->space == Space::kShared ? kFirstSharedByte : kElsewhere);
  set(id, active, index == kMultiprocessor ? 0 : kAll, value);
}

// A shuffle or a vote. Which lanes take part is not recorded, so only what holds for any choice of them is known.
void WarpValues::exchange(NodeId id, uint32_t active) {
  const Node& node = graph_[id];
  const Value &a = (*this)[node.a], &source = (*this)[node.b];
  if (a.same && (a.known & active) == active) return set(id, active, kAll, a.common);
  if (node.op != Op::kShuffle)
    return set(id, active, where(node.a, node.op == Op::kVoteAny, active), node.op == Op::kVoteAny);
  Lanes lanes{};
  uint32_t known = 0;
  for (uint32_t lane = 0; lane < kLanes && node.b; ++lane) {
    const uint32_t from = source[lane] % kLanes;
    lanes[lane] = a[from];
    known |= ((a.known & active) >> from & 1) << lane;
  }
  set(id, active, known & source.known, lanes);
}

}  // namespace plumb::check
