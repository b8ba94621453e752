#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

__global__ void upload(const __grid_constant__ UploadParams params) {
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  if (const auto index = static_cast<int>(threadIdx.x); index < params.count)
    object_at(params.to.open(waited) + index) = params.words[index];
}

}  // namespace

const Entry<UploadParams> kUpload{upload, UploadParams::kMostWords};
const Entry<SetUpParams> kPortableSetUp{set_up_groups<false, GroupForm::any, true>, kSetUpThreads, kSetUpSharedBytes};

}  // namespace plumb::detail
