// A layer's products share their offsets, so one launch can set up all of them.
#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

template <GroupForm Form, bool General>
const Entry<SetUpsParams<2>> kPairSetUp{set_up_groups<true, Form, General, false, 2>, kSetUpThreads, kSetUpSharedBytes,
                                        kHopper};

}  // namespace

const Entry<SetUpsParams<2>>& experts_set_up_entry(GroupForm form, bool general) {
  using enum GroupForm;
  if (form == experts_as_b) return kPairSetUp<experts_as_b, true>;
  return general ? kPairSetUp<experts, true> : kPairSetUp<experts, false>;
}

const Entry<SetUpsParams<kMostJoinedSetUps>> kJoinedSetUp{
    set_up_groups<true, GroupForm::any, false, false, kMostJoinedSetUps>, kSetUpThreads, kSetUpSharedBytes, kHopper};

}  // namespace plumb::detail
