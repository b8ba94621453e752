#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

template <bool RowsSplit, bool General>
const Entry<SetUpParams> kSetUp{set_up_groups<true, RowsSplit, General>, kSetUpThreads, kSetUpSharedBytes, kHopper};

}  // namespace

const Entry<SetUpParams>& hopper_set_up_entry(bool rows_split, bool general) {
  if (general) return rows_split ? kSetUp<true, true> : kSetUp<false, true>;
  return rows_split ? kSetUp<true, false> : kSetUp<false, false>;
}

}  // namespace plumb::detail
