// A lane's part of an operand of the warp kernel. Sums do not mind which lane holds which K, nor which row, so it is
// what loads best: `Rows` consecutive rows of A, or columns of B, by eight consecutive values of K in each step.
#pragma once

#include "kernels/gemm/params.hpp"
#include "plumb/tile/access.cuh"

namespace plumb::detail::warp_tiles {

inline constexpr int kLaneK = 8, kStepK = 4 * kLaneK;

/// Row after row.
template <int Rows>
using Values = Fragment<Half, Rows * kLaneK>;

struct Cursor {
  const Input& input;
  Form form;
  Ptr<Half, Space::global> first;
  int rows;  ///< Of the operand, from the lane's first on.

  /// `Width` divides the form's, which load_width() has found in the address and the strides.
  template <int Width>
  [[nodiscard]] PLUMB_DEVICE auto first_run() const {
    return first.align_down<2 * Width>();
  }
};

/// For aligned runs of two values or more. What lies outside the operand is zero.
template <int Rows, int Steps>
class RunReader {
 public:
  /// Only starts the loads. `k_left` counts from the lane's first K.
  PLUMB_DEVICE RunReader(const Cursor& at, int k_left) : form_(at.form) {
    if (form_.major == Major::k) {
      if (form_.width == 8) {
        request_along_k<8>(at, k_left);
      } else if (form_.width == 4) {
        request_along_k<4>(at, k_left);
      } else {
        request_along_k<2>(at, k_left);
      }
    } else if (Rows > 2 && form_.width >= Rows) {
      request_across_k<Rows>(at, k_left);
    } else {
      request_across_k<2>(at, k_left);
    }
  }

  [[nodiscard]] PLUMB_DEVICE Values<Rows> values(int step) const {
    const auto& words = loaded_[step].words;
    Values<Rows> lines;
    if (form_.major == Major::k) {
      // A copy that ptxas cannot see through. It would move each word to its mma's place as soon as it was asked for.
      const std::uint32_t unchanged = 0x3210 | (form_.width & 1);
#pragma unroll
      for (int i = 0; i < lines.kWords; ++i) lines.words[i] = __byte_perm(words[i], 0, unchanged);
    } else {
#pragma unroll
      for (int i = 0; i < lines.kWords; ++i) {
        const int row = i / 4, pair = i % 4 * Rows + row / 2;
        lines.words[i] = __byte_perm(words[pair], words[pair + Rows / 2], row % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
    return lines;
  }

 private:
  template <int Width>
  PLUMB_DEVICE void request_along_k(const Cursor& at, int k_left) {
    constexpr Constant<Width> kWidth;
    const auto stride = at.input.row_stride / Width * kWidth;
    auto line = at.first_run<Width>();
#pragma unroll
    for (int row = 0; row < Rows; ++row, line = line + stride) {
      const int length = row < at.rows ? k_left : 0;
#pragma unroll
      for (int i = 0; i < Steps * kLaneK / Width; ++i) {
        const int step = i * Width / kLaneK, run = i % (kLaneK / Width);
        const auto k = step * Constant<kStepK>{} + run * kWidth;
        if (k.value() < length) loaded_[step].set_run(row * kLaneK / Width + run, load<Width>(line + k));
      }
    }
  }

  template <int Width>
  PLUMB_DEVICE void request_across_k(const Cursor& at, int k_left) {
    constexpr Constant<Width> kWidth;
    const auto stride = at.input.k_stride / Width * kWidth;
    auto line = at.first_run<Width>();
#pragma unroll
    for (int step = 0; step < Steps; ++step, line = line + (kStepK - kLaneK) * stride) {
#pragma unroll
      for (int k = 0; k < kLaneK; ++k, line = opaque(line + stride)) {
#pragma unroll
        for (int run = 0; run < Rows / Width; ++run) {
          if (step * kStepK + k < (run * Width < at.rows ? k_left : 0))
            loaded_[step].set_run(k * Rows / Width + run, load<Width>(line + run * kWidth));
        }
      }
    }
  }

  Form form_;
  Values<Rows> loaded_[Steps] = {};
};

/// The same for any strides, and one step.
template <int Rows>
class SingleReader {
 public:
  PLUMB_DEVICE SingleReader(const Cursor& at, int k_left) {
    if (at.input.k_stride == 1) {
      request<true>(at, k_left, Constant<1>{});
    } else if (at.input.row_stride == 1) {
      request<false>(at, k_left, Constant<1>{});
    } else {
      request<true>(at, k_left, at.input.k_stride);
    }
  }

  [[nodiscard]] PLUMB_DEVICE Values<Rows> values(int /*step*/) const {
    Values<Rows> pairs;
#pragma unroll
    for (int i = 0; i < pairs.kWords; ++i)
      pairs.words[i] = __byte_perm(loaded_[2 * i].words[0], loaded_[2 * i + 1].words[0], 0x5410);
    return pairs;
  }

 private:
  template <bool AlongK, Integer Stride>
  PLUMB_DEVICE void request(const Cursor& at, int k_left, Stride in_line) {
    auto line = at.first;
#pragma unroll
    for (int i = 0; i < (AlongK ? Rows : kLaneK); ++i) {
#pragma unroll
      for (int j = 0; j < (AlongK ? kLaneK : Rows); ++j) {
        const int row = AlongK ? i : j, k = AlongK ? j : i;
        if (k < (row < at.rows ? k_left : 0)) loaded_[row * kLaneK + k] = load<1>(line + j * in_line);
      }
      line = opaque(line + (AlongK ? at.input.row_stride : at.input.k_stride));
    }
  }

  Fragment<Half, 1> loaded_[Rows * kLaneK] = {};
};

/// Calls `body.operator()<whether the operand needs a SingleReader>()`.
template <class Body>
PLUMB_DEVICE void with_singly(Form form, Body body) {
  if (form.width > 1) return body.template operator()<false>();
  body.template operator()<true>();
}

}  // namespace plumb::detail::warp_tiles
