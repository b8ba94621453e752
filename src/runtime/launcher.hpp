#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/instance.hpp"
#include "plan/problem.hpp"
#include "plumb/tile/launch.hpp"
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
      if (!loaded.kernel) loaded.kernel.emplace(entry_.function, entry_.shared_bytes);
      loaded.ready.store(true, std::memory_order_release);
    }
    (*loaded.kernel)({.blocks = static_cast<unsigned>(blocks),
                      .threads = static_cast<unsigned>(entry_.threads),
                      .cluster = static_cast<unsigned>(cluster),
                      .stream = queue.stream,
                      .pdl = queue.options.pdl},
                     params);
  }

 private:
  struct OnDevice {
    std::atomic<bool> ready = false;
    std::optional<Kernel<Params>> kernel;
  };

  Entry<Params> entry_;
  std::mutex loading_;
  std::vector<OnDevice> devices_;
};

}  // namespace plumb::detail
