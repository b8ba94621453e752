#include "selftest/selftest.hpp"

#include <fmt/format.h>

#include <ostream>

#include "gemm/gemm.hpp"
#include "gemm/gpu.hpp"

namespace plumb::cli {

bool run_checks(const std::vector<Check>& checks, int device, std::ostream& out) {
  int passed = 0, failed = 0, skipped = 0;
  for (const Check& check : checks) {
    if (check.needs_gpu && device == PLUMB_HOST) {
      out << fmt::format("skipped {:<52} needs a GPU\n", check.name);
      ++skipped;
      continue;
    }
    Finding finding;
    try {
      finding = check.run(device);
    } catch (const std::exception& error) {
      finding.fault = error.what();
    }
    const bool ok = finding.fault.empty();
    ++(ok ? passed : failed);
    out << fmt::format("{:<7} {:<52} {}\n", ok ? "ok" : "FAILED", check.name, finding.kernel);
    if (!ok) out << "        " << finding.fault << '\n';
    out.flush();
  }
  out << fmt::format("{} passed, {} failed, {} skipped\n", passed, failed, skipped);
  return failed == 0;
}

bool run_selftest(const std::string& device_name, std::ostream& out) {
  const int device = find_device(device_name);
  out << "plumb " << plumb_version() << ": ";
  if (device != PLUMB_HOST) {
    out << "checking GPU " << device << ", " << gpu_name(device) << '\n';
  } else {
    out << (plumb_device_count() == 0 ? "no GPU was found, so " : "") << "only the CPU back end is checked\n";
  }
  std::vector<Check> checks = product_checks(device != PLUMB_HOST && !is_simulated(device));
  for (Check& check : checks_against_cpu()) checks.push_back(std::move(check));
  return run_checks(checks, device, out);
}

}  // namespace plumb::cli
