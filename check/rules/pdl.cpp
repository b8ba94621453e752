#include "rules/pdl.hpp"

#include <fmt/core.h>

#include "analysis/conditions.hpp"
#include "analysis/order.hpp"
#include "analysis/wait_switch.hpp"
#include "rules/describe.hpp"

namespace plumb::check {
namespace {

constexpr size_t kPathSteps = 4;

bool through_map(Use use) { return use == Use::kTensorLoad || use == Use::kTensorStore; }

// A call through a pointer or into another module. A recursive call only repeats what has been seen.
bool hides_code(const Flow& flow, const Block& block) {
  if (!block.blind_call) return false;
  const Call& call = flow.call_ending(block);
  return call.function == kNone && !is_runtime_call(call);
}

// The rule that the access breaks if it touches global memory too early.
std::optional<Rule> rule_for(const Access& access) {
  if (access.space != Space::kGlobal && access.space != Space::kGeneric) return std::nullopt;
  switch (access.use) {
    case Use::kLoad:
    case Use::kCopySource:
    case Use::kTensorLoad:
    case Use::kMatrixLoad:
      return Rule::kPdlEarlyRead;
    case Use::kStore:
    case Use::kAtomic:
    case Use::kCopyDestination:
    case Use::kTensorStore:
    case Use::kTensorMapWrite:
    case Use::kMatrixStore:
      return Rule::kPdlEarlyWrite;
    default:
      return std::nullopt;
  }
}

class PdlRules {
 public:
  PdlRules(const Values& values, const LinearForms& forms, const Event& wait, KernelFindings& findings)
      : values_(values),
        kernel_(values.kernel),
        graph_(kernel_.graph),
        words_(kernel_, forms),
        order_(values, forms),
        wait_(wait),
        findings_(findings) {}

  void run() {
    for (uint32_t i = 0; i < kernel_.events.size(); ++i) {
      const Event& event = kernel_.events[i];
      const auto rule = event.access ? rule_for(*event.access) : std::nullopt;
      if (!rule || !values_.reachable(event)) continue;
      const ThreadSet& early = order_.unordered().at(i);
      if (early.none() && (kernel_.module.sass || !event.access->noncoherent)) continue;
      kernel_.deadline.check();
      const Origin origin = words_.origins().of(event);
      if (origin.private_memory && !through_map(event.access->use)) continue;
      early.any() ? report_early(*rule, event, origin, early) : report_noncoherent(event, origin);
    }
    for (uint32_t block = 0; block < kernel_.flow.blocks.size(); ++block) {
      if (!order_.unordered().gets_through(block) || !hides_code(kernel_.flow, kernel_.flow.blocks[block])) continue;
      Finding finding =
          words_.finding(Rule::kPdlEarlyRead, Severity::kWarning, kernel_.flow.blocks[block].code.back(), block);
      finding.message = "a call that cannot be followed comes before griddepcontrol.wait, and may touch global memory";
      finding.fix = "move the call below the wait, or check the code after it is linked";
      findings_.add(std::move(finding));
    }
  }

 private:
  // A map among the parameters is named by its place there.
  std::optional<Field> map_field(NodeId address, const Origin& origin) const {
    const Symbol* symbol = origin.bases.size() == 1 ? kernel_.variable(origin.bases[0]) : nullptr;
    if (!symbol || symbol->space != Space::kParameter) return std::nullopt;
    const auto at = static_cast<uint32_t>(values_.nominal(address));
    if (symbol->position != kNone) return Field{symbol->position, at};
    const auto& parameters = kernel_.function.parameters;
    for (uint32_t i = 0; i < parameters.size(); ++i) {
      if (at - parameters[i].offset < parameters[i].size) return Field{i, at - parameters[i].offset};
    }
    return std::nullopt;
  }

