// Builds a kernel's value graph by walking its dominator tree.
#include "analysis/values/kernel.hpp"

#include <set>

#include "analysis/values/arguments.hpp"
#include "analysis/values/encodings.hpp"
#include "analysis/values/stack.hpp"
#include "analysis/values/tensor_maps.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxRounds = 10, kBranchesRemembered = 4, kTermDepth = 4;
constexpr uint32_t kStackRegister = 1;
constexpr NodeId kAbsent = Graph::kAbsent;

KnownBits builtin_bits(const BlockShape& block, uint32_t builtin) {
  if (builtin <= kThreadZ) {
    const uint32_t required = block.size[builtin];
    return KnownBits::at_most((required ? required : block.max_threads) - 1);
  }
  if (builtin >= kBlockSizeX && builtin <= kBlockSizeZ) {
    const uint32_t required = block.size[builtin - kBlockSizeX];
    return required ? KnownBits::constant(required) : KnownBits::at_most(block.max_threads);
  }
  return KnownBits::at_most(builtin == kLane || builtin == kClusterRank ? 31 : builtin == kElected ? 1 : INT32_MAX);
}

BlockShape shape_of(const Function& function, const Launch& launch) {
  const auto [x, y, z] = launch.block;
  return x ? BlockShape{x * y * z, true, launch.block} : function.block;
}

class Builder {
 public:
  explicit Builder(Kernel& kernel)
      : k_(kernel),
        flow_(kernel.flow),
        graph_(kernel.graph),
        registers_(flow_),
        stack_(graph_, current_, flow_.register_count) {}

  void build() {
    for (int round = 1;; ++round) {
      if (round == kMaxRounds) stack_.disable();
      graph_ = Graph(flow_.instruction_count);
      current_ = {};
      k_.values.assign(flow_.blocks.size(), {});
      k_.values[0].live = true;
      k_.events.clear();
      k_.loads.clear();
      k_.on_stack.clear();
      constant_loads_.clear();
      block_ = 0;
      unknown_word_ = opaque(32);
      stack_.begin_round(unknown_word_);
      Definitions definitions = registers_.definitions;
      stack_.add_definitions(definitions);
      phi_variables_ = place_phis(flow_, std::move(definitions), registers_.scopes);
      phi_values_.assign(flow_.blocks.size(), {});
      for (; block_ < flow_.blocks.size(); ++block_) visit();
      if (stack_.settled() && (round >= kMaxRounds / 2 || !find_kept_variables())) return;
    }
  }

 private:
  NodeId opaque(int width, Op op = Op::kOpaque) { return graph_.add_unique(unknown(width, op)); }

  Node unknown(int width, Op op) const {
    return {.op = op,
            .width = static_cast<uint8_t>(width),
            .per_launch = true,
            .block = block_,
            .lane_bits = UINT32_MAX,
            .bits = KnownBits::unknown(width)};
  }

  void visit() {
    if (block_ % 256 == 0) k_.deadline.check();
    if (graph_.size() > 2 * kMaxKernelSteps) throw Incomplete("it computes too many values to follow");
    const Block& block = flow_.blocks[block_];
    BlockValues& values = k_.values[block_];
    // A loop with a second way in may be entered by an edge that has not been seen yet.
    for (const uint32_t edge : flow_.in(block_)) {
      const uint32_t from = flow_.edges[edge].from;
      if (from > block.last_dominated && k_.values[block.dominator].live) values.live = true;
    }
    values.first_node = values.end_phi = graph_.size();
    values.first_event = k_.events.size();
    if (values.live) {
      context_ = &flow_.contexts[block.context];
      current_.enter(flow_, block_);
      stack_.enter(block_);
      merge();
      values.end_phi = graph_.size();
      guard_ = kAbsent;
      if (block_ == 0 && k_.module.sass && !k_.function.kernel) {
        for (uint32_t reg = 0; reg < k_.function.register_widths.size(); ++reg) {
          if (reg != kStackRegister && k_.function.register_widths[reg] != 0) write(reg, opaque(32));
        }
      }
      for (const Instruction& instruction : block.code) execute(instruction);
      if (block.blind_call) skip_call(flow_.call_ending(block));
      if (!block.code.empty() && ends_block(block.code.back().op)) values.condition = guard_;
      if (!block.code.empty() && block.code.back().op == Op::kSwitch)
        values.selector = read_if_present(block.code.back().a, 32);
      for (const Edge& edge : flow_.out(block_)) leave(edge, values.condition);
    }
    values.end_node = graph_.size();
    values.end_event = k_.events.size();
  }

  // A call in a loop leaves it as it was, and a phi would hide every stack address from then on.
  bool is_stack_pointer(uint32_t variable) const { return k_.module.sass && variable == kStackRegister; }

