// A layer's products share their offsets, so one launch can set up all of them.
#include "kernels/groups/setup.cuh"

namespace plumb::detail {

const Entry<SetUpsParams<2>> kExpertsSetUp{set_up_groups<true, GroupForm::experts, false, false, 2>, kSetUpThreads,
                                           kSetUpSharedBytes, kHopper};
const Entry<SetUpsParams<kMostJoinedSetUps>> kJoinedSetUp{
    set_up_groups<true, GroupForm::any, false, false, kMostJoinedSetUps>, kSetUpThreads, kSetUpSharedBytes, kHopper};

}  // namespace plumb::detail
