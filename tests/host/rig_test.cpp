// The rig must notice each kind of fault that it is there to find.
#include "rig/trial.hpp"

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

TEST(RigDeathTest, ReadingPastAnEdgeFaults) {
  const Window first(6, Place::first);
  const Window last(6, Place::last);
  EXPECT_DEATH(static_cast<void>(+first.pointer<volatile char>()[-1]), "");
  EXPECT_DEATH(static_cast<void>(+last.pointer<volatile char>()[6]), "");
}

}  // namespace
}  // namespace plumb::rig
