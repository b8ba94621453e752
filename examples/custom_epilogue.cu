// Plumb's own Hopper kernel with another ending: attention scores, scaled for each key and causally masked, written at
// an odd pitch. Architecture: sm_90a.
#include <cuda_bf16.h>

#include <cmath>
#include <plumb/gemm/fused_gemm.cuh>
#include <plumb/toolkit.cuh>

#include "example.cuh"

namespace {

using plumb::EpilogueSums;

template <class Scales, class Scores>
struct CausalScores {
  plumb::Pending<Scales> scales;
  plumb::Pending<Scores> scores;

  __device__ void operator()(const plumb::GridToken& waited, EpilogueSums sums, int i, int j) const {
    constexpr int kRows = EpilogueSums::kRows;
    constexpr int kCols = EpilogueSums::kCols;
    // Loaded under the sums' own map, value v of both belongs to the same element.
    const auto scale = plumb::load<plumb::kEpilogueMap>(plumb::tile_of<kRows, kCols>(scales.open(waited), i, j));
    const auto places = plumb::coordinates(sums, {i * kRows, j * kCols});
#pragma unroll
    for (int v = 0; v < EpilogueSums::kCount; ++v) {
      sums.set(v, places[v].col <= places[v].row ? sums.get(v) * scale.get(v) : -INFINITY);
    }
    plumb::store(plumb::tile_of<kRows, kCols>(scores.open(waited), i, j), sums);
  }
};

void check() {
  constexpr int kTokens = 333;
  constexpr int kDepth = 136;
  constexpr int kKeyPitch = 336;
  const auto q = example::integers<float>(kTokens * kDepth, -3, 3, 1);
  const auto k = example::integers<float>(kDepth * kKeyPitch, -3, 3, 2);
  const auto scale = example::integers<float>(kTokens, 1, 9);
  const example::DeviceArray queries(std::vector<__nv_bfloat16>(q.begin(), q.end()));
  const example::DeviceArray keys(std::vector<__nv_bfloat16>(k.begin(), k.end()));
  const example::DeviceArray scales(scale);
  const example::DeviceArray scores(std::vector<float>(kTokens * kTokens, 0.5F));

  using plumb::constant;
  const auto aligned = [](const __nv_bfloat16* data) { return plumb::global_ptr(data).aligned<16>().value(); };
  const auto same_in_each_row = plumb::row_major(plumb::global_ptr(scales.data()), kTokens, kTokens, constant<0>);
  const auto output = plumb::row_major(plumb::global_ptr(scores.data()), kTokens, kTokens, kTokens);
  plumb::fused_gemm(plumb::row_major(aligned(queries.data()), kTokens, kDepth, constant<kDepth>),
                    plumb::column_major(aligned(keys.data()), kTokens, kDepth, constant<kKeyPitch>),
                    CausalScores<decltype(same_in_each_row), decltype(output)>{same_in_each_row, output});

  std::vector<float> expected(kTokens * kTokens, -INFINITY);
  for (int row = 0; row < kTokens; ++row) {
    for (int col = 0; col <= row; ++col) {
      float sum = 0;
      for (int d = 0; d < kDepth; ++d) sum += q[row * kDepth + d] * k[d * kKeyPitch + col];
      expected[row * kTokens + col] = sum * scale[col];
    }
  }
  example::expect_equal(scores.read(), expected, "the scores");
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, check); }
