// Times the planner's candidates beside cuBLAS, to check and to fit its cost model. See bench/README.md.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "plan/plan.hpp"
#include "plan/tuning.hpp"
#include "plumb/tile/cuda_call.hpp"
#include "problems.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {
namespace {

constexpr std::size_t kFlushBytes = std::size_t{128} << 20;

template <class T>
__global__ void fill_normal(T* data, std::size_t count, float mean, float deviation) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += std::size_t{gridDim.x} * blockDim.x) {
    std::uint64_t bits = (i + 1) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    data[i] = T(mean + deviation * normcdfinvf((static_cast<float>(bits >> 41) + 0.5F) / (1 << 23)));
  }
}

/// Counts the elements that differ. Reading its inputs also empties L2 and hides the launch that follows.
template <class T>
__global__ void count_differences(const T* x, const T* y, std::size_t count, float tolerance, unsigned* differences) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += std::size_t{gridDim.x} * blockDim.x) {
    const float wanted = static_cast<float>(y[i]), rounding = fabsf(wanted) / 128;
    if (!(fabsf(static_cast<float>(x[i]) - wanted) <= tolerance + rounding)) atomicAdd(differences, 1);
  }
}

std::byte* allocate(std::size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, bytes), "cudaMalloc");
  return static_cast<std::byte*>(memory);
}

class Bench {
 public:
  Bench() {
    check_cuda(cudaStreamCreate(&stream_), "cudaStreamCreate");
    cublasCreate(&cublas_);
    cublasSetStream(cublas_, stream_);
    cublasSetWorkspace(cublas_, allocate(32 << 20), 32 << 20);
    cudaEventCreate(&start_);
    cudaEventCreate(&stop_);
    fill_normal<<<1024, 256, 0, stream_>>>(reinterpret_cast<__nv_bfloat16*>(inputs_), kPoolBytes / 2, 0, 1);
    fill_normal<<<1024, 256, 0, stream_>>>(reinterpret_cast<__nv_fp8_e4m3*>(codes_), kPoolBytes, 0, 150);
    fill_normal<<<1024, 256, 0, stream_>>>(reinterpret_cast<float*>(fp8_scales_), kPoolBytes / 4, 1 / 150.0F, 1e-3F);
    fill_normal<<<1024, 256, 0, stream_>>>(reinterpret_cast<__nv_fp8_e4m3*>(fp4_scales_), kPoolBytes, 0.4F, 0.05F);
    // As E8M0, these bytes are 1/8 and 1/4.
    fill_normal<<<1024, 256, 0, stream_>>>(reinterpret_cast<__nv_fp8_e4m3*>(fp4_scales_), kPoolBytes / 2, 400, 10);
  }

  void run(const std::string& line) {
    const Settings settings(line);
    const Problem first = problem_for(settings, pools_, 0);
    const Profile profile = profile_of(first, gpu_target(0));
    std::vector<Candidate> plans = candidates(profile);
    std::erase_if(plans, [&](const Candidate& plan) {
      return !selected(settings, plan) || Needs(profile, plan).total() + 256 > kPoolBytes;
    });
    std::ranges::sort(plans, {}, &Candidate::microseconds);
    std::map<int, int> seen;
    std::erase_if(plans, [&](const Candidate& plan) {
      return ++seen[2 * plan.kernel + int{plan.permute_b}] > settings.get("each", INT_MAX);
    });
    plans.resize(std::min<std::size_t>(plans.size(), settings.get("top", 1)));

    double peer = 0;
    Problem reference = first;
    reference.output.d.address = reinterpret_cast<std::uintptr_t>(expected_);
    if (first.quantized() || !first.output.bare()) {
      execute(reference, fastest(profile));
    } else {
      peer = time(settings, [&](const Problem& problem) { cublas(problem); });
      cublas(reference);
    }
    for (Candidate& plan : plans) {
      Tiling& tiling = plan.tiling;
      tiling.band = settings.get("band", tiling.band);
      tiling.across = settings.get("across", tiling.across) != 0;
      plan.clusters = settings.get("clusters", plan.clusters);
      plan.evict_a = static_cast<Eviction>(settings.get("evict_a", static_cast<int>(plan.evict_a)));
      plan.evict_b = static_cast<Eviction>(settings.get("evict_b", static_cast<int>(plan.evict_b)));
      plan.starts_early = settings.get("starts_early", int{plan.starts_early}) != 0;
      plan.lead = std::min(settings.get("lead", plan.lead), plan.row().stages - 1);
      plan.prefetch_steps = settings.get("prefetch_steps", plan.prefetch_steps);
      const double us = time(settings, [&](const Problem& problem) { execute(problem, plan); });
      cudaMemsetAsync(outputs_, 0xFF, first.batch * first.m * first.n * size_of(first.output.d.type), stream_);
      execute(first, plan);
      const KernelRow& row = plan.row();
      std::printf("%s,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%.2f,%.2f,%.2f,%u\n", line.c_str(),
                  static_cast<int>(row.loop), row.tile_m, row.tile_n, row.stages, tiling.cluster.m, tiling.cluster.n,
                  tiling.cluster.k, int{plan.swap}, int{plan.repack_a}, int{plan.repack_b}, int{plan.permute_b},
                  tiling.split_units, tiling.splits, plan.ways.count(), plan.clusters, plan.microseconds, us, peer,
                  wrong_elements(first));
    }
    std::fflush(stdout);
  }

