#include "kernels/groups/setup.cuh"

namespace plumb::detail {
namespace {

template <GroupForm Form, bool General>
const Entry<SetUpParams> kSetUp{set_up_groups<true, Form, General>, kSetUpThreads, kSetUpSharedBytes, kHopper};

}  // namespace

const Entry<SetUpParams>& hopper_set_up_entry(GroupForm form, bool general) {
  using enum GroupForm;
  if (form == experts_as_b) return kSetUp<experts_as_b, true>;
  if (form == experts) return general ? kSetUp<experts, true> : kSetUp<experts, false>;
  if (form == gradients) return general ? kSetUp<gradients, true> : kSetUp<gradients, false>;
  if (form == rows) return general ? kSetUp<rows, true> : kSetUp<rows, false>;
  return general ? kSetUp<any, true> : kSetUp<any, false>;
}

}  // namespace plumb::detail
