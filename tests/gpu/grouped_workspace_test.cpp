// The workspace of grouped products, and the refusals that need CUDA to notice.
#include <algorithm>
#include <list>

#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using GroupedWorkspace = RigTest;
using GroupedBadInput = RigTest;

TEST_F(GroupedWorkspace, ExactlyAsQueriedAtAnyAddress) {
  std::vector<GroupedCase> problems = two_cases_per_grouping();
  problems.push_back(grouped(PLUMB_LIST, Sizes(10, 256), 256, 256));  // TransformerEngine#2223.
  for (GroupedCase& problem : problems) {
    for (const int offset : {0, 1, 16, 32, 64, 128}) {
      problem.base.workspace_offset = offset;
      expect_right(problem);
    }
    for (const Place place : {Place::first, Place::last}) {
      problem.base.workspace_place = place;
      expect_right(problem);
    }
  }
}

TEST_F(GroupedWorkspace, MayHoldAnything) {
  for (const GroupedCase& problem : two_cases_per_grouping()) {
    const GroupedTrial trial(problem);
    for (const int byte : {0, 1, 0x7F}) {
      expect_no_faults(trial, "workspace full of " + std::to_string(byte), [&] {
        trial.prepare();
        backend::set_bytes(reinterpret_cast<std::uintptr_t>(trial.workspace), byte, trial.workspace_bytes,
                           backend::main_stream());
        trial.launch();
        return trial.faults();
      });
    }
  }
}

// Each call replaces the tensor maps and the tables that the call before it used, with nothing queued between them.
TEST_F(GroupedWorkspace, SharedBySuccessiveCalls) {
  std::list<GroupedTrial> trials;
  for (const GroupedCase& problem : two_cases_per_grouping()) trials.emplace_back(problem);
  for (const plumb_grouping grouping : kGroupings)
    trials.emplace_back(grouped(grouping, {900, 8, 64, 0, 1}, 1032, 520));
  std::size_t bytes = 0;
  for (const GroupedTrial& trial : trials) bytes = std::max(bytes, trial.workspace_bytes);
  const Window shared(bytes, Place::inside, 16);
  for (GroupedTrial& trial : trials) {
    trial.workspace = shared.pointer();
    trial.prepare();
  }
  expect_no_faults(trials.front(), "while sharing a workspace", [&] {
    for (int round = 0; round < 10; ++round) {
      if (round != 0) std::ranges::for_each(trials, &GroupedTrial::queue_verification);
      std::ranges::for_each(trials, &GroupedTrial::launch);
      trials.reverse();
      backend::wait(backend::main_stream());
    }
    return "";
  });
  for (const GroupedTrial& trial : trials) {
    expect_no_faults(trial, "sharing a workspace", [&] { return trial.faults(); });
  }
}

TEST_F(GroupedWorkspace, QueryIgnoresEntriesAndAllButTheAlignmentOfAddresses) {
  for (const GroupedCase& problem : two_cases_per_grouping()) {
    const GroupedTrial trial(problem);
    for (const std::uintptr_t address : {0, 16, 4096}) {
      plumb_matmul_args args = trial.args;
      plumb_groups groups = trial.groups;
      for (plumb_matrix* x : {&args.a, &args.b, &args.d})
        x->data = reinterpret_cast<const void*>(address + reinterpret_cast<std::uintptr_t>(x->data) % 16);
      groups.data = groups.status = nullptr;
      std::size_t bytes = 0;
      EXPECT_EQ(plumb_grouped_mm_workspace_size(&args, &groups, &bytes), PLUMB_OK) << plumb_last_error();
      EXPECT_EQ(bytes, trial.workspace_bytes) << "at address " << address << '\n' << trial.description();
      plumb_plan_info plan{.size = sizeof plan};
      EXPECT_EQ(plumb_grouped_mm_explain(&args, &groups, &plan), PLUMB_OK) << plumb_last_error();
      EXPECT_EQ(plan.workspace_bytes, bytes);
    }
  }
}

/// The refusal names `culprit`, and nothing is written.
void expect_refused(const GroupedCase& problem, const char* culprit, const std::function<void(GroupedTrial&)>& spoil) {
  GroupedTrial trial(problem);
  spoil(trial);
  trial.prepare();
  std::string message = "accepted";
  try {
    trial.launch();
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  EXPECT_TRUE(message.starts_with("status 1: ") && message.find(culprit) != std::string::npos)
      << "expected a refusal that names " << culprit << ": " << message << '\n'
      << trial.description();
  EXPECT_TRUE(trial.output_is_untouched()) << trial.description();
}

TEST_F(GroupedBadInput, TooSmallAWorkspace) {
  for (const GroupedCase& problem : two_cases_per_grouping()) {
    // That of the table alone, without room for copies, is enough.
    const std::size_t least = GroupedTrial(grouped(PLUMB_SPLIT_M, problem.sizes, 8, 8)).workspace_bytes;
    expect_refused(problem, "workspace", [&](GroupedTrial& trial) { trial.workspace_bytes = least - 1; });
    GroupedTrial tight(problem);
    tight.workspace_bytes = least;
    expect_right(tight);
    expect_refused(problem, "workspace", [](GroupedTrial& trial) { trial.workspace_bytes = 0; });
  }
}

TEST_F(GroupedBadInput, MemoryOfTheWrongKind) {
  std::vector<std::int32_t> host(1 << 20);
  const auto problem = [](plumb_grouping grouping) { return grouped(grouping, {8, 24}, 40, 72); };
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_MASKED, PLUMB_LIST}) {
    expect_refused(problem(grouping), "groups.data", [&](auto& trial) { trial.groups.data = host.data(); });
    expect_refused(problem(grouping), "groups.status", [&](auto& trial) { trial.groups.status = host.data(); });
    expect_refused(problem(grouping), "workspace", [&](auto& trial) { trial.workspace = host.data(); });
    expect_refused(problem(grouping), "host memory", [](auto& trial) { trial.args.device = PLUMB_HOST; });
  }
  expect_refused(problem(PLUMB_SPLIT_M), "b.data", [&](auto& trial) { trial.args.b.data = host.data(); });
  expect_refused(problem(PLUMB_HOST_LIST), "host memory", [&](auto& trial) { trial.entries[1].b = host.data(); });
  expect_refused(problem(PLUMB_SPLIT_K), "device", [](auto& trial) { trial.args.device = plumb_device_count(); });
}

TEST_F(GroupedBadInput, HostListInDeviceMemory) {
  GroupedTrial trial(grouped(PLUMB_HOST_LIST, {8, 24}, 40, 72));
  trial.groups.data = trial.workspace;
  plumb_plan_info plan{.size = sizeof plan};
  EXPECT_EQ(plumb_grouped_mm_explain(&trial.args, &trial.groups, &plan), PLUMB_INVALID_ARGUMENT);
  EXPECT_EQ(plumb_grouped_mm(&trial.args, &trial.groups, nullptr, 0, nullptr), PLUMB_INVALID_ARGUMENT);
  EXPECT_TRUE(std::string(plumb_last_error()).starts_with("groups.data is 0x")) << plumb_last_error();
}

}  // namespace
}  // namespace plumb::rig
