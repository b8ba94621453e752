#include "rules/common/alignment.hpp"

#include <fmt/core.h>

#include <map>

#include "analysis/alignment/replay.hpp"
#include "rules/common/contracts.hpp"
#include "rules/common/reach.hpp"

namespace plumb::check {
namespace {

constexpr int kBoxBits = 4;  // A TMA box starts at a multiple of 16 bytes.

// What the operand is, and how a value of it is written.
std::pair<const char*, const char*> quantity(Use use) {
  if (use == Use::kBoxStart) return {"coordinate", "coordinate {}"};
  return is_length(use) ? std::pair{"bytes", "{} bytes"} : std::pair{"address", "address {:#x}"};
}

bool is_always_misaligned(const Values& values, const LinearForms& forms, NodeId address, int bits) {
  const Linear low = forms.modulo(address, bits);
  return (values.bits(address).one & low_mask(bits)) != 0 || (low.count == 0 && low.constant != 0);
}

// The values whose last few bits the kernel looks at.
std::vector<bool> find_inspected(const Values& values) {
  constexpr uint64_t kLargestMask = 1023;
  const Graph& graph = values.kernel.graph;
  std::vector<NodeId> roots;
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool masks = node.op == Op::kAnd || node.op == Op::kRemSigned;
    if (masks && node.width > 1 && values.needed(id) && values.bits(node.b).maximum() <= kLargestMask)
      roots.push_back(node.a);
  }
  return graph.slice(std::move(roots));
}

// "16-byte load from global memory needs 16-byte alignment".
std::string demand(const Access& access, int bytes) {
  if (access.use == Use::kBoxStart) bytes = 1 << kBoxBits;
  return fmt::format(
      fmt::runtime(is_length(access.use) ? "{} must be a multiple of {} bytes" : "{} needs {}-byte alignment"),
      Describer::access(access), bytes);
}

// A site that the prover could not settle, and why it may be a fault.
struct Case {
  const Event* event;
  int bits;
  bool certain = false;          // misaligned whenever it runs
  std::vector<Need> contract;    // one that the facts do not meet
  bool contract_stands = false;  // the facts leave only a different contract
  std::optional<Need> declaration;
};

class AlignmentRule {
 public:
  AlignmentRule(KernelCheck& check, const Sites& sites)
      : check_(check),
        sites_(sites),
        values_(check.values),
        kernel_(check.kernel),
        graph_(kernel_.graph),
        prover_(check.prover),
        words_(check.words),
        settings_(check.settings),
        verdicts_(check.verdicts),
        findings_(check.findings),
        contracts_(check, sites.rule) {}

  void run() {
    for (const Event& event : kernel_.events) {
      if (!event.access || event.access->alignment < 2 || !sites_.covers(event.access->use)) continue;
      if (++examined_ % 256 == 0) kernel_.deadline.check();
      examine(event);
    }
    std::vector<Suspect> suspects;
    suspects.reserve(cases_.size());
    for (const Case& open : cases_) suspects.push_back({open.event, open.bits, open.certain || open.declaration});
    replay(values_, suspects);
    for (size_t i = 0; i < cases_.size(); ++i) {
      const Suspect& suspect = suspects[i];
      if (cases_[i].contract.empty() || !(suspect.seen_aligned || suspect.witness)) continue;
      needless_.try_emplace(cases_[i].contract, true).first->second &= !suspect.witness && !suspect.seen_unknown;
    }
    for (size_t i = 0; i < cases_.size(); ++i) judge(cases_[i], suspects[i]);
    contracts_.list_demands();
  }

 private:
  void give(const Event& event, Verdict verdict) {
    const Function* function = kernel_.flow.contexts[kernel_.flow.blocks[event.block].context].function;
    std::vector<Verdict>& verdicts = verdicts_[function - kernel_.module.functions.data()];
    verdicts.resize(function->accesses.size());
    Verdict& worst = verdicts[event.instruction->extra];
    worst = std::max(worst, verdict);
  }

  const Fact* fact_against(const Need& need) const {
    const Fact* fact = fact_about(graph_[need.symbol], values_.facts);
    const KnownBits stated = values_.bits(need.symbol);
    const bool met = stated.trailing_known() >= need.bits && (stated.one & low_mask(need.bits)) == need.remainder;
    return met ? nullptr : fact;
  }

