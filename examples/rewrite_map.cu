// Gathers the corners of matrices whose addresses and shapes only the device knows. Each block keeps one tensor map in
// the workspace, and rewrites it for each matrix. Architecture: sm_90a, with -G too.
#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)

constexpr int kSide = 32;
constexpr int kBlocks = 3;
using Tile = SharedTile<float, kSide, kSide>;
using Map = TensorMap<Tile>;
using Shared = SharedStruct<Tile, Map, Ring<1>>;
using Matrix = View<Ptr<float, Space::global, 16>, Tuple<int, int>, Tuple<Multiple<4>, Constant<1>>>;

struct Params {
  Pending<Map> model;  // Gives the box and the swizzle. The address, extents and strides are replaced.
  Pending<Ptr<Map, Space::global, 128>> slots;
  Pending<const Matrix*> matrices;
  Pending<Matrix> corners;
  int count;
};

__global__ void __launch_bounds__(32) gather_kernel(const __grid_constant__ Params params) {
  const auto [tile, scratch, barriers] = Shared::bind();
  Ring<1> ring(barriers, /*reader_warps=*/1);
  const GridToken waited = grid_wait();

  const auto slot = params.slots.open(waited) + blockIdx.x;
  for (int i = static_cast<int>(blockIdx.x); i < params.count; i += kBlocks) {
    const bool writer = threadIdx.x == 0;
    if (writer) ring.wait_for_loads();
    const Map& map = rewrite_map(slot, scratch, params.model.open(waited), params.matrices.open(waited)[i]);
    if (writer) tma_load(tile, map, Tuple{0, Constant<0>{}}, ring.acquire(Tile::kBytes).barrier);
    __syncwarp();

    const int stage = ring.wait();
    copy<32>(tile, tile_of<kSide, kSide>(params.corners.open(waited), i, 0));
    ptx::fence_proxy_async();  // TMA overwrites what these plain loads have read.
    ring.release(stage);
  }
}

Matrix matrix(float* data, int rows, int cols, int pitch) {
  return row_major(global_ptr(data).aligned<16>().value(), rows, cols, as_multiple<4>(pitch).value());
}

void check() {
  constexpr int kCount = 20;
  const auto values = example::integers<float>(4096, 1, 1 << 20);
  const example::DeviceArray pool(values);
  std::vector<Matrix> list;
  std::vector<float> expected(kCount * Tile::kElements);
  for (int i = 0; i < kCount; ++i) {
    const int start = 12 * i;
    const int rows = 1 + 2 * i;
    const int cols = 41 - 2 * i;
    const int pitch = 44 + 4 * (i % 5);
    list.push_back(matrix(pool.data() + start, rows, cols, pitch));
    for (int e = 0; e < Tile::kElements; ++e) {
      if (e / kSide < rows && e % kSide < cols)
        expected[i * Tile::kElements + e] = values[start + e / kSide * pitch + e % kSide];
    }
  }
  const example::DeviceArray matrices(list);
  const example::DeviceArray corners(std::vector<float>(expected.size(), -1));

  // The plan gives both the size and the pointers, so the workspace may be at any address: here, an odd one.
  Arena<128> plan;
  const auto slots = plan.add<Map, 128>(kBlocks);
  const example::DeviceArray workspace(std::vector<std::byte>(1 + plan.bytes()));

  const DependentKernel gather(gather_kernel, Shared::kBytes);
  gather({.blocks = kBlocks, .threads = 32}, {.model = make_load_map<Tile>(list[0]),
                                              .slots = plan.bind(global_ptr(workspace.data() + 1))[slots],
                                              .matrices = matrices.data(),
                                              .corners = matrix(corners.data(), kCount * kSide, kSide, kSide),
                                              .count = kCount});
  example::expect_equal(corners.read(), expected, "the corners");
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, check); }
