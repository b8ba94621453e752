#include "rig/case.hpp"

#include <algorithm>
#include <cmath>

namespace plumb::rig {
namespace {

/// Log-uniform up to 8192, and often on or beside a multiple of a tile's side.
std::int64_t random_extent(Dice& dice) {
  const std::int64_t extent = std::llround(std::exp2(dice.between(0, 1300) / 100.0));
  if (dice.one_in(2)) return extent;
  const std::int64_t unit = dice.pick({8, 16, 64, 128});
  return (extent + unit - 1) / unit * unit + dice.pick({0, 0, 0, -1, 1});
}

Storage random_storage(Dice& dice, Oddness oddness, bool is_input) {
  Storage storage{.order = dice.pick({Order::row, Order::col}), .align = 8};
  storage.shared = is_input && dice.one_in(4);
  storage.interleaved = dice.one_in(5);
  storage.offset = dice.pick({0, 0, 8, 24, 64});
  storage.pad = dice.pick({0, 0, 8, 40});
  storage.batch_pad = dice.pick({0, 0, 8});
  if (dice.one_in(4)) storage.place = Place::first;
  // Odd problems keep some operands aligned, since each mixture has its own plan.
  if (oddness == Oddness::aligned || dice.one_in(3)) return storage;

  storage.place = dice.pick({Place::inside, Place::inside, Place::first, Place::last});
  if (dice.one_in(2)) storage.offset = dice.between(1, 15);
  if (dice.one_in(2)) storage.align = 1;
  if (dice.one_in(2)) storage.pad = dice.between(1, 9);
  if (dice.one_in(2)) storage.batch_pad = dice.between(1, 9);
  if (oddness == Oddness::odd) return storage;

  const int zero = is_input ? 0 : -1;
  storage.step = dice.pick({1, 1, 2, 3, -1, -2, zero});
  storage.line_sign = dice.pick({1, 1, -1, zero});
  storage.batch_sign = dice.pick({1, 1, -1, zero});
  return storage;
}

plumb_dtype random_scalar_type(Dice& dice) {
  return dice.one_in(3) ? dice.pick({PLUMB_F32, PLUMB_F32, PLUMB_BF16, PLUMB_F16, PLUMB_F64}) : PLUMB_NO_DTYPE;
}

void add_random_epilogue(Dice& dice, Case& problem) {
  problem.bias = dice.pick({Bias::none, Bias::row, Bias::row, Bias::col});
  problem.addend = dice.pick({Addend::none, Addend::separate, Addend::in_place});
  problem.alpha = dice.pick({1.0F, 2.0F, -0.5F});
  problem.alpha_type = random_scalar_type(dice);
  if (problem.addend != Addend::none) {
    problem.beta = dice.pick({1.0F, -2.0F, 0.5F, 0.0F});
    problem.beta_type = random_scalar_type(dice);
  }
  if (dice.one_in(2)) problem.activation = dice.pick({PLUMB_RELU, PLUMB_GELU, PLUMB_GELU_TANH, PLUMB_SILU});
  // Bring the sums down to where the curve bends.
  if (problem.activation > PLUMB_RELU) problem.alpha = std::ldexp(problem.alpha, -std::ilogb(problem.k + 1) / 2);
}

}  // namespace

plumb_matrix strided(const Storage& storage, plumb_dtype dtype, std::int64_t batch, std::int64_t rows,
                     std::int64_t cols) {
  const bool by_rows = storage.order == Order::row;
  const std::int64_t length = (by_rows ? cols : rows) * std::max<std::int64_t>(std::abs(storage.step), 1);
  const std::int64_t pitch = (length + storage.align - 1) / storage.align * storage.align + storage.pad;
  const std::int64_t matrix = (storage.interleaved ? pitch : pitch * (by_rows ? rows : cols)) + storage.batch_pad;
  const std::int64_t line = (storage.interleaved ? matrix * batch : pitch) * storage.line_sign;
  return {.dtype = dtype,
          .batch = batch,
          .rows = rows,
          .cols = cols,
          .batch_stride = matrix * storage.batch_sign,
          .row_stride = by_rows ? line : storage.step,
          .col_stride = by_rows ? storage.step : line};
}

Reach reach_of(const plumb_matrix& matrix) {
  if (Elements{matrix}.count() == 0) return {};
  const std::int64_t size = bytes_of(matrix.dtype);
  Reach reach{0, size};
  for (const std::int64_t distance : {(matrix.batch - 1) * matrix.batch_stride, (matrix.rows - 1) * matrix.row_stride,
                                      (matrix.cols - 1) * matrix.col_stride}) {
    reach.below -= std::min<std::int64_t>(distance, 0) * size;
    reach.span += std::abs(distance) * size;
  }
  return reach;
}

// Rounding errors grow with the root of K on random data. TF32 may drop all but 10 bits of each factor.
double sum_error(const Case& problem) {
  if (problem.values == Fill::integers) return 0;
  return (8 + 2 * std::sqrt(problem.k)) * 0x1p-23 + (problem.input == PLUMB_F32 && problem.tf32 ? 0x1p-9 : 0);
}

Case with_layout(Case problem, int layout) {
  problem.a.order = (layout & 1) != 0 ? Order::col : Order::row;
  problem.b.order = (layout & 2) != 0 ? Order::col : Order::row;
  problem.d.order = (layout & 4) != 0 ? Order::col : Order::row;
  return problem;
}

Case with_every_input(Case problem) {
  problem.bias = Bias::row;
  problem.addend = Addend::separate;
  problem.alpha = 2;
  problem.beta = -1;
  problem.alpha_type = problem.beta_type = PLUMB_F32;
  return problem;
}

Case placed(Case problem, Place place) {
  for (Storage* storage : {&problem.a, &problem.b, &problem.c, &problem.d, &problem.bias_storage}) {
    storage->place = place;
  }
  problem.workspace_place = place;
  return problem;
}

Case random_features(Dice& dice, Oddness oddness, const Case& shape) {
  Case problem{.m = shape.m, .n = shape.n, .k = shape.k, .batch = shape.batch};
  problem.seed = dice.between(1, 1 << 30);
  problem.input = dice.pick({PLUMB_BF16, PLUMB_BF16, PLUMB_BF16, PLUMB_F16, PLUMB_F16, PLUMB_F32});
  problem.tf32 = dice.one_in(2);
  problem.wide_d = dice.one_in(3);
  problem.wide_c = dice.one_in(2);
  problem.wide_bias = dice.one_in(2);
  for (Storage* input : {&problem.a, &problem.b, &problem.c, &problem.bias_storage}) {
    *input = random_storage(dice, oddness, true);
  }
  problem.d = random_storage(dice, oddness, false);
  if (!dice.one_in(3)) add_random_epilogue(dice, problem);
  // Zero strides repeat one product, whose rounding errors then all point one way.
  if (oddness != Oddness::wild && dice.one_in(3)) problem.values = Fill::reals;
  if (dice.one_in(4)) problem.workspace = dice.pick({Workspace::one_short, Workspace::half, Workspace::none});
  problem.workspace_offset = dice.pick({0, 1, 16, 32, 64, 128});
  problem.workspace_place = dice.pick({Place::inside, Place::inside, Place::first, Place::last});
  problem.pdl = !dice.one_in(5);
  problem.batch_invariant = dice.one_in(8);
  if (dice.one_in(6)) problem.sm_limit = dice.pick({1, 2, 3, 7, 16, 64, 131, 1000});
  return problem;
}

Case random_case(Dice& dice, Oddness oddness, double work) {
  for (;;) {
    const Case shape{.m = random_extent(dice),
                     .n = random_extent(dice),
                     .k = random_extent(dice),
                     .batch = dice.pick({1, 1, 1, 1, 2, 3, 17})};
    const auto at_least = [](std::int64_t extent, double floor) { return std::max(1.0 * extent, floor); };
    if (shape.batch * at_least(shape.m, 64) * at_least(shape.n, 64) * at_least(shape.k, 64) <= work) {
      return random_features(dice, oddness, shape);
    }
  }
}

}  // namespace plumb::rig
