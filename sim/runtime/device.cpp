#include "runtime/device.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/fault.hpp"
#include "engine/run_grid.hpp"
#include "ptx/parser.hpp"

namespace plumb::sim {
namespace {

void fail_on_untaken_reports() {
  if (take_reports().empty()) return;
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace

Device& device() {
  static Device* const only = new Device;  // Calls come until the process has ended.
  return *only;
}

cudaError_t guarded(const std::function<void(Device&)>& body) {
  const std::scoped_lock lock(device().mutex);
  try {
    body(device());
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    return refusal.status;
  }
}

Device::Device() : model(model_from_environment()) {
  gpu.settings.seed = model.seed;
  std::atexit(fail_on_untaken_reports);
}

Kernel& Device::add_kernel(const void* host_function, std::string_view name, std::vector<std::string_view> images) {
  Kernel& kernel = kernels.emplace_back(Kernel{std::string(name), std::move(images)});
  if (host_function != nullptr && !handles_.emplace(host_function, &kernel).second) {
    kernels.pop_back();  // Each file that uses a template registers it.
    return *handles_[host_function];
  }
  handles_[&kernel] = &kernel;
  return kernel;
}

Module* Device::module_of(const Kernel& kernel) {
  return modules_.choose(kernel.images.empty() ? kept_ : kernel.images, kernel.name, model.capability);
}

Kernel& Device::load(const void* handle) {
  const auto found = handles_.find(handle);
  require(found != handles_.end(), cudaErrorInvalidDeviceFunction);
  Kernel& kernel = *found->second;
  if (kernel.program != nullptr) return kernel;

  const auto place = [&](std::span<const std::byte> contents) {
    std::byte* memory = gpu.memory.allocate(contents.size());
    require(memory != nullptr, cudaErrorMemoryAllocation);
    std::ranges::copy(contents, memory);
    const auto address = reinterpret_cast<std::uint64_t>(memory);
    gpu.memory.mark_written(address, contents.size());
    return address;
  };
  try {
    Module* module = module_of(kernel);
    require(module != nullptr, cudaErrorNoKernelImageForDevice);
    kernel.program = std::make_unique<Program>(parse_kernel(*module, kernel.name, Model::kReservedShared, place));
  } catch (const FatalFault& fault) {
    gpu.report(fault.fault(), kernel.name, fault.what());
    throw Refusal(cudaErrorInvalidPtx);
  }
  kernel.most_dynamic_shared =
      Model::kSharedWithoutOptIn - std::min(kernel.static_shared(), Model::kSharedWithoutOptIn);
  return kernel;
}

void Device::set_attribute(const void* handle, int attribute, int value) {
  Kernel& kernel = load(handle);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
  require(value >= 0 && value + kernel.static_shared() <= model.most_shared);
  kernel.most_dynamic_shared = value;
}

void Device::require_valid(const Kernel& kernel, const Shape& shape) const {
  const std::uint64_t threads = volume(shape.block), blocks = volume(shape.cluster);
  require(threads > 0 && threads <= kernel.program->listing.most_threads && shape.block[2] <= 64);
  require(volume(shape.grid) > 0 && shape.grid[0] <= INT32_MAX && std::max(shape.grid[1], shape.grid[2]) <= UINT16_MAX);
  require(shape.shared_bytes <= kernel.most_dynamic_shared);
  require(blocks > 0 && blocks <= (model.capability >= 90 ? 16 : 1), cudaErrorInvalidClusterSize);
  for (int axis = 0; axis < 3; ++axis)
    require(shape.grid[axis] % shape.cluster[axis] == 0, cudaErrorInvalidClusterSize);
}

void Device::launch(const void* handle, Shape shape, void** arguments, cudaStream_t stream) {
  require(!has_crashed, cudaErrorLaunchFailure);
  Kernel& kernel = load(handle);
  const Listing& listing = kernel.program->listing;
  if (listing.required_cluster[0] != 0) shape.cluster = listing.required_cluster;
  shape.starts_early &= model.capability >= 90;
  require_valid(kernel, shape);

  std::vector<std::byte> parameters(listing.parameter_bytes);
  for (const auto [offset, bytes] : listing.parameters) std::memcpy(&parameters[offset], *arguments++, bytes);
  streams.enqueue(stream, [=, this, &kernel](Epoch place, const Clock& after) {
    if (has_crashed) return;
    ++kernel.launches;
    has_crashed = !run_grid(gpu, std::make_shared<Grid>(Grid{kernel.program.get(), shape, parameters, place, after}));
  });
}

}  // namespace plumb::sim
