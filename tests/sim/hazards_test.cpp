// Each fault is reported on every schedule, with its threads and source lines, and its mended twin on none.
#include "hazards.hpp"

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <numeric>

namespace plumb::sim {

void PrintTo(const Hazard& hazard, std::ostream* out) { *out << hazard.name; }

namespace {

constexpr int kSchedules = 8;

std::vector<Hazard> hazards_of_this_gpu() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  return major == 9 ? hopper_hazards() : blackwell_hazards();
}

std::vector<Report> reports_of(const Hazard& hazard, bool faulty, int seed) {
  settings() = {.seed = static_cast<std::uint64_t>(seed), .quiet = true};
  std::vector<int> words(kWrittenWords);
  std::iota(words.begin(), words.end(), 0);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, 2 * kWrittenWords * sizeof(int)), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(memory, words.data(), kWrittenWords * sizeof(int), cudaMemcpyHostToDevice), cudaSuccess);
  hazard.launch(faulty, static_cast<int*>(memory));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  return take_reports();
}

/// How many of the threads that the text names have a line in a file of hazards.
int threads_with_lines(std::string_view text) {
  constexpr std::string_view kThread = "\n  thread ";
  int count = 0;
  for (std::size_t at = text.find(kThread), next = 0; at != std::string_view::npos; at = next) {
    next = text.find(kThread, at + 1);
    count += int{text.substr(at, next - at).find("_hazards.cu:") != std::string_view::npos};
  }
  return count;
}

class Hazards : public testing::TestWithParam<Hazard> {};

TEST_P(Hazards, FaultyIsReported) {
  for (int seed = 0; seed < kSchedules; ++seed) {
    const std::vector<Report> reports = reports_of(GetParam(), true, seed);
    ASSERT_FALSE(reports.empty()) << "schedule " << seed;
    EXPECT_EQ(reports[0].fault, GetParam().fault) << "schedule " << seed << ": " << reports[0].text;
    EXPECT_EQ(threads_with_lines(reports[0].text), GetParam().threads_named) << reports[0].text;
  }
}

TEST_P(Hazards, MendedIsNot) {
  for (int seed = 0; seed < kSchedules; ++seed) {
    for (const Report& report : reports_of(GetParam(), false, seed))
      ADD_FAILURE() << "schedule " << seed << ": " << report.text;
  }
}

TEST(Program, ExitsWithOneIfItLeavesAReport) {
  const auto run = [](bool faulty) {
    void* memory = nullptr;
    settings() = {};
    cudaMalloc(&memory, kWrittenWords * sizeof(int));
    cudaMemset(memory, 0, kWrittenWords * sizeof(int));
    hazards_of_this_gpu().front().launch(faulty, static_cast<int*>(memory));
    std::exit(0);
  };
  EXPECT_EXIT(run(true), testing::ExitedWithCode(1), "plumb-sim: race in .*thread .* of block 0.*_hazards.cu:[0-9]+");
  EXPECT_EXIT(run(false), testing::ExitedWithCode(0), "^$");
}

INSTANTIATE_TEST_SUITE_P(Each, Hazards, testing::ValuesIn(hazards_of_this_gpu()), testing::PrintToStringParamName());

}  // namespace
}  // namespace plumb::sim
