#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "plumb/core/arena.hpp"
#include "plumb/core/tuple.hpp"
#include "plumb/tile/access.cuh"
#include "plumb/tile/ring.cuh"
#include "plumb/tile/shared_tile.hpp"

namespace plumb {
namespace detail {

/// Plain data is aligned for the widest access. Types that ask for more than that, as tensor maps do, get 128 bytes.
template <class T, std::size_t Count>
struct SharedData {
  static constexpr int kAlign = alignof(T) <= 16 ? 16 : (alignof(T) < 128 ? 128 : alignof(T));
  static constexpr std::int64_t kBytes = ceil_div<std::int64_t>(Count * bits_of<T>, 8);
  PLUMB_DEVICE static auto open(Ptr<std::byte, Space::shared, kAlign> memory) { return memory.template as<T>(); }
};

template <class T>
struct SharedMember : SharedData<T, 1> {};
template <class T, std::size_t Count>
struct SharedMember<T[Count]> : SharedData<T, Count> {};
template <int Stages>
struct SharedMember<Ring<Stages>> : SharedData<std::uint64_t, Ring<Stages>::kBarriers> {};

template <class T, int Rows, int Cols, int Width>
struct SharedMember<SharedTile<T, Rows, Cols, Width>> {
  using Tile = SharedTile<T, Rows, Cols, Width>;
  static constexpr int kAlign = Tile::kAlign;
  static constexpr std::int64_t kBytes = round_up<kAlign>(Tile::kBytes).value();
  PLUMB_DEVICE static Tile open(Ptr<std::byte, Space::shared, kAlign> memory) { return Tile(memory.template as<T>()); }
};

template <class T, int Rows, int Cols, int Width, std::size_t Count>
struct SharedMember<SharedTile<T, Rows, Cols, Width>[Count]> {
  using One = SharedMember<SharedTile<T, Rows, Cols, Width>>;
  static constexpr int kAlign = One::kAlign;
  static constexpr std::int64_t kBytes = One::kBytes * Count;

  Ptr<std::byte, Space::shared, kAlign> first;

  PLUMB_DEVICE static SharedMember open(Ptr<std::byte, Space::shared, kAlign> memory) { return {memory}; }
  PLUMB_DEVICE auto operator[](int index) const { return One::open(first + index * Constant<One::kBytes>{}); }
};

template <class... Member>
struct SharedPlan {
  static PLUMB_CONSTEXPR int base_align() {
    int align = 1;
    ((align = Member::kAlign > align ? Member::kAlign : align), ...);
    return align;
  }

  Arena<base_align()> arena;
  Tuple<Slot<std::byte, Member::kAlign>...> slots{arena.template add<std::byte, Member::kAlign>(Member::kBytes)...};
};

}  // namespace detail

/// A block's dynamic shared memory, laid out by the arena planner so that every member has the alignment that it needs.
///
///   using Shared = SharedStruct<Tile, Tile[4], float[128], Ring<4>>;
///   const auto [tile, stages, scales, barriers] = Shared::bind();
///
/// A SharedTile gives that tile, an array of them can be indexed, a Ring gives its barriers, and the rest give
/// pointers.
template <class... Members>
struct SharedStruct {
  /// What to launch the kernel with.
  static constexpr std::size_t kBytes = detail::SharedPlan<detail::SharedMember<Members>...>{}.arena.bytes();
  static_assert(
      kBytes <= 232448,
      "plumb: these members need more than the 232,448 bytes of shared memory that any GPU gives a block; use "
      "fewer stages or smaller tiles");

  [[nodiscard]] PLUMB_DEVICE static auto bind() { return bind(std::index_sequence_for<Members...>{}); }

 private:
  template <std::size_t... Index>
  PLUMB_DEVICE static auto bind(std::index_sequence<Index...> /*indices*/) {
    constexpr detail::SharedPlan<detail::SharedMember<Members>...> kPlan{};
    const auto memory = kPlan.arena.bind(dynamic_shared());
    return Tuple{detail::SharedMember<Members>::open(memory[get<Index>(kPlan.slots)])...};
  }
};

}  // namespace plumb
