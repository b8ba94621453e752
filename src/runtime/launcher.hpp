#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/instance.hpp"
#include "plan/problem.hpp"
#include "plumb/tile/cuda_call.hpp"
#include "runtime/device.hpp"

namespace plumb::detail {

/// Where and how a call's kernels are launched.
struct Queue {
  int device;
  cudaStream_t stream;
  Options options;

  [[nodiscard]] bool release_early() const { return options.sm_limit == 0; }

  /// For kernels that stride over their work.
  [[nodiscard]] int at_most_allowed(int blocks) const {
    return options.sm_limit > 0 ? std::min(blocks, options.sm_limit) : blocks;
  }
};

/// Like plumb::Kernel, but it launches through the driver, which costs the host less. So it needs a DeviceScope.
class LoadedKernel {
 public:
  LoadedKernel(const void* function, int threads, std::size_t shared_bytes);

  void launch(const Queue& queue, int blocks, int cluster, const void* params) const;

 private:
  unsigned long long context_ = 0;  // The one that was current at first. A reset gives it a new id.
  CUfunction in_context_ = nullptr;
  cudaKernel_t in_any_context_ = nullptr;  // The driver looks this up in each launch.
  unsigned threads_, shared_bytes_;
  bool image_waits_;
};

/// A kernel that is loaded on each device when first used there.
template <class Params>
class Launcher {
 public:
  explicit Launcher(Entry<Params> entry) : entry_(entry), devices_(device_count()) {}

  [[nodiscard]] int threads() const { return entry_.threads; }

  void operator()(const Queue& queue, int blocks, int cluster, const Params& params) {
    OnDevice& loaded = devices_[queue.device];
    if (!loaded.ready.load(std::memory_order_acquire)) {
      const std::scoped_lock lock(loading_);
      if (!loaded.kernel)
        loaded.kernel.emplace(__builtin_bit_cast(const void*, entry_.function), entry_.threads, entry_.shared_bytes);
      loaded.ready.store(true, std::memory_order_release);
    }
    loaded.kernel->launch(queue, blocks, cluster, &params);
  }

 private:
  struct OnDevice {
    std::atomic<bool> ready = false;
    std::optional<LoadedKernel> kernel;
  };

  Entry<Params> entry_;
  std::mutex loading_;
  std::vector<OnDevice> devices_;
};

}  // namespace plumb::detail
