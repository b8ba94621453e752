#include "kernels/grouped/setup.cuh"

namespace plumb::detail {

Entry<GroupSetupParams> hopper_setup_entry(bool rows_split, bool quantized) {
  const auto plain = rows_split ? set_up_groups<true, true, false> : set_up_groups<true, false, false>;
  const auto scaled = rows_split ? set_up_groups<true, true, true> : set_up_groups<true, false, true>;
  return {quantized ? scaled : plain, kSetupThreads, kSetupSharedBytes};
}

}  // namespace plumb::detail
