// Memory that a graph allocates, and the host memory that graphs take.
#include <unistd.h>

#include <fstream>

#include "gpu/cuda.hpp"
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using CapturedMemory = RigTest;

// It is not mapped until the graph runs, and must not be taken for the host's.
TEST_F(CapturedMemory, MayBeAllocatedInsideTheCapture) {
  auto* const stream = static_cast<cudaStream_t>(backend::main_stream());
  for (const GroupedCase& problem : two_cases_per_grouping()) {
    GroupedTrial trial(problem);
    expect_no_faults(trial, "with a workspace from cudaMallocAsync", [&] {
      trial.prepare();
      const Graph graph([&] {
        check(cudaMallocAsync(&trial.workspace, trial.workspace_bytes, stream));
        trial.launch();
        check(cudaFreeAsync(trial.workspace, stream));
      });
      graph.replay();
      graph.replay();
      return trial.faults();
    });
  }
}

std::int64_t resident_bytes() {
  std::int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

/// What stays of each graph that is made, run and destroyed, once the driver's own pools have filled.
std::int64_t bytes_left_by_a_graph(plumb_grouping grouping) {
  constexpr int kGraphs = 2000;
  const GroupedTrial trial(grouped(grouping, Sizes(100, 8), 16, 16));
  trial.prepare();
  const auto resident_after_many = [&] {
    for (int made = 0; made < kGraphs; ++made) {
      const Graph graph([&] { trial.launch(); });
      graph.replay();
      backend::wait(backend::main_stream());
    }
    return resident_bytes();
  };
  const std::int64_t before = resident_after_many();
  EXPECT_GT(before, 0);
  return (resident_after_many() - before) / kGraphs;
}

// A host list travels in kernel parameters, 8 KB at a time. A list on the device is the control.
TEST_F(CapturedMemory, AHostListsCopyGoesWithItsGraph) {
  const std::int64_t control = bytes_left_by_a_graph(PLUMB_LIST);
  const std::int64_t with_copy = bytes_left_by_a_graph(PLUMB_HOST_LIST);
  RecordProperty("bytes_per_graph", std::to_string(with_copy) + " beside " + std::to_string(control));
  EXPECT_LT(with_copy, std::max<std::int64_t>(control, 0) + 2048);
}

}  // namespace
}  // namespace plumb::rig
