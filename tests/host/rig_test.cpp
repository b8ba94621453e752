// The rig must notice each kind of fault that it is there to find.
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

std::string faults_after(const Case& problem, const std::function<void(Trial&)>& sabotage) {
  Trial trial(problem);
  trial.prepare();
  trial.launch();
  sabotage(trial);
  return trial.faults();
}

void launch_altered(Trial& trial, const std::function<void(plumb_matmul_args&)>& alter) {
  const plumb_matmul_args original = trial.args;
  alter(trial.args);
  trial.prepare();
  trial.launch();
  trial.args = original;
}

constexpr Case kPadded{.m = 5, .n = 7, .k = 9, .d = {.pad = 1}};

TEST(Rig, FindsOneWrongBit) {
  const auto flip = [](Trial& trial) { at<std::uint16_t>(Elements{trial.args.d}.address({0, 4, 6})) ^= 1; };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "1 of 35 elements are wrong (0 never written)",
                      faults_after(kPadded, flip));
}

TEST(Rig, FindsAnUnwrittenRow) {
  const auto omit = [](Trial& trial) { launch_altered(trial, [](auto& args) { args.a.rows = args.d.rows = 4; }); };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "(7 never written), within [batch, row, col] = 0..0 4..4 0..6",
                      faults_after(kPadded, omit));
}

TEST(Rig, FindsAStoreBetweenRows) {
  const auto stray = [](Trial& trial) { at<std::uint16_t>(Elements{trial.args.d}.address({0, 1, 7})) = 0; };
  EXPECT_EQ(faults_after(kPadded, stray), "2 bytes were written outside D, at byte offsets such as 30 31\n");
}

TEST(Rig, FindsALoadOfPadding) {
  const auto overrun = [](Trial& trial) { launch_altered(trial, [](auto& args) { args.a.cols = ++args.b.rows; }); };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is nan", faults_after({.m = 2, .n = 2, .k = 3, .a = {.pad = 1}}, overrun));
}

TEST(Rig, TellsTheTwoGelusApart) {
  const Case problem{.m = 9, .n = 9, .k = 9, .wide_d = true, .alpha = 0.25F, .activation = PLUMB_GELU};
  const auto swap = [](Trial& trial) { launch_altered(trial, [](auto& args) { args.activation = PLUMB_GELU_TANH; }); };
  EXPECT_NE(faults_after(problem, swap), "");
}

/// The sizes that the product is given are not those that the rig expects.
std::string faults_when_given(plumb_grouping grouping, const Sizes& indices) {
  GroupedCase problem = grouped(grouping, {2, 3}, 4, 5);
  problem.tail = 1;
  problem.bad_indices = indices;
  const GroupedTrial trial(problem);
  trial.prepare();
  trial.launch();
  return trial.faults();
}

TEST(Rig, FindsARowInTheWrongGroup) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "= 1..1 0..0", faults_when_given(PLUMB_SPLIT_M, {3, 5}));
}

TEST(Rig, FindsATailThatIsNotZeroOrIsSummed) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "= 2..2 0..0 0..3", faults_when_given(PLUMB_SPLIT_M, {2, 6}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is nan", faults_when_given(PLUMB_SPLIT_K, {2, 6}));
}

TEST(Rig, FindsAStoreToAMaskedRow) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "outside D", faults_when_given(PLUMB_MASKED, {3, 3}));
}

TEST(Rig, FindsAWrongStatus) {
  EXPECT_EQ(faults_when_given(PLUMB_MASKED, {2, 3}), "the status is 0, not 1 (-1 is unwritten)\n");
}

// The GPU tests rely on this for graphs and for LATE.
TEST(Rig, FollowsGroupsThatChangeSize) {
  for (GroupedCase problem : two_cases_per_grouping()) {
    problem.sizes = {24, 24, 24};
    problem.base = with_every_input(problem.base);
    GroupedTrial trial(problem);
    for (const Sizes& sizes : {Sizes{0, 0, 0}, Sizes{3, 0, 24}, Sizes{24, 9, 1}}) {
      trial.resize(sizes);
      trial.prepare();
      trial.queue_late_round(problem.grouping == PLUMB_HOST_LIST ? Input::a : Input::groups, 0);
      trial.launch();
      EXPECT_EQ(trial.faults(), "") << trial.description();
    }
  }
}

TEST(RigDeathTest, ReadingPastAnEdgeFaults) {
  const Window first(6, Place::first);
  const Window last(6, Place::last);
  EXPECT_DEATH(static_cast<void>(+first.pointer<volatile char>()[-1]), "");
  EXPECT_DEATH(static_cast<void>(+last.pointer<volatile char>()[6]), "");
}

}  // namespace
}  // namespace plumb::rig
