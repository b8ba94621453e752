// Tiled MMA over every element type and operand form, TMA of 4- and 64-bit elements, and maps in a workspace.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)
using Floats = Ptr<float, Space::global, 16>;

Floats aligned(float* data) { return global_ptr(data).aligned<16>().value(); }

enum class Form : char { k_major, mn_major, registers };

/// An operand [Rows, K] in shared memory.
template <class T, int Rows, int K, Form F>
using Stored = std::conditional_t<F == Form::mn_major, SharedTile<T, K, Rows>, SharedTile<T, Rows, K>>;

template <Form F, class Tile>
__device__ auto as_operand(const Tile& stored) {
  if constexpr (F == Form::mn_major) {
    return transposed(stored);
  } else {
    return stored;
  }
}

template <class Tile>
__device__ void stage(const Tile& operand, Floats values) {
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < Tile::kRows * Tile::kCols; i += blockDim.x) {
    store(operand.at(i / operand.kCols, i % operand.kCols), static_cast<typename Tile::Element>(load(values + i)));
  }
}

template <class Mma, class T, int K, Form A, Form B>
using Operands = SharedStruct<Stored<T, Mma::Sums::kRows, K, A>, Stored<T, Mma::Sums::kCols, K, B>>;

// Multiplies twice, so that the second product must add to the first.
template <class Mma, class T, int K, Form A, Form B>
__global__ void multiply(Floats a_values, Floats b_values, Floats d) {
  constexpr int kM = Mma::Sums::kRows;
  constexpr int kN = Mma::Sums::kCols;
  const auto [a_stored, b_stored] = Operands<Mma, T, K, A, B>::bind();
  stage(as_operand<A>(a_stored), a_values);
  stage(as_operand<B>(b_stored), b_values);
  const auto published = Team{.warps = Mma::kThreads / 32}.publish(a_stored, b_stored);
  const auto a_tile = as_operand<A>(get<0>(published));
  const auto b = as_operand<B>(get<1>(published));

  const auto a = [&] {
    if constexpr (A == Form::registers) {
      return load<Mma::template kA<K>>(a_tile);
    } else {
      return a_tile;
    }
  }();
  typename Mma::Sums sums{};
  if constexpr (requires { Mma::template kB<K>; }) {
    Mma::accumulate(sums, a, b);
    Mma::accumulate(sums, a, load<Mma::template kB<K>>(b));
  } else {
    Mma::start(sums, a, b, false);
    Mma::start(sums, a, b);
    wgmma_finish(sums);
  }
  store(make_tile<row_major({kM, kN})>(d), sums);
}

template <class Mma, class T, int K, Form A, Form B>
void check_product(const char* name) {
  constexpr int kM = Mma::Sums::kRows;
  constexpr int kN = Mma::Sums::kCols;
  const auto x = example::integers<float>(kM * K, -4, 4, 1);
  const auto y = example::integers<float>(kN * K, -4, 4, 2);
  std::vector<float> expected(kM * kN);
  const example::DeviceArray a(x);
  const example::DeviceArray b(y);
  const example::DeviceArray d(expected);
  multiply<Mma, T, K, A, B><<<1, Mma::kThreads, Operands<Mma, T, K, A, B>::kBytes>>>(
      aligned(a.data()), aligned(b.data()), aligned(d.data()));
  for (int i = 0; i < kM * kN * K; ++i) expected[i / K] += 2 * x[i / K / kN * K + i % K] * y[i / K % kN * K + i % K];
  example::expect_equal(d.read(), expected, name);
}

void check_products() {
  using enum Form;
  using Bf16 = __nv_bfloat16;
  using E4m3 = __nv_fp8_e4m3;
  using E5m2 = __nv_fp8_e5m2;
  check_product<WarpMma<Bf16, 64, 48, 2, 2>, Bf16, 32, k_major, k_major>("mma.sync BF16");
  check_product<WarpMma<__half, 32, 32>, __half, 32, mn_major, mn_major>("mma.sync FP16, transposed");
  check_product<WarpMma<Bf16, 32, 16>, Bf16, 48, registers, k_major>("mma.sync BF16 from registers");
  check_product<WarpMma<float, 32, 16, 1, 2>, float, 16, registers, mn_major>("mma.sync TF32");
  check_product<WarpMma<E4m3, 32, 16, 2>, E4m3, 64, k_major, k_major>("mma.sync E4M3");
  check_product<WarpMma<E5m2, 16, 8>, E5m2, 32, k_major, mn_major>("mma.sync E5M2");
  check_product<WarpgroupMma<Bf16, 128, 40>, Bf16, 128, k_major, k_major>("wgmma, two strips of K");
  check_product<WarpgroupMma<__half, 128, 128>, __half, 32, mn_major, mn_major>("wgmma FP16, transposed");
  check_product<WarpgroupMma<Bf16, 64, 96>, Bf16, 32, k_major, mn_major>("wgmma, 64-byte swizzle");
  check_product<WarpgroupMma<Bf16, 64, 48>, Bf16, 48, k_major, mn_major>("wgmma, 32-byte swizzle");
  check_product<WarpgroupMma<Bf16, 128, 16>, Bf16, 64, registers, k_major>("wgmma from registers");
  check_product<WarpgroupMma<E4m3, 128, 24>, E4m3, 256, k_major, k_major>("wgmma E4M3, two strips of K");
  check_product<WarpgroupMma<E5m2, 64, 16>, E5m2, 64, registers, k_major>("wgmma E5M2 from registers");
}

