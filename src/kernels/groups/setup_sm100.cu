#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

template <GroupForm Form>
const Entry<SetUpParams> kSetUp{set_up_groups<true, Form, Form == GroupForm::any, true>, kSetUpThreads,
                                kSetUpSharedBytes, kSm100};

}  // namespace

const Entry<SetUpParams>& sm100_set_up_entry(GroupForm form, bool general) {
  const bool by_rows = form != GroupForm::any && form != GroupForm::gradients;
  return !by_rows || general ? kSetUp<GroupForm::any> : kSetUp<GroupForm::rows>;
}

}  // namespace plumb::detail
