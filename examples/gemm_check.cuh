// Checks an example GEMM exactly, on small integers.
#pragma once

#include <cuda_bf16.h>

#include "example.cuh"

namespace example {

using Bf16 = __nv_bfloat16;

template <class Multiply>
void check_gemm(Multiply multiply, int m, int n, int k) {
  const auto x = integers<float>(m * k, -3, 3, 1);
  const auto y = integers<float>(n * k, -3, 3, 2);
  const DeviceArray a(std::vector<Bf16>(x.begin(), x.end()));
  const DeviceArray b(std::vector<Bf16>(y.begin(), y.end()));
  const DeviceArray d(std::vector<Bf16>(m * n, 0.5F));

  multiply(a.data(), b.data(), d.data(), m, n, k);

  std::vector<Bf16> expected(m * n);
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int step = 0; step < k; ++step) sum += x[i / n * k + step] * y[i % n * k + step];
    expected[i] = sum;
  }
  expect_equal(d.read(), expected, std::to_string(m) + " x " + std::to_string(n) + " x " + std::to_string(k));
}

/// `multiply(a, b, d, m, n, k)` computes D = A B^T.
template <class Multiply>
void check_gemm(Multiply multiply) {
  check_gemm(multiply, 1, 8, 8);
  check_gemm(multiply, 301, 520, 456);
  check_gemm(multiply, 2400, 2056, 72);  // More tiles than blocks, and a short last band.
}

}  // namespace example
