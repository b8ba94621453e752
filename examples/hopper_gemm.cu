// Checks hopper_gemm.cuh exactly, on small integers.
#include "example.cuh"
#include "hopper_gemm.cuh"

namespace {

using example::gemm::Bf16;

void check(int m, int n, int k) {
  const auto x = example::integers<float>(m * k, -3, 3, 1);
  const auto y = example::integers<float>(n * k, -3, 3, 2);
  const example::DeviceArray a(std::vector<Bf16>(x.begin(), x.end()));
  const example::DeviceArray b(std::vector<Bf16>(y.begin(), y.end()));
  const example::DeviceArray d(std::vector<Bf16>(m * n, 0.5F));

  example::gemm::multiply(a.data(), b.data(), d.data(), m, n, k);

  std::vector<Bf16> expected(m * n);
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int step = 0; step < k; ++step) sum += x[i / n * k + step] * y[i % n * k + step];
    expected[i] = sum;
  }
  example::expect_equal(d.read(), expected, std::to_string(m) + " x " + std::to_string(n) + " x " + std::to_string(k));
}

void check_all() {
  check(1, 8, 8);
  check(301, 520, 456);
  check(2400, 2056, 72);  // More tiles than blocks, and a short last band.
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, check_all); }
