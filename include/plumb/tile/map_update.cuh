// Tensor maps in a workspace. TMA reads maps through a cache of its own, so a pointer to one gives no access to it:
// only these two functions, which run the fences, turn the pointer into a map that a copy accepts.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "plumb/ptx/tensor_map.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/ptx/tma.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/pending.hpp"
#include "plumb/tile/tensor_map.hpp"

namespace plumb {
namespace detail {

template <int Dim, class GlobalView>
PLUMB_DEVICE void replace_dimension(std::uint32_t map, const GlobalView& view) {
  constexpr int kFromInnermost = GlobalView::kRank - 1 - Dim;
  using T = typename GlobalView::Element;
  const std::int64_t length = value_of(extent<Dim>(view)) / (kFromInnermost == 0 ? kPackedPerByte<T> : 1);
  const std::int64_t bytes = widen(stride<Dim>(view)).value() * bits_of<T> / 8;
  // The hardware would take an extent of 0 for 2^32, and checks nothing.
  if (length < 1 || length > UINT32_MAX || bytes < 0 || bytes >= std::int64_t{1} << 40) __trap();
  ptx::tensormap_replace_extent<kFromInnermost>(map, static_cast<std::uint32_t>(length));
  if constexpr (kFromInnermost > 0) ptx::tensormap_replace_stride<kFromInnermost>(map, bytes);
}

}  // namespace detail

/// A map that an earlier kernel, the host, or another warp before a barrier has written. Each thread that will start
/// copies calls this.
template <class Map, int AlignBits>
[[nodiscard]] PLUMB_DEVICE const Map& acquire_map(BitPtr<Map, Space::global, AlignBits> slot) {
  static_assert(AlignBits >= 8 * 64, "plumb: a tensor map must be proven 64-byte aligned; take it from an Arena slot");
  return ptx::tensormap_acquire<Map>(slot.address());
}

/// A whole warp writes to `slot` a map like `model` that describes `view`, and any of its lanes may then use it. The
/// warp's own stores are drained first; loads through the slot's old map must have arrived (Ring::wait_for_loads).
/// An empty view traps. `scratch` is this warp's alone, and `box_rows` is as for make_load_map.
template <class Tile, int Rank, MapUse Use, int SlotBits, int ScratchBits, class GlobalView>
[[nodiscard]] PLUMB_DEVICE const TensorMap<Tile, Rank, Use>& rewrite_map(
    BitPtr<TensorMap<Tile, Rank, Use>, Space::global, SlotBits> slot,
    BitPtr<TensorMap<Tile, Rank, Use>, Space::shared, ScratchBits> scratch, const TensorMap<Tile, Rank, Use>& model,
    const GlobalView& view, int box_rows = Tile::kRows) {
  static_assert(SlotBits >= 8 * 128 && ScratchBits >= 8 * 128,
                "plumb: a tensor map is rewritten at addresses proven 128-byte aligned; plan its slot with "
                "arena.add<Map, 128>(count) and its scratch in a SharedStruct");
  static_assert(GlobalView::kRank == Rank, "plumb: the view must have as many dimensions as the map that it rewrites");
  detail::check_map_view<Tile, Use>(view);

  const int lane = ptx::lane_index();
  __syncwarp();
#if __CUDA_ARCH__ >= 1000
  const std::uint64_t cleared = lane == 1 ? detail::kLargeMapBit : 0;  // The view may be smaller than the model's.
#else
  const std::uint64_t cleared = 0;
#endif
  if (lane < 16) store(scratch.template as<std::uint64_t>() + lane, model.opaque[lane] & ~cleared);
  __syncwarp();
  if (lane == 0) {
    ptx::tensormap_replace_address(scratch.address(), view.data.address());
    ptx::tensormap_replace_box<1>(scratch.address(), box_rows);
    [&]<int... Dim>(std::integer_sequence<int, Dim...>) {
      (detail::replace_dimension<Dim>(scratch.address(), view), ...);
    }(std::make_integer_sequence<int, Rank>{});
  }
  ptx::bulk_commit();
  ptx::bulk_wait<0>();
  __syncwarp();
  ptx::tensormap_copy_release(slot.address(), scratch.address());
  __syncwarp();
  return acquire_map(slot);
}

}  // namespace plumb
