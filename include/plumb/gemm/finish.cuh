// From finished sums to the output: d = activation(alpha * sum + bias + beta * c). Every kernel ends here or does the
// same arithmetic, so the bits do not depend on the path.
#pragma once

#include <cstdint>

#include "plumb/core/operand.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// `Rows` x `Width` values of one thread.
template <int Rows, int Width>
struct Patch {
  float at[Rows][Width];
};

/// `?:` on two array elements may select between their addresses, which puts the array in local memory.
PLUMB_DEVICE float choose(bool first, float a, float b) { return first ? a : b; }

/// Where a patch lies. Its columns are consecutive, and all inside the output.
struct Place {
  int batch, row, col;
  int rows;  ///< How many of its rows are inside the output.
  int row_step = 1;
};

/// Loads `Rows` runs of `Width` elements, `stride` apart, and zeros past the first `rows`. The caller has made sure
/// that the runs are aligned. All loads are issued before the first is used.
template <int Rows, int Width>
PLUMB_DEVICE Patch<Rows, Width> load_patch(DType type, std::uintptr_t address, std::int64_t stride, int rows) {
  const auto load_all = [&]<class T>(Fragment<T, Width>(&runs)[Rows]) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (i < rows)
        runs[i] = load<Width>(unsafe_assume<T, Space::global, Width * sizeof(T)>(address + i * stride * sizeof(T)));
    }
  };
  Patch<Rows, Width> patch;
  const auto convert_all = [&](auto element) {
#pragma unroll
    for (int i = 0; i < Rows * Width; ++i) patch.at[i / Width][i % Width] = element(i / Width, i % Width);
  };
  if (type == DType::f32) {
    Fragment<float, Width> runs[Rows] = {};
    load_all(runs);
    convert_all([&](int i, int j) { return runs[i].get(j); });
  } else {
    Fragment<std::uint16_t, Width> runs[Rows] = {};
    load_all(runs);
    convert_all([&](int i, int j) {
      return type == DType::bf16 ? ptx::unpack_bf16(runs[i].get(j)) : ptx::unpack_f16(runs[i].get(j));
    });
  }
  return patch;
}

PLUMB_DEVICE std::uint32_t pack(DType type, float low, float high) {
  return type == DType::bf16 ? ptx::pack_bf16(low, high) : ptx::pack_f16(low, high);
}

template <int Rows, int Width>
PLUMB_DEVICE void store_patch(DType type, std::uintptr_t address, std::int64_t stride, int rows,
                              const Patch<Rows, Width>& patch) {
  const auto store_all = [&]<class T>(T /*tag*/, auto word) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      Fragment<T, Width> run;
#pragma unroll
      for (int w = 0; w < run.kWords; ++w) run.words[w] = word(patch.at[i], w);
      if (i < rows) store(unsafe_assume<T, Space::global, Width * sizeof(T)>(address + i * stride * sizeof(T)), run);
    }
  };
  if (type == DType::f32) {
    store_all(float{}, [](const float* row, int w) { return row[w]; });
  } else {
    store_all(std::uint16_t{},
              [&](const float* row, int w) { return pack(type, row[2 * w], row[(2 * w + 1) % Width]); });
  }
}

PLUMB_DEVICE float read_scalar(const Scalar& scalar) {
  if (scalar.type == DType::none) return scalar.value;
  if (scalar.type != DType::f64) return load_patch<1, 1>(scalar.type, scalar.address, 0, 1).at[0][0];
  const auto halves = load<2>(unsafe_assume<int, Space::global, 8>(scalar.address));
  return static_cast<float>(__hiloint2double(halves.get(1), halves.get(0)));
}

struct Factors {
  float alpha = 1;
  float beta = 0;  ///< Zero without a C.
};

PLUMB_DEVICE Factors read_factors(const Output& output) {
  return {read_scalar(output.alpha), output.c.present() ? read_scalar(output.beta) : 0.0F};
}

/// Whether the sums are cheap enough to finish where they lie, into contiguous rows of 16-bit results.
PLUMB_DEVICE bool in_registers(const Output& output, Factors factors) {
  return output.d.type != DType::f32 && output.d.col_stride == 1 && factors.beta == 0 &&
         output.activation <= Activation::relu;
}

/// Adding this changes no value, not even the sign of a zero.
inline constexpr float kNoBias = -0.0F;

template <int Rows, int Width>
PLUMB_DEVICE void activate(Activation activation, Patch<Rows, Width>& patch) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < Rows * Width; ++i) patch.at[i / Width][i % Width] = function(patch.at[i / Width][i % Width]);
  };
  if (activation == Activation::none) return;
  if (activation == Activation::relu) return apply([](float x) { return ptx::max_nan(x, 0); });
  if (activation == Activation::gelu) return apply([](float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); });
  const float linear = activation == Activation::silu ? 1 : 1.5957691216F;
  const float cubic = activation == Activation::silu ? kSiluCubic : 0.0713548163F;
  apply([&](float x) { return __fdividef(x, 1 + __expf(-x * __fmaf_rn(cubic * x, x, linear))); });
}

/// Whether `cols` columns from `col` may be finished four at a time, in every row of a matrix.
PLUMB_DEVICE bool takes_quads(const Output& output, Factors factors, int batch, int col, int cols) {
  const auto aligned = [&](const Operand& x) {
    return x.col_stride == 1 && x.row_stride % 4 == 0 && (x.address_of(batch, 0, col) & (4 * size_of(x.type) - 1)) == 0;
  };
  return cols % 4 == 0 && aligned(output.d) && (factors.beta == 0 || aligned(output.c));
}

/// `Width` is 1, or 4 where takes_quads() allows it.
template <int Rows, int Width>
PLUMB_DEVICE void finish(const Output& output, Factors factors, Place place, Patch<Rows, Width> sums) {
  if (place.rows <= 0) return;
  const auto address = [&](const Operand& x) { return x.address_of(place.batch, place.row, place.col); };

  constexpr int kLongerSide = Rows > Width ? Rows : Width;
  const bool bias_by_row = output.bias.row_stride != 0;
  Patch<kLongerSide, 1> bias;
#pragma unroll
  for (auto& value : bias.at) value[0] = kNoBias;
  if (output.bias.present()) {
    bias = load_patch<kLongerSide, 1>(output.bias.type, address(output.bias),
                                      output.bias.row_stride * place.row_step + output.bias.col_stride,
                                      bias_by_row ? min(place.rows, Rows) : Width);
  }
#pragma unroll
  for (int i = 0; i < Rows * Width; ++i) {
    float& sum = sums.at[i / Width][i % Width];
    sum = __fmaf_rn(factors.alpha, sum, choose(bias_by_row, bias.at[i / Width][0], bias.at[i % Width][0]));
  }

  if (factors.beta != 0) {
    const auto c =
        load_patch<Rows, Width>(output.c.type, address(output.c), output.c.row_stride * place.row_step, place.rows);
#pragma unroll
    for (int i = 0; i < Rows * Width; ++i) {
      float& sum = sums.at[i / Width][i % Width];
      sum = __fmaf_rn(factors.beta, c.at[i / Width][i % Width], sum);
    }
  }

  activate(output.activation, sums);
  store_patch(output.d.type, address(output.d), output.d.row_stride * place.row_step, place.rows, sums);
}

}  // namespace plumb::detail
