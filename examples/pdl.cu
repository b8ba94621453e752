// Programmatic dependent launch: the consumer starts while the producer still runs, and cannot touch memory until it
// has waited. Architectures: sm_90a, sm_100a, sm_120a; on sm_80 and sm_89 the kernels simply run in turn.
#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)

constexpr int kBlocks = 8;
constexpr int kThreads = 128;
using Numbers = Ptr<int, Space::global>;

__global__ void produce(Pending<Numbers> out, int round) {
  // Writes wait too: the last round's consumer may still be reading.
  const GridToken waited = grid_wait();
  launch_dependents();
  __nanosleep(100'000);  // Late on purpose, so that a consumer that did not wait would read the last round's values.
  const int i = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  store(out.open(waited) + i, round * i);
}

__global__ void consume(Pending<Numbers> in, Pending<Numbers> totals) {
  // Whatever needs no global memory goes here, and overlaps the producer.
  const int i = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);

  const GridToken waited = grid_wait();  // Without it, `load(in + i)` does not compile.
  launch_dependents();
  const auto total = totals.open(waited) + i;
  store(total, load(total) + load(in.open(waited) + i));
}

void check() {
  constexpr int kRounds = 100;
  std::vector<int> expected(kBlocks * kThreads);
  const example::DeviceArray numbers(expected);
  const example::DeviceArray totals(expected);

  const DependentKernel producer(produce);
  const DependentKernel consumer(consume);
  const Launch launch{.blocks = kBlocks, .threads = kThreads};
  for (int round = 1; round <= kRounds; ++round) {
    producer(launch, global_ptr(numbers.data()), round);
    consumer(launch, global_ptr(numbers.data()), global_ptr(totals.data()));
  }

  for (int i = 0; i < kBlocks * kThreads; ++i) expected[i] = i * kRounds * (kRounds + 1) / 2;
  example::expect_equal(totals.read(), expected, "the totals");
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check); }
