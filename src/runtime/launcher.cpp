#include "runtime/launcher.hpp"

#include "plumb/tile/launch.hpp"

namespace plumb::detail {
namespace {

unsigned long long current_context() {
  static auto* const get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  unsigned long long id = 0;
  get_id(nullptr, &id);
  return id;
}

}  // namespace

LoadedKernel::LoadedKernel(const void* function, int threads, std::size_t shared_bytes)
    : threads_(threads), shared_bytes_(shared_bytes), image_waits_(load_kernel(function, shared_bytes)) {
  context_ = current_context();
  check_cuda(cudaGetFuncBySymbol(&in_context_, function), "loading a kernel");
  check_cuda(cudaGetKernel(&in_any_context_, function), "loading a kernel");
}

void LoadedKernel::launch(const Queue& queue, int blocks, int cluster, const void* params) const {
  static auto* const launch_kernel = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config{
      static_cast<unsigned>(blocks), 1, 1, threads_, 1, 1, shared_bytes_, queue.stream, attributes, 0};
  if (cluster > 1) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  }
  if (queue.options.pdl && image_waits_) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  void* arguments[] = {const_cast<void*>(params)};  // NOLINT(*-const-cast): CUDA only reads them.
  CUfunction function = current_context() == context_ ? in_context_ : __builtin_bit_cast(CUfunction, in_any_context_);
  const CUresult status = launch_kernel(&config, function, arguments, nullptr);
  // The runtime numbers its errors as the driver does.
  check_cuda(static_cast<cudaError_t>(status), "launching a kernel");
}

}  // namespace plumb::detail
