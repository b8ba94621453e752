#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <mutex>
#include <type_traits>

#include "plumb/tile/cuda_call.hpp"
#include "plumb/tile/dependent_parameter.hpp"

namespace plumb {

/// `.pdl = unsafe_assume_waits` allows PDL for any kernel. Its author then answers for the wait.
inline constexpr struct AssumedWaits {
} unsafe_assume_waits;

/// Whether a kernel may start before the one ahead of it in the stream has ended.
struct Pdl {
  bool on = false;
  bool assumed = false;

  constexpr Pdl(bool enabled = false) : on(enabled) {}              // NOLINT(*-explicit-constructor)
  constexpr Pdl(AssumedWaits /*tag*/) : on(true), assumed(true) {}  // NOLINT(*-explicit-constructor)
  constexpr operator bool() const { return on; }                    // NOLINT(*-explicit-constructor)
};

template <class Switch>
struct BasicLaunch {
  dim3 blocks;
  dim3 threads;
  unsigned cluster = 1;  ///< Blocks in a cluster, along x.
  cudaStream_t stream = nullptr;
  Switch pdl = false;
};

using Launch = BasicLaunch<Pdl>;

namespace detail {

// A compiler names this function when it refuses the launch.
[[noreturn]] inline void pdl_needs_every_memory_parameter_to_be_pending_or_else_unsafe_assume_waits() {
  throw Error(PLUMB_INVALID_ARGUMENT,
              "pdl is true, but the kernel has a parameter that leads to memory and is not Pending; declare it "
              "Pending<...> and open it after grid_wait(), or pass .pdl = unsafe_assume_waits");
}

struct NoUncheckedPdl : Pdl {
  using Pdl::Pdl;
  consteval NoUncheckedPdl(bool enabled) {  // NOLINT(*-explicit-constructor)
    if (enabled) pdl_needs_every_memory_parameter_to_be_pending_or_else_unsafe_assume_waits();
  }
};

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
  static constexpr bool kDependent = (DependentParameter<Params> && ...);

 public:
  explicit Kernel(void (*function)(Params...), std::size_t shared_bytes = 0)
      : function_(__builtin_bit_cast(const void*, function)),
        shared_bytes_(shared_bytes),
        image_waits_(detail::load_kernel(function_, shared_bytes)) {}

  /// For options in braces, where `.pdl = true` compiles only if each parameter is a DependentParameter.
  void operator()(const BasicLaunch<std::conditional_t<kDependent, Pdl, detail::NoUncheckedPdl>>& launch,
                  const Params&... params) const {
    cudaLaunchAttribute attributes[2];
    const cudaLaunchConfig_t config = configure(launch, attributes);
    void* arguments[] = {const_cast<Params*>(&params)..., nullptr};  // NOLINT(*-const-cast): CUDA only reads them.
    check_cuda(cudaLaunchKernelExC(&config, function_, arguments), "launching a kernel");
  }

  /// Those of a Launch variable are known only now.
  template <std::same_as<Launch> Variable>
    requires(!kDependent)
  void operator()(const Variable& launch, const Params&... params) const {
    if (launch.pdl && !launch.pdl.assumed)
      detail::pdl_needs_every_memory_parameter_to_be_pending_or_else_unsafe_assume_waits();
    BasicLaunch<detail::NoUncheckedPdl> checked{launch.blocks, launch.threads, launch.cluster, launch.stream};
    checked.pdl.on = launch.pdl;
    (*this)(checked, params...);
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
  template <class Switch>
  cudaLaunchConfig_t configure(const BasicLaunch<Switch>& launch, cudaLaunchAttribute (&attributes)[2]) const {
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

/// A kernel that is always launched with PDL.
template <class... Params>
class DependentKernel : public Kernel<Params...> {
  static_assert((DependentParameter<Params> && ...),
                "plumb: each parameter of a DependentKernel must be Pending, a number, or a struct of those; declare "
                "what leads to memory as Pending<...>, and open it after grid_wait()");

 public:
  explicit DependentKernel(void (*function)(Params...), std::size_t shared_bytes = 0)
      : Kernel<Params...>(function, shared_bytes) {}

  void operator()(Launch launch, const Params&... params) const {
    launch.pdl = true;
    Kernel<Params...>::operator()(launch, params...);
  }
};

}  // namespace plumb
