// From finished sums to the output: d = activation(alpha * sum + bias + beta * c). Every kernel ends here or does the
// same arithmetic, so the bits do not depend on the path.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/ptx/convert.cuh"
#include "plumb/ptx/exponential.cuh"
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

/// Loads `Rows` runs of `Width` elements, `stride` apart, and zeros past the first `rows`. `T` is float or Half. All
/// loads are issued before the first is used.
template <int Rows, int Width, class T, int AlignBits, Integer Stride>
PLUMB_DEVICE Patch<Rows, Width> load_patch(DType type, BitPtr<T, Space::global, AlignBits> first, Stride stride,
                                           int rows) {
  Fragment<T, Width> runs[Rows] = {};
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    if (i < rows) runs[i] = load<Width>(first + i * stride);
  }
  Patch<Rows, Width> patch;
#pragma unroll
  for (int i = 0; i < Rows * Width; ++i) {
    const T element = runs[i / Width].get(i % Width);
    if constexpr (std::is_same_v<T, float>) {
      patch.at[i / Width][i % Width] = element;
    } else {
      patch.at[i / Width][i % Width] = type == DType::bf16 ? ptx::unpack_bf16(element) : ptx::unpack_f16(element);
    }
  }
  return patch;
}

template <int Rows, int Width, int Aligned, Integer Stride>
PLUMB_DEVICE Patch<Rows, Width> load_patch(FloatPtr<Aligned> first, Stride stride, int rows) {
  return first.visit([&](DType type, auto typed)
                         PLUMB_INLINE_LAMBDA { return load_patch<Rows, Width>(type, typed, stride, rows); });
}

PLUMB_DEVICE std::uint32_t pack(DType type, float low, float high) {
  return type == DType::bf16 ? ptx::pack_bf16(low, high) : ptx::pack_f16(low, high);
}

template <class T, int AlignBits, Integer Stride, int Rows, int Width>
PLUMB_DEVICE void store_patch(DType type, BitPtr<T, Space::global, AlignBits> first, Stride stride, int rows,
                              const Patch<Rows, Width>& patch) {
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    Fragment<T, Width> run;
#pragma unroll
    for (int w = 0; w < run.kWords; ++w) {
      if constexpr (std::is_same_v<T, float>) {
        run.words[w] = patch.at[i][w];
      } else {
        run.words[w] = pack(type, patch.at[i][2 * w], patch.at[i][(2 * w + 1) % Width]);
      }
    }
    if (i < rows) store(first + i * stride, run);
  }
}

template <int Aligned, Integer Stride, int Rows, int Width>
PLUMB_DEVICE void store_patch(FloatPtr<Aligned> first, Stride stride, int rows, const Patch<Rows, Width>& patch) {
  first.visit([&](DType type, auto typed) PLUMB_INLINE_LAMBDA { store_patch(type, typed, stride, rows, patch); });
}

PLUMB_DEVICE float load_float(FloatPtr<1> from) { return load_patch<1, 1>(from, 0, 1).at[0][0]; }
PLUMB_DEVICE void store_float(FloatPtr<1> to, float value) { store_patch(to, 0, 1, Patch<1, 1>{{{value}}}); }

PLUMB_DEVICE float read_scalar(const Scalar& scalar) {
  if (scalar.type == DType::none) return scalar.value;
  if (scalar.type != DType::f64) return load_float({scalar.type, scalar.address});
  return static_cast<float>(load(unsafe_assume<double, Space::global>(scalar.address)));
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
  return output.d.type != DType::f32 && output.d.col_stride == 1 && factors.beta == 0 && is_cheap(output.activation);
}

/// Adding this changes no value, not even the sign of a zero.
inline constexpr float kNoBias = -0.0F;

/// x times the normal distribution's share below it, in half of erff's instructions and as accurately. The polynomial
/// is fitted to the tail's logarithm: it misses the tail by at most 4e-8, and falls all the way to infinity.
PLUMB_DEVICE float gelu(float x) {
  constexpr float kTerms[] = {2.18178975e-05F, -0.000108356449F, -0.000307639886F, 0.00725971442F,
                              -0.0526111275F,  -0.459177881F,    -1.15110779F,     -1};
  float logarithm = -1.30197861e-06F;
#pragma unroll
  for (const float term : kTerms) logarithm = __fmaf_rn(logarithm, fabsf(x), term);
  const float tail = ptx::exp2_flushed(logarithm);
  return x * (x < 0 ? tail : 1 - tail);
}

