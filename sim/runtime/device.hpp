// The one simulated GPU, as the stand-ins for the runtime and the driver see it.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "machine/gpu.hpp"
#include "machine/program.hpp"
#include "runtime/images.hpp"
#include "runtime/model.hpp"
#include "runtime/streams.hpp"

namespace plumb::sim {

/// The handles of a kernel, a CUfunction and a cudaKernel_t, both point at this.
struct Kernel {
  [[nodiscard]] std::uint32_t static_shared() const {
    return program->listing.dynamic_shared - program->listing.first_shared;
  }

  std::string name;
  std::vector<std::string_view> images;  ///< Those of its own source file, if they can be read.
  std::unique_ptr<Program> program;      ///< Once it is loaded.
  std::uint32_t most_dynamic_shared = 0;
  std::uint64_t launches = 0;
};

/// Thrown within a call, which returns it. The driver numbers its errors as the runtime does.
struct Refusal : std::exception {
  explicit Refusal(cudaError_t error) : status(error) {}

  cudaError_t status;
};

inline void require(bool holds, cudaError_t status = cudaErrorInvalidValue) {
  if (!holds) throw Refusal(status);
}

class Device {
 public:
  Device();

  /// `host_function` may be null.
  Kernel& add_kernel(const void* host_function, std::string_view name, std::vector<std::string_view> images);

  /// Null if the kernel has no PTX for this GPU.
  Module* module_of(const Kernel& kernel);

  /// `handle` is the kernel's, or its host function.
  Kernel& load(const void* handle);

  void launch(const void* handle, Shape shape, void** arguments, cudaStream_t stream);
  void set_attribute(const void* handle, int attribute, int value);

  const Model model;
  Gpu gpu;
  Streams streams;
  std::deque<Kernel> kernels;
  bool has_crashed = false;
  std::recursive_mutex mutex;

 private:
  void require_valid(const Kernel& kernel, const Shape& shape) const;

  std::map<const void*, Kernel*> handles_;
  Modules modules_;
  std::vector<std::string_view> kept_ = kept_ptx();
};

Device& device();

/// Runs the body of a call under the device's lock, and returns its status.
cudaError_t guarded(const std::function<void(Device&)>& body);

}  // namespace plumb::sim
