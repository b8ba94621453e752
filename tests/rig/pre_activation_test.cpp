// plumb_matmul_with_pre_activation gives both results, and the bits of plumb_matmul.
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

class PreActivation : public RigTest {};

Case without_activation(Case problem) {
  problem.activation = PLUMB_NO_ACTIVATION;
  return problem;
}

/// The second result goes to the output of another trial, which checks it.
class KeepingTrial : public Trial {
 public:
  explicit KeepingTrial(const Case& problem) : Trial(problem), bare(without_activation(problem)) {}

  void launch() const override {
    bare.prepare();
    throw_if_failed(plumb_matmul_with_pre_activation(&args, &bare.args.d, workspace, workspace_bytes, stream_));
  }
  [[nodiscard]] std::string faults() const override { return Trial::faults() + bare.faults(); }

  const Trial bare;
};

/// With few multiprocessors, small products get wide tiles, and several for each block.
Case in_aligned_rows(Dice& dice) {
  const Case problem{.m = dice.between(1, 400),
                     .n = 8 * dice.between(1, 70),
                     .k = dice.one_in(4) ? 64 * dice.between(8, 20) : 8 * dice.between(4, 24),
                     .input = dice.pick({PLUMB_BF16, PLUMB_F16}),
                     .a = {.align = 8},
                     .b = {.align = 8},
                     .bias = dice.pick({Bias::none, Bias::row, Bias::row, Bias::col}),
                     .alpha = dice.pick({1.0F, 0.5F}),
                     .activation = dice.pick({PLUMB_GELU, PLUMB_GELU_TANH, PLUMB_SILU}),
                     .sm_limit = dice.pick({0, 1, 2, 3, 6})};
  return with_layout(problem, static_cast<int>(dice.between(0, 3)));
}

TEST_F(PreActivation, IsRightInAlignedRows) {
  Dice dice(1);
  for (int i = 0; i < 30; ++i) expect_right(KeepingTrial(in_aligned_rows(dice)));
}

TEST_F(PreActivation, IsRightForAnyProduct) {
  Dice dice(2);
  for (int i = 0; i < 20; ++i)
    expect_right(KeepingTrial(random_case(dice, dice.pick({Oddness::aligned, Oddness::odd, Oddness::wild}), 3e5)));
}

TEST_F(PreActivation, LeavesTheResultsBitsAlone) {
  Dice dice(3);
  for (int i = 0; i < 6; ++i) {
    Case problem = i == 0 ? Case{.m = 40, .n = 64, .k = 8192, .activation = PLUMB_GELU} : in_aligned_rows(dice);
    problem.values = Fill::reals;
    const KeepingTrial trial(problem);
    trial.prepare();
    trial.Trial::launch();
    const std::vector<std::uint32_t> alone = trial.output_bits();
    trial.prepare();
    trial.launch();
    EXPECT_TRUE(trial.output_bits() == alone) << trial.description();
    EXPECT_EQ(trial.faults(), "") << trial.description();
  }
}

TEST_F(PreActivation, MustSuitTheOutput) {
  const KeepingTrial trial(Case{.m = 4, .n = 8, .k = 8});
  const auto refusal = [&](const plumb_matrix* kept) {
    const plumb_status status = plumb_matmul_with_pre_activation(&trial.args, kept, nullptr, 0, nullptr);
    return std::string(status == PLUMB_INVALID_ARGUMENT ? plumb_last_error() : "");
  };
  plumb_matrix wider = trial.bare.args.d, floats = wider, nowhere = wider;
  ++wider.cols;
  floats.dtype = PLUMB_F32;
  nowhere.data = nullptr;
  EXPECT_TRUE(refusal(nullptr).starts_with("pre_activation is null"));
  EXPECT_TRUE(refusal(&nowhere).starts_with("pre_activation is null"));
  EXPECT_TRUE(refusal(&wider).starts_with("pre_activation has shape"));
  EXPECT_TRUE(refusal(&floats).starts_with("pre_activation has type"));
  EXPECT_TRUE(refusal(&trial.args.d).ends_with("must share no memory with another operand"));
}

}  // namespace
}  // namespace plumb::rig
