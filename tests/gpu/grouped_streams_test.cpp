// Grouped products in graphs, under PDL, and beside other work.
#include "gpu/cuda.hpp"
#include "gpu/late.hpp"
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using GroupedGraphs = RigTest;
using GroupedLate = RigTest;
using GroupedStreams = RigTest;

TEST_F(GroupedGraphs, CapturedOnceAndReplayedWithOtherSizes) {
  Dice dice(9);
  for (GroupedCase problem : two_cases_per_grouping()) {
    problem.sizes = Sizes(6, 304);
    problem.base = with_every_input(problem.base);
    std::vector<Sizes> turns{problem.sizes, Sizes(6, 0), {0, 0, 0, 0, 0, 1}, {304, 0, 0, 0, 0, 0}};
    for (int i = 0; i < 4; ++i) turns.push_back(random_sizes(dice, 6, 304));
    if (problem.grouping <= PLUMB_SPLIT_K) turns.push_back({0, 0, 1840, 0, 0, 0});
    if (problem.grouping == PLUMB_HOST_LIST) turns.assign(2, problem.sizes);  // The graph holds a copy of the list.

    GroupedTrial trial(problem);
    expect_no_faults(trial, "in a graph", [&]() -> std::string {
      trial.prepare();
      const Graph graph([&] { trial.launch(); });
      if (!trial.output_is_untouched()) return "capturing wrote the output\n";
      for (const Sizes& sizes : turns) {
        trial.resize(sizes);
        trial.prepare();
        graph.replay();
        graph.replay();  // Meets what the first left in the workspace.
        if (std::string faults = trial.faults(); !faults.empty()) return faults;
      }
      return "";
    });
  }
}

TEST_F(GroupedLate, EachInputInTurn) {
  for (GroupedCase problem : two_cases_per_grouping()) {
    problem.base = with_every_input(problem.base);
    const GroupedTrial trial(problem);
    std::vector inputs(kInputs.begin(), kInputs.end());
    if (problem.grouping != PLUMB_HOST_LIST) inputs.push_back(Input::groups);
    for (const Input input : inputs) {
      expect_no_faults(trial, std::string("LATE writes ") + name_of(input),
                       [&] { return faults_behind_late_writer(trial, input); });
    }
  }
}

/// In a graph no kernel waits for the host, so a short sleep is enough.
void expect_right_in_1000_late_rounds(const GroupedCase& problem, Input input) {
  const GroupedTrial trial(problem);
  expect_no_faults(trial, std::string("1000 times, LATE writes ") + name_of(input), [&] {
    warm_up(trial);
    trial.queue_verification();
    const Graph graph([&] {
      for (int round = 0; round < 10; ++round) trial.queue_late_round(input, 20);
    });
    for (int replay = 0; replay < 100; ++replay) {
      graph.replay();
      if (replay % 10 == 0) backend::wait(backend::main_stream());  // A full queue would hide a hang.
    }
    trial.launch();
    return trial.faults();
  });
}

// Until the writer wakes, every offset, count, shape, stride and pointer is -1.
TEST_F(GroupedLate, SizesAndPointers1000Times) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K, PLUMB_MASKED, PLUMB_LIST}) {
    GroupedCase problem = grouped(grouping, {40, 0, 3, 21}, 40, 24);
    problem.vary = [](int index, Case& member) { member.a.offset = index % 2; };
    expect_right_in_1000_late_rounds(problem, Input::groups);
  }
}

TEST_F(GroupedLate, Operands1000Times) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_LIST}) {
    GroupedCase problem = grouped(grouping, {40, 0, 3, 21}, 40, 24);
    problem.vary = [](int index, Case& member) { member.a.offset = index % 2; };
    for (const Input input : {Input::a, Input::b}) expect_right_in_1000_late_rounds(problem, input);
  }
}

// cutlass#2760.
TEST_F(GroupedLate, FourExpertsBehindTheirProducer) {
  const GroupedTrial trial(grouped(PLUMB_SPLIT_M, Sizes(4, 128), 128, 256));
  expect_no_faults(trial, "LATE writes a", [&] { return faults_behind_late_writer(trial, Input::a); });
}

