// FP8 rows by 4-bit weights. These are small enough for the simulator too.
#include <cmath>

#include "cpu/codes.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

using W4a8 = RigTest;

ScaledCase on_few_multiprocessors(ScaledCase problem, int count) {
  problem.base.sm_limit = count;
  return problem;
}

/// The words round a row's scales start at every skew, and the rows' scales have either type and any stride.
Pair varied(Pair pair, int turn) {
  pair.a.scale_type = turn % 3 == 1 ? PLUMB_BF16 : PLUMB_F32;
  pair.a.scales = {.place = Place::last, .pad = turn % 2};
  pair.b.scales = {.offset = turn % 4, .place = Place::last, .pad = turn / 4 % 3};
  if (pair.b.is_fp4()) pair.b.globals = turn % 2 == 0 ? Globals::none : Globals::each;
  return pair;
}

TEST_F(W4a8, EveryTileOverSeveralSpans) {
  int turn = 0;
  for (const Pair& pair : main_w4a8_pairs()) {
    for (const int m : {3, 12, 30, 60, 120, 190}) {
      ScaledCase problem = on_few_multiprocessors(scaled(varied(pair, ++turn), m, 256, 1120), 1);
      problem.base.wide_d = turn % 2 == 0;
      expect_right(problem);
    }
  }
}

TEST_F(W4a8, SplitsOfKStartWithinASpan) {
  int turn = 0;
  for (const Pair& pair : main_w4a8_pairs()) {
    for (const int multiprocessors : {2, 3})
      expect_right(on_few_multiprocessors(scaled(varied(pair, ++turn), 24, 70, 5376), multiprocessors));
  }
}

TEST_F(W4a8, GroupsOfEveryWidth) {
  int turn = 0;
  for (const Pair& pair : main_w4a8_pairs()) {
    for (const Sizes& sizes :
         {Sizes{128, 20, 60, 0, 75, 90, 200}, Sizes{13, 30, 0, 70, 60}, Sizes{190, 0, 170, 150, 280, 120, 90, 5}}) {
      const int grouping = std::array{PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_MASKED}[++turn % 3];
      ScaledCase problem = on_few_multiprocessors(scaled_groups(varied(pair, turn), grouping, sizes, 136, 544), 2);
      problem.tail = 3;
      expect_right(problem);
    }
    ++turn;
  }
  const Pair pair = main_w4a8_pairs()[0];  // The groups divide the weights.
  expect_right(on_few_multiprocessors(scaled_groups({pair.b, pair.a}, PLUMB_SPLIT_M, {150, 0, 41}, 72, 160), 2));
}