/// Calls `apply(function)` with the activation, if there is one.
template <class Apply>
PLUMB_DEVICE void with_activation(Activation activation, Apply apply) {
  if (activation == Activation::none) return;
  if (activation == Activation::relu) return apply([](float x) { return ptx::max_nan(x, 0); });
  if (activation == Activation::gelu) return apply([](float x) { return gelu(x); });
  constexpr float kLog2E = 1.44269504F;
  const float linear = -kLog2E * (activation == Activation::silu ? 1 : 1.5957691216F);
  const float cubic = -kLog2E * (activation == Activation::silu ? kSiluCubic : 0.0713548163F);
  apply(
      [&](float x) { return x * ptx::reciprocal_flushed(1 + ptx::exp2_flushed(x * __fmaf_rn(cubic * x, x, linear))); });
}

template <int Rows, int Width>
PLUMB_DEVICE void activate(Activation activation, Patch<Rows, Width>& patch) {
  with_activation(activation, [&](auto function) {
#pragma unroll
    for (int i = 0; i < Rows * Width; ++i) patch.at[i / Width][i % Width] = function(patch.at[i / Width][i % Width]);
  });
}

/// Where the rows of a patch lie in D and in C. Each may be accessed `Width` columns at a time.
template <int Width>
struct PatchRows {
  struct In {
    FloatPtr<Width> first;
    Multiple<Width, std::int64_t> stride;
  };
  In d, c;

  [[nodiscard]] PLUMB_DEVICE PatchRows from(const Place& place, Multiple<Width> cols_on) const {
    const auto moved = [&](In x) { return In{x.first + (place.row * x.stride + cols_on), x.stride * place.row_step}; };
    return {moved(d), moved(c)};
  }
};

/// Row 0 of a matrix from `col` on, if `cols` columns may be finished four at a time in every row.
PLUMB_DEVICE std::optional<PatchRows<4>> rows_in_quads(const Output& output, Factors factors, int batch, int col,
                                                       int cols) {
  PatchRows<4> rows;
  const auto find = [&](const Operand& x, PatchRows<4>::In& found) {
    const auto first = (element_of(x, batch, 0, 0) + col).aligned<4>();
    const auto stride = as_multiple<4>(x.row_stride);
    if (first && stride) found = {*first, *stride};
    return x.col_stride == 1 && first && stride;
  };
  if (cols % 4 == 0 && find(output.d, rows.d) && (factors.beta == 0 || find(output.c, rows.c))) return rows;
  return std::nullopt;
}

template <int Rows, int Width>
PLUMB_DEVICE void finish(const Output& output, Factors factors, Place place, const PatchRows<Width>& rows,
                         Patch<Rows, Width> sums) {
  if (place.rows <= 0) return;
  constexpr int kLongerSide = Rows > Width ? Rows : Width;
  const bool bias_by_row = output.bias.row_stride != 0;
  Patch<kLongerSide, 1> bias;
#pragma unroll
  for (auto& value : bias.at) value[0] = kNoBias;
  if (output.bias.present()) {
    bias = load_patch<kLongerSide, 1>(element_of(output.bias, place.batch, place.row, place.col),
                                      output.bias.row_stride * place.row_step + output.bias.col_stride,
                                      bias_by_row ? min(place.rows, Rows) : Width);
  }
#pragma unroll
  for (int i = 0; i < Rows * Width; ++i) {
    float& sum = sums.at[i / Width][i % Width];
    sum = __fmaf_rn(factors.alpha, sum, choose(bias_by_row, bias.at[i / Width][0], bias.at[i % Width][0]));
  }

  if (factors.beta != 0) {
    const auto c = load_patch<Rows, Width>(rows.c.first, rows.c.stride, place.rows);
#pragma unroll
    for (int i = 0; i < Rows * Width; ++i) {
      float& sum = sums.at[i / Width][i % Width];
      sum = __fmaf_rn(factors.beta, c.at[i / Width][i % Width], sum);
    }
  }

  activate(output.activation, sums);
  store_patch(rows.d.first, rows.d.stride, place.rows, sums);
}

/// For one column, of any output.
template <int Rows>
PLUMB_DEVICE void finish(const Output& output, Factors factors, Place place, const Patch<Rows, 1>& sums) {
  const auto in = [&](const Operand& x) {
    return PatchRows<1>::In{element_of(x, place.batch, place.row, place.col), x.row_stride * place.row_step};
  };
  finish(output, factors, place, {in(output.d), in(output.c)}, sums);
}

}  // namespace plumb::detail
