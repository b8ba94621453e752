// The work of a kernel that serves dense and grouped products alike: one record for a whole batch, or a group table.
#pragma once

#include "kernels/grouped/table.hpp"

namespace plumb::detail {

struct DenseItems {
  GroupRecord record;
  DenseSchedule schedule;
};

}  // namespace plumb::detail
