// Like plumb::DependentKernel, but it launches through the driver, which costs the host less.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/entry.hpp"
#include "runtime/runtime.hpp"

namespace plumb::detail {

struct LaunchShape {
  int blocks;
  int cluster = 1;
  int threads = 0;  ///< 0 for the entry's own. Likewise the next.
  std::size_t shared_bytes = 0;
  int grid_rows = 1;  ///< Each has `blocks`.
};

/// A kernel is loaded on each device when it is first used there.
void launch_entry(const AnyEntry& entry, const Queue& queue, LaunchShape shape, const void* params);

template <class Params>
void launch(const Entry<Params>& entry, const Queue& queue, LaunchShape shape,
            const std::type_identity_t<Params>& params) {
  launch_entry(entry, queue, shape, &params);
}

}  // namespace plumb::detail
