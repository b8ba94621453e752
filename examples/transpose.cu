// Transposes a matrix of 16-bit elements at any pitch, through a shared tile with a layout of its own.
// Architectures: sm_80, sm_89, sm_90a, sm_100a, sm_120a.
#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using plumb::literals::operator""_layout;

constexpr int kSide = 64;
constexpr int kThreads = 256;

// Four lanes share an output row, 16 bytes each. Across a row-major tile that is what ldmatrix.trans delivers, and
// load() sees it.
constexpr plumb::ThreadMap kWriters =
    plumb::ThreadMap::raked(plumb::row_major({kSide, 4}), plumb::row_major({1, 8})).repeated(kSide, kSide);

// One ldmatrix then reads rows 0, 1, 8, 9, 16, 17, 24 and 25. They are stored next to each other, so that the swizzle
// puts them in different banks.
constexpr plumb::SwizzledLayout kStaged =
    plumb::composition(plumb::Swizzle{3, 3, 3}, "((2,4,4,2),64):((64,512,128,2048),1)"_layout);
using Shared = plumb::SharedStruct<short[kSide * kSide]>;

template <class From, class To>
__global__ void __launch_bounds__(kThreads) transpose_kernel(From from, To to) {
  const auto [storage] = Shared::bind();
  const auto staged = plumb::make_tile<kStaged>(storage);

  plumb::copy_async<kThreads>(plumb::tile_of<kSide, kSide>(from, blockIdx.y, blockIdx.x), staged);
  plumb::commit_copies();
  plumb::wait_for_copies();
  __syncthreads();
  plumb::copy<kWriters>(plumb::transposed(staged), plumb::tile_of<kSide, kSide>(to, blockIdx.x, blockIdx.y));
}

void check(int rows, int cols) {
  const auto values = example::integers<short>(rows * cols, 1, 30000);
  const example::DeviceArray from(values);
  const example::DeviceArray to(std::vector<short>(values.size()));

  const dim3 blocks(plumb::ceil_div(cols, kSide), plumb::ceil_div(rows, kSide));
  plumb::dispatch_alignment(
      [&](auto source, auto target) { transpose_kernel<<<blocks, kThreads, Shared::kBytes>>>(source, target); },
      plumb::row_major(plumb::global_ptr(from.data()), rows, cols, cols),
      plumb::row_major(plumb::global_ptr(to.data()), cols, rows, rows));

  std::vector<short> expected(values.size());
  for (int i = 0; i < rows * cols; ++i) expected[i % cols * rows + i / cols] = values[i];
  example::expect_equal(to.read(), expected, std::to_string(rows) + " x " + std::to_string(cols));
}

void check_all() {
  for (const int rows : {1, 64, 100, 129, 200}) {
    for (const int cols : {1, 66, 72, 128, 129}) check(rows, cols);
  }
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check_all); }
