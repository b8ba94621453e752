#include "rules/rules.hpp"

#include <iterator>

#include "rules/catalogue.hpp"
#include "rules/common/pdl.hpp"

namespace plumb::check {
namespace {

template <class T>
void append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

std::vector<std::string> scopes_of(const std::vector<ScopedFact>& facts) {
  std::vector<std::string> scopes;
  scopes.reserve(facts.size());
  for (const ScopedFact& stated : facts) scopes.push_back(stated.kernel);
  return scopes;
}

class ModuleCheck {
 public:
  ModuleCheck(const Module& module, const std::string& input, const Settings& settings, const Patterns& patterns)
      : module_(module), input_(input), settings_(settings), patterns_(patterns), verdicts_(module.functions.size()) {}

  Outcome run() {
    ++(module_.sass ? outcome_.coverage.cubins : outcome_.coverage.ptx_modules);
    outcome_.archs.insert(module_.arch);
    outcome_.unknown_opcodes.insert(module_.unknown_opcodes.begin(), module_.unknown_opcodes.end());
    std::vector<bool> called(module_.functions.size());
    for (uint32_t i = 0; i < module_.functions.size(); ++i) {
      for (const Call& call : module_.functions[i].calls) {
        if (call.function != kNone && call.function != i) called[call.function] = true;
      }
    }
    try {
      // A function that nothing here calls is reached through a pointer, or from another module.
      for (size_t i = 0; i < module_.functions.size(); ++i) {
        if (module_.functions[i].kernel || !called[i]) select_and_check(module_.functions[i]);
      }
    } catch (const OutOfTime& error) {
      outcome_.incomplete.emplace_back(error.what());
    }
    Coverage& coverage = outcome_.coverage;
    for (const std::vector<Verdict>& verdicts : verdicts_) {
      coverage.proved += std::ranges::count(verdicts, Verdict::kProved);
      coverage.contracts += std::ranges::count(verdicts, Verdict::kContract);
      coverage.undecided += std::ranges::count(verdicts, Verdict::kUndecided);
      coverage.faults += std::ranges::count(verdicts, Verdict::kFault);
    }
    return std::move(outcome_);
  }

 private:
  void select_and_check(const Function& function) {
    const bool selected = settings_.kernels.empty() || !patterns_.kernels.matching(function.name).empty();
    if (function.kernel) (selected ? outcome_.kernels : outcome_.kernels_left_out).insert(function.name);
    if (!selected) return;

    std::vector<size_t> stated;
    std::vector<Fact> facts;
    const auto matching = [&](const PatternSet& set) {
      return function.kernel ? set.matching(function.name) : std::vector<size_t>{};
    };
    for (const size_t i : matching(patterns_.facts)) {
      if (!settings_.facts[i].fact.fits(function)) continue;
      stated.push_back(i);
      facts.push_back(settings_.facts[i].fact);
      outcome_.used_facts.insert(i);
    }
    if (!note_clashes(function, stated)) return;
    const std::vector<size_t> pdl = matching(patterns_.pdl);
    outcome_.used_pdl.insert(pdl.begin(), pdl.end());
    try {
      check(function, facts, !pdl.empty());
    } catch (const OutOfTime&) {
      throw;
    } catch (const Incomplete& error) {
      outcome_.incomplete.push_back(input_ + ": " + short_name(function.name) + " was not checked: " + error.what());
    }
  }

  // Returns whether the kernel can be checked all the same.
  bool note_clashes(const Function& kernel, const std::vector<size_t>& stated) {
    // Facts that agree with the strongest agree with each other. Those about every kernel have a strongest of their
    // own.
    std::map<decltype(Fact{}.subject()), size_t> strongest[2];
    for (const size_t i : stated) {
      const ScopedFact& one = settings_.facts[i];
      for (size_t kind = 0; kind < (one.kernel.empty() ? 2U : 1U); ++kind) {
        size_t& kept = strongest[kind].try_emplace(one.fact.subject(), i).first->second;
        if (one.fact.bits > settings_.facts[kept].fact.bits) kept = i;
      }
    }
    bool usable = true;
    for (const size_t i : stated) {
      for (const auto& by_subject : strongest) {
        const auto other = by_subject.find(settings_.facts[i].fact.subject());
        if (other == by_subject.end() || !settings_.facts[i].fact.contradicts(settings_.facts[other->second].fact))
          continue;
        outcome_.clashes.try_emplace(std::minmax(i, other->second), kernel.name);
        usable = usable && may_clash(settings_.facts[i], settings_.facts[other->second]);
      }
    }
    return usable;
  }

  void check(const Function& function, std::span<const Fact> facts, bool launched_with_pdl) {
    const Kernel kernel(module_, function, settings_.deadline, launch_from(facts));
    const Values values(kernel, facts);
    KernelCheck check(values, settings_, launched_with_pdl, verdicts_);
    for (const Rule* rule : all_rules()) rule->check(check);
    if (function.kernel) {
      outcome_.coverage.pdl_kernels += launched_with_pdl || check.shared<Pdl>().wait;
      ++outcome_.coverage.kernels;
    }
    for (uint32_t i = 0; i < kernel.flow.blocks.size(); ++i) {
      const Block& block = kernel.flow.blocks[i];
      if (!block.blind_call || !values.reachable(i)) continue;
      outcome_.coverage.unfollowed_calls += !is_runtime_call(kernel.flow.call_ending(block));
    }
    for (Finding& finding : check.findings.list) finding.input = input_;
    append(outcome_.findings, check.findings.list);
    for (Finding& demand : check.findings.demands) demand.input = input_;
    append(outcome_.demands, check.findings.demands);
  }

  const Module& module_;
  const std::string& input_;
  const Settings& settings_;
  const Patterns& patterns_;
  Outcome outcome_;
  Verdicts verdicts_;
};

}  // namespace

Patterns::Patterns(const Settings& settings)
    : kernels(settings.kernels), pdl(settings.pdl), facts(scopes_of(settings.facts)) {}

void Outcome::add(Outcome other) {
  append(demands, other.demands);
  append(findings, other.findings);
  append(bad_inputs, other.bad_inputs);
  append(incomplete, other.incomplete);
  append(warnings, other.warnings);
  coverage.add(other.coverage);
  unknown_opcodes.merge(other.unknown_opcodes);
  used_facts.merge(other.used_facts);
  used_pdl.merge(other.used_pdl);
  archs.merge(other.archs);
  kernels.merge(other.kernels);
  kernels_left_out.merge(other.kernels_left_out);
  clashes.merge(other.clashes);
}

Outcome check_module(const Module& module, const std::string& input, const Settings& settings,
                     const Patterns& patterns) {
  return ModuleCheck(module, input, settings, patterns).run();
}

}  // namespace plumb::check
