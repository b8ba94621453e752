// Loads tiles through an iterator, and prints the registers and the shared memory that they pass through.
// Architectures: sm_80, sm_89, sm_90a, sm_100a, sm_120a, at any optimisation level and with -G.
#include <cuda_fp16.h>

#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using plumb::Direction;

constexpr int kThreads = 32;
constexpr plumb::ThreadMap kMap = plumb::ThreadMap::along_rows(16, 32, kThreads, 8);
using Shared = plumb::SharedStruct<plumb::SharedTile<__half, 16, 32>>;

template <class Matrix>
__global__ void dump_kernel(Matrix from, Matrix to) {
  const auto [staged] = Shared::bind();
  auto source = plumb::iterate<kMap, Direction::down>(from);
  auto target = plumb::iterate<kMap, Direction::down>(to);
  plumb::dump("matrix", from, {.rows = {0, 2}, .elements = {0, 8}});

  for (; !source.done(); ++source, ++target) {
    const auto fragment = source.load();
    static_assert(alignof(decltype(fragment)) == 16, "as aligned as its widest access, so its address may be taken");
    plumb::dump("fragment", fragment, {.threads = {0, 4, 3}});

    plumb::store(staged, fragment);
    __syncthreads();
    plumb::dump("shared", staged, {.rows = {1, 3}, .elements = {.step = 8}});
    plumb::dump_stored("stored", staged, {.rows = {1, 3}, .elements = {.step = 8}});
    target.store(plumb::load<kMap>(staged));
    __syncthreads();
  }
}

void check() {
  constexpr int kRows = 20;
  constexpr int kCols = 32;
  std::vector<__half> values(kRows * kCols);
  for (int i = 0; i < kRows * kCols; ++i) values[i] = static_cast<float>(i);
  const example::DeviceArray from(values);
  const example::DeviceArray to(std::vector<__half>(values.size(), -1.0F));

  const auto matrix = [](__half* data) {
    return plumb::row_major(plumb::global_ptr(data).aligned<16>().value(), int{kRows}, int{kCols},
                            plumb::constant<kCols>);
  };
  dump_kernel<<<1, kThreads, Shared::kBytes>>>(matrix(from.data()), matrix(to.data()));
  example::expect_equal(to.read(), values, "the copy");
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check); }
