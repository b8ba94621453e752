// The description of one test problem.
#pragma once

#include <cstdint>
#include <random>

#include "plumb/plumb.h"
#include "rig/window.hpp"

namespace plumb::rig {

enum class Order { row, col };

/// How a matrix lies in memory, in elements. A line is a row of a row-major matrix, or a column of the other kind.
struct Storage {
  Order order = Order::row;
  std::int64_t offset = 0;  // From a multiple of 1024 bytes, if placed inside.
  Place place = Place::inside;
  std::int64_t align = 1;  // A line's length is rounded up to this...
  std::int64_t pad = 0;    // ...and then this is added.
  std::int64_t step = 1;   // Within a line; may be zero or negative.
  int line_sign = 1;       // 1, 0 or -1.
  std::int64_t batch_pad = 0;
  int batch_sign = 1;
  bool shared = false;       // One matrix serves the whole batch.
  bool interleaved = false;  // Each line of one matrix is followed by that line of the next, like attention heads.
};

/// The matrix without its address.
plumb_matrix strided(const Storage& storage, plumb_dtype dtype, std::int64_t batch, std::int64_t rows,
                     std::int64_t cols);

/// The bytes from a matrix's lowest element to its first, and to the end of its highest.
struct Reach {
  std::int64_t below = 0, span = 0;
};
Reach reach_of(const plumb_matrix& matrix);

enum class Bias { none, row, col };
enum class Addend { none, separate, in_place };  // Where C is. With beta = 0 it holds NaN.
enum class Workspace { exact, one_short, half, none };

/// The defaults are X[M,K] * W[N,K]^T in BF16, on small integers, whose results are exact.
struct Case {
  std::int64_t m = 1, n = 1, k = 1, batch = 1;
  plumb_dtype input = PLUMB_BF16;
  bool wide_d = false, wide_c = false, wide_bias = false;  // FP32 rather than the input's type.
  Storage a{};
  Storage b{.order = Order::col};
  Storage d{}, c{};
  Storage bias_storage{};  // Its order is ignored.
  Bias bias = Bias::none;
  Addend addend = Addend::none;
  float alpha = 1, beta = 0;  // Powers of two, or 0, so that integers stay exact.
  plumb_dtype alpha_type = PLUMB_NO_DTYPE, beta_type = PLUMB_NO_DTYPE;  // With a type, the scalar lies in memory.
  plumb_activation activation = PLUMB_NO_ACTIVATION;
  Fill::Kind values = Fill::integers;
  Workspace workspace = Workspace::exact;
  std::int64_t workspace_offset = 0;
  Place workspace_place = Place::inside;
  bool pdl = true, batch_invariant = false, tf32 = false;
  int sm_limit = 0;
  std::uint64_t seed = 1;
};

/// As a share of the sum of magnitudes.
double sum_error(const Case& problem);

inline constexpr int kLayouts = 8;

/// Bits 0, 1 and 2 of `layout` make A, B and D column-major.
Case with_layout(Case problem, int layout);

/// Adds a bias, a C, and alpha and beta in memory.
Case with_every_input(Case problem);

/// Puts every buffer there.
Case placed(Case problem, Place place);

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) { return low + engine_() % (high - low + 1); }
  bool one_in(int count) { return between(1, count) == 1; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

 private:
  std::mt19937_64 engine_;
};

enum class Oddness {
  aligned,  // Addresses and strides are multiples of 16 bytes; extents may be anything.
  odd,      // Any address and leading dimension.
  wild,     // Also no unit stride, and zero and negative ones.
};

/// Random extents, of at most `work` multiply-adds, and random everything else.
Case random_case(Dice& dice, Oddness oddness, double work);

/// Keeps the extents, and draws everything else.
Case random_features(Dice& dice, Oddness oddness, const Case& shape);

}  // namespace plumb::rig
