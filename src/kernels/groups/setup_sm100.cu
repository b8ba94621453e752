#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

template <bool PlainRowsSplit>
const Entry<SetUpParams> kSetUp{set_up_groups<true, PlainRowsSplit, !PlainRowsSplit, true>, kSetUpThreads,
                                kSetUpSharedBytes, kSm100};

}  // namespace

const Entry<SetUpParams>& sm100_set_up_entry(bool rows_split, bool general) {
  return rows_split && !general ? kSetUp<true> : kSetUp<false>;
}

}  // namespace plumb::detail
