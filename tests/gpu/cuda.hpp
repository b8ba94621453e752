// CUDA for the tests themselves.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace plumb::rig {

void check(cudaError_t status);

/// Calls the driver without linking to it, so that the tests start, and skip, where there is none.
template <typename Function, typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault));
  const CUresult result =
      function != nullptr ? reinterpret_cast<Function*>(function)(arguments...) : CUDA_ERROR_NOT_FOUND;
  if (result != CUDA_SUCCESS) throw std::runtime_error(name + (" returned " + std::to_string(result)));
}
#define CALL_DRIVER(function, ...) ::plumb::rig::call_driver<decltype(function)>(#function, __VA_ARGS__)

int device_attribute(cudaDeviceAttr attribute);

/// A stream that does not wait for the default one.
class SideStream {
 public:
  SideStream() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() { cudaStreamDestroy(stream_); }

  [[nodiscard]] cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// What `record` queues on the main stream. The capture fails if that allocates, synchronises or uses the default
/// stream.
class Graph {
 public:
  explicit Graph(const std::function<void()>& record);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void replay() const;
  [[nodiscard]] int programmatic_edges() const;
  [[nodiscard]] int kernels() const;
  [[nodiscard]] unsigned largest_grid() const;
  /// In clusters of this size, unless it is 0.
  [[nodiscard]] bool launches(std::string_view part_of_name, unsigned cluster = 0) const;

 private:
  [[nodiscard]] std::vector<cudaGraphNode_t> kernel_nodes() const;

  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

/// Keeps whole multiprocessors to itself until it is released, or gives up after two seconds. Whatever runs meanwhile
/// must have run before, since loading a kernel can wait for the device.
class Hog {
 public:
  Hog(int multiprocessors, cudaStream_t stream);
  Hog(const Hog&) = delete;
  Hog& operator=(const Hog&) = delete;
  ~Hog();

  /// Whether it had held on until now.
  bool release();

  struct Signals {
    volatile int all_resident, released, gave_up;
  };

 private:
  cudaStream_t stream_;
  Signals* signals_ = nullptr;
};

}  // namespace plumb::rig
