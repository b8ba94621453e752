// Promises about a result's bits. Real values make them depend on the order of the sum.
#include <algorithm>

#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Bits = RigTest;

std::vector<std::uint32_t> bits_of_a_run(const Trial& trial) {
  trial.prepare();
  trial.launch();
  return trial.output_bits();
}

std::string differences(const Trial& trial, const std::vector<std::uint32_t>& first,
                        const std::vector<std::uint32_t>& second) {
  const auto index = std::ranges::mismatch(first, second).in1 - first.begin();
  if (index == std::ssize(first)) return "";
  const Position p = Elements{trial.args.d}.position(index);
  return "the bits first differ at [" + std::to_string(p.batch) + ", " + std::to_string(p.row) + ", " +
         std::to_string(p.col) + "]\n";
}

/// Shapes whose sums a planner would like to split, as far as the back end can afford them.
std::vector<Case> tempting_cases() {
  std::vector<Case> cases{{.m = 16, .n = 136, .k = 1032},
                          {.m = 203, .n = 67, .k = 515},
                          {.m = 200, .n = 72, .k = 520, .input = PLUMB_F32},
                          {.m = 200, .n = 72, .k = 520, .input = PLUMB_F32, .tf32 = true},
                          {.m = 16, .n = 1024, .k = 8192},
                          {.m = 300, .n = 256, .k = 16384, .input = PLUMB_F16},
                          {.m = 300, .n = 1024, .k = 4097},
                          with_layout({.m = 520, .n = 520, .k = 4096}, 1),
                          with_layout({.m = 520, .n = 515, .k = 2048}, 6),
                          {.m = 1536, .n = 2824, .k = 1024}};
  std::erase_if(cases, [](const Case& c) { return 1.0 * c.m * c.n * c.k > 4 * backend::affordable_work(); });
  for (Case& problem : cases) {
    problem.wide_d = true;
    problem.values = Fill::reals;
  }
  return cases;
}

TEST_F(Bits, SameOnEveryCallWithPdlOnOrOff) {
  for (const Case& problem : tempting_cases()) {
    Trial trial(problem);
    expect_no_faults(trial, "the same call again", [&] {
      const std::vector<std::uint32_t> first = bits_of_a_run(trial);
      for (const bool pdl : {true, true, false}) {
        trial.args.pdl = pdl;
        if (std::string found = differences(trial, first, bits_of_a_run(trial)); !found.empty()) return found;
      }
      return trial.faults();
    });
  }
}

/// Computes the trial's output in slices of 1, 2, 3, 8, 16, ... rows, each with the workspace that it asks for.
void launch_in_slices(const Trial& trial, int sm_limit) {
  constexpr std::array kHeights{1, 2, 3, 8, 16, 33, 64, 129, 256, 700};
  std::int64_t row = 0;
  for (std::size_t i = 0; row < trial.args.d.rows; ++i) {
    plumb_matmul_args slice = trial.args;
    const std::int64_t rows = std::min<std::int64_t>(kHeights[i % kHeights.size()], slice.d.rows - row);
    for (plumb_matrix* matrix : {&slice.a, &slice.d}) {
      matrix->data = reinterpret_cast<const void*>(Elements{*matrix}.address({0, row, 0}));
      matrix->rows = rows;
    }
    slice.sm_limit = sm_limit;
    std::size_t bytes = 0;
    ASSERT_EQ(plumb_matmul_workspace_size(&slice, &bytes), PLUMB_OK) << plumb_last_error();
    const Window workspace(bytes);
    ASSERT_EQ(plumb_matmul(&slice, workspace.pointer(), bytes, backend::main_stream()), PLUMB_OK) << plumb_last_error();
    backend::wait(backend::main_stream());
    row += rows;
  }
}

TEST_F(Bits, BatchInvariantWhateverMThePositionOrTheLimit) {
  for (Case problem : tempting_cases()) {
    problem.batch_invariant = true;
    problem.bias = Bias::row;
    problem.activation = PLUMB_SILU;
    const Trial trial(problem);
    for (const int sm_limit : {0, 5}) {
      expect_no_faults(trial, "in slices, with sm_limit " + std::to_string(sm_limit), [&] {
        const std::vector<std::uint32_t> whole = bits_of_a_run(trial);
        trial.prepare();
        launch_in_slices(trial, sm_limit);
        const std::string found = differences(trial, whole, trial.output_bits());
        return found + trial.faults();
      });
    }
  }
}

// With two odd inputs and no workspace only the portable kernel is left, so on Hopper this sets mma.sync against wgmma.
TEST_F(Bits, BatchInvariantWhateverTheKernel) {
  Case problem{.m = 300, .n = 520, .k = 2049, .wide_d = true, .values = Fill::reals, .batch_invariant = true};
  const std::vector<std::uint32_t> with_workspace = bits_of_a_run(Trial(problem));
  problem.workspace = Workspace::none;
  const Trial trial(problem);
  expect_no_faults(trial, "without workspace",
                   [&] { return differences(trial, with_workspace, bits_of_a_run(trial)); });
}

}  // namespace
}  // namespace plumb::rig
