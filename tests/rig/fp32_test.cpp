// FP32 products are as accurate as a chain of FFMA, whichever kernel runs them. Hopper's splits each value into pieces.
#include <bit>
#include <cmath>
#include <limits>

#include "rig/array.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Floats = std::vector<float>;

/// A is [kRows, k] and B is [kCols, k].
struct Factors {
  static constexpr int kRows = 148, kCols = 136;

  template <class DrawA, class DrawB>
  Factors(int depth, DrawA draw_a, DrawB draw_b) : k(depth), a(kRows * depth), b(kCols * depth) {
    for (int i = 0; i < kRows * k; ++i) a[i] = draw_a(i / k, i % k);
    for (int i = 0; i < kCols * k; ++i) b[i] = draw_b(i / k, i % k);
  }

  /// Bits 0 and 1 of `layout` store A and B with K outermost.
  [[nodiscard]] Floats product(int layout, bool tf32 = false) const {
    const auto stored = [&](const Floats& values, int rows, bool turned) {
      Floats memory = values;
      for (int i = 0; turned && i < rows * k; ++i) memory[i % k * rows + i / k] = values[i];
      return memory;
    };
    const auto view = [&](const Array<float>& array, int rows, bool turned) {
      return turned ? array.matrix(PLUMB_F32, k, rows).transposed() : array.matrix(PLUMB_F32, rows, k);
    };
    const Array<float> left(stored(a, kRows, (layout & 1) != 0)), right(stored(b, kCols, (layout & 2) != 0));
    const Array<float> result(Floats(kRows * kCols, 7));
    Matmul call(view(left, kRows, (layout & 1) != 0), view(right, kCols, (layout & 2) != 0).transposed(),
                result.matrix(PLUMB_F32, kRows, kCols), backend::device());
    call.tf32 = int{tf32};
    call.sm_limit = 2;  // Few blocks make the tensor cores worth their while.
    call.run(nullptr, 0, backend::main_stream());
    return result.read();
  }

  template <class Sum>
  [[nodiscard]] Sum chain(int element) const {
    Sum sum = 0;
    for (int i = 0; i < k; ++i) sum = std::fma(Sum{a[element / kCols * k + i]}, Sum{b[element % kCols * k + i]}, sum);
    return sum;
  }

  int k;
  Floats a, b;
};

class Fp32 : public RigTest {
 protected:
  /// With an exponent field in this range, where 0 is subnormal.
  auto any_bits(int least_exponent, int greatest_exponent) {
    return [=, this](int /*row*/, int /*k*/) {
      const auto exponent = static_cast<std::uint32_t>(dice_.between(least_exponent, greatest_exponent));
      return std::bit_cast<float>(static_cast<std::uint32_t>(dice_.between(0, 1) << 31 | dice_.between(0, 0x7FFFFF)) |
                                  exponent << 23);
    };
  }

  auto uniform(double low, double high) {
    return [=, this](int /*row*/, int /*k*/) {
      return static_cast<float>(low + (high - low) * 0x1p-40 * static_cast<double>(dice_.between(0, (1LL << 40) - 1)));
    };
  }

  static float one_in_each_row(int row, int k) { return k == row % 128 ? 1 : 0; }

  static void expect_same_as_chain(const Factors& factors, int layout) {
    const Floats got = factors.product(layout);
    for (int i = 0; i < std::ssize(got); ++i) {
      const auto want = factors.chain<float>(i);
      ASSERT_TRUE(got[i] == want || (std::isnan(got[i]) && std::isnan(want)))
          << "element " << i << " in layout " << layout << " is " << got[i] << ", not " << want;
    }
  }

  Dice dice_{1};
};

TEST_F(Fp32, OneTermComesThroughExactlyAtAnyMagnitude) {
  int layout = 0;
  for (const auto& [least, greatest] : {std::pair{0, 2}, {0, 160}, {150, 166}, {0, 254}}) {
    expect_same_as_chain({128, any_bits(least, greatest), one_in_each_row}, layout);
    expect_same_as_chain({128, one_in_each_row, any_bits(least, greatest)}, 3 - layout++);
  }
}

TEST_F(Fp32, InfinitiesAndNansReachOnlyTheirOwnRowsAndColumns) {
  const auto draw = [&](int /*row*/, int /*k*/) {
    if (dice_.one_in(3000)) return dice_.pick({INFINITY, -INFINITY, std::numeric_limits<float>::quiet_NaN()});
    return static_cast<float>(dice_.between(-300, 300));
  };
  for (int layout = 0; layout < 4; ++layout) expect_same_as_chain({160, draw, draw}, layout);
}

TEST_F(Fp32, ErrorsAreNoLargerThanThoseOfFfma) {
  constexpr double kSampling = 1.05;  // Another order of the same terms is as good, and not always luckier.
  int layout = 0;
  for (const int k : {128, 640}) {
    for (const double scale : {1.0, 0x1p-68, 0x1p55}) {  // The products of the second are subnormal.
      for (const double low : {-scale, 0.0}) {
        const Factors factors(k, uniform(low, scale), uniform(low, scale));
        const Floats got = factors.product(layout++ % 4);
        double ours = 0, ffma = 0;
        for (int i = 0; i < std::ssize(got); i += 3) {
          const auto exact = factors.chain<double>(i);
          ours += std::pow(got[i] - exact, 2);
          ffma += std::pow(factors.chain<float>(i) - exact, 2);
        }
        EXPECT_LE(std::sqrt(ours / ffma), kSampling) << "K " << k << ", values from " << low << " to " << scale;
      }
    }
  }
}

// Cutting the low bits off instead would make every value smaller.
TEST_F(Fp32, Tf32RoundsToNearest) {
  for (int layout = 0; layout < 4; ++layout) {
    const Factors factors = layout % 2 == 0 ? Factors(128, any_bits(60, 190), one_in_each_row)
                                            : Factors(128, one_in_each_row, any_bits(60, 190));
    const Floats got = factors.product(layout, true);
    for (int i = 0; i < std::ssize(got); ++i) {
      const auto want = factors.chain<float>(i);
      ASSERT_LE(std::abs(got[i] - want), std::ldexp(1.0F, std::ilogb(want) - 11)) << "element " << i;
    }
  }
}

}  // namespace
}  // namespace plumb::rig
