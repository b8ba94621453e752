// Threads that make a Kernel of one function at once must not lower each other's limit on shared memory.
#include <barrier>
#include <future>
#include <plumb/core/ptr.hpp>
#include <plumb/tile/launch.hpp>

#include "example.cuh"

namespace {

__global__ void count_launch(plumb::Ptr<int, plumb::Space::global> launches) { atomicAdd(raw_pointer(launches), 1); }

void check_all() {
  constexpr int kRounds = 2000;
  const example::DeviceArray launches(std::vector{0});
  for (int round = 0; round < kRounds; ++round) {
    plumb::check_cuda(cudaFuncSetAttribute(count_launch, cudaFuncAttributeMaxDynamicSharedMemorySize, 0), "resetting");
    std::barrier both(2);
    const auto make_and_launch = [&](std::size_t shared_bytes) {
      both.arrive_and_wait();
      plumb::Kernel(count_launch, shared_bytes)({.blocks = 1, .threads = 1}, plumb::global_ptr(launches.data()));
    };
    auto other = std::async(std::launch::async, make_and_launch, 64 << 10);
    make_and_launch(96 << 10);
    other.get();
  }
  example::expect_equal(launches.read(), std::vector{2 * kRounds}, "launches");
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check_all); }
