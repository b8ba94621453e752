// Runs against a library whose kernels lack the grid wait, to show that LATE notices.
#include "gpu/cuda.hpp"
#include "gpu/late.hpp"

namespace plumb::rig {
namespace {

class WithoutTheWait : public RigTest {
 protected:
  void SetUp() override {
    RigTest::SetUp();
    if (IsSkipped()) return;
    if (device_attribute(cudaDevAttrComputeCapabilityMajor) != 9) GTEST_SKIP() << "the mutant is a Hopper kernel";
  }

  // Only the kernels with tiles of 64 rows are mutated.
  static constexpr Case kProblem{.m = 64, .n = 64, .k = 256, .workspace = Workspace::none};
};

TEST_F(WithoutTheWait, TheProductIsStillRightWhenNothingIsLate) { expect_right(with_every_input(kProblem)); }

TEST_F(WithoutTheWait, LateCatchesEachInput) {
  const Trial trial(with_every_input(kProblem));
  for (const Input input : kInputs) {
    EXPECT_NE(faults_behind_late_writer(trial, input), "") << name_of(input) << '\n' << trial.description();
  }
}

TEST_F(WithoutTheWait, LateCatchesAnEarlyStore) {
  const Trial trial(kProblem);
  EXPECT_NE(faults_behind_late_reader(trial, false).find("still reading"), std::string::npos) << trial.description();
}

}  // namespace
}  // namespace plumb::rig
