// Editing a tensor map in shared memory and publishing it in global memory. Dimensions count from the innermost.
#pragma once

#include <cstdint>

#include "plumb/core/macros.hpp"

namespace plumb::ptx {

PLUMB_DEVICE void tensormap_replace_address(std::uint32_t map, std::uint64_t address) {
  asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;" ::"r"(map), "l"(address)
               : "memory");
}

template <int Dim>
PLUMB_DEVICE void tensormap_replace_extent(std::uint32_t map, std::uint32_t extent) {
  asm volatile("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], %1, %2;" ::"r"(map), "n"(Dim), "r"(extent)
               : "memory");
}

template <int Dim>
PLUMB_DEVICE void tensormap_replace_box(std::uint32_t map, int extent) {
  asm volatile("tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], %1, %2;" ::"r"(map), "n"(Dim), "r"(extent)
               : "memory");
}

/// The innermost dimension has no stride, so the instruction numbers them from the second.
template <int Dim>
PLUMB_DEVICE void tensormap_replace_stride(std::uint32_t map, std::uint64_t bytes) {
  asm volatile("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], %1, %2;" ::"r"(map), "n"(Dim - 1),
               "l"(bytes)
               : "memory");
}

/// The whole warp, converged.
PLUMB_DEVICE void tensormap_copy_release(std::uint64_t to, std::uint32_t from) {
  asm volatile(
      "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(
          to),
      "r"(from)
      : "memory");
}

template <class Map>
PLUMB_DEVICE const Map& tensormap_acquire(std::uint64_t address) {
  const auto* map = static_cast<const Map*>(__cvta_global_to_generic(address));
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
  return *map;
}

}  // namespace plumb::ptx
