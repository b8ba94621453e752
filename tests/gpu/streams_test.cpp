// Graphs, streams, threads, devices, and sharing the GPU.
#include <latch>
#include <thread>

#include "gpu/cuda.hpp"
#include "gpu/late.hpp"
#include "gpu/plans.hpp"

namespace plumb::rig {
namespace {

using Graphs = RigTest;
using Streams = RigTest;
using Threads = RigTest;
using Devices = RigTest;
using SmLimit = RigTest;

TEST_F(Graphs, CaptureRunsNothingAndEachReplayIsRight) {
  for (const Case& problem : one_case_per_plan()) {
    const Trial trial(with_every_input(problem));
    expect_no_faults(trial, "in a graph", [&]() -> std::string {
      trial.prepare();
      const Graph graph([&] { trial.launch(); });
      if (!trial.output_is_untouched()) return "capturing wrote the output\n";
      graph.replay();
      graph.replay();  // Meets what the first left in the workspace.
      std::string faults = trial.faults();
      trial.prepare();
      graph.replay();
      return faults + trial.faults();
    });
  }
}

TEST_F(Streams, DefaultStreams) {
  for (cudaStream_t stream : {cudaStream_t{nullptr}, cudaStreamLegacy, cudaStreamPerThread}) {
    for (const Case& problem : one_case_per_plan()) expect_right(Trial(problem, stream));
  }
}

TEST_F(Streams, TwoSideStreamsFinishWhileTheDefaultOneIsBusy) {
  const SideStream first_stream;
  const SideStream second_stream;
  for (Case problem : one_case_per_plan()) {
    const Trial first(problem, first_stream.get());
    problem.seed = 2;
    const Trial second(problem, second_stream.get());
    expect_no_faults(first, "on two side streams", [&]() -> std::string {
      warm_up(first);
      for (const Trial* trial : {&first, &second}) trial->prepare();
      Hog hog(1, cudaStreamLegacy);
      for (int i = 0; i < 8; ++i) (i % 2 == 0 ? first : second).launch();
      backend::wait(first_stream.get());
      backend::wait(second_stream.get());
      if (!hog.release()) return "the products waited for the default stream\n";
      return first.faults() + second.faults();
    });
  }
}

TEST_F(Streams, OneOfAGreenContext) {
  CUdevResource all{}, some{};
  CALL_DRIVER(cuDeviceGetDevResource, backend::device(), &all, CU_DEV_RESOURCE_TYPE_SM);
  unsigned groups = 1;
  CALL_DRIVER(cuDevSmResourceSplitByCount, &some, &groups, &all, nullptr, 0, 16);
  CUdevResourceDesc description = nullptr;
  CALL_DRIVER(cuDevResourceGenerateDesc, &description, &some, 1);
  CUgreenCtx context = nullptr;
  CALL_DRIVER(cuGreenCtxCreate, &context, description, backend::device(), CU_GREEN_CTX_DEFAULT_STREAM);
  CUstream stream = nullptr;
  CALL_DRIVER(cuGreenCtxStreamCreate, &stream, context, CU_STREAM_NON_BLOCKING, 0);
  for (const Case& problem : one_case_per_plan()) expect_right(Trial(problem, stream));
  check(cudaStreamDestroy(stream));
  CALL_DRIVER(cuGreenCtxDestroy, context);
}

TEST_F(Devices, AContextOtherThanTheOneThatLoadedTheKernels) {
  CUcontext context = nullptr;
  CALL_DRIVER(cuCtxCreate, &context, nullptr, 0, backend::device());
  CALL_DRIVER(cuCtxPopCurrent, nullptr);
  for (const Case& problem : one_case_per_plan()) {
    const Trial trial(problem);
    expect_no_faults(trial, "in another context", [&] {
      warm_up(trial);
      trial.prepare();
      backend::wait(backend::main_stream());
      CALL_DRIVER(cuCtxPushCurrent, context);
      const plumb_status status = plumb_matmul(&trial.args, trial.workspace, trial.workspace_bytes, nullptr);
      backend::wait(nullptr);
      CALL_DRIVER(cuCtxPopCurrent, nullptr);
      throw_if_failed(status);
      return trial.faults();
    });
  }
  CALL_DRIVER(cuCtxDestroy, context);
}

TEST_F(Threads, FirstCudaCallOfAThread) {
  for (const Case& problem : one_case_per_plan()) {
    const Trial trial(problem);
    expect_no_faults(trial, "from a new thread", [&] {
      trial.prepare();
      std::string error;
      std::thread([&] {
        if (plumb_matmul(&trial.args, trial.workspace, trial.workspace_bytes, backend::main_stream()) != PLUMB_OK) {
          error = plumb_last_error();
        }
      }).join();
      return error.empty() ? trial.faults() : error + '\n';
    });
  }
}

TEST_F(Threads, ManyAtOnce) {
  constexpr int kThreads = 8;
  std::latch ready(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      ready.arrive_and_wait();
      try {
        const SideStream stream;
        Dice dice(100 + thread);
        for (const Case& problem : one_case_per_plan()) {
          expect_right(Trial(problem, stream.get()));
          expect_right(Trial(random_case(dice, Oddness::odd, 1e8), stream.get()));
        }
      } catch (const std::runtime_error& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
}

// A kernel's shared-memory limit is set for each device, and the caller's current device is not ours to change.
TEST_F(Devices, EachInTurn) {
  if (plumb_device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  constexpr int kSide = 512;
  constexpr std::size_t kBytes = std::size_t{kSide} * kSide * sizeof(float);
  for (const int device : {0, 1, 0}) {
    char* memory = nullptr;
    check(cudaSetDevice(device));
    check(cudaMalloc(&memory, 2 * kBytes));
    check(cudaMemset(memory, 0x3F, 2 * kBytes));
    plumb_matmul_args args = plumb_matmul_defaults();
    args.a = args.b = {memory, PLUMB_BF16, 1, kSide, kSide, 0, kSide, 1};
    args.d = {memory + kBytes, PLUMB_F32, 1, kSide, kSide, 0, kSide, 1};
    args.device = device;
    check(cudaSetDevice(1 - device));
    EXPECT_EQ(plumb_matmul(&args, nullptr, 0, nullptr), PLUMB_OK) << plumb_last_error();
    int current = -1;
    check(cudaGetDevice(&current));
    EXPECT_EQ(current, 1 - device);

    args.device = 1 - device;
    EXPECT_EQ(plumb_matmul(&args, nullptr, 0, nullptr), PLUMB_INVALID_ARGUMENT);

    check(cudaSetDevice(device));
    float last = 0;
    check(cudaMemcpy(&last, memory + 2 * kBytes - sizeof last, sizeof last, cudaMemcpyDeviceToHost));
    const float factor = decode(PLUMB_BF16, 0x3F3F);
    EXPECT_NEAR(last, kSide * factor * factor, 0.01) << "device " << device;
    check(cudaFree(memory));
  }
}

// Blocks spread over the multiprocessors, so only a small grid keeps the rest free.
TEST_F(SmLimit, BoundsEveryGrid) {
  for (Case problem : one_case_per_plan()) {
    for (const int limit : {1, 2, 7, 64}) {
      problem.sm_limit = limit;
      const Trial trial(problem);
      expect_right(trial);
      EXPECT_LE(Graph([&] { trial.launch(); }).largest_grid(), unsigned(limit)) << trial.description();
    }
  }
}

TEST_F(SmLimit, NoDeadlockWhileAnotherKernelHoldsMostMultiprocessors) {
  constexpr int kLeft = 16;  // More than a GPU has processing clusters, so that some pair of blocks can form a cluster.
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  if (multiprocessors <= kLeft) GTEST_SKIP() << "needs more than " << kLeft << " multiprocessors";
  const SideStream hog_stream;
  std::vector<Case> problems = one_case_per_plan();
  problems.push_back({.m = 1536, .n = 2824, .k = 1024});
  problems.push_back({.m = 16, .n = 4096, .k = 14336});
  for (Case problem : problems) {
    for (const int limit : {0, kLeft}) {
      problem.sm_limit = limit;
      const Trial trial(problem);
      expect_no_faults(trial, "beside a hog", [&]() -> std::string {
        warm_up(trial);
        trial.prepare();
        backend::wait(backend::main_stream());
        Hog hog(multiprocessors - kLeft, hog_stream.get());
        trial.launch();
        backend::wait(backend::main_stream());
        return hog.release() ? trial.faults() : "the product finished only after the hog had left\n";
      });
    }
  }
}

}  // namespace
}  // namespace plumb::rig