  std::string source(const Event& event, const Origin& origin, Finding& finding) const {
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
  void describe_path(const Event& event, const ThreadSet& early, Finding& finding) const {
    const Flow& flow = kernel_.flow;
    std::vector<std::string> steps;
    const Event* barrier = nullptr;
    uint32_t block = event.block;
    for (int walked = 0; block != 0 && walked < 256; ++walked) {
      for (const Event& other : kernel_.events_of(block)) {
        const bool waits =
            other.is(Sync::kBarrierSync) || other.is(Sync::kMbarrierTest) || other.is(Sync::kClusterWait);
        if (waits && order_.unordered().at(&other - kernel_.events.data()).any() && &other < &event &&
            (!barrier || barrier->block == block))
          barrier = &other;
      }
      const Edge& edge = flow.edges[order_.unordered().first_edge(block)];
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
                                          : "by way of the branch" + std::string(steps.size() > 1 ? "es" : "") +
                                                " at " + join_words(steps, "and");
    finding.notes.push_back(
        fmt::format("path: {} gets here {}, without the wait at {}", who, way, words_.place(*wait_.instruction)));
    if (barrier)
      finding.notes.push_back(fmt::format("the barrier at {} can complete before any thread has waited",
                                          words_.place(*barrier->instruction)));
  }

  // Whether the way there tests the pointer against null.
  bool guarded_by_null_test(const Event& event, NodeId pointer) {
    if (!conditions_) conditions_.emplace(values_);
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

  void report_early(Rule rule, const Event& event, const Origin& origin, const ThreadSet& early) {
    Finding finding = words_.finding(rule, Severity::kError, *event.instruction, event.block);
    const bool read = rule == Rule::kPdlEarlyRead;
    finding.message = fmt::format("global memory is {}{} before griddepcontrol.wait", read ? "read" : "written",
                                  source(event, origin, finding));
    finding.fix =
        !read ? "move the write below the wait"
        : kernel_.module.sass && event.access->noncoherent
            ? "move the read below the wait; if it is there already, ptxas lifted it: drop __restrict__ and __ldg from "
              "the pointer"
            : "move the read below the wait, or allow it in the configuration if no running kernel writes this data";
    Finding* first = findings_.add(std::move(finding));
    if (!first) return;
    describe_path(event, early, *first);
    if (origin.bases.size() == 1 && guarded_by_null_test(event, origin.bases[0])) {
      first->notes.push_back(fmt::format("only if {} is not null", words_.subject(origin.bases[0], true)));
    }
  }

  void report_noncoherent(const Event& event, const Origin& origin) {
    Finding finding = words_.finding(Rule::kPdlNoncoherentLoad, Severity::kWarning, *event.instruction, event.block);
    finding.message = fmt::format("ptxas may lift this non-coherent load{} above griddepcontrol.wait",
                                  source(event, origin, finding));
    finding.fix =
        "drop __restrict__ and __ldg from the pointer, or check the cubin, which shows where the load ended up";
    findings_.add(std::move(finding));
  }

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  Describer words_;
  Order order_;
  std::optional<Conditions> conditions_;
  const Event& wait_;
  KernelFindings& findings_;
};

void check_waiting_kernel(const Values& values, const LinearForms& forms, const Event& wait, bool launched_with_pdl,
                          KernelFindings& findings) {
  const Kernel& kernel = values.kernel;
  const Describer words(kernel, forms);
  const std::optional<WaitSwitch> flag = find_wait_switch(values);
  if (!flag) return PdlRules(values, forms, wait, findings).run();
  const Node& word = kernel.graph[flag->argument];
  const auto offset = static_cast<uint32_t>(word.value + flag->byte);
  const bool whole = flag->byte == 0 && words.is_whole_argument(word);
  const std::string condition =
      whole ? fmt::format("the kernel waits only if argument {} is not 0", word.index)
            : fmt::format("the kernel waits only if the value at byte {} of argument {} is not 0", offset, word.index);
  const std::string advice = fmt::format("if that holds for every launch with PDL, say so: --assume 'arg{}{}=1'",
                                         word.index, whole ? "" : fmt::format("[{}]", offset));

  // Libraries keep a bool in their parameter struct that their launcher sets along with the PDL attribute.
  if (flag->one_byte && !whole && !launched_with_pdl) {
    Finding finding = words.finding(Rule::kPdlMissingWait, Severity::kWarning, *wait.instruction, wait.block);
    finding.message = condition + ", and was checked with it set";
    finding.fix = advice;
    findings.add(std::move(finding));
    std::vector<Fact> facts(values.facts.begin(), values.facts.end());
    facts.push_back({.argument = {word.index, offset}, .bits = 8, .value = 1});
    const Values switched_on(kernel, facts);
    return PdlRules(switched_on, LinearForms(switched_on), wait, findings).run();
  }
  const size_t first = findings.list.size();
  PdlRules(values, forms, wait, findings).run();
  for (size_t i = first; i < findings.list.size(); ++i)
    findings.list[i].notes.push_back(fmt::format("{}; {}", condition, advice));
}

}  // namespace

bool check_pdl(const Values& values, const LinearForms& forms, bool launched_with_pdl, KernelFindings& findings) {
  const Kernel& kernel = values.kernel;
  const auto wait = std::ranges::find_if(kernel.events, [](const Event& event) { return event.is(Sync::kGridWait); });
  if (wait != kernel.events.end()) {
    check_waiting_kernel(values, forms, *wait, launched_with_pdl, findings);
    return true;
  }
  if (!launched_with_pdl) return false;
  const auto& code = kernel.function.code;
  const auto placed =
      std::ranges::find_if(code, [](const Instruction& instruction) { return instruction.place != kNone; });
  Finding finding = Describer(kernel, forms)
                        .finding(Rule::kPdlMissingWait, Severity::kError, placed == code.end() ? code[0] : *placed, 0);
  if (finding.frames.size() > 1) finding.frames.erase(finding.frames.begin(), finding.frames.end() - 1);
  finding.message = "the kernel is launched with PDL but has no griddepcontrol.wait";
  if (std::ranges::any_of(kernel.flow.blocks, [&](const Block& block) { return hides_code(kernel.flow, block); }))
    finding.notes.emplace_back("a call that could not be followed was not searched for one");
  finding.fix =
      arch_number(kernel.module.arch) < 90
          ? "code built for an architecture before sm_90 cannot wait: build for sm_90 or later, or launch this image "
            "without PDL"
          : "call cudaGridDependencySynchronize() before the first global access, and see that no macro removes it";
  findings.add(std::move(finding));
  return true;
}

}  // namespace plumb::check