  // So does a register that the callee saves and restores, which shows only once the stack is followed. Returns whether
  // a new one holds a stack address, and so is worth another round.
  bool find_kept_variables() {
    bool on_stack = false;
    for (uint32_t block = 0; block < flow_.blocks.size(); ++block) {
      if (!flow_.blocks[block].loop_header || !k_.values[block].live) continue;
      for (size_t i = 0; i < phi_variables_[block].size(); ++i) {
        const NodeId phi = phi_values_[block][i];
        const uint32_t variable = phi_variables_[block][i];
        if (graph_[phi].op != Op::kPhi || graph_[phi].block != block || variable >= flow_.register_count) continue;
        const auto keeps = [&](uint32_t number) {
          const Edge& edge = flow_.edges[number];
          const NodeId input = graph_.inputs(phi)[k_.input_position(edge)];
          return !edge.retreats() || input == phi || input == kAbsent;
        };
        if (std::ranges::all_of(flow_.in(block), keeps) && kept_.emplace(block, variable).second)
          on_stack = on_stack || graph_[phi].points_to < kOtherMemory;
      }
    }
    return on_stack;
  }

  bool is_kept(uint32_t block, uint32_t variable) const {
    return is_stack_pointer(variable) || kept_.contains({block, variable});
  }

  // Until a block is visited, phi_values_ holds each phi's inputs; from then on, the phis.
  void merge() {
    const auto& variables = phi_variables_[block_];
    const Block& block = flow_.blocks[block_];
    std::vector<NodeId>& slots = phi_values_[block_];
    slots.resize(variables.size() * block.in_count);
    for (size_t i = 0; i < variables.size(); ++i) {
      const std::span inputs(&slots[i * block.in_count], block.in_count);
      NodeId value = kAbsent;
      const bool comes_round = block.loop_header && !is_kept(block_, variables[i]);
      bool differ = comes_round, overwritten = false;
      for (const NodeId input : inputs) {
        differ = differ || (input != kAbsent && value != kAbsent && input != value);
        overwritten = overwritten || input == unknown_word_;
        if (input != kAbsent) value = input;
      }
      const int width = variables[i] < flow_.register_count ? registers_.widths[variables[i]] : 32;
      if (overwritten) value = unknown_word_;
      if (differ && !overwritten) value = graph_.add_phi(block_, width, inputs, comes_round);
      current_.set(variables[i], value);
      slots[i] = value;
    }
    slots.resize(variables.size());
  }

  // The last branches on the way may settle which side of a guarded write counts.
  NodeId value_on(const Edge& last, uint32_t variable) const {
    NodeId value = current_.get(variable);
    const Edge* edge = &last;
    for (int step = 0; step < kBranchesRemembered && graph_[value].op == Op::kSelect; ++step) {
      const NodeId condition = k_.values[edge->from].condition, positive = graph_.negation_of(condition);
      if (edge->when != Edge::kAlways && graph_[value].a == (positive ? positive : condition))
        value = (edge->when == Edge::kIfTaken) == !positive ? graph_[value].b : graph_[value].c;
      if (flow_.in(edge->from).size() != 1) break;
      edge = &flow_.edges[flow_.in(edge->from)[0]];
    }
    return value;
  }

  void leave(const Edge& edge, NodeId condition) {
    if (edge.when != Edge::kAlways && !graph_[condition].bits.may_be(edge.when == Edge::kIfTaken)) return;
    const auto& variables = phi_variables_[edge.to];
    std::vector<NodeId>& slots = phi_values_[edge.to];
    const size_t position = k_.input_position(edge), inputs = flow_.blocks[edge.to].in_count;
    if (edge.retreats()) {
      for (size_t i = 0; i < variables.size() && k_.values[edge.to].live; ++i) {
        if (slots[i] != unknown_word_ && !is_kept(edge.to, variables[i]))
          graph_.set_input(slots[i], position, value_on(edge, variables[i]));
      }
      return;
    }
    k_.values[edge.to].live = true;
    slots.resize(variables.size() * inputs);
    for (size_t i = 0; i < variables.size(); ++i) slots[i * inputs + position] = value_on(edge, variables[i]);
  }

  // A formal parameter stands for what the caller passed.
  uint32_t resolve(uint32_t symbol) const {
    for (const Context* context = context_; k_.module.symbols[symbol].formal && context->call;) {
      const Instruction& call = *context->call;
      context = &flow_.contexts[context->caller];
      const auto& actuals = context->function->calls[call.extra].actuals;
      const uint32_t position = k_.module.symbols[symbol].position;
      if (position >= actuals.size() || actuals[position] == kNone) break;
      symbol = actuals[position];
    }
    return symbol;
  }

