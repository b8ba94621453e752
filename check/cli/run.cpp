#include "cli/run.hpp"

#include <atomic>
#include <thread>

#include "cli/progress.hpp"
#include "input/discover.hpp"
#include "input/process.hpp"
#include "read/ptx.hpp"
#include "read/sass.hpp"

namespace plumb::check {
namespace {

void require_known(const std::string& arch, bool sass) {
  const int number = arch_number(arch);
  if (number == 0 || number > kNewestArch || (sass && number < kOldestArch)) {
    throw Incomplete("its architecture, " + arch + ", is unknown to this plumb-check; --arch leaves it out");
  }
}

std::optional<Module> disassemble(const Unit& unit, const Options& options, const Settings& settings,
                                  const Patterns& patterns, Outcome& outcome) {
  const Cubin cubin = read_cubin(read_file(unit.path));
  const auto same_number = [&](const std::string& arch) { return arch_number(arch) == cubin.arch; };
  if (!options.archs.empty() && std::ranges::none_of(options.archs, same_number)) return std::nullopt;
  require_known("sm_" + std::to_string(cubin.arch), true);
  const auto is_wanted = [&](const auto& kernel) { return !patterns.kernels.matching(kernel.first).empty(); };
  if (!settings.kernels.empty() && std::ranges::none_of(cubin.kernels, is_wanted)) {
    for (const auto& kernel : cubin.kernels) outcome.kernels_left_out.insert(kernel.first);
    return std::nullopt;
  }

  SassReader reader(cubin);
  if (!cubin.has_code) return reader.finish();
  const ProcessResult result = run_tool({"nvdisasm", "--print-code", "--print-line-info-inline", unit.path}, "/",
                                        settings.deadline, [&](std::string_view text) { reader.feed(text); });
  if (!result.succeeded) throw BadInput("nvdisasm cannot read it: " + result.errors);
  return reader.finish();
}

Outcome check_unit(const Unit& unit, const Options& options, const Settings& settings, const Patterns& patterns) {
  Outcome outcome;
  try {
    settings.deadline.check();
    const std::optional<Module> module = unit.cubin ? disassemble(unit, options, settings, patterns, outcome)
                                                    : read_ptx(read_file(unit.path), settings.deadline);
    if (!module || !(arch_selected(options.archs, module->arch) || (unit.cubin && module->functions.empty())))
      return outcome;
    outcome = check_module(*module, unit.name, settings, patterns);
    require_known(module->arch, module->sass);  // PTX for a later architecture is checked as far as it is understood.
  } catch (const OutOfTime& error) {
    outcome.incomplete.emplace_back(error.what());
  } catch (const Incomplete& error) {
    outcome.incomplete.push_back(unit.name + ": " + error.what());
  } catch (const std::exception& error) {
    outcome.bad_inputs.push_back(unit.name + ": " + error.what());
  }
  return outcome;
}

Outcome check_units(const std::vector<Unit>& units, const Options& options, const Settings& settings,
                    Progress& progress) {
  const Patterns patterns(settings);
  std::vector<Outcome> outcomes(units.size());
  std::atomic<size_t> next = 0;
  progress.total = units.size();
  const auto work = [&] {
    for (size_t i = 0; (i = next++) < units.size(); ++progress.done) {
      outcomes[i] = check_unit(units[i], options, settings, patterns);
    }
  };
  {
    const size_t jobs =
        std::min<size_t>(options.jobs ? options.jobs : std::thread::hardware_concurrency(), units.size());
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < jobs) helpers.emplace_back(work);
    work();
  }
  Outcome total;
  for (Outcome& outcome : outcomes) total.add(std::move(outcome));
  return total;
}

}  // namespace

Outcome check_paths(const Options& options, const Settings& settings) {
  Progress progress;
  Discovery discovery(options.archs, settings.deadline);
  try {
    discovery.add(options.paths);
  } catch (const OutOfTime& error) {
    discovery.incomplete.emplace_back(error.what());
  }
  Outcome outcome{.bad_inputs = discovery.bad_inputs, .incomplete = discovery.incomplete};
  outcome.add(check_units(discovery.units, options, settings, progress));
  auto& incomplete = outcome.incomplete;
  incomplete.erase(std::unique(incomplete.begin(), incomplete.end()), incomplete.end());
  return outcome;
}

}  // namespace plumb::check
