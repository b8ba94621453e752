#include "runtime/launcher.hpp"

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "plumb/tile/launch.hpp"

namespace plumb::detail {
namespace {

unsigned long long current_context() {
  static auto* const get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  unsigned long long id = 0;
  get_id(nullptr, &id);
  return id;
}

struct LoadedKernel {
  std::atomic<bool> ready = false;
  bool image_waits = false;
  unsigned long long context = 0;  // The one that was current at first. A reset gives it a new id.
  CUfunction in_context = nullptr;
  cudaKernel_t in_any_context = nullptr;  // The driver looks this up in each launch.
};

const LoadedKernel& loaded(const AnyEntry& entry, int device) {
  static const int entries = AnyEntry::last->index + 1;
  static std::vector<LoadedKernel> kernels(static_cast<std::size_t>(entries) * device_count());
  static std::mutex loading;
  LoadedKernel& kernel = kernels[device * entries + entry.index];
  if (kernel.ready.load(std::memory_order_acquire)) return kernel;

  const std::scoped_lock lock(loading);
  if (kernel.ready) return kernel;
  kernel.image_waits =
      load_kernel(entry.function, std::min<std::size_t>(entry.shared_bytes, gpu_target(device).shared_bytes));
  kernel.context = current_context();
  check_cuda(cudaGetFuncBySymbol(&kernel.in_context, entry.function), "loading a kernel");
  check_cuda(cudaGetKernel(&kernel.in_any_context, entry.function), "loading a kernel");
  kernel.ready.store(true, std::memory_order_release);
  return kernel;
}

}  // namespace

void load_kernels(int device) {
  for (const AnyEntry* entry = AnyEntry::last; entry != nullptr; entry = entry->previous) {
    if (is_in(gpu_target(device).arch, entry->archs)) loaded(*entry, device);
  }
}

void launch_entry(const AnyEntry& entry, const Queue& queue, LaunchShape shape, const void* params) {
  static auto* const launch_kernel = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  const LoadedKernel& kernel = loaded(entry, queue.device);
  const unsigned threads = shape.threads != 0 ? shape.threads : entry.threads;
  const unsigned shared_bytes = shape.shared_bytes != 0 ? shape.shared_bytes : entry.shared_bytes;
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config{static_cast<unsigned>(shape.blocks),
                        static_cast<unsigned>(shape.grid_rows),
                        1,
                        threads,
                        1,
                        1,
                        shared_bytes,
                        static_cast<CUstream>(queue.stream),
                        attributes,
                        0};
  if (shape.cluster > 1) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  if (queue.options.pdl && kernel.image_waits) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  void* arguments[] = {const_cast<void*>(params)};  // NOLINT(*-const-cast): CUDA only reads them.
  CUfunction function =
      current_context() == kernel.context ? kernel.in_context : __builtin_bit_cast(CUfunction, kernel.in_any_context);
  // The runtime numbers its errors as the driver does.
  check_cuda(static_cast<cudaError_t>(launch_kernel(&config, function, arguments, nullptr)), "launching a kernel");
}

}  // namespace plumb::detail
