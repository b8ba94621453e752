/* Stands in for a driver of CUDA 12 that another library has started. It has one GPU, with four bytes of memory. */
#include <cuda.h>
#include <stdint.h>

float device_memory;

CUresult cuDriverGetVersion(int* version) {
  *version = 12080;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

/* NOLINTNEXTLINE(*-parameter-name): CUDA's own are in another style. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr address) {
  const int on_device = address == (uintptr_t)&device_memory;
  for (unsigned i = 0; i < count; ++i) {
    *(unsigned*)values[i] = on_device && which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
  }
  return CUDA_SUCCESS;
}
