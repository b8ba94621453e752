#include "cli/slips.hpp"

#include <fmt/core.h>

#include "input/discover.hpp"
#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

std::string contradiction(const ScopedFact& a, const ScopedFact& b) {
  const auto quote = [](const ScopedFact& stated) {
    return stated.where.empty() ? stated.fact.text : fmt::format("{} ({})", stated.fact.text, stated.where);
  };
  return fmt::format("the facts {} and {} contradict each other", quote(a), quote(b));
}

void note_clashes(const Settings& settings, Outcome& outcome) {
  for (const auto& [pair, kernel] : outcome.clashes) {
    const ScopedFact &a = settings.facts[pair.first], &b = settings.facts[pair.second];
    const std::string message = contradiction(a, b) + " in " + short_name(kernel);
    if (may_clash(a, b)) {
      outcome.warnings.push_back(message + "; only one of them was used");
    } else {
      outcome.bad_inputs.push_back(message + ", which was not checked");
    }
  }
}

// For each pattern, whether it matches one of the kernels.
std::vector<bool> match_any(const std::vector<std::string>& patterns, const std::set<std::string>& kernels) {
  std::map<std::string, bool> matched;
  std::vector<std::string> distinct;
  for (const std::string& pattern : patterns) {
    if (matched.emplace(pattern, false).second) distinct.push_back(pattern);
  }
  const PatternSet set(distinct);
  for (const std::string& kernel : kernels) {
    for (const size_t i : set.matching(kernel)) matched[distinct[i]] = true;
  }
  std::vector<bool> each;
  each.reserve(patterns.size());
  for (const std::string& pattern : patterns) each.push_back(matched[pattern]);
  return each;
}

template <class Entry>
std::vector<bool> scopes_match_any(const std::vector<Entry>& entries, const std::set<std::string>& kernels) {
  std::vector<std::string> patterns;
  patterns.reserve(entries.size());
  for (const Entry& entry : entries) patterns.push_back(entry.kernel);
  return match_any(patterns, kernels);
}

std::string lacks_argument(const ScopedFact& stated) {
  return fmt::format("no kernel{} has the argument that the fact {} is about, with room for its value",
                     stated.kernel.empty() ? "" : " that '" + stated.kernel + "' matches", stated.fact.text);
}

std::string lacks_pdl_kernel(const std::string& pattern) {
  return "no kernel was found that the PDL pattern '" + pattern + "' matches";
}

// The command line's facts and PDL patterns come first in the settings.
void note_unused_options(const Options& options, const Settings& settings, Outcome& outcome) {
  for (size_t i = 0; i < options.facts.size(); ++i) {
    if (!outcome.used_facts.contains(i)) outcome.bad_inputs.push_back(lacks_argument(settings.facts[i]));
  }
  for (size_t i = 0; i < options.pdl.size(); ++i) {
    if (!outcome.used_pdl.contains(i)) outcome.incomplete.push_back(lacks_pdl_kernel(options.pdl[i]));
  }
  const std::vector<bool> selects = match_any(options.kernels, outcome.kernels);
  for (size_t i = 0; i < selects.size(); ++i) {
    if (!selects[i])
      outcome.warnings.push_back("no kernel was checked that --kernel '" + options.kernels[i] + "' matches");
  }
  for (const std::string& filter : options.archs) {
    if (std::ranges::none_of(outcome.archs, [&](const std::string& arch) { return arch_selected({filter}, arch); }))
      outcome.warnings.push_back("no code was checked that --arch " + filter + " selects");
  }
}

// Only warnings, since a configuration may serve other inputs too.
void note_unused_entries(const Options& options, const Settings& settings, const std::vector<Allowance>& idle,
                         Outcome& outcome) {
  std::vector<std::string>& warnings = outcome.warnings;
  const std::vector<bool> checked = scopes_match_any(settings.facts, outcome.kernels);
  const std::vector<bool> fact_left_out = scopes_match_any(settings.facts, outcome.kernels_left_out);
  const std::vector<bool> pdl_left_out = match_any(settings.pdl, outcome.kernels_left_out);
  const std::vector<bool> allowance_left_out = scopes_match_any(idle, outcome.kernels_left_out);
  for (size_t i = options.facts.size(); i < settings.facts.size(); ++i) {
    const ScopedFact& stated = settings.facts[i];
    if (outcome.used_facts.contains(i) || fact_left_out[i]) continue;
    warnings.push_back(
        stated.where + ": " +
        (checked[i] ? lacks_argument(stated) : "no kernel was checked that '" + stated.kernel + "' matches"));
  }
  warnings.erase(std::unique(warnings.begin(), warnings.end()), warnings.end());  // An entry may hold many facts.
  for (size_t i = options.pdl.size(); i < settings.pdl.size(); ++i) {
    if (!outcome.used_pdl.contains(i) && !pdl_left_out[i])
      warnings.push_back(options.config + ": " + lacks_pdl_kernel(settings.pdl[i]));
  }
  for (size_t i = 0; i < idle.size(); ++i) {
    if (!allowance_left_out[i]) warnings.push_back(idle[i].where + ": the allowance matches no finding");
  }
}

}  // namespace

void require_consistent(const std::vector<ScopedFact>& facts) {
  std::map<std::pair<std::string_view, decltype(Fact{}.subject())>, const ScopedFact*> strongest;
  for (const ScopedFact& stated : facts) {
    const ScopedFact*& kept = strongest[{stated.kernel, stated.fact.subject()}];
    if (kept && kept->fact.contradicts(stated.fact)) throw BadInput(contradiction(*kept, stated));
    if (!kept || stated.fact.bits > kept->fact.bits) kept = &stated;
  }
}

void note_slips(const Options& options, const Settings& settings, const std::vector<Allowance>& idle,
                Outcome& outcome) {
  note_clashes(settings, outcome);
  // What seems to apply to nothing may apply to the code that went unchecked.
  if (!outcome.incomplete.empty() || !outcome.bad_inputs.empty()) return;
  if (outcome.coverage.kernels == 0) {
    const bool filtered = !options.archs.empty() || !options.kernels.empty();
    outcome.incomplete.emplace_back(filtered ? "no kernel was found that --arch and --kernel select"
                                             : "no kernel was found");
    return;
  }
  note_unused_options(options, settings, outcome);
  note_unused_entries(options, settings, idle, outcome);
}

}  // namespace plumb::check
