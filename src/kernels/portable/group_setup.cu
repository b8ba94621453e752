#include "kernels/grouped/setup.cuh"

namespace plumb::detail {
namespace {

__global__ void upload(const __grid_constant__ UploadParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  if (const auto index = static_cast<int>(threadIdx.x); index < params.count)
    object_at(params.to.open(waited) + index) = params.words[index];
}

}  // namespace

Entry<UploadParams> upload_entry() { return {upload, UploadParams::kMostWords}; }

Entry<GroupSetupParams> portable_setup_entry() {
  return {set_up_groups<false, false, true>, kSetupThreads, kSetupSharedBytes};
}

}  // namespace plumb::detail
