// The runtime's functions for kernels, and those that nvcc's own code calls to register and launch them.
#include <algorithm>

#include "runtime/calls.hpp"

namespace plumb::sim {
namespace {

using Images = std::vector<std::string_view>;

/// Between <<< and the launch. The arguments of one launch may make another.
thread_local std::vector<cudaLaunchConfig_t> configurations;

Shape shape_of(const cudaLaunchConfig_t& config) {
  const Shape shape{.grid = std::bit_cast<Dim3>(config.gridDim),
                    .block = std::bit_cast<Dim3>(config.blockDim),
                    .shared_bytes = config.dynamicSmemBytes};
  return with_attributes<cudaLaunchAttribute>(shape, {config.attrs, config.numAttrs});
}

/// Registers are not counted, since PTX does not say how many there will be.
int blocks_per_multiprocessor(Device& device, const void* function, std::uint64_t threads, std::size_t shared_bytes) {
  const std::size_t shared = shared_bytes + device.load(function).static_shared() + Model::kReservedShared;
  require(threads > 0);
  return static_cast<int>(std::min((device.model.most_shared + Model::kReservedShared) / shared, 1536 / threads));
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new Images(ptx_in_fat_binary(wrapper)));
}
void __cudaRegisterFatBinaryEnd(void** /*images*/) {}
void __cudaUnregisterFatBinary(void** images) { delete reinterpret_cast<Images*>(images); }

void __cudaRegisterFunction(void** images, const char* host_function, char* /*device_function*/, const char* name,
                            int /*most_threads*/, uint3* /*thread*/, uint3* /*block*/, dim3* /*threads*/,
                            dim3* /*blocks*/, int* /*warp_size*/) {
  guarded([=](Device& device) { device.add_kernel(host_function, name, *reinterpret_cast<Images*>(images)); });
}

// Kernels find a variable in their PTX, and no function here lets the host reach it.
void __cudaRegisterVar(void** /*images*/, char* /*host*/, char* /*device*/, const char* /*name*/, int /*is_extern*/,
                       std::size_t /*bytes*/, int /*is_constant*/, int /*is_global*/) {}

char __cudaInitModule(void** /*images*/) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, std::size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({blocks, threads, shared_bytes, stream, nullptr, 0});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* blocks, dim3* threads, std::size_t* shared_bytes, void* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const cudaLaunchConfig_t config = configurations.back();
  configurations.pop_back();
  *blocks = config.gridDim;
  *threads = config.blockDim;
  *shared_bytes = config.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = config.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return runtime_call([=](Device& device) { device.launch(function, shape_of(*config), arguments, config->stream); });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 blocks, dim3 threads, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t config{blocks, threads, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&config, function, arguments);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 blocks, dim3 threads, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, blocks, threads, arguments, shared_bytes, stream);
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return runtime_call([=](Device& device) { *kernel = reinterpret_cast<cudaKernel_t>(&device.load(function)); });
}

// nvcc ignores the status of this one, so a kernel that cannot be loaded must fail in its launch.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
  return cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* handle, const void* function) {
  return runtime_call([=](Device& device) { *handle = reinterpret_cast<cudaFunction_t>(&device.load(function)); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return runtime_call([=](Device& device) {
    const Kernel& kernel = device.load(function);
    const Listing& listing = kernel.program->listing;
    *attributes = {};
    attributes->sharedSizeBytes = kernel.static_shared();
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(kernel.most_dynamic_shared);
    attributes->maxThreadsPerBlock = static_cast<int>(listing.most_threads);
    attributes->ptxVersion = listing.module->target.capability;
    attributes->binaryVersion = device.model.capability;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return runtime_call([=](Device& device) { device.set_attribute(function, attribute, value); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads,
                                                                   std::size_t shared_bytes, unsigned /*flags*/) {
  return runtime_call(
      [=](Device& device) { *blocks = blocks_per_multiprocessor(device, function, threads, shared_bytes); });
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* function, const cudaLaunchConfig_t* config) {
  return runtime_call([=](Device& device) {
    const Shape shape = shape_of(*config);
    const int blocks = blocks_per_multiprocessor(device, function, volume(shape.block), shape.shared_bytes);
    require(volume(shape.cluster) > 0, cudaErrorInvalidClusterSize);
    *clusters = static_cast<int>(blocks * device.model.multiprocessors / volume(shape.cluster));
  });
}

}  // extern "C"
}  // namespace plumb::sim