// The counts that other Hopper kernels use. The attention example runs under the first.
static_assert(RegisterBudget<2>::kConsumerRegisters == 240 && RegisterBudget<2, 40>::kConsumerRegisters == 232);
static_assert(RegisterBudget<3, 32>::kConsumerRegisters == 160 && RegisterBudget<4>::kConsumerRegisters == 112);

using Box = SharedTile<float, 8, 64>;
using StoreMap = TensorMap<Box, 3, MapUse::store>;
using MapSlot = Ptr<StoreMap, Space::global, 128>;
using Cube = View<Floats, Tuple<int, int, Multiple<4>>, Tuple<Multiple<4>, Multiple<4>, Constant<1>>>;
using StoreShared = SharedStruct<Box, StoreMap>;

__global__ void write_map(MapSlot slot, const __grid_constant__ StoreMap model, Cube cube) {
  static_cast<void>(rewrite_map(slot, get<1>(StoreShared::bind()), model, cube));
}

__global__ void store_through_map(MapSlot slot, Floats values) {
  const Box box = get<0>(StoreShared::bind());
  const Team team{.warps = 2};
  const StoreMap& map = acquire_map(slot);
  for (int batch = 0; batch < 2; ++batch) {
    copy<64>(make_tile<row_major({8, 64})>(values + batch * Constant<Box::kElements>{}), box);
    tma_store(map, Tuple{batch, 0, Constant<0>{}}, box, team);
    wait_for_stores(team);
  }
}

void check_map_from_an_earlier_kernel() {
  const auto values = example::integers<float>(2 * Box::kElements, 1, 1 << 20);
  std::vector<float> expected(2000);
  const example::DeviceArray from(values);
  const example::DeviceArray to(expected);
  const example::DeviceArray workspace(std::vector<StoreMap>(1));
  const MapSlot slot = global_ptr(workspace.data()).aligned<128>().value();

  const Cube model{aligned(from.data()), {1, 1, constant<4>}, {constant<4>, constant<4>, constant<1>}};
  const Cube cube{aligned(to.data() + 4), {2, 7, constant<52>}, {constant<1000>, constant<68>, constant<1>}};
  write_map<<<1, 32, StoreShared::kBytes>>>(slot, make_store_map<Box>(model), cube);
  store_through_map<<<1, 64, StoreShared::kBytes>>>(slot, aligned(from.data()));

  for (int i = 0; i < 2 * Box::kElements; ++i) {
    const int row = i / 64 % 8;
    if (row < 7 && i % 64 < 52) expected[4 + i / Box::kElements * 1000 + row * 68 + i % 64] = values[i];
  }
  example::expect_equal(to.read(), expected, "a store through a rewritten map");
}

template <class Tile>
using TmaShared = SharedStruct<Tile, TensorMap<Tile>, Ring<1>>;

// Moves the matrix's second tile, by the host's map or by a rewritten one.
template <class Tile, class Matrix>
__global__ void through_tma(const __grid_constant__ TensorMap<Tile> model,
                            Ptr<TensorMap<Tile>, Space::global, 128> slot, Matrix from,
                            const __grid_constant__ TensorMap<Tile, 2, MapUse::store> to, bool rewrite) {
  const auto [tile, scratch, barriers] = TmaShared<Tile>::bind();
  Ring<1> ring(barriers, 1);
  const TensorMap<Tile>& map = rewrite ? rewrite_map(slot, scratch, model, from) : model;
  if (threadIdx.x == 0) tma_load(tile, map, Tuple{0, Constant<Tile::kCols>{}}, ring.acquire(Tile::kBytes).barrier);
  static_cast<void>(ring.wait());
  tma_store(to, Tuple{0, Constant<0>{}}, tile, Team{1});
  wait_for_stores(Team{1});
}

template <class T>
void check_tma(bool rewrite) {
  constexpr int kCols = 256 * 8 / bits_of<T>;
  constexpr int kValidBytes = 232;
  using Tile = SharedTile<T, 8, kCols>;
  const auto values = example::integers<std::uint8_t>(8 * 512, 1, 255);
  std::vector<std::uint8_t> expected(Tile::kBytes, 7);
  const example::DeviceArray from(values);
  const example::DeviceArray to(expected);
  const example::DeviceArray workspace(std::vector<TensorMap<Tile>>(1));
  const auto matrix = [](std::uint8_t* data, auto cols, auto pitch) {
    return row_major(global_ptr(data).aligned<16>()->as<T>(), 8, cols, pitch);
  };
  const auto source = matrix(from.data(), constant<kCols + kValidBytes * 8 / bits_of<T>>, constant<2 * kCols>);
  const auto target = matrix(to.data(), constant<kCols>, constant<kCols>);
  through_tma<<<1, 32, TmaShared<Tile>::kBytes>>>(rewrite ? make_load_map<Tile>(target) : make_load_map<Tile>(source),
                                                  global_ptr(workspace.data()).template aligned<128>().value(), source,
                                                  make_store_map<Tile>(target), rewrite);
  for (int i = 0; i < Tile::kBytes; ++i)
    expected[i] = i % 256 < kValidBytes ? values[i / 256 * 512 + 256 + i % 256] : 0;
  example::expect_equal(to.read(), expected, "TMA of " + std::to_string(bits_of<T>) + "-bit elements, in bytes");
}

void check_all() {
  for (const bool rewrite : {false, true}) {
    check_tma<Nibble>(rewrite);
    check_tma<double>(rewrite);
  }
  check_map_from_an_earlier_kernel();
  check_products();
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, check_all); }
