#include <cuda.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/tile/cuda_call.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {
namespace {

struct DeviceRecord {
  int major, minor;
  Target target;
};

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
  return value;
}

bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

bool has_tcgen05(int major) { return major == 10 || major == 11; }

Arch arch_of(int major) {
  if (switched_on("PLUMB_FORCE_PORTABLE")) return Arch::sm80;
  if (major == 9) return switched_on("PLUMB_EMULATE_SM120") ? Arch::sm120 : Arch::sm90;
  if (has_tcgen05(major) && switched_on("PLUMB_ENABLE_SM100")) return Arch::sm100;
  return major == 12 ? Arch::sm120 : Arch::sm80;
}

/// Kernels that have never met their hardware are off, since a fault or a hang would cost the whole process.
const char* advice_for(int major) {
  if (!has_tcgen05(major) || arch_of(major) == Arch::sm100 || switched_on("PLUMB_FORCE_PORTABLE")) return "";
  return "this GPU's tcgen05 kernels are off: run `plumb selftest` to see whether to set PLUMB_ENABLE_SM100=1";
}

double memory_peak_of(int device) {
  const double megahertz = attribute(cudaDevAttrMemoryClockRate, device) / 1e3;
  const double peak = 2 * megahertz * attribute(cudaDevAttrGlobalMemoryBusWidth, device) / 8;
  return peak > 0 ? peak : Target{}.memory_peak;  // A GPU that shares the host's memory may not know.
}

std::vector<DeviceRecord> read_devices() {
  std::vector<DeviceRecord> records;
  for (int device = 0; device < device_count(); ++device) {
    const int major = attribute(cudaDevAttrComputeCapabilityMajor, device);
    records.push_back({major,
                       attribute(cudaDevAttrComputeCapabilityMinor, device),
                       {.arch = arch_of(major),
                        .sms = attribute(cudaDevAttrMultiProcessorCount, device),
                        .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                        .memory_peak = memory_peak_of(device),
                        .advice = advice_for(major)}});
  }
  return records;
}

std::vector<DeviceRecord>& device_records() {
  static std::vector<DeviceRecord> records = read_devices();
  return records;
}

}  // namespace

int device_count() {
  static const int count = [] {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaSuccess) return devices;
    cudaGetLastError();
    return 0;
  }();
  return count;
}

const Target& gpu_target(int device) {
  const std::vector<DeviceRecord>& records = device_records();
  if (device >= std::ssize(records)) {
    const std::string subject = "device is " + std::to_string(device) + ", but ";
    if (records.empty()) {
      throw Error(PLUMB_UNSUPPORTED,
                  subject + "no CUDA device with a driver for CUDA 13 was found; use PLUMB_HOST for host memory");
    }
    throw Error(PLUMB_INVALID_ARGUMENT,
                subject + "it must be below the number of CUDA devices, " + std::to_string(records.size()));
  }
  const DeviceRecord& record = records[device];
  if (record.major < 8) {
    throw Error(PLUMB_UNSUPPORTED, "device " + std::to_string(device) + " has compute capability " +
                                       std::to_string(record.major) + "." + std::to_string(record.minor) +
                                       ", but Plumb needs 8.0 or later");
  }
  return record.target;
}

void force(Forced forced) {
  for (DeviceRecord& record : device_records()) record.target.forced = forced;
}

DeviceScope::DeviceScope(int device) {
  static auto* const get_device = driver_function<decltype(cuCtxGetDevice)>("cuCtxGetDevice");
  if (CUdevice current = 0; get_device(&current) == CUDA_SUCCESS && current == device) return;
  static auto* const get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  get_context(&context);
  check_cuda(cudaSetDevice(device), "cudaSetDevice");
  previous_ = context;
}

DeviceScope::~DeviceScope() {
  if (previous_ == nullptr) return;
  static auto* const set_context = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  set_context(static_cast<CUcontext>(previous_));
}

}  // namespace plumb::detail
