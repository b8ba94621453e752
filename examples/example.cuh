// What the examples share: device arrays, checks, and a main() that tells a failure from a missing GPU.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <plumb/tile/cuda_call.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values) : size_(values.size()) {
    T* memory = nullptr;
    plumb::check_cuda(cudaMalloc(&memory, size_ * sizeof(T)), "cudaMalloc");
    memory_.reset(memory);
    write(values);
  }

  [[nodiscard]] T* data() const { return memory_.get(); }

  void write(const std::vector<T>& values) const {
    plumb::check_cuda(cudaMemcpy(data(), values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice), "cudaMemcpy");
  }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    plumb::check_cuda(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost), "the kernel");
    return values;
  }

 private:
  std::size_t size_;
  std::unique_ptr<T, decltype(&cudaFree)> memory_{nullptr, cudaFree};
};

/// Scattered whole numbers from `low` to `high`. Small ones multiply and add exactly, so results compare exactly.
template <class T>
std::vector<T> integers(std::size_t count, int low, int high, unsigned seed = 1) {
  std::vector<T> values(count);
  for (T& value : values) {
    seed = seed * 1664525 + 1013904223;
    value = static_cast<T>(static_cast<float>(low + static_cast<int>((seed >> 8) % (high - low + 1))));
  }
  return values;
}

inline void expect_equal(double got, double wanted, std::string_view what, std::size_t index) {
  if (got == wanted) return;
  throw std::runtime_error(std::string(what) + ": element " + std::to_string(index) + " is " + std::to_string(got) +
                           ", not " + std::to_string(wanted));
}

template <class T>
void expect_equal(const std::vector<T>& got, const std::vector<T>& wanted, std::string_view what) {
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    expect_equal(static_cast<double>(got.at(i)), static_cast<double>(wanted[i]), what, i);
  }
}

/// The GPUs that can run an example, by their major compute capability.
struct Needs {
  int least, most;
  const char* name;

  static const Needs sm_80_or_later, sm_90a, sm_100f;
};
inline const Needs Needs::sm_80_or_later{8, INT_MAX, "a GPU of sm_80 or later"};
inline const Needs Needs::sm_90a{9, 9, "a Hopper GPU"};
inline const Needs Needs::sm_100f{10, 10, "a GPU of sm_100 or sm_103"};

/// Returns 0 if `body` passes, and 77 if there is no GPU for it. With PLUMB_REQUIRE_GPU=1, no GPU at all is a failure.
inline int run(Needs needs, void (*body)()) {
  int major = 0;
  const bool has_gpu = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) == cudaSuccess;
  if (major < needs.least || major > needs.most) {
    std::printf("not run: it needs %s\n", needs.name);
    const char* required = std::getenv("PLUMB_REQUIRE_GPU");
    return !has_gpu && required != nullptr && std::string_view(required) == "1" ? 1 : 77;
  }
  try {
    body();
    plumb::check_cuda(cudaDeviceSynchronize(), "the kernel");
    std::puts("passed");
    return 0;
  } catch (const std::exception& error) {
    std::printf("FAILED: %s\n", error.what());
    return 1;
  }
}

}  // namespace example