/// Multiplies weights by a diagonal of 448 with this scale, so that no weight can hide behind a larger one. Each row
/// has a scale byte or exponent from `first` to `last`, and its blocks lie up to a third of its number below that.
void expect_each_weight_exact(plumb_format format, int first, int last, float row_scale, int rows_in_call) {
  constexpr int kRows = 96, kDepth = 640;
  const bool int4 = format == PLUMB_INT4;
  const int block = int4 ? 128 : 32;
  Image a({}, PLUMB_E4M3, 1, kDepth, kDepth), a_scale({}, PLUMB_F32, 1, 1, 1), d({}, PLUMB_F32, 1, kDepth, kRows);
  Image codes({}, int4 ? PLUMB_U4 : PLUMB_E2M1, 1, kRows, kDepth / 2);
  Image scales({}, int4 ? PLUMB_BF16 : PLUMB_E8M0, 1, kRows, kDepth / block),
      zeros({}, PLUMB_U8, 1, kRows, kDepth / block);
  std::ranges::fill(a.bytes, 0);
  for (int k = 0; k < kDepth; ++k) a.byte({0, k, k}) = 0x7E;
  store(PLUMB_F32, a_scale.matrix.address({}), row_scale);
  const auto& values = detail::cpu::code_values(static_cast<DType>(codes.matrix.dtype));
  std::vector<double> weights;
  for (int row = 0; row < kRows; ++row) {
    for (int col = 0; col < kDepth / block; ++col) {
      const std::uint64_t random = scramble(1000 * row + col);
      const int exponent =
          std::max(first, first + (last - first) * (row * 37 % kRows) / (kRows - 1) - int(random % (row / 3 + 1)));
      const bool all_zeros = !int4 && random % 7 == 0;
      const int zero = zeros.byte({0, row, col}) = int4 ? (random >> 8) % (row % 4 == 0 ? 256 : 18) : 0;
      const double scale = int4 ? std::ldexp(random % 3 == 0 ? -1 : 1, exponent) : std::ldexp(1, exponent - 127);
      if (int4) store(PLUMB_BF16, scales.matrix.address({0, row, col}), scale);
      if (!int4) scales.byte({0, row, col}) = all_zeros ? 0 : exponent;
      for (int i = 0; i < block / 2; ++i) {
        const int byte = codes.byte({0, row, col * block / 2 + i}) = all_zeros ? 0 : scramble(random + i);
        for (const int code : {byte % 16, byte / 16}) weights.push_back((values[code] - zero) * scale);
      }
    }
  }

  std::deque<Window> windows;
  const auto uploaded = [&](const Image& image) {
    const plumb_matrix placed = image.place(windows);
    image.upload(windows.back());
    return placed;
  };
  plumb_matmul_args args = plumb_matmul_defaults();
  args.device = backend::device();
  args.a = uploaded(a);
  args.a_scaling = {.format = PLUMB_FP8_TENSOR, .scales = uploaded(a_scale)};
  args.b = {uploaded(codes).data, codes.matrix.dtype, 1, kDepth, kRows, 0, 1, kDepth / 2};
  args.b_scaling = {.format = format, .scales = uploaded(scales)};
  if (int4) args.b_zero_points = uploaded(zeros);
  args.d = uploaded(d);
  args.sm_limit = 1;  // Or the narrowest tiles would be chosen, to have more of them.
  args.a.rows = args.d.rows = rows_in_call;
  for (int row = 0; row < kDepth; row += rows_in_call) {
    std::size_t bytes = 0;
    throw_if_failed(plumb_matmul_workspace_size(&args, &bytes));
    const Window workspace(bytes);
    throw_if_failed(plumb_matmul(&args, workspace.pointer(), bytes, backend::main_stream()));
    backend::wait(backend::main_stream());
    args.a.data = static_cast<const char*>(args.a.data) + rows_in_call * args.a.row_stride;
    args.d.data = static_cast<const float*>(args.d.data) + rows_in_call * args.d.row_stride;
  }
  d.download(windows.back());
  for (int i = 0; i < kRows * kDepth; ++i) {
    ASSERT_EQ(at<float>(d.matrix.address({0, i % kDepth, i / kDepth})), 448 * weights[i] * row_scale)
        << "row " << i / kDepth << ", k " << i % kDepth << ", from " << first;
  }
}

/// For a tile whose steps have 128 of K, and one whose steps have 256.
constexpr int kRowsInCall[] = {640, 64};

TEST_F(W4a8, EveryMxfp4ScaleGivesExactWeights) {
  for (const int rows : kRowsInCall) {
    expect_each_weight_exact(PLUMB_MXFP4, 0, 150, 0x1p20F, rows);
    expect_each_weight_exact(PLUMB_MXFP4, 100, 252, 0x1p-30F, rows);
  }
}

TEST_F(W4a8, EveryInt4ScaleAndZeroPointGivesExactWeights) {
  for (const int rows : kRowsInCall) {
    expect_each_weight_exact(PLUMB_INT4, -133, 20, 0x1p20F, rows);
    expect_each_weight_exact(PLUMB_INT4, -20, 119, 0x1p-30F, rows);
  }
}

}  // namespace
}  // namespace plumb::rig
