#include "kernels/grouped/setup.cuh"

namespace plumb::detail {

Entry<GroupSetupParams> hopper_setup_entry(bool rows_split) {
  return {rows_split ? set_up_groups<true, true> : set_up_groups<true, false>, kSetupThreads, kSetupSharedBytes};
}

}  // namespace plumb::detail
