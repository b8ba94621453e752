#include <clocale>
#include <csignal>
#include <iostream>

#include "cli/config.hpp"
#include "cli/run.hpp"
#include "cli/slips.hpp"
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
    const std::string text = read_file(path, kMaxCodeBytes + 1);
    if (text.size() > kMaxCodeBytes)
      throw BadInput("it is larger than the limit of " + std::to_string(kMaxCodeBytes >> 20) + " MiB");
    return use(text);
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

void normalise_archs(std::vector<std::string>& archs) {
  for (std::string& arch : archs) {
    const std::string typed = arch;
    arch = "sm_" + arch.substr(std::min(arch.find_first_of("0123456789"), arch.size()));
    const std::string number = "sm_" + std::to_string(arch_number(arch));
    const bool one_letter = arch.size() == number.size() + 1 && arch.back() >= 'a' && arch.back() <= 'z';
    if (arch_number(arch) < 10 || (arch != number && !one_letter))
      throw BadInput("'" + typed + "' is no architecture: write sm_90 or sm_90a");
  }
}

// With the file's name forgotten, the first input stands in its place.
void require_replaceable(const std::string& path) {
  try {
    if (std::filesystem::exists(path) && !read_file(path, 1).empty()) parse_baseline(read_file(path, kMaxCodeBytes));
  } catch (const BadInput&) {
    throw BadInput(
        path + ": --write-baseline replaces only a baseline that it can read: name another file, or remove this one");
  }
}

// Nothing replaces a baseline but a whole one.
void record_baseline(const std::string& path, Report& report) {
  Outcome& outcome = report.outcome;
  if (!outcome.bad_inputs.empty() || !outcome.incomplete.empty())
    return outcome.warnings.push_back(path + " was not written, since not everything was checked");
  const Baseline baseline = make_baseline(outcome.findings);
  try {
    replace_file(path, to_json(baseline));
    report.in_baseline = apply_baseline(baseline, outcome.findings).dropped;
  } catch (const std::system_error& error) {
    outcome.bad_inputs.push_back(path + ": cannot write it: " + error.code().message());
  }
}

void apply_known(const Baseline& known, const std::string& path, Report& report) {
  const Applied applied = apply_baseline(known, report.outcome.findings);
  report.in_baseline = applied.dropped;
  if (applied.blindly) {
    report.outcome.warnings.push_back(
        path + " has no counts of sites, so without line information it may hide new findings; write it again");
  }
}

// A warning that code went unchecked can be allowed or put in a baseline. One that is left makes the run incomplete.
void note_unchecked(Outcome& outcome) {
  if (const size_t count = std::ranges::count_if(outcome.findings, &Finding::unchecked))
    outcome.incomplete.push_back(std::to_string(count) + " of the warnings " + (count == 1 ? "is" : "are") +
                                 " about code that could not be checked");
}

int run(Options options) {
  if (!options.explain.empty()) {
    const Rule& rule = *rule_named(options.explain);
    std::cout << rule.id << " (" << severity_name(rule.severity) << "): " << rule.summary << "\n\n"
              << rule.explanation << '\n';
    return 0;
  }
  normalise_archs(options.archs);
  Settings settings{.kernels = options.kernels,
                    .pdl = options.pdl,
                    .swizzle = options.swizzle,
                    .element_bytes = options.element_bytes,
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
  const Baseline known = options.baseline.empty() ? Baseline{} : with_file(options.baseline, parse_baseline);
  if (!options.new_baseline.empty()) require_replaceable(options.new_baseline);

  Report report;
  constexpr int kStopSignals[] = {SIGINT, SIGTERM, SIGHUP};
  for (const int signal : kStopSignals) std::signal(signal, [](int received) { stop_signal = received; });
  report.outcome = check_paths(options, settings);
  for (const int signal : kStopSignals) std::signal(signal, SIG_DFL);
  if (stop_signal != 0) std::raise(stop_signal);

  const std::vector<Allowance> idle = apply_allowances(allowances, report);
  note_slips(options, settings, idle, report.outcome);
  if (!options.baseline.empty()) apply_known(known, options.baseline, report);
  if (!options.new_baseline.empty()) record_baseline(options.new_baseline, report);
  merge_and_rank(report.outcome.findings);
  note_unchecked(report.outcome);

  for (const std::string& message : report.outcome.warnings) say("warning", message);
  for (const std::string& message : report.outcome.bad_inputs) say("error", message);
  for (const std::string& message : report.outcome.incomplete) say("incomplete", message);
  std::cout << (options.format == "json"    ? to_json(report)
                : options.format == "sarif" ? to_sarif(report)
                                            : to_text(report, options.all || options.contracts || options.undecided));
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