  Proof prove_without_facts(const Event& event, int bits) {
    if (!bare_values_) bare_prover_.emplace(bare_values_.emplace(kernel_, std::span<const Fact>{}));
    return bare_prover_->prove_aligned(event, bits);
  }

  bool has_unknown_unit(const Event& event) const {
    return event.access->use == Use::kBoxStart && !settings_.element_bytes;
  }

  // An element has at most 8 bytes, so an odd coordinate is wrong whatever the map says.
  int needed_bits(const Access& access) const {
    if (access.use == Use::kBoxStart)
      return kBoxBits - std::countr_zero(settings_.element_bytes ? settings_.element_bytes : 8);
    const bool swizzled = access.use == Use::kTensorTile && settings_.swizzle;
    return std::countr_zero(swizzled ? 8 * settings_.swizzle : uint32_t{access.alignment});
  }

  void report_unknown(const Event& event) {
    give(event, Verdict::kUndecided);
    if (!values_.reachable(event)) return;
    Finding finding = words_.finding(sites_.rule, Severity::kWarning, *event.instruction, event.block);
    finding.message = fmt::format("plumb-check does not know {:.100}, so this access was not checked",
                                  kernel_.module.unknown_opcodes[event.access->unknown - 1]);
    finding.fix = "check it yourself, and allow it in the configuration";
    finding.unchecked = true;
    findings_.add(std::move(finding));
  }

  void examine(const Event& event) {
    if (event.access->unknown) return report_unknown(event);
    if (!values_.reachable(event)) return give(event, Verdict::kProved);
    if (has_unknown_unit(event) && prover_.prove_aligned(event, kBoxBits).complete())
      return give(event, Verdict::kProved);
    Case open{&event, needed_bits(*event.access)};
    Proof proof = prover_.prove_aligned(event, open.bits);
    // A copy of all its bytes or none has a count that is always 0. Any other may hide a misaligned address.
    const bool all_or_none = event.access->may_be_empty && event.guard && proof.holds &&
                             std::ranges::all_of(proof.needs, [](const Need& need) { return need.remainder == 0; });
    if (event.obscured && !all_or_none) return leave_undecided(event);
    if (proof.holds && !settle_variables(event, proof, open)) return;
    if (proof.complete()) return has_unknown_unit(event) ? give_contract(event, {}) : give(event, Verdict::kProved);

    const auto is_broken = [&](const Need& need) { return fact_against(need) != nullptr; };
    if (!values_.facts.empty()) {
      const Proof bare = prove_without_facts(event, open.bits);
      const bool asks_no_more = proof.holds && std::ranges::all_of(proof.needs, [&](const Need& need) {
                                  return !is_broken(need) && std::ranges::find(bare.needs, need) != bare.needs.end();
                                });
      if (!asks_no_more && std::ranges::any_of(bare.needs, is_broken)) {
        open.contract = bare.needs;
        open.contract_stands = proof.holds && std::ranges::none_of(proof.needs, is_broken);
      } else if (std::ranges::any_of(proof.needs, is_broken)) {
        open.contract = proof.needs;
      }
    }
    if (proof.holds && open.contract.empty()) return give_contract(event, proof.needs);
    if (event.obscured) return leave_undecided(event);
    open.certain = is_always_misaligned(values_, prover_.forms(), event.a, open.bits);
    cases_.push_back(std::move(open));
  }

  // Nobody can promise more of a variable's address than its declaration does. False if that settles the site.
  bool settle_variables(const Event& event, Proof& proof, Case& open) {
    const auto need = std::ranges::find_if(proof.needs, [&](const Need& n) { return kernel_.variable(n.symbol); });
    if (need == proof.needs.end()) return true;
    const Space space = kernel_.variable(need->symbol)->space;
    const bool lucky = (values_.nominal(need->symbol) & low_mask(need->bits)) == need->remainder;
    if (graph_[need->symbol].index < kBuiltinCount && lucky) {
      leave_undecided(event);
    } else if (space == Space::kLocal || space == Space::kParameter || !lucky) {
      open.declaration = *need;
      cases_.push_back(open);
    } else {
      Finding finding = start(event, Severity::kWarning);
      finding.message = fmt::format("{}, but {}", demand(*event.access, 1 << open.bits), declared(*need));
      finding.fix = fmt::format("declare it alignas({})", 1 << open.bits);
      if (Finding* first = add(event, std::move(finding)))
        first->notes.emplace_back("it works only while the variables before it happen to leave it aligned");
      if (space == Space::kShared && !kernel_.module.sass) {
        proof.needs.erase(need);
        return settle_variables(event, proof, open);
      }
      give(event, Verdict::kUndecided);
    }
    return false;
  }

