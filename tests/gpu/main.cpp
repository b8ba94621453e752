// Exits with 77, which ctest reports as skipped, if there is no GPU; with PLUMB_REQUIRE_GPU=1 that is a failure.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "gpu/cuda.hpp"
#include "rig/backend.hpp"

namespace {

constexpr const char* kCrashedTests = "PLUMB_GPU_TESTS_THAT_CRASHED";

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// A crash or a hang ruins the process's CUDA context, so the remaining tests go on in a new process.
class RestartAfterCrash : public testing::EmptyTestEventListener {
 public:
  explicit RestartAfterCrash(char* program) : program_(program), filter_(GTEST_FLAG_GET(filter)) {
    if (filter_.find('-') == std::string::npos) filter_ += '-';
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    const std::string name = std::string(test.test_suite_name()) + "." + test.name();
    filter_ += ":" + name;
    if (!test.result()->Failed()) return;
    if (!plumb::rig::backend::lost() && cudaDeviceSynchronize() == cudaSuccess) return;

    std::printf("[ CRASHED  ] %s; the remaining tests run in a new process\n", name.c_str());
    std::fflush(nullptr);
    setenv(kCrashedTests, (environment(kCrashedTests) + " " + name).c_str(), 1);
    setenv("GTEST_FILTER", filter_.c_str(), 1);
    execl("/proc/self/exe", program_, nullptr);
    std::_Exit(EXIT_FAILURE);
  }

 private:
  char* program_;
  std::string filter_;
};

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  const bool has_gpu = plumb::rig::backend::available();
  if (!has_gpu && environment("PLUMB_REQUIRE_GPU") == "1") {
    std::printf("PLUMB_REQUIRE_GPU=1, but there is no GPU: %s\n", cudaGetErrorString(cudaSetDevice(0)));
    return EXIT_FAILURE;
  }
  testing::UnitTest::GetInstance()->listeners().Append(new RestartAfterCrash(argv[0]));
  const int status = RUN_ALL_TESTS();
  if (const std::string crashed = environment(kCrashedTests); !crashed.empty()) {
    std::printf("[  FAILED  ] Earlier, these tests crashed or hung:%s\n", crashed.c_str());
    return EXIT_FAILURE;
  }
  const bool all_skipped = testing::UnitTest::GetInstance()->successful_test_count() == 0;
  return status == 0 && all_skipped && !GTEST_FLAG_GET(list_tests) ? 77 : status;
}