  NodeId symbol_node(uint32_t index) {
    const Symbol& symbol = k_.module.symbols[index];
    Node node{.op = Op::kSymbol,
              .width = 32,
              .per_thread = index <= kElected,
              .per_launch = index > kBlockSizeZ,
              .index = index};
    if (index < kWindow) {
      node.bits = builtin_bits(k_.block_shape, index);
      node.lane_bits = index == kThreadX ? 31 : node.per_thread ? UINT32_MAX : 0;
      if (node.bits.is_constant()) return graph_.constant(32, node.bits.one);
    } else {
      node.width = k_.module.sass ? 32 : 64;
      node.bits = KnownBits::congruent(node.width, std::countr_zero(symbol.alignment), symbol.residue);
      node.points_to = symbol.space == Space::kLocal ? index : kOtherMemory;
    }
    return graph_.intern(node);
  }

  // What a guarded write left behind is of no concern to an instruction under the same guard.
  NodeId under_guard(NodeId value) const {
    if (guard_ == kAbsent || graph_[value].op != Op::kSelect) return value;
    const Node& select = graph_[value];
    return select.a == guard_ ? select.b : select.a == graph_.negation_of(guard_) ? select.c : value;
  }

  NodeId read(Operand operand, int width) {
    switch (operand.kind) {
      case Operand::kImmediate:
        return graph_.constant(width, operand.index);
      case Operand::kPooled:
        return graph_.constant(width, context_->function->constants[operand.index]);
      case Operand::kSymbol:
        return symbol_node(resolve(operand.index));
      case Operand::kRegister:
        if (const NodeId value = current_.get(context_->first_register + operand.index)) return under_guard(value);
        if (k_.module.sass && operand.index == kStackRegister) return symbol_node(kStack);
        [[fallthrough]];
      default:
        return opaque(width);
    }
  }

  NodeId read_if_present(Operand operand, int width) { return operand ? read(operand, width) : kAbsent; }

  void write(uint32_t reg, NodeId value) {
    if (reg == kNone) return;
    const uint32_t variable = context_->first_register + reg;
    if (const int width = context_->function->register_widths[reg]) {
      value = graph_.resize(value, width);
      const NodeId old = current_.get(variable);
      if (guard_ != kAbsent && old != kAbsent) value = graph_.make(Op::kSelect, width, guard_, value, old);
    }
    current_.set(variable, value, registers_.merged[variable]);
  }

  void set_guard(const Instruction& instruction) {
    guard_ = kAbsent;
    if (!instruction.guard) return;
    guard_ = graph_.resize(read(instruction.guard, 1), 1);
    if (!instruction.per_warp) return;
    const NodeId positive = graph_.negation_of(guard_);
    const Node vote = graph_[positive ? positive : guard_];
    if (vote.op == Op::kVoteAll || vote.op == Op::kVoteAny)
      guard_ = graph_.make(Op::kXor, 1, vote.a, graph_.constant(1, positive != kAbsent));
  }

  void execute(const Instruction& in) {
    set_guard(in);
    if (ends_block(in.op)) return;
    if (graph_.is_constant(guard_)) {
      if (graph_[guard_].value == 0) return;
      guard_ = kAbsent;
    }
    switch (in.op) {
      case Op::kMove:
        if (in.extra == kToWholeWarp && graph_[guard_].lane_bits != 0) guard_ = kAbsent;
        return write(in.result, read(in.a, in.width));
      case Op::kOpaque:
      case Op::kToken: {
        Node node = unknown(in.width, in.op);
        node.index = in.extra;
        return write(in.result, graph_.add_unique(node));
      }
      case Op::kIsShared:
        return write(in.result, is_surely_shared(in) ? graph_.constant(1, 1) : opaque(1));
      case Op::kAccess:
        access_ = &context_->function->accesses[in.extra];
        address_ = read(in.a, k_.module.sass ? 32 : 64);
        if (access_->alignment) record_access(in);
        return;
      case Op::kLoad:
        if (in.result != kNone) write(in.result, load(in));
        return;
      case Op::kStore:
        return store(in);
      case Op::kSync: {
        Event event{&in,
                    nullptr,
                    block_,
                    guard_,
                    read_if_present(in.a, 32),
                    read_if_present(in.b, 32),
                    read_if_present(in.c, 32)};
        if (event.is(Sync::kMbarrierTest)) write(in.result, event.result = opaque(1));
        // With its operands in a register, a barrier of the whole block has a count of zero.
        if (event.is(Sync::kBarrierSync) && graph_.is_constant(event.b) && graph_[event.b].value == 0)
          event.b = kAbsent;
        return k_.events.push_back(event);
      }
      case Op::kSignExtend:
        return write(in.result,
                     graph_.make(in.op, in.width, graph_.resize(read(in.a, in.width), static_cast<int>(in.extra))));
      default: {
        const bool unary =
            in.op == Op::kResize || in.op == Op::kVoteAll || in.op == Op::kVoteAny || (in.op == Op::kShuffle && !in.b);
        const NodeId a = read(in.a, in.width), b = unary ? kAbsent : read(in.b, is_shift(in.op) ? 32 : in.width);
        write(in.result, graph_.make(in.op, in.width, a, b, in.op == Op::kSelect ? read(in.c, in.width) : kAbsent));
      }
    }
  }

