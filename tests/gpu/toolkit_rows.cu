// Reductions, broadcasts and elementwise maps, under thread maps that hold their rows in different ways.
#include <cuda_bf16.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)

// nvcc cannot launch a kernel that has a ThreadMap as a template argument, so they are numbered.
constexpr ThreadMap kMaps[] = {
    WarpMma<__nv_bfloat16, 64, 24, 2>::kSums, WarpMma<__nv_bfloat16, 16, 16>::kSums.transposed(),
    ThreadMap::along_rows(8, 24, 32, 3),   // Eight lanes to a row,
    ThreadMap::along_rows(4, 128, 64, 4),  // a warp,
    ThreadMap::along_rows(32, 3, 32, 3),   // and one thread.
};

template <int Rows, int Cols, class T>
__device__ auto matrix(T* data) {
  return make_tile<row_major({Rows, Cols})>(global_ptr(data));
}

template <int Case, class T>
__global__ void use_rows(const T* values, const T* factors, T* maxima, T* sums, float* mixed) {
  constexpr ThreadMap kMap = kMaps[Case];
  const auto tile = load<kMap>(matrix<kMap.rows, kMap.cols>(values));
  store(matrix<kMap.rows, 1>(maxima), row_max(tile));
  store(matrix<kMap.rows, kMap.cols>(sums), broadcast<kMap>(row_sum(tile)));
  const auto mix = [](T x, T factor, T again, Coordinate at) {
    return static_cast<float>(x * factor + again) + 0.5F * (at.row - 3 * at.col);
  };
  store(matrix<kMap.rows, kMap.cols>(mixed),
        elementwise(mix, tile, load<row_map(kMap)>(matrix<kMap.rows, 1>(factors)), tile, coordinates(tile)));
}

template <int Case, class T>
void check_rows() {
  constexpr ThreadMap kMap = kMaps[Case];
  const std::string name = "map " + std::to_string(Case);
  constexpr int kSize = kMap.rows * kMap.cols;
  const auto x = example::integers<T>(kSize, -999, -1, 1);  // No maximum is the zero that registers start with.
  const auto y = example::integers<T>(kMap.rows, 2, 99, 2);
  std::vector<T> maxima(kMap.rows);
  std::vector<T> sums(kSize);
  std::vector<float> mixed(kSize);
  const example::DeviceArray values(x), factors(y), got_maxima(maxima), got_sums(sums);
  const example::DeviceArray got_mixed(mixed);
  use_rows<Case>
      <<<1, kMap.threads()>>>(values.data(), factors.data(), got_maxima.data(), got_sums.data(), got_mixed.data());

  for (int i = 0; i < kSize; ++i) {
    const int row = i / kMap.cols;
    const T* first = &x[row * kMap.cols];
    maxima[row] = *std::max_element(first, first + kMap.cols);
    sums[i] = std::accumulate(first, first + kMap.cols, T{});
    mixed[i] = x[i] * (y[row] + 1) + 0.5F * (row - 3 * (i % kMap.cols));
  }
  example::expect_equal(got_maxima.read(), maxima, name + ", maxima");
  example::expect_equal(got_sums.read(), sums, name + ", sums");
  example::expect_equal(got_mixed.read(), mixed, name + ", elementwise");
}

// Teams of one and of three warps, each of which uses its scratch twice running.
__global__ void reduce_in_teams(const float* values, float* results) {
  const auto [scratch] = SharedStruct<float[4]>::bind();
  const Team team = threadIdx.x < 32 ? Team{.warps = 1, .barrier = 1} : Team{.warps = 3, .first_warp = 1, .barrier = 2};
  const auto tile = load<ThreadMap::along_rows(1, 512, 128, 4)>(matrix<1, 512>(values));
  const float sum = block_reduce(tile, Sum{}, team, scratch + team.first_warp);
  const float max = block_reduce(tile.get(0), Max{}, team, scratch + team.first_warp);
  results[threadIdx.x] = sum;
  results[128 + threadIdx.x] = max;
}

void check_teams() {
  auto x = example::integers<float>(512, -999, -1);
  std::vector<float> expected(256);
  const example::DeviceArray values(x), results(expected);
  const auto run = [&] {
    values.write(x);
    reduce_in_teams<<<1, 128, SharedStruct<float[4]>::kBytes>>>(values.data(), results.data());
    return results.read();
  };
  for (int thread = 0; thread < 128; ++thread) {
    const int first = thread < 32 ? 0 : 128, end = thread < 32 ? 128 : 512;
    expected[thread] = std::accumulate(x.begin() + first, x.begin() + end, 0.0F);
    expected[128 + thread] = -INFINITY;
    for (int i = first; i < end; i += 4) expected[128 + thread] = std::max(expected[128 + thread], x[i]);
  }
  example::expect_equal(run(), expected, "block reductions");

  x[300] = NAN;
  const auto with_nan = run();
  for (int i = 0; i < 256; ++i) example::expect_equal(std::isnan(with_nan[i]), i % 128 >= 32, "where NaN is kept", i);
}

void check_all() {
  check_rows<0, float>();
  check_rows<1, float>();
  check_rows<2, int>();
  check_rows<3, float>();
  check_rows<4, double>();
  check_teams();
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check_all); }
