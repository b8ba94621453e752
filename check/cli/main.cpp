#include <clocale>
#include <csignal>
#include <fstream>
#include <iostream>

#include "cli/config.hpp"
#include "cli/run.hpp"
#include "input/files.hpp"
#include "report/baseline.hpp"
#include "report/report.hpp"
#include "rules/catalogue.hpp"

namespace plumb::check {
namespace {

void say(std::string_view kind, std::string_view message) {
  std::cerr << "plumb-check: " << kind << ": " << printable(message) << '\n';
}

// Hands the file's text to `use`, and names the file in whatever goes wrong.
template <class Use>
auto with_file(const std::string& path, Use use) {
  try {
    return use(read_file(path, kMaxCodeBytes));
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

void normalise_archs(std::vector<std::string>& archs) {
  for (std::string& arch : archs) {
    const std::string typed = arch;
    arch = "sm_" + arch.substr(std::min(arch.find_first_of("0123456789"), arch.size()));
    if (arch_number(arch) < 10) throw BadInput("'" + typed + "' is no architecture: write sm_90 or sm_90a");
  }
}

void require_consistent(const std::vector<ScopedFact>& facts) {
  for (const ScopedFact& a : facts) {
    for (const ScopedFact& b : facts) {
      const bool overlap = a.kernel == b.kernel || a.kernel.empty() || b.kernel.empty();
      if (overlap && a.fact.contradicts(b.fact))
        throw BadInput("the facts " + a.fact.text + " and " + b.fact.text + " contradict each other");
    }
  }
}

// A fact or pattern that applies to nothing is more likely a slip than a wish.
void note_unused(const Options& options, const Settings& settings, Outcome& outcome) {
  if (!outcome.incomplete.empty() || !outcome.bad_inputs.empty()) return;
  if (outcome.coverage.kernels == 0) {
    const bool filtered = !options.archs.empty() || !options.kernels.empty();
    outcome.incomplete.emplace_back(filtered ? "no kernel was found that --arch and --kernel select"
                                             : "no kernel was found");
    return;
  }
  // The command line's come first. A configuration may serve other inputs too.
  for (size_t i = 0; i < settings.facts.size(); ++i) {
    if (outcome.used_facts.contains(i)) continue;
    const std::string message = "no kernel has the argument that the fact " + settings.facts[i].fact.text + " is about";
    i < options.facts.size() ? outcome.bad_inputs.push_back(message) : say("warning", message);
  }
  for (size_t i = 0; i < settings.pdl.size(); ++i) {
    if (outcome.used_pdl.contains(i)) continue;
    const std::string message = "no kernel was found that the PDL pattern '" + settings.pdl[i] + "' matches";
    i < options.pdl.size() ? outcome.incomplete.push_back(message) : say("warning", message);
  }
}

// Nothing replaces a baseline but a whole one.
void record_baseline(const std::string& path, Report& report) {
  if (!report.outcome.bad_inputs.empty() || !report.outcome.incomplete.empty()) {
    return say("warning", path + " was not written, since not everything was checked");
  }
  const std::string text = write_baseline(report.outcome.findings), draft = path + ".new";
  if (!(std::ofstream(draft) << text << std::flush))
    throw BadInput(path + ": cannot write it: " + std::generic_category().message(errno));
  std::filesystem::rename(draft, path);
  report.in_baseline = apply_baseline(text, report.outcome.findings);
}

int run(Options options) {
  if (!options.explain.empty()) {
    const RuleInfo& rule = info(rule_named(options.explain));
    std::cout << rule.id << " (" << severity_name(rule.severity) << "): " << rule.summary << "\n\n"
              << rule.explanation << '\n';
    return 0;
  }
  normalise_archs(options.archs);
  Settings settings{.kernels = options.kernels,
                    .pdl = options.pdl,
                    .swizzle = options.swizzle,
                    .contracts = options.contracts,
                    .undecided = options.undecided};
  if (options.time_limit > 0) settings.deadline = Deadline(options.time_limit);
  for (const std::string& fact : options.facts) settings.facts.push_back({"", parse_fact(fact)});
  std::vector<Allowance> allowances;
  if (!options.config.empty()) {
    allowances =
        with_file(options.config, [&](const std::string& text) { return read_config(text, options.config, settings); });
  }
  require_consistent(settings.facts);

  Report report;
  std::vector<Finding>& findings = report.outcome.findings;
  const auto drop_known = [&](const std::string& text) { return apply_baseline(text, findings); };
  if (!options.baseline.empty()) with_file(options.baseline, drop_known);  // A bad one is refused before the work.

  constexpr int kStopSignals[] = {SIGINT, SIGTERM, SIGHUP};
  for (const int signal : kStopSignals) std::signal(signal, [](int received) { stop_signal = received; });
  report.outcome = check_paths(options, settings);
  for (const int signal : kStopSignals) std::signal(signal, SIG_DFL);
  if (stop_signal != 0) std::raise(stop_signal);

  note_unused(options, settings, report.outcome);
  for (const Allowance& allowance : allowances) {
    const size_t count = std::erase_if(findings, [&](const Finding& finding) { return allowance.allows(finding); });
    if (count == 0) say("warning", allowance.where + ": the allowance matches no finding");
    report.allowed += count;
  }
  if (!options.baseline.empty()) report.in_baseline = with_file(options.baseline, drop_known);
  if (!options.new_baseline.empty()) record_baseline(options.new_baseline, report);
  merge_across_kernels(findings);

  for (const std::string& message : report.outcome.bad_inputs) say("error", message);
  for (const std::string& message : report.outcome.incomplete) say("incomplete", message);
  std::cout << (options.format == "json"    ? to_json(report)
                : options.format == "sarif" ? to_sarif(report)
                                            : to_text(report));
  if (options.format != "text") std::cerr << coverage_line(report);
  if (!std::cout.flush()) throw BadInput("cannot write the report");
  return report.exit_code();
}

}  // namespace
}  // namespace plumb::check

int main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // libarchive drops the names of members that the locale cannot spell.
  plumb::check::Options options;
  if (const auto exit_code = plumb::check::parse_options(argc, argv, options)) return *exit_code;
  try {
    return plumb::check::run(std::move(options));
  } catch (const std::exception& error) {
    plumb::check::say("error", error.what());
    return 2;
  }
}
