// A program that opens the driver by its file's name gets the simulator, even on a machine that has a real one. The
// linker sends dlopen and dlsym here.
#include <cuda_runtime_api.h>

#include <string_view>

extern "C" {

void* __real_dlopen(const char* file, int mode);
void* __real_dlsym(void* handle, const char* name);

void* __wrap_dlopen(const char* file, int mode) {
  const bool is_driver = file != nullptr && std::string_view(file).starts_with("libcuda.so");
  return __real_dlopen(is_driver ? nullptr : file, mode);
}

void* __wrap_dlsym(void* handle, const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION, cudaEnableDefault);
  return function != nullptr ? function : __real_dlsym(handle, name);
}

}  // extern "C"
