// What plumb/sim.hpp declares.
#include "base/text.hpp"
#include "runtime/device.hpp"

namespace plumb::sim {

std::vector<Report> take_reports() {
  const std::scoped_lock lock(device().mutex);
  device().has_crashed = false;
  return device().gpu.take_reports();
}

Settings& settings() { return device().gpu.settings; }

std::vector<std::string> synchronisations_run() {
  const std::scoped_lock lock(device().mutex);
  std::vector<std::string> names;
  for (auto& [name, synchronisation] : device().gpu.synchronisations) {
    if (std::exchange(synchronisation.has_run, false)) names.push_back(name);
  }
  return names;
}

std::vector<std::string> forms_run() {
  const std::scoped_lock lock(device().mutex);
  return {device().gpu.forms.begin(), device().gpu.forms.end()};
}

std::vector<KernelUse> kernel_uses() {
  const std::scoped_lock lock(device().mutex);
  std::vector<KernelUse> uses;
  for (const Kernel& kernel : device().kernels) {
    if (device().module_of(kernel) != nullptr) uses.push_back({readable_name(kernel.name), kernel.launches});
  }
  return uses;
}

}  // namespace plumb::sim
