// The library's size queries, remembered. Each would validate and plan the product a second time.
#pragma once

#include <cstddef>

#include "plumb/plumb.h"

namespace plumb::detail::python {

/// As plumb_matmul_workspace_size, or with `groups` as plumb_grouped_mm_workspace_size.
plumb_status query_workspace(const plumb_matmul_args& args, std::size_t& bytes, const plumb_groups* groups = nullptr);

}  // namespace plumb::detail::python
