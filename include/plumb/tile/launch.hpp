#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>

#include "plumb/tile/cuda_call.hpp"

namespace plumb {

struct Launch {
  dim3 blocks;
  dim3 threads;
  unsigned cluster = 1;  ///< Blocks in a cluster, along x.
  cudaStream_t stream = nullptr;
  bool pdl = false;  ///< Only for a kernel that calls grid_wait().
};

namespace detail {

/// Makes a kernel ready for the current device, and returns whether its image holds the grid wait. One compiled for an
/// older GPU does not, whatever the device can do.
inline bool load_kernel(const void* function, std::size_t shared_bytes) {
  // The limit is the function's, so a thread that had read an older one could lower it under another's launch.
  static std::mutex raising_limit;
  const std::scoped_lock lock(raising_limit);
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, function), "loading a kernel");
  if (shared_bytes > static_cast<std::size_t>(attributes.maxDynamicSharedSizeBytes)) {
    check_cuda(
        cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes)),
        "reserving a kernel's shared memory");
  }
  return attributes.ptxVersion >= 90;
}

}  // namespace detail

/// A kernel made ready for the current device. Keep one for each device: the shared-memory opt-in is per device.
template <class... Params>
class Kernel {
 public:
  explicit Kernel(void (*function)(Params...), std::size_t shared_bytes = 0)
      : function_(__builtin_bit_cast(const void*, function)),
        shared_bytes_(shared_bytes),
        image_waits_(detail::load_kernel(function_, shared_bytes)) {}

  void operator()(const Launch& launch, const Params&... params) const {
    cudaLaunchAttribute attributes[2];
    const cudaLaunchConfig_t config = configure(launch, attributes);
    void* arguments[] = {const_cast<Params*>(&params)..., nullptr};  // NOLINT(*-const-cast): CUDA only reads them.
    check_cuda(cudaLaunchKernelExC(&config, function_, arguments), "launching a kernel");
  }

  /// How many of the launch's clusters the device can hold at once.
  [[nodiscard]] int resident_clusters(const Launch& launch) const {
    cudaLaunchAttribute attributes[2];
    const cudaLaunchConfig_t config = configure(launch, attributes);
    int clusters = 0;
    check_cuda(cudaOccupancyMaxActiveClusters(&clusters, function_, &config), "counting resident clusters");
    return clusters;
  }

 private:
  cudaLaunchConfig_t configure(const Launch& launch, cudaLaunchAttribute (&attributes)[2]) const {
    unsigned count = 0;
    if (launch.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {launch.cluster, 1, 1};
    }
    if (launch.pdl && image_waits_) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    return {launch.blocks, launch.threads, shared_bytes_, launch.stream, attributes, count};
  }

  const void* function_;
  std::size_t shared_bytes_;
  bool image_waits_;
};

}  // namespace plumb