  // The runs need not reach every copy of an unrolled access, nor know enough where they do.
  bool may_align_itself(const Case& open) {
    const auto tried = needless_.find(open.contract);
    if (tried != needless_.end() && tried->second && !open.contract_stands) return true;
    if (inspected_.empty()) inspected_ = find_inspected(values_);
    const Origin origin = words_.origins().of(open.event->a);
    return std::ranges::any_of(open.contract, [&](const Need& need) {
      return inspected_[need.symbol] && is_pointer(need.symbol, *open.event->access, origin);
    });
  }

  void judge(const Case& open, const Suspect& suspect) {
    bool fault = suspect.known_fault || suspect.varies;
    if (!open.contract.empty()) {
      // A contract is enough for alignment, but may be more than is needed. Runs that all went well show that.
      const bool unconfirmed = open.contract_stands || !suspect.seen_aligned || suspect.seen_unknown;
      fault = fault || suspect.witness || (unconfirmed && !may_align_itself(open));
    } else if (suspect.witness && !fault) {
      fault = std::ranges::all_of(suspect.witness->inputs, [&](const auto& input) {
        return values_.bits(input.first).trailing_known() >= open.bits ||
               fact_about(graph_[input.first], values_.facts);
      });
    }
    if (!fault) return leave_undecided(*open.event);
    give(*open.event, Verdict::kFault);
    report_fault(open, suspect.witness);
  }

  Finding start(const Event& event, Severity severity) const {
    Finding finding = words_.finding(sites_.rule, severity, *event.instruction, event.block);
    finding.origins = words_.fields(words_.origins().of(event.a).bases);
    return finding;
  }

  // Null for a repeat.
  Finding* add(const Event& event, Finding finding) {
    Finding* first = findings_.add(std::move(finding));
    if (!first) return nullptr;
    const std::string what = first->severity == Severity::kContract ? Describer::access(*event.access) + "; " : "";
    first->notes.push_back(
        fmt::format("{}{} = {}", what, quantity(event.access->use).first, words_.expression(event.a)));
    return first;
  }

  void leave_undecided(const Event& event) {
    if (has_unknown_unit(event)) return give_contract(event, {});
    give(event, Verdict::kUndecided);
    if (!settings_.undecided) return;
    Finding finding = start(event, Severity::kUndecided);
    finding.message = "cannot decide the alignment of this " + Describer::access(*event.access);
    add(event, std::move(finding));
  }

  void give_contract(const Event& event, std::span<const Need> needs) {
    give(event, Verdict::kContract);
    if (!settings_.contracts) return contracts_.note_demands(event, needs, has_unknown_unit(event));
    Finding finding = start(event, Severity::kContract);
    finding.message = contracts_.state(event, needs, finding);
    if (has_unknown_unit(event)) finding.message = contracts_.state_box(event);
    add(event, std::move(finding));
  }

  std::string declared(const Need& need) const {
    return fmt::format("{} is declared only {}-byte aligned", words_.subject(need.symbol, true),
                       kernel_.variable(need.symbol)->alignment);
  }

