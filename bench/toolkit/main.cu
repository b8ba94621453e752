// Times the copy and GEMM examples beside cudaMemcpyAsync and cuBLAS, and checks each result that it times.
#include <cublas_v2.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <random>
#include <thread>

#include "copy.cuh"
#include "example.cuh"
#include "hopper_gemm.cuh"

namespace {

using example::DeviceArray;
using example::gemm::Bf16;
using plumb::check_cuda;

constexpr int kCalls = 8;
constexpr int kReplays = 7;

/// Queues call number `call` of a rival on the stream.
using Rival = std::function<void(int call, cudaStream_t)>;

__global__ void stay_busy() { __nanosleep(200'000); }

/// The median microseconds of a call. Rivals alternate; each replay is a graph, queued behind a kernel that hides its
/// launch.
std::vector<float> time_rivals(const std::vector<Rival>& rivals) {
  cudaStream_t stream = nullptr;
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check_cuda(cudaStreamCreate(&stream), "creating a stream");
  check_cuda(cudaEventCreate(&start), "creating an event");
  check_cuda(cudaEventCreate(&stop), "creating an event");
  std::vector<cudaGraphExec_t> graphs;
  for (const Rival& rival : rivals) {
    rival(0, stream);
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "capturing");
    for (int call = 0; call < kCalls; ++call) rival(call, stream);
    check_cuda(cudaStreamEndCapture(stream, &graph), "capturing");
    check_cuda(cudaGraphInstantiate(&graphs.emplace_back(), graph), "instantiating a graph");
    check_cuda(cudaGraphLaunch(graphs.back(), stream), "replaying");
  }

  std::vector<std::vector<float>> times(rivals.size());
  for (int replay = 0; replay < kReplays; ++replay) {
    for (std::size_t i = 0; i < rivals.size(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      stay_busy<<<1, 1, 0, stream>>>();
      check_cuda(cudaEventRecord(start, stream), "timing");
      check_cuda(cudaGraphLaunch(graphs[i], stream), "replaying");
      check_cuda(cudaEventRecord(stop, stream), "timing");
      check_cuda(cudaEventSynchronize(stop), "replaying");
      check_cuda(cudaEventElapsedTime(&times[i].emplace_back(), start, stop), "timing");
    }
  }
  std::vector<float> medians;
  for (std::vector<float>& milliseconds : times) {
    std::sort(milliseconds.begin(), milliseconds.end());
    medians.push_back(milliseconds[kReplays / 2] * 1000 / kCalls);
  }
  return medians;
}

void bench_copy(int pitch) {
  constexpr int kRows = 1 << 19;
  constexpr int kCols = 128;
  constexpr std::size_t kBytes = sizeof(float) * kRows * kCols;
  std::vector<float> values = example::integers<float>(std::size_t{kRows} * pitch, 1, 1 << 20);
  const DeviceArray from(values);
  const DeviceArray ours(std::vector<float>(values.size()));
  const DeviceArray theirs(values);
  const auto us = time_rivals({
      [&](int, cudaStream_t stream) {
        example::copy::copy_matrix(from.data(), pitch, ours.data(), pitch, kRows, kCols, stream);
      },
      [&](int, cudaStream_t stream) {
        check_cuda(cudaMemcpyAsync(theirs.data(), from.data(), kBytes, cudaMemcpyDeviceToDevice, stream), "copying");
      },
  });
  for (std::size_t row = 0; row < kRows; ++row) std::fill_n(values.begin() + row * pitch + kCols, pitch - kCols, 0);
  if (ours.read() != values) throw std::runtime_error("the copy is wrong");
  std::printf("copy %d x %d FP32, pitch %d: %.0f GB/s; cudaMemcpyAsync %.0f GB/s; ratio %.3f\n", kRows, kCols, pitch,
              2e-3 * kBytes / us[0], 2e-3 * kBytes / us[1], us[1] / us[0]);
}

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

void bench_gemm() {
  constexpr int kSide = 4096;
  constexpr std::size_t kElements = std::size_t{kSide} * kSide;
  constexpr int kSets = 4;  // 268 MB of inputs, which L2 cannot hold.

  // Each matrix draws from one pool of normal values.
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<Bf16> pool(1 << 16);
  for (Bf16& value : pool) value = normal(random);
  std::vector<Bf16> values(2 * kSets * kElements);
  std::uint64_t state = 1;
  for (Bf16& value : values) value = pool[(state = state * 6364136223846793005 + 1442695040888963407) >> 48];
  const DeviceArray inputs(values);
  const DeviceArray outputs(values);
  const auto matrix = [](const DeviceArray<Bf16>& array, int call, int which) {
    return array.data() + (call % kSets + which * kSets) * kElements;
  };

  cublasHandle_t cublas = nullptr;
  check_cublas(cublasCreate(&cublas));
  constexpr std::size_t kWorkspaceBytes = 32 << 20;
  const DeviceArray workspace{std::vector<char>(kWorkspaceBytes)};
  const float one = 1;
  const float zero = 0;
  const auto us = time_rivals({
      [&](int call, cudaStream_t stream) {
        example::gemm::multiply(matrix(inputs, call, 0), matrix(inputs, call, 1), matrix(outputs, call, 0), kSide,
                                kSide, kSide, stream);
      },
      [&](int call, cudaStream_t stream) {
        check_cublas(cublasSetStream(cublas, stream));
        check_cublas(cublasSetWorkspace(cublas, workspace.data(), kWorkspaceBytes));
        check_cublas(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, kSide, kSide, kSide, &one, matrix(inputs, call, 1),
                                  CUDA_R_16BF, kSide, matrix(inputs, call, 0), CUDA_R_16BF, kSide, &zero,
                                  matrix(outputs, call, 1), CUDA_R_16BF, kSide, CUBLAS_COMPUTE_32F,
                                  CUBLAS_GEMM_DEFAULT));
      },
  });

  const std::vector<Bf16> results = outputs.read();
  for (std::size_t i = 0; i < kSets * kElements; ++i) {
    const float ours = results[i];
    const float theirs = results[i + kSets * kElements];
    const bool within_a_rounding = std::abs(ours - theirs) <= std::abs(theirs) / 128 + 0.01F;
    if (!within_a_rounding) example::expect_equal(ours, theirs, "the product against cuBLAS's", i);
  }
  constexpr double kMegaflops = 2e-6 * kElements * kSide;
  std::printf("GEMM %d cubed BF16: %.1f us, %.0f TFLOP/s; cuBLAS %.1f us, %.0f TFLOP/s; ratio %.3f\n", kSide, us[0],
              kMegaflops / us[0], us[1], kMegaflops / us[1], us[1] / us[0]);
}

void bench_all() {
  cudaDeviceProp device{};
  check_cuda(cudaGetDeviceProperties(&device, 0), "naming the GPU");
  std::puts(device.name);
  bench_copy(128);
  bench_copy(129);
  bench_gemm();
}

}  // namespace

int main() { return example::run(example::Needs::sm_90a, bench_all); }