TEST_F(GroupedLate, PreviousKernelStillReadsWhatIsWritten) {
  std::vector<GroupedCase> problems = two_cases_per_grouping();
  // These have nothing to load, and must wait all the same.
  for (const plumb_grouping grouping : kGroupings) problems.push_back(grouped(grouping, {40, 8}, 136, 0));
  problems.push_back({PLUMB_SPLIT_M, {}, {.n = 136, .k = 72}, 40});
  for (const GroupedCase& problem : problems) {
    const GroupedTrial trial(problem);
    expect_no_faults(trial, "LATE reads d", [&] { return faults_behind_late_reader(trial, false); });
    expect_no_faults(trial, "LATE reads the workspace", [&] { return faults_behind_late_reader(trial, true); });
    expect_no_faults(trial, "LATE reads the status", [&] {
      trial.prepare_with_late_reader_of_status();
      trial.launch();
      return trial.faults();
    });
  }
}

// A call has several kernels. The next call waits only for the last, which must therefore outlast the others.
TEST_F(GroupedLate, ChainOfCallsThatAccumulate) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_K, PLUMB_MASKED}) {
    GroupedCase problem = grouped(grouping, {1000, 3, 0, 133, 8}, 1032, 520);
    problem.base.wide_d = true;
    problem.base.addend = Addend::in_place;
    problem.base.beta = 1;
    GroupedTrial trial(problem);
    expect_no_faults(trial, "adding and subtracting the product in turn", [&] {
      trial.prepare();
      for (int i = 0; i < 21; ++i) {
        trial.args.alpha.value = i % 2 == 0 ? 1 : -1;
        trial.launch();
      }
      return trial.faults();
    });
  }
}

TEST_F(GroupedStreams, PdlIsUsedUnlessTurnedOff) {
  if (device_attribute(cudaDevAttrComputeCapabilityMajor) < 9) GTEST_SKIP() << "this GPU has no PDL";
  for (GroupedCase problem : two_cases_per_grouping()) {
    for (const bool pdl : {true, false}) {
      problem.base.pdl = pdl;
      const GroupedTrial trial(problem);
      expect_right(trial);
      EXPECT_EQ(Graph([&] { trial.queue_late_round(Input::a, 0); }).programmatic_edges() > 0, pdl)
          << trial.description();
    }
  }
}

TEST_F(GroupedStreams, SmLimitBoundsEveryGrid) {
  std::vector<GroupedCase> problems = two_cases_per_grouping();
  for (const plumb_grouping grouping : kGroupings) problems.push_back(grouped(grouping, Sizes(1100, 2), 8, 8));
  for (GroupedCase& problem : problems) {
    for (const int limit : {1, 2, 7}) {
      problem.base.sm_limit = limit;
      const GroupedTrial trial(problem);
      expect_right(trial);
      EXPECT_LE(Graph([&] { trial.launch(); }).largest_grid(), unsigned(limit)) << trial.description();
    }
  }
}

// cutlass#214.
TEST_F(GroupedStreams, FinishOnASideStreamWhileAnotherKernelHoldsMostMultiprocessors) {
  constexpr int kLeft = 16;
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  if (multiprocessors <= kLeft) GTEST_SKIP() << "needs more than " << kLeft << " multiprocessors";
  for (const plumb_grouping grouping : kGroupings) {
    const GroupedTrial trial(grouped(grouping, {2000, 3, 0, 133, 900}, 2056, 136));
    expect_no_faults(trial, "beside a hog on the default stream", [&]() -> std::string {
      warm_up(trial);
      trial.prepare();
      backend::wait(backend::main_stream());
      Hog hog(multiprocessors - kLeft, cudaStreamLegacy);
      trial.launch();
      backend::wait(backend::main_stream());
      return hog.release() ? trial.faults() : "the product finished only after the hog had left\n";
    });
  }
}

}  // namespace
}  // namespace plumb::rig