  bool adds_window(NodeId id, int depth = 0) const {
    const Node& node = graph_[id];
    if (node.op == Op::kSymbol) return node.index == kWindow;
    return node.op == Op::kAdd && depth < kTermDepth &&
           (adds_window(node.a, depth + 1) || adds_window(node.b, depth + 1));
  }

  // SASS has a window for the stack and the constants too, but their low words are symbols.
  bool is_surely_shared(const Instruction& in) {
    return k_.module.sass ? adds_window(read(in.b, 32)) && graph_[read(in.a, 32)].points_to == kNoPointer
                          : adds_window(read(in.a, 64));
  }

  void record_access(const Instruction& in) {
    Event event{&in, access_, block_, guard_, address_};
    (access_->space == Space::kGlobal ? event.high : event.b) = read_if_present(in.b, 32);
    event.data = read_if_present(in.c, 32);
    if (access_->in_units) event.a = size_in_bytes(graph_, address_, access_->alignment);
    if (access_->padded) {
      const NodeId plain = without_zero_count(graph_, address_, access_->alignment);
      event.obscured = plain == kAbsent;
      if (plain) event.a = plain;
    }
    if (event.a) k_.events.push_back(event);
  }

  bool may_access_stack() const {
    const uint32_t target = graph_[address_].points_to;
    return access_->space == Space::kLocal || (target != kNoPointer && target != kOtherMemory);
  }

  NodeId load(const Instruction& in) {
    const Space space = access_->space;
    const bool maybe_private = space != Space::kGlobal && space != Space::kShared && access_->use != Use::kAtomic;
    if (maybe_private) {
      if (const NodeId value = load_argument(k_, address_, in.extra, in.width)) return value;
      if (const NodeId value = stack_.load(address_, in.extra, in.width)) return value;
    }
    Node node = unknown(in.width, Op::kLoad);
    node.a = address_;
    node.value = in.extra;
    node.index = k_.loads.size();
    if ((maybe_private || space == Space::kLocal) && may_access_stack()) node.points_to = kAnyStack;
    if (space == Space::kConstant) {  // Constants read the same every time.
      node.block = graph_[address_].block;
      node.index = constant_loads_.try_emplace(uint64_t{address_} << 32 | in.extra, node.index).first->second;
      if (node.index < k_.loads.size()) return graph_.intern(node);
    }
    k_.loads.push_back({&in, block_});
    return space == Space::kConstant ? graph_.intern(node) : graph_.add_unique(node);
  }

  void store(const Instruction& in) {
    const NodeId value = graph_.resize(read(in.a, in.width), in.width);
    if (!access_->spill && may_access_stack()) k_.on_stack.push_back(value);
    stack_.store(address_, in.extra, value, guard_, *access_);
  }

  void skip_call(const Call& call) {
    for (const uint32_t reg : call.results) write(reg, opaque(32));
    for (const uint32_t actual : call.actuals) {
      if (actual != kNone) stack_.forget(resolve(actual));
    }
    if (!is_runtime_call(call)) stack_.forget(kAnyStack);
  }

  Kernel& k_;
  const Flow& flow_;
  Graph& graph_;
  RegisterUse registers_;
  ScopedValues current_;
  Stack stack_;
  std::vector<std::vector<uint32_t>> phi_variables_;
  std::vector<std::vector<NodeId>> phi_values_;
  std::unordered_map<uint64_t, uint32_t> constant_loads_;
  std::set<std::pair<uint32_t, uint32_t>> kept_;  // a loop's header, and a register that the loop leaves as it was
  NodeId unknown_word_ = kAbsent;

  uint32_t block_ = 0;
  const Context* context_ = nullptr;
  NodeId guard_ = kAbsent;
  const Access* access_ = nullptr;
  NodeId address_ = kAbsent;
};

}  // namespace

bool is_runtime_call(const Call& call) {
  return call.name == "vprintf" || call.name == "__assertfail" || call.name == "malloc" || call.name == "free" ||
         call.name.starts_with("__cuda_");
}

Kernel::Kernel(const Module& module, const Function& function, const Deadline& deadline, Launch launch)
    : module(module),
      function(function),
      deadline(deadline),
      launch(std::move(launch)),
      block_shape(shape_of(function, this->launch)),
      flow(module, function),
      edge_positions(flow.edges.size()) {
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    uint32_t position = 0;
    for (const uint32_t edge : flow.in(block)) edge_positions[edge] = position++;
  }
  Builder(*this).build();
  if (module.sass) recover_tensor_maps(*this);
}

}  // namespace plumb::check
