#include "gemm/gpu.hpp"

#include <cuda_runtime.h>

#include <chrono>
#include <memory>
#include <stdexcept>
#include <thread>

namespace plumb::cli {
namespace {

constexpr std::size_t kRotatedBytes = 200'000'000;  // Far more than any L2 cache holds.
constexpr std::size_t kMostCopies = 512;
constexpr std::size_t kFewestCalls = 8;
constexpr int kReplays = 7;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <typename T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T*)>;

/// `create` takes the address of a handle, and fills it in.
template <typename T, typename Create>
Owned<T> own(cudaError_t (*destroy)(T*), Create create) {
  T* handle = nullptr;
  check(create(&handle));
  return {handle, destroy};
}

Owned<void> allocate(std::size_t bytes) {
  return own(cudaFree, [&](void** memory) { return cudaMalloc(memory, bytes); });
}

std::byte* at(const Owned<void>& memory, std::size_t offset) { return static_cast<std::byte*>(memory.get()) + offset; }

void upload(void* to, std::span<const std::byte> bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream));
}

std::size_t aligned_size(const Operands::Buffer& buffer) { return (buffer.bytes.size() + 1023) / 1024 * 1024; }

double time_replays(cudaGraphExec_t graph, cudaStream_t stream) {
  const auto create_event = [](cudaEvent_t* event) { return cudaEventCreate(event); };
  const auto start = own(cudaEventDestroy, create_event);
  const auto stop = own(cudaEventDestroy, create_event);
  std::vector<double> seconds;
  for (int replay = 0; replay < kReplays; ++replay) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    check(cudaGraphLaunch(graph, stream));  // Keeps the GPU busy while the timed launch is queued.
    check(cudaEventRecord(start.get(), stream));
    check(cudaGraphLaunch(graph, stream));
    check(cudaEventRecord(stop.get(), stream));
    check(cudaEventSynchronize(stop.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    seconds.push_back(milliseconds / 1e3);
  }
  return median(seconds);
}

}  // namespace

std::string gpu_name(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device));
  return properties.name;
}

GpuFacts gpu_facts(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device));
  GpuFacts facts{properties.major, properties.minor, properties.multiProcessorCount};
  check(cudaDriverGetVersion(&facts.driver_version));
  return facts;
}

void run_on_copy(int device, std::span<std::byte> bytes, const std::function<void(std::byte*)>& work) {
  check(cudaSetDevice(device));
  const Owned<void> memory = allocate(bytes.size());
  upload(memory.get(), bytes, nullptr);
  work(at(memory, 0));
  check(cudaMemcpy(bytes.data(), memory.get(), bytes.size(), cudaMemcpyDeviceToHost));
}

Measurement measure_on_gpu(int device, const GemmRequest& request, Operands& operands) {
  check(cudaSetDevice(device));
  const auto stream = own(cudaStreamDestroy, cudaStreamCreate);

  std::size_t copy_bytes = 1024;
  for (const Operands::Buffer& buffer : operands.buffers()) copy_bytes += aligned_size(buffer);
  const std::size_t list_bytes = operands.division().sizes.size() * sizeof(plumb_group);
  const bool simulated = is_simulated(device), timed = request.timed && !simulated;
  const std::size_t copies = !timed ? 1 : std::min(kRotatedBytes / (copy_bytes + list_bytes) + 1, kMostCopies);
  const Owned<void> memory = allocate(copies * copy_bytes);
  std::vector<Call> products;
  std::vector<Owned<void>> descriptions;
  for (std::size_t copy = 0; copy < copies; ++copy) {
    Matmul whole = operands.product();
    whole.device = device;
    std::byte* next = at(memory, copy * copy_bytes);
    for (const Operands::Buffer& buffer : operands.buffers()) {
      upload(next, buffer.bytes, stream.get());
      matrix_of(whole, buffer.part).data = next + buffer.offset;
      next += aligned_size(buffer);
    }
    Call& call = products.emplace_back(whole, operands.division());
    const std::vector<std::byte> bytes = call.description();
    if (bytes.empty()) continue;
    void* description = descriptions.emplace_back(allocate(bytes.size())).get();
    upload(description, bytes, stream.get());  // Pageable memory has been read when this returns.
    call.use_copy_of_description(description);
  }

  const std::size_t workspace_bytes = request.workspace_bytes.value_or(products[0].workspace_size());
  const Owned<void> workspace = allocate(request.workspace_offset + workspace_bytes);
  const std::size_t calls = simulated ? 1 : (kFewestCalls + copies - 1) / copies * copies;
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  for (std::size_t call = 0; call < calls; ++call) {
    products[call % copies].run(at(workspace, request.workspace_offset), workspace_bytes, stream.get());
  }
  const auto graph = own(cudaGraphDestroy, [&](cudaGraph_t* made) { return cudaStreamEndCapture(stream.get(), made); });
  const auto executable =
      own(cudaGraphExecDestroy, [&](cudaGraphExec_t* made) { return cudaGraphInstantiate(made, graph.get()); });
  std::optional<double> seconds;
  if (timed) seconds = time_replays(executable.get(), stream.get()) / static_cast<double>(calls);
  if (!timed) check(cudaGraphLaunch(executable.get(), stream.get()));

  std::vector<std::byte>& output = operands.output().bytes;  // The first buffer of each copy.
  check(cudaMemcpy(output.data(), memory.get(), output.size(), cudaMemcpyDeviceToHost));
  return {gpu_name(device), products[0].explain(workspace_bytes), seconds};
}

}  // namespace plumb::cli
