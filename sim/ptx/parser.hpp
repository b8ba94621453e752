#pragma once

#include <cstddef>
#include <functional>

#include "ptx/listing.hpp"
#include "ptx/module.hpp"

namespace plumb::sim {

/// Copies a variable's first contents to global memory, and returns their address.
using PlaceVariable = std::function<std::uint64_t(std::span<const std::byte>)>;

/// `first_shared` is the lowest address that a block's shared memory has on the GPU.
Listing parse_kernel(Module& module, std::string_view name, std::uint32_t first_shared, const PlaceVariable& place);

}  // namespace plumb::sim
