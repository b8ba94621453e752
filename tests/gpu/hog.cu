#include <thread>

#include "gpu/clock.cuh"
#include "gpu/cuda.hpp"
#include "rig/backend.hpp"

namespace plumb::rig {
namespace {

__device__ unsigned resident_blocks = 0;

__global__ void hog(Hog::Signals* signals) {
  if (atomicInc(&resident_blocks, gridDim.x - 1) == gridDim.x - 1) signals->all_resident = 1;
  const std::uint64_t deadline = microseconds_now() + 2'000'000;
  while (signals->released == 0) {
    if (microseconds_now() > deadline) {
      signals->gave_up = 1;
      return;
    }
    __nanosleep(20'000);
  }
}

}  // namespace

Hog::Hog(int multiprocessors, cudaStream_t stream) : stream_(stream) {
  check(cudaHostAlloc(&signals_, sizeof *signals_, cudaHostAllocMapped));
  signals_->all_resident = 0;
  signals_->released = 0;
  signals_->gave_up = 0;
  // A block that takes all the shared memory leaves no room for another.
  const int shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check(cudaFuncSetAttribute(hog, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  const cudaLaunchConfig_t config{dim3(multiprocessors), 1, static_cast<std::size_t>(shared_bytes), stream};
  check(cudaLaunchKernelEx(&config, hog, signals_));
  while (signals_->all_resident == 0 && cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
}

bool Hog::release() {
  signals_->released = 1;
  backend::wait(stream_);
  return signals_->gave_up == 0;
}

Hog::~Hog() {
  signals_->released = 1;
  if (backend::lost()) return;
  cudaStreamSynchronize(stream_);
  cudaFreeHost(signals_);
}

}  // namespace plumb::rig
