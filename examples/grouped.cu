// A grouped product whose groups differ in M, N and K. The kernel just before it writes their shapes and pointers, the
// host never learns them, and nothing synchronises in between. Architectures: sm_80 and later.
#include <cuda_bf16.h>

#include <plumb/plumb.hpp>

#include "example.cuh"

namespace {

using Bf16 = __nv_bfloat16;

constexpr int kGroups = 6;
constexpr int kSlot = 200 * 200;  // Room for any one matrix.

/// Stands in for a router. Some groups are empty, and some have rows that are not multiples of 16 bytes.
__host__ __device__ plumb_group choose_group(int round, int index, const Bf16* x, const Bf16* w, float* y) {
  const int m = (round * 37 + index * 53) % 160;
  const int n = 8 * ((round + index * 7) % 24) + (index == 3 ? 5 : 8);
  const int k = 8 * ((round * 5 + index * 3) % 25) + (index == 4 ? 3 : 0);
  const int slot = index * kSlot;
  // Y[m,n] = X[m,k] * W[n,k]^T.
  return {.m = m,
          .n = n,
          .k = k,
          .a = x + slot,
          .b = w + slot,
          .d = y + slot,
          .a_row_stride = k,
          .a_col_stride = 1,
          .b_row_stride = 1,
          .b_col_stride = k,
          .d_row_stride = n,
          .d_col_stride = 1,
          .alpha = {.value = 1}};
}

__global__ void route(plumb_group* list, int round, const Bf16* x, const Bf16* w, float* y) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();  // The product may start now, and must still wait for the list.
#endif
  __nanosleep(200'000);
  list[threadIdx.x] = choose_group(round, static_cast<int>(threadIdx.x), x, w, y);
}

void multiply_on_host(const plumb_group& group) {
  const auto* x = static_cast<const Bf16*>(group.a);
  const auto* w = static_cast<const Bf16*>(group.b);
  for (int row = 0; row < group.m; ++row) {
    for (int col = 0; col < group.n; ++col) {
      float sum = 0;
      for (int k = 0; k < group.k; ++k) {
        sum += static_cast<float>(x[row * group.k + k]) * static_cast<float>(w[col * group.k + k]);
      }
      static_cast<float*>(group.d)[row * group.n + col] = sum;
    }
  }
}

void check() {
  constexpr std::size_t kElements = std::size_t{kGroups} * kSlot;
  const std::vector<Bf16> host_x = example::integers<Bf16>(kElements, -3, 3, 1);
  const std::vector<Bf16> host_w = example::integers<Bf16>(kElements, -3, 3, 2);
  std::vector<float> expected(kElements, -0.5F);
  const example::DeviceArray x(host_x);
  const example::DeviceArray w(host_w);
  const example::DeviceArray y(expected);
  const example::DeviceArray list{std::vector<plumb_group>(kGroups)};
  const example::DeviceArray status(std::vector<std::int32_t>{-1});

  plumb::GroupedMatmul product(PLUMB_BF16, PLUMB_F32, plumb::Groups::list(list.data(), kGroups), /*on_device=*/0);
  product.groups.status = status.data();
  const std::size_t bytes = product.workspace_size();  // It does not depend on what the list holds.
  const example::DeviceArray workspace{std::vector<char>(bytes)};

  for (int round = 0; round < 4; ++round) {
    route<<<1, kGroups>>>(list.data(), round, x.data(), w.data(), y.data());
    product.run(workspace.data(), bytes);

    for (int index = 0; index < kGroups; ++index) {
      multiply_on_host(choose_group(round, index, host_x.data(), host_w.data(), expected.data()));
    }
    example::expect_equal(y.read(), expected, "the outputs");
    example::expect_equal(status.read(), {0}, "the status");
  }
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check); }