 private:
  void execute(const Problem& problem, const Candidate& choice) const {
    const Workspace workspace{reinterpret_cast<std::uintptr_t>(workspace_), kPoolBytes};
    launch(plan(problem, gpu_target(0), workspace, choice), {0, stream_, problem.options});
  }

  /// cuBLAS is column-major, so it computes the transpose.
  void cublas(const Problem& p) const {
    const auto type = [](const Operand& x) { return x.type == DType::f32 ? CUDA_R_32F : CUDA_R_16BF; };
    const bool a_by_rows = p.a.col_stride == 1;
    const bool b_by_rows = p.b.col_stride == 1;
    const float one = 1;
    const float zero = 0;
    const cublasStatus_t status = cublasGemmStridedBatchedEx(
        cublas_, b_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T, a_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T, p.n, p.m, p.k, &one,
        reinterpret_cast<void*>(p.b.address), type(p.b), b_by_rows ? p.n : p.k, p.b.batch_stride,
        reinterpret_cast<void*>(p.a.address), type(p.a), a_by_rows ? p.k : p.m, p.a.batch_stride, &zero,
        reinterpret_cast<void*>(p.output.d.address), type(p.output.d), p.n, p.output.d.batch_stride, p.batch,
        p.options.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) throw Error(PLUMB_CUDA_ERROR, cublasGetStatusString(status));
  }

  /// The median time of one call, in microseconds.
  double time(const Settings& settings, const std::function<void(const Problem&)>& queue) {
    const int calls = settings.get("calls", 8), between = settings.get("between");
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    for (int call = 0; call < calls; ++call) {
      queue(problem_for(settings, pools_, call));
      if (between > 0 && call % between == 0)
        count_differences<char><<<1, 32, 0, stream_>>>(nullptr, nullptr, 0, 0, counter_);
    }
    check_cuda(cudaStreamEndCapture(stream_, &graph), "cudaStreamEndCapture");
    check_cuda(cudaGraphInstantiate(&replay, graph), "cudaGraphInstantiate");
    check_cuda(cudaGraphUpload(replay, stream_), "cudaGraphUpload");

    std::vector<float> milliseconds(settings.get("replays", 3));
    for (float& elapsed : milliseconds) {
      const auto* flush = reinterpret_cast<const float*>(inputs_ + kPoolBytes - kFlushBytes);
      count_differences<<<1024, 256, 0, stream_>>>(flush, flush, kFlushBytes / 4, INFINITY, counter_);
      cudaEventRecord(start_, stream_);
      cudaGraphLaunch(replay, stream_);
      cudaEventRecord(stop_, stream_);
      check_cuda(cudaStreamSynchronize(stream_), "a replay");
      cudaEventElapsedTime(&elapsed, start_, stop_);
      // A pause keeps the card's power limit from slowing whatever comes next.
      std::this_thread::sleep_for(
          std::chrono::duration<float, std::milli>(std::min(20.0F, settings.get("rest", 1) * elapsed)));
    }
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
    std::ranges::sort(milliseconds);
    return 1e3 * milliseconds[milliseconds.size() / 2] / calls;
  }

  unsigned wrong_elements(const Problem& problem) {
    cudaMemsetAsync(counter_, 0, sizeof(unsigned), stream_);
    const auto compare = [&]<class T>(T /*tag*/) {
      count_differences<<<1024, 256, 0, stream_>>>(
          reinterpret_cast<const T*>(outputs_), reinterpret_cast<const T*>(expected_),
          problem.batch * problem.m * problem.n, 0.1F * sqrtf(static_cast<float>(problem.k)), counter_);
    };
    problem.output.d.type == DType::f32 ? compare(float{}) : compare(__nv_bfloat16{});
    unsigned count = 0;
    check_cuda(cudaMemcpy(&count, counter_, sizeof count, cudaMemcpyDeviceToHost), "cudaMemcpy");
    return count;
  }

  std::byte* inputs_ = allocate(kPoolBytes);
  std::byte* codes_ = allocate(kPoolBytes);
  std::byte* fp8_scales_ = allocate(kPoolBytes);
  std::byte* fp4_scales_ = allocate(kPoolBytes);
  std::byte* outputs_ = allocate(kPoolBytes);
  std::byte* expected_ = allocate(kPoolBytes);
  std::byte* workspace_ = allocate(kPoolBytes);
  Pools pools_{inputs_, codes_, fp8_scales_, fp4_scales_, outputs_};
  unsigned* counter_ = reinterpret_cast<unsigned*>(allocate(sizeof(unsigned)));
  cudaStream_t stream_ = nullptr;
  cublasHandle_t cublas_ = nullptr;
  cudaEvent_t start_ = nullptr, stop_ = nullptr;
};

}  // namespace
}  // namespace plumb::detail

int main() {
  try {
    plumb::detail::Bench bench;
    std::puts(
        "problem,loop,tile_m,tile_n,stages,cluster_m,cluster_n,cluster_k,swap,repack_a,repack_b,permute,split_units,"
        "splits,"
        "ways,clusters,"
        "estimate_us,us,cublas_us,wrong");
    for (std::string line; std::getline(std::cin, line);) bench.run(line);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "plumb-plans: %s\n", error.what());
    return 1;
  }
}
