// Holds examples/attention.cu to FP64, through the function that it exports.
#include <cuda_bf16.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <cmath>

#include "example.cuh"

// NOLINTNEXTLINE(*-identifier-naming)
extern "C" int __tvm_ffi_attend(void* handle, const TVMFFIAny* arguments, std::int32_t count, TVMFFIAny* result);

namespace {

using Bf16 = __nv_bfloat16;
constexpr int kDim = 128;
constexpr float kUntouched = 99;

/// Stored as [length, heads, 128] with padding after each head, or as [heads, length, 128].
struct Tensor {
  Tensor(int heads, int length, bool interleaved, int seed, float unit)
      : shape{heads, length, kDim},
        strides{interleaved ? kDim + 8 : length * kDim, interleaved ? heads * (kDim + 8) : kDim, 1},
        values(example::integers<float>(heads * length * (kDim + 8), -16, 16, seed)),
        memory([&] {
          for (float& value : values) value = unit == 0 ? kUntouched : value * unit;
          return std::vector<Bf16>(values.begin(), values.end());
        }()) {}

  [[nodiscard]] std::int64_t start(int head, int row) const { return head * strides[0] + row * strides[1]; }
  [[nodiscard]] DLTensor described() { return {memory.data(), {kDLCUDA, 0}, 3, {kDLBfloat, 16, 1}, shape, strides, 0}; }

  std::int64_t shape[3], strides[3];
  std::vector<float> values;
  example::DeviceArray<Bf16> memory;
};

void attend(DLTensor q, DLTensor k, DLTensor v, DLTensor out) {
  tvm::ffi::Function::InvokeExternC(nullptr, __tvm_ffi_attend, &q, &k, &v, &out);
}

std::vector<double> weights_of(const float* query, const Tensor& k, int head, int keys) {
  std::vector<double> weights(keys);
  for (int key = 0; key < keys; ++key) {
    for (int i = 0; i < kDim; ++i) weights[key] += query[i] * k.values[k.start(head, key) + i];
  }
  const double max = *std::max_element(weights.begin(), weights.end());
  double sum = 0;
  for (double& weight : weights) sum += weight = std::exp((weight - max) / std::sqrt(kDim));
  for (double& weight : weights) weight /= sum;
  return weights;
}

void check(int heads, int length, bool interleaved, float unit) {
  Tensor q(heads, length, interleaved, 1, unit), k(heads, length, false, 2, 0.125);
  Tensor v(heads, length, interleaved, 3, 0.125), out(heads, length, interleaved, 4, 0);
  const std::vector<Bf16> untouched = out.memory.read();
  attend(q.described(), k.described(), v.described(), out.described());

  std::vector<Bf16> got = out.memory.read();
  for (int line = 0; line < heads * length; ++line) {
    const int head = line / length, row = line % length;
    const std::vector<double> weights = weights_of(&q.values[q.start(head, row)], k, head, row + 1);
    for (int i = 0; i < kDim; ++i) {
      double wanted = 0, magnitude = 0;
      for (int key = 0; key <= row; ++key) {
        const double term = weights[key] * v.values[v.start(head, key) + i];
        wanted += term;
        magnitude += std::abs(term);
      }
      // The weights and the result are each rounded to BF16.
      const double value = std::exchange(got[out.start(head, row) + i], kUntouched);
      if (std::abs(value - wanted) <= 0x1p-7 * magnitude + 1e-30) continue;
      example::expect_equal(value, wanted, "a length of " + std::to_string(length), line * kDim + i);
    }
  }
  example::expect_equal(got, untouched, "the padding");
}

void check_refusal(const std::string& words, void (*spoil)(DLTensor&)) {
  Tensor good(2, 8, false, 1, 1), bad(2, 8, false, 1, 1);
  DLTensor spoilt = bad.described();
  spoil(spoilt);
  try {
    attend(good.described(), spoilt, good.described(), good.described());
  } catch (const tvm::ffi::Error& error) {
    if (error.message().find(words) != std::string::npos) return;
  }
  throw std::runtime_error("no error says '" + words + "'");
}

void check_all() {
  check(1, 1, false, 0.125);
  check(3, 300, true, 0.125);  // Three tiles, the last of them ragged. In the simulator, blocks take several.
  check(1, 512, false, 8);     // Scores whose exponentials would overflow.
  check_refusal("one GPU", [](DLTensor& x) { x.device.device_type = kDLCPU; });
  check_refusal("BF16", [](DLTensor& x) { x.dtype.code = kDLFloat; });
  check_refusal("one shape", [](DLTensor& x) { x.shape[1] = 7; });
  check_refusal("16 bytes", [](DLTensor& x) { x.byte_offset = 2; });
  check_refusal("16 bytes", [](DLTensor& x) { x.strides[1] = 129; });
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, check_all); }
