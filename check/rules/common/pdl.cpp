#include "rules/common/pdl.hpp"

#include <fmt/core.h>

#include "analysis/order/wait_switch.hpp"

namespace plumb::check {
namespace {

constexpr size_t kPathSteps = 4;

bool through_map(Use use) { return use == Use::kTensorLoad || use == Use::kTensorStore; }

bool reads(Use use) {
  return use == Use::kLoad || use == Use::kCopySource || use == Use::kTensorLoad || use == Use::kMatrixLoad;
}

bool writes(Use use) {
  return use == Use::kStore || use == Use::kAtomic || use == Use::kCopyDestination || use == Use::kTensorStore ||
         use == Use::kTensorMapWrite || use == Use::kMatrixStore;
}

}  // namespace

bool hides_code(const Flow& flow, const Block& block) {
  if (!block.blind_call) return false;
  const Call& call = flow.call_ending(block);
  return call.function == kNone && !is_runtime_call(call);
}

Pdl::Pdl(KernelCheck& check) : check_(check), kernel_(check.kernel), graph_(kernel_.graph), words_(check.words) {
  wait = kernel_.function.kernel ? find_wait() : nullptr;
  if (!wait) return;
  find_switch();
  order_.emplace(values(), switched_forms_ ? *switched_forms_ : check.prover.forms());
  doubt = order_->doubt();
  find_accesses();
}

const Event* Pdl::find_wait() {
  const auto first = std::ranges::find_if(kernel_.events, [](const Event& event) { return event.is(Sync::kGridWait); });
  if (first != kernel_.events.end()) return &*first;
  // A wait for a thread that the block does not have makes no event.
  for (uint32_t block = 0; block < kernel_.flow.blocks.size() && kernel_.block_shape.bounded; ++block) {
    for (const Instruction& instruction : kernel_.flow.blocks[block].code) {
      unreached_wait_ = {.instruction = &instruction, .block = block};
      if (instruction.op == Op::kSync && unreached_wait_.is(Sync::kGridWait)) return &unreached_wait_;
    }
  }
  return nullptr;
}

void Pdl::find_switch() {
  const std::optional<WaitSwitch> flag = find_wait_switch(check_.values);
  if (!flag) return;
  const Node& word = graph_[flag->argument];
  const auto offset = static_cast<uint32_t>(word.value + flag->byte);
  const bool whole = flag->byte == 0 && words_.is_whole_argument(word);
  switch_condition =
      whole ? fmt::format("the kernel waits only if argument {} is not 0", word.index)
            : fmt::format("the kernel waits only if the value at byte {} of argument {} is not 0", offset, word.index);
  switch_advice = fmt::format("if that holds for every launch with PDL, say so: --assume 'arg{}{}=1'", word.index,
                              whole ? "" : fmt::format("[{}]", offset));
  // Libraries keep a bool in their parameter struct that their launcher sets along with the PDL attribute.
  switch_taken_as_set = flag->one_byte && !whole && !check_.launched_with_pdl;
  if (!switch_taken_as_set) return;
  std::vector<Fact> facts = check_.values.facts;
  facts.push_back({.argument = {word.index, offset}, .bits = 8, .value = 1});
  switched_forms_.emplace(switched_on_.emplace(kernel_, facts));
}

void Pdl::find_accesses() {
  for (uint32_t i = 0; i < kernel_.events.size(); ++i) {
    const Event& event = kernel_.events[i];
    if (!event.access || !values().reachable(event)) continue;
    const Access& access = *event.access;
    if ((access.space != Space::kGlobal && access.space != Space::kGeneric) ||
        !(reads(access.use) || writes(access.use)))
      continue;
    const ThreadSet& early = order_->unordered().at(i);
    if (early.none() && (kernel_.module.sass || !access.noncoherent)) continue;
    kernel_.deadline.check();
    Origin origin = words_.origins().of(event);
    if (!origin.private_memory || through_map(access.use))
      accesses.push_back({&event, writes(access.use), std::move(origin), early});
  }
  for (uint32_t block = 0; block < kernel_.flow.blocks.size(); ++block) {
    if (order_->unordered().gets_through(block) && hides_code(kernel_.flow, kernel_.flow.blocks[block]))
      early_calls.push_back(block);
  }
}

// A map among the parameters is named by its place there.
std::optional<Field> Pdl::map_field(NodeId address, const Origin& origin) const {
  const Symbol* symbol = origin.bases.size() == 1 ? kernel_.variable(origin.bases[0]) : nullptr;
  if (!symbol || symbol->space != Space::kParameter) return std::nullopt;
  const auto at = static_cast<uint32_t>(values().nominal(address));
  if (symbol->position != kNone) return Field{symbol->position, at};
  const auto& parameters = kernel_.function.parameters;
  for (uint32_t i = 0; i < parameters.size(); ++i) {
    if (at - parameters[i].offset < parameters[i].size) return Field{i, at - parameters[i].offset};
  }
  return std::nullopt;
}

std::string Pdl::source(const GlobalAccess& access, Finding& finding) const {
  const Event& event = *access.event;
  const Origin& origin = access.origin;
  if (const auto field = through_map(event.access->use) ? map_field(event.a, origin) : std::nullopt) {
    finding.origins = {*field};
    return field->offset
               ? fmt::format(" through the tensor map at byte {} of argument {}", field->offset, field->argument)
               : fmt::format(" through the tensor map in argument {}", field->argument);
  }
  finding.origins = words_.fields(origin.bases);
  std::vector<std::string> names;
  for (const NodeId base : origin.bases) {
    if (kernel_.variable(base) && kernel_.variable(base)->space != Space::kGlobal && !through_map(event.access->use))
      continue;
    names.push_back(words_.subject(base, true));
    const std::vector<Field> table = graph_[base].op == Op::kLoad ? words_.fields({&base, 1}) : std::vector<Field>{};
    if (!table.empty()) names.back() += fmt::format(" (from argument {})", table[0].argument);
  }
  if (names.empty()) return "";
  return (through_map(event.access->use) ? " through a tensor map in " : " through ") + join_words(names, "or");
}

// The last branches of one way there, and the last barrier on it.
void Pdl::describe_path(const Event& event, const ThreadSet& early, Finding& finding) const {
  const Flow& flow = kernel_.flow;
  std::vector<std::string> steps;
  const Event* barrier = nullptr;
  uint32_t block = event.block;
  for (int walked = 0; block != 0 && walked < 256; ++walked) {
    for (const Event& other : kernel_.events_of(block)) {
      const bool waits = other.is(Sync::kBarrierSync) || other.is(Sync::kMbarrierTest) || other.is(Sync::kClusterWait);
      if (waits && order_->unordered().at(&other - kernel_.events.data()).any() && &other < &event &&
          (!barrier || barrier->block == block))
        barrier = &other;
    }
    const Edge& edge = flow.edges[order_->unordered().first_edge(block)];
    block = edge.from;
    if (edge.when == Edge::kAlways || steps.size() > kPathSteps) continue;
    const std::string step = words_.place(flow.blocks[block].code.back());
    if (steps.empty() || steps.back() != step) steps.push_back(step);
  }
  if (steps.size() > kPathSteps) steps.pop_back();
  std::reverse(steps.begin(), steps.end());
  const size_t thread = early.first();
  const std::string who = thread < kRowThreads ? fmt::format("thread {}", thread) : "a thread whose y or z is not 0";
  const std::string way = steps.empty() ? "straight from the start"
                                        : "by way of the branch" + std::string(steps.size() > 1 ? "es" : "") + " at " +
                                              join_words(steps, "and");
  finding.notes.push_back(
      fmt::format("path: {} gets here {}, without the wait at {}", who, way, words_.place(*wait->instruction)));
  if (barrier)
    finding.notes.push_back(fmt::format("the barrier at {} can complete before any thread has waited",
                                        words_.place(*barrier->instruction)));
}

// Whether the way there tests the pointer against null.
bool Pdl::guarded_by_null_test(const Event& event, NodeId pointer) {
  if (!conditions_) conditions_.emplace(values());
  for (const Condition& condition : conditions_->nearest(conditions_->at(event), 16)) {
    NodeId tested = condition.node;
    bool nonzero = !condition.holds && condition.value == 0;
    // In SASS it is an or of two tests, one for each word.
    for (int step = 0; step < 4 && graph_[tested].width == 1 && is_arithmetic(graph_[tested].op); ++step) {
      if (step == 0) nonzero = (graph_[tested].op == Op::kOr) == (condition.value == 1);
      tested = graph_[tested].a;
    }
    if (nonzero && graph_.base_and_offset(tested) == std::pair{pointer, 0}) return true;
  }
  return false;
}

void Pdl::report_early(const Rule& rule, const GlobalAccess& access, std::string_view fix) {
  const Event& event = *access.event;
  Finding finding = words_.finding(rule, Severity::kError, *event.instruction, event.block);
  finding.message = fmt::format("global memory is {}{} before griddepcontrol.wait", access.writes ? "written" : "read",
                                source(access, finding));
  finding.fix = fix;
  Finding* first = check_.findings.add(std::move(finding));
  if (!first) return;
  describe_path(event, access.early, *first);
  if (!bypasses_) bypasses_.emplace(values(), order_->unordered());
  first->reach = bypasses_->follows_a_wait(event) ? Reach::kSomePaths : check_.shared<Reaches>().of(event);
  if (const Event* skipped = bypasses_->in_skipped_loop(event)) {
    first->reach = Reach::kLoopSkipped;
    first->notes.push_back("on this path the loop that would wait, at " + words_.place(*skipped->instruction) +
                           ", runs zero times");
  }
  const std::vector<NodeId>& bases = access.origin.bases;
  if (bases.size() == 1 && guarded_by_null_test(event, bases[0]))
    first->notes.push_back(fmt::format("only if {} is not null", words_.subject(bases[0], true)));
  if (!switch_condition.empty() && !switch_taken_as_set)
    first->notes.push_back(switch_condition + "; " + switch_advice);
}

}  // namespace plumb::check
