// The GPU back end for a mixture-of-experts layer, as the C interface sees it. Every function throws Error.
#pragma once

#include <cstddef>
#include <span>

#include "plan/moe.hpp"
#include "plan/regions.hpp"

namespace plumb::detail::gpu {

std::size_t workspace_size(const moe::Layer& layer);

/// Refuses the call unless all of `memory` is on the layer's device.
void run(const moe::Layer& layer, std::span<const Region> memory, void* workspace, std::size_t workspace_bytes,
         void* stream);

}  // namespace plumb::detail::gpu
