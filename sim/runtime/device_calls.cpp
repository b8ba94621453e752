// The runtime's functions for errors and devices.
#include <cstdio>
#include <utility>

#include "runtime/calls.hpp"

namespace plumb::sim {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

cudaDeviceProp properties_of(const Model& model) {
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "simulated sm_%d", model.capability);
  properties.major = model.capability / 10;
  properties.minor = model.capability % 10;
  properties.multiProcessorCount = model.multiprocessors;
  properties.warpSize = kLanes;
  properties.maxThreadsPerBlock = 1024;
  properties.sharedMemPerBlock = Model::kSharedWithoutOptIn;
  properties.sharedMemPerBlockOptin = model.most_shared;
  properties.sharedMemPerMultiprocessor = model.most_shared + Model::kReservedShared;
  properties.l2CacheSize = 50 << 20;
  return properties;
}

int attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  const std::pair<cudaDeviceAttr, std::size_t> known[] = {
      {cudaDevAttrComputeCapabilityMajor, properties.major},
      {cudaDevAttrComputeCapabilityMinor, properties.minor},
      {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
      {cudaDevAttrWarpSize, properties.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, properties.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, properties.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor},
      {cudaDevAttrMemoryClockRate, 2619000},  // With the width, an H100's.
      {cudaDevAttrGlobalMemoryBusWidth, 5120},
      {cudaDevAttrL2CacheSize, properties.l2CacheSize}};
  for (const auto& [name, value] : known) {
    if (name == attribute) return static_cast<int>(value);
  }
  throw Refusal(cudaErrorNotSupported);
}

}  // namespace

cudaError_t runtime_call(const std::function<void(Device&)>& body) {
  const cudaError_t status = guarded(body);
  if (status != cudaSuccess) last_error = status;
  return status;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::pair<cudaError_t, const char*> kTexts[] = {
      {cudaSuccess, "no error"},
      {cudaErrorInvalidValue, "invalid argument"},
      {cudaErrorMemoryAllocation, "out of memory"},
      {cudaErrorInvalidDevice, "invalid device ordinal"},
      {cudaErrorInvalidDeviceFunction, "invalid device function"},
      {cudaErrorInvalidClusterSize, "invalid cluster size"},
      {cudaErrorIllegalState, "the stream is not in a state for that"},
      {cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"},
      {cudaErrorNoKernelImageForDevice, "the program has no uncompressed PTX of this kernel for the simulated GPU"},
      {cudaErrorInvalidPtx, "the simulator cannot read the kernel's PTX; see its report"},
      {cudaErrorLaunchFailure, "the simulator stopped a kernel; see its report"},
      {cudaErrorNotSupported, "the simulator does not support that"}};
  for (const auto& [status, text] : kTexts) {
    if (status == error) return text;
  }
  return "unrecognized error code";
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([=](Device& /*device*/) { *count = 1; });
}

cudaError_t cudaGetDevice(int* index) {
  return runtime_call([=](Device& /*device*/) { *index = 0; });
}

cudaError_t cudaSetDevice(int index) {
  return runtime_call([=](Device& /*device*/) { require(index == 0, cudaErrorInvalidDevice); });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_call([=](Device& /*device*/) { *version = CUDART_VERSION; });
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  return runtime_call([=](Device& device) {
    require(index == 0, cudaErrorInvalidDevice);
    *properties = properties_of(device.model);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  return runtime_call([=](Device& device) {
    require(index == 0, cudaErrorInvalidDevice);
    *value = attribute_of(properties_of(device.model), attribute);
  });
}

}  // extern "C"
}  // namespace plumb::sim
