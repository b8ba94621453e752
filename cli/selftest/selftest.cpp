#include "selftest/selftest.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ostream>
#include <sstream>

#include "gemm/gemm.hpp"
#include "gemm/gpu.hpp"
#include "selftest/report.hpp"
#include "selftest/sm100_trial.hpp"

namespace plumb::cli {
namespace {

std::vector<Check> checks_for(int device, bool with_times) {
  const bool full_size = device != PLUMB_HOST && !is_simulated(device);
  std::vector<Check> checks = product_checks(full_size);
  std::ranges::move(checks_against_cpu(), std::back_inserter(checks));
  if (with_times) std::ranges::move(timed_checks(full_size), std::back_inserter(checks));
  return checks;
}

bool has_kernels_to_try(int device) {
  const char* advice = "";
  detail::throw_if_failed(plumb_device_advice(device, &advice));
  return std::string_view(advice).find(kSm100Switch) != std::string_view::npos;
}

}  // namespace

Results run_checks(const std::vector<Check>& checks, int device, const std::function<void(const Result&)>& tell) {
  Results results;
  for (const Check& check : checks) {
    Result& result = results.emplace_back(Result{{}, check.name, check.needs_gpu && device == PLUMB_HOST});
    try {
      if (!result.skipped) static_cast<Finding&>(result) = check.run(device);
    } catch (const std::exception& error) {
      result.fault = error.what();
    }
    tell(result);
  }
  return results;
}

bool none_failed(const Results& results) {
  return std::ranges::all_of(results, [](const Result& result) { return result.fault.empty(); });
}

bool run_selftest(const SelftestRequest& request, std::ostream& out) {
  // The library reads this at its first call for a GPU. Only the child process risks those kernels.
  request.as_child ? setenv(kSm100Switch, "1", 1) : unsetenv(kSm100Switch);
  const int device = find_device(request.device);
  if (request.as_child) {
    run_checks(checks_for(device, true), device, [&](const Result& result) { out << json_line(result) << std::flush; });
    return true;
  }

  std::ostringstream unseen;
  std::ostream& text = request.json ? unseen : out;
  const auto print = [&](const Result& result) { text << text_line(result) << std::flush; };
  text << "plumb " << plumb_version() << ": ";
  if (device != PLUMB_HOST) {
    text << "checking GPU " << device << ", " << gpu_name(device) << '\n';
  } else {
    text << (plumb_device_count() == 0 ? "no GPU was found, so " : "") << "only the CPU back end is checked\n";
  }

  const bool tries_sm100 = has_kernels_to_try(device);
  const std::vector<Check> checks = checks_for(device, tries_sm100);
  std::optional<Sm100Trial> trial;
  if (tries_sm100) {  // First, since a GPU may admit one process at a time.
    text << "\nWith " << kSm100Switch << "=1, in a child process:\n" << std::flush;
    trial = Sm100Trial{try_sm100_kernels(checks, device, request.time_limit, print)};
    text << text_totals(trial->results) << "\nWithout it:\n";
  }
  const Results results = run_checks(checks, device, print);
  text << text_totals(results);
  if (trial) {
    trial = judge(trial->results, results);
    text << '\n' << trial->advice << '\n';
  }
  if (request.json) out << json_report(device, results, trial);
  return none_failed(results) && (!trial || none_failed(trial->results));
}

}  // namespace plumb::cli
