// The driver's functions. A program links to them, or looks them up through the runtime.
#include <cuda.h>

#include "isa/tensor_map.hpp"
#include "runtime/calls.hpp"

struct CUmod_st {
  std::string ptx;
};

namespace plumb::sim {
namespace {

CUresult driver_call(const std::function<void(Device&)>& body) { return static_cast<CUresult>(guarded(body)); }

CUcontext only_context() { return reinterpret_cast<CUcontext>(&device()); }

std::uint32_t element_bits_of(CUtensorMapDataType type) {
  // Those that flush subnormals, and the 6-bit type, are not simulated.
  constexpr std::uint32_t kBits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 0, 32, 0, 4, 4};
  require(type < std::size(kBits) && kBits[type] != 0, cudaErrorNotSupported);
  return kBits[type];
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int* count) { return static_cast<CUresult>(cudaGetDeviceCount(count)); }

CUresult cuCtxGetDevice(CUdevice* index) { return static_cast<CUresult>(cudaGetDevice(index)); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call([=](Device& /*device*/) { *context = only_context(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call([=](Device& /*device*/) { require(context == nullptr || context == only_context()); });
}

CUresult cuCtxGetId(CUcontext /*context*/, unsigned long long* id) {
  return driver_call([=](Device& /*device*/) { *id = 1; });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  return driver_call([=](Device& device) {
    const GlobalMemory::Allocation* found = device.gpu.memory.find(address, 1);
    const GlobalMemory::Allocation range = found != nullptr ? *found : GlobalMemory::Allocation{};
    for (unsigned i = 0; i < count; ++i) {
      const auto give = [&](auto value) { *static_cast<decltype(value)*>(values[i]) = value; };
      switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
          give(found != nullptr ? unsigned{CU_MEMORYTYPE_DEVICE} : 0U);
          break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
          give(0);
          break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
          give(range.address);
          break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
          give(range.bytes);
          break;
        default:
          throw Refusal(cudaErrorNotSupported);
      }
    }
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  return driver_call([=](Device& /*device*/) {
    require(rank <= TensorMap::kMostDimensions && reinterpret_cast<std::uintptr_t>(encoded) % 64 == 0);
    require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
                fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            cudaErrorNotSupported);
    TensorMap map{.address = reinterpret_cast<std::uint64_t>(address),
                  .rank = rank,
                  .element_bits = element_bits_of(type),
                  .swizzle_bytes = 16U << swizzle,
                  .is_padded = type == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B,
                  .rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
    for (std::uint32_t dimension = 0; dimension < rank; ++dimension) {
      require(steps[dimension] == 1, cudaErrorNotSupported);
      map.extents[dimension] = extents[dimension];
      map.box[dimension] = box[dimension];
      if (dimension > 0) map.strides[dimension - 1] = strides[dimension - 1];
    }
    require(map.flaw() == nullptr);
    *encoded = std::bit_cast<CUtensorMap>(map);
  });
}

/// The image is PTX. Its kernels point into it, so a module is never unloaded.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call([=](Device& /*device*/) { *module = new CUmod_st{static_cast<const char*>(image)}; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return driver_call([=](Device& device) {
    *function = reinterpret_cast<CUfunction>(&device.load(&device.add_kernel(nullptr, name, {module->ptx})));
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return driver_call([=](Device& device) { device.set_attribute(function, attribute, value); });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  return driver_call([=](Device& device) {
    require(extra == nullptr, cudaErrorNotSupported);
    const Shape shape{.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                      .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                      .shared_bytes = config->sharedMemBytes};
    device.launch(function, with_attributes<CUlaunchAttribute>(shape, {config->attrs, config->numAttrs}), arguments,
                  config->hStream);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig config{blocks_x,  blocks_y,     blocks_z, threads_x, threads_y,
                              threads_z, shared_bytes, stream,   nullptr,   0};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* result) {
#define ENTRY(function)                          \
  {                                              \
    #function, reinterpret_cast<void*>(function) \
  }
  static const std::map<std::string_view, void*> kEntries{
      ENTRY(cuInit),           ENTRY(cuDeviceGetCount),       ENTRY(cuCtxGetDevice),
      ENTRY(cuCtxGetCurrent),  ENTRY(cuCtxSetCurrent),        ENTRY(cuCtxGetId),
      ENTRY(cuGetErrorString), ENTRY(cuPointerGetAttributes), ENTRY(cuTensorMapEncodeTiled),
      ENTRY(cuModuleLoadData), ENTRY(cuModuleGetFunction),    ENTRY(cuFuncSetAttribute),
      ENTRY(cuLaunchKernelEx), ENTRY(cuLaunchKernel)};
#undef ENTRY
  const auto entry = kEntries.find(name);
  *function = entry != kEntries.end() ? entry->second : nullptr;
  if (result != nullptr)
    *result = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace plumb::sim
