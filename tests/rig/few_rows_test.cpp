// The streaming kernel with weights of 8 and 16 bits. These are small enough for the simulator too.
#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

using FewRows = RigTest;

constexpr plumb_format kFp8Formats[] = {PLUMB_FP8_128X128, PLUMB_FP8_1X128, PLUMB_FP8_ROW, PLUMB_FP8_TENSOR};

/// Bands of every width, and a group that has two.
Sizes mostly_empty_groups() { return {1, 0, 0, 19, 0, 0, 0, 2, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6}; }

/// Some GPUs lack the shared memory, for the smallest product as for any.
bool has_room_to_stream() {
  return GroupedTrial(grouped(PLUMB_SPLIT_M, {1}, 16, 128)).description().find("plan: stream") != std::string::npos;
}

void expect_streamed_and_right(const Trial& trial) {
  if (backend::device() != PLUMB_HOST && has_room_to_stream()) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "plan: stream", trial.description());
  }
  expect_right(trial);
}

TEST_F(FewRows, HalvesInGroups) {
  for (const plumb_dtype type : {PLUMB_BF16, PLUMB_F16}) {
    for (const int k : {160, 800, 4096}) {
      GroupedCase problem = grouped(PLUMB_SPLIT_M, mostly_empty_groups(), k < 4096 ? 144 : 16, k);
      problem.base = placed(k == 800 ? with_every_input(problem.base) : problem.base, Place::last);
      problem.base.input = type;
      problem.base.sm_limit = 4;
      expect_streamed_and_right(GroupedTrial(problem));
    }
  }
}

TEST_F(FewRows, Fp8InGroups) {
  int turn = 0;
  for (const plumb_format format : kFp8Formats) {
    for (const int k : {160, 800}) {
      Pair pair{plain(turn % 3 == 0 ? PLUMB_F16 : PLUMB_BF16), coded(format)};
      pair.b.scale_type = turn++ % 4 < 2 ? PLUMB_F32 : PLUMB_BF16;
      ScaledCase problem = scaled_groups(pair, PLUMB_SPLIT_M, mostly_empty_groups(), 144, k);
      problem.base.sm_limit = 3;
      expect_streamed_and_right(ScaledTrial(placed(problem, Place::last)));
    }
  }
}

TEST_F(FewRows, Fp8WeightsOnEitherSide) {
  for (const plumb_format format : kFp8Formats) {
    for (const int rows : {1, 2}) {
      ScaledCase left = scaled({coded(format), plain(PLUMB_F16)}, 272, rows, 416);
      ScaledCase right = scaled({plain(PLUMB_BF16), coded(format)}, rows, 272, 416);
      right.base.values = Fill::reals;
      left.base.sm_limit = right.base.sm_limit = 2;
      for (const ScaledCase& problem : {left, right}) expect_streamed_and_right(ScaledTrial(problem));
    }
  }
}

}  // namespace
}  // namespace plumb::rig
