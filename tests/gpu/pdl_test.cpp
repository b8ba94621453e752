#include "gpu/cuda.hpp"
#include "gpu/late.hpp"
#include "gpu/plans.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::rig {
namespace {

using Late = RigTest;
using Pdl = RigTest;

TEST_F(Late, EachInputInTurn) {
  for (const Case& problem : one_case_per_plan()) {
    const Trial trial(with_every_input(problem));
    for (const Input input : kInputs) {
      expect_no_faults(trial, std::string("LATE writes ") + name_of(input),
                       [&] { return faults_behind_late_writer(trial, input); });
    }
  }
}

TEST_F(Late, EachFp8InputInTurn) {
  for (const auto& [problem, pattern] : named_fp8_plans()) {
    const ScaledTrial trial(problem);
    for (const Input input : trial.coded_inputs()) {
      expect_no_faults(trial, std::string("LATE writes ") + name_of(input),
                       [&] { return faults_behind_late_writer(trial, input); });
    }
  }
}

TEST_F(Late, CInPlaceOfD) {
  for (Case problem : one_case_per_plan()) {
    problem.addend = Addend::in_place;
    problem.beta = 1;
    const Trial trial(problem);
    expect_no_faults(trial, "LATE writes c", [&] { return faults_behind_late_writer(trial, Input::c); });
  }
}

TEST_F(Late, PreviousKernelStillReadsTheOutputOrTheWorkspace) {
  std::vector<Case> problems = one_case_per_plan();
  problems.push_back({.m = 256, .n = 256, .k = 0});  // Has nothing to load, and must wait all the same.
  for (const Case& problem : problems) {
    const Trial trial(problem);
    expect_no_faults(trial, "LATE reads d", [&] { return faults_behind_late_reader(trial, false); });
    expect_no_faults(trial, "LATE reads the workspace", [&] { return faults_behind_late_reader(trial, true); });
  }
}

TEST_F(Pdl, IsUsedUnlessTurnedOff) {
  if (device_attribute(cudaDevAttrComputeCapabilityMajor) < 9) GTEST_SKIP() << "this GPU has no PDL";
  for (Case problem : one_case_per_plan()) {
    for (const bool pdl : {true, false}) {
      problem.pdl = pdl;
      const Trial trial(problem);
      const Graph graph([&] {
        backend::run_late(Stir{{trial.args.b}}, 0, backend::main_stream());
        trial.launch();
      });
      EXPECT_EQ(graph.programmatic_edges() > 0, pdl) << trial.description();
    }
  }
}

// Each call overwrites the workspace that the one before it uses, and C, which that one wrote.
TEST_F(Pdl, ChainOfCallsThatShareAWorkspace) {
  for (Case problem : one_case_per_plan()) {
    problem.wide_d = true;
    problem.addend = Addend::in_place;
    problem.beta = 1;
    Trial trial(problem);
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

// A mixture of experts' gate, where a stale element silently picks the wrong expert.
TEST_F(Pdl, GateProductOnNewInputInEachOfManyReplays) {
  Case problem{.m = 8, .n = 128, .k = 2880, .values = Fill::reals};
  const Trial with_pdl(problem);
  problem.pdl = false;
  Trial without_pdl(problem);
  without_pdl.args.a = with_pdl.args.a;
  const Window counter(sizeof(Count));
  const backend::Stream stream = backend::main_stream();

  expect_no_faults(with_pdl, "PDL on and off", [&] {
    with_pdl.prepare();
    without_pdl.prepare();
    backend::set_bytes(counter.address(), 0, counter.bytes(), stream);
    const Graph graph([&] {
      backend::run_late(Stir{{with_pdl.args.a}}, 0, stream);
      with_pdl.launch();
      without_pdl.launch();
      backend::run(Compare{{with_pdl.args.d}, {without_pdl.args.d}, counter.pointer<Count>()}, stream);
    });
    for (int replay = 1; replay <= 10000; ++replay) {
      graph.replay();
      if (replay % 100 == 1) backend::wait(stream);  // A full queue would block the launch, and hide a hang.
    }
    Count differences = 0;
    backend::download(&differences, counter.address(), sizeof differences, stream);
    return differences == 0 ? with_pdl.faults() : std::to_string(differences) + " elements differ\n";
  });
}

}  // namespace
}  // namespace plumb::rig