  void describe_witness(const Witness& witness, const Case& open, Finding& finding) const {
    const int bits = open.bits;
    const std::string used = fmt::format(fmt::runtime(quantity(open.event->access->use).second), witness.address);
    finding.witness = {witness.thread, witness.block, witness.address};
    const auto index = [](const std::array<uint32_t, 3>& i) {
      return i[1] || i[2] ? fmt::format("({}, {}, {})", i[0], i[1], i[2]) : std::to_string(i[0]);
    };
    std::vector<std::string> inputs;
    for (const auto& [node, value] : witness.inputs) {
      if (inputs.size() < 4)
        inputs.push_back(
            fmt::format(fmt::runtime(value < 256 ? "{} = {}" : "{} = {:#x}"), words_.expression(node), value));
    }
    finding.notes.push_back(fmt::format("witness: thread {} of block {} uses {}, which is {} past a multiple of {}{}{}",
                                        index(witness.thread), index(witness.block), used,
                                        witness.address & low_mask(bits), 1 << bits, inputs.empty() ? "" : ", when ",
                                        join_words(inputs, "and")));
  }

  // None if the fault is there without them.
  std::vector<std::string> facts_to_blame(const Case& open) const {
    std::vector<std::string> texts;
    if (!bare_values_ || !bare_prover_ ||
        is_always_misaligned(*bare_values_, bare_prover_->forms(), open.event->a, open.bits))
      return texts;
    for (const NodeId source : graph_.nearest_sources({open.event->a})) {
      const Fact* fact = fact_about(graph_[source], values_.facts);
      if (fact && std::ranges::find(texts, fact->text) == texts.end()) texts.push_back(fact->text);
    }
    return texts;
  }

  void report_fault(const Case& open, const std::optional<Witness>& witness) {
    const Event& event = *open.event;
    const int bytes = 1 << open.bits;
    Finding finding = start(event, Severity::kError);
    const bool length = is_length(event.access->use);
    const std::string wrong = length ? "is not" : "is misaligned";
    std::string cause;
    if (open.declaration) {
      cause = declared(*open.declaration);
      finding.fix = fmt::format("declare the object alignas({}), and keep its offset a multiple of {}", bytes, bytes);
    } else if (!open.contract.empty()) {
      std::vector<std::string> facts;
      bool contradicted = false;
      for (const Need& need : open.contract) {
        const Fact* fact = fact_against(need);
        if (fact) facts.push_back(fact->text);
        contradicted =
            contradicted || (fact && ((fact->value ^ need.remainder) & low_mask(std::min(fact->bits, need.bits))));
      }
      cause = (contradicted ? wrong + " when " : "is promised only ") + join_words(facts, "and");
      finding.fix = sites_.contract_fix;
    } else {
      const std::vector<std::string> facts = open.certain ? facts_to_blame(open) : std::vector<std::string>{};
      cause = !open.certain    ? wrong + " for some threads, blocks or trips of a loop"
              : !facts.empty() ? wrong + " when " + join_words(facts, "and")
              : length         ? "never is"
                               : "is always misaligned";
      finding.fix = fmt::format(fmt::runtime(sites_.address_fix), bytes);
    }
    if (length) finding.fix = fmt::format("pad it to a multiple of {} bytes", bytes);
    if (event.access->use == Use::kBoxStart)
      finding.fix = "round the coordinate down, and skip the first elements in shared memory";
    if (event.access->use == Use::kTensorAddress)
      finding.fix = "copy the tensor to a multiple of 16, or reach it without TMA";
    finding.message = fmt::format("{}, but {}", demand(*event.access, bytes), cause);
    Finding* first = add(event, std::move(finding));
    if (!first) return;
    first->reach = check_.shared<Reaches>().of(event);
    if (!open.contract.empty()) first->notes.push_back("contract: " + contracts_.state(event, open.contract, *first));
    if (witness) {
      describe_witness(*witness, open, *first);
    } else if (open.certain) {
      first->notes.emplace_back("witness: any thread that gets here");
    }
  }

  KernelCheck& check_;
  const Sites& sites_;
  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  Prover& prover_;
  const Describer& words_;
  const Settings& settings_;
  Verdicts& verdicts_;
  KernelFindings& findings_;
  Contracts contracts_;
  std::optional<Values> bare_values_;
  std::optional<Prover> bare_prover_;
  std::vector<Case> cases_;
  std::map<std::vector<Need>, bool> needless_;  // whether runs that broke the contract all went well
  std::vector<bool> inspected_;
  size_t examined_ = 0;
};

}  // namespace

void check_alignment(KernelCheck& kernel, const Sites& sites) { AlignmentRule(kernel, sites).run(); }

}  // namespace plumb::check
