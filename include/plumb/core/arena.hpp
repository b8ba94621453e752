// One planner for shared memory (at compile time) and for workspace (on the host). The size and the pointers come
// from the same plan, so they cannot disagree.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plumb/core/ptr.hpp"

namespace plumb {

template <int BaseAlign>
class Arena;

/// A place in an arena.
template <class T, int Align>
class Slot {
 public:
  Slot() = default;
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Multiple<Align, std::int64_t> offset() const { return offset_; }

 private:
  template <int>
  friend class Arena;
  Multiple<Align, std::int64_t> offset_;
};

/// An arena at an address: it turns slots into pointers.
template <Space S, int BaseAlign>
class BoundArena {
 public:
  /// Any address will do. The arena starts at the next multiple of its alignment, which Arena::bytes() allows for.
  PLUMB_HOST_DEVICE constexpr explicit BoundArena(Ptr<std::byte, S> memory)
      : base_(memory.template align_up<BaseAlign>()) {}

  template <class T, int Align>
  PLUMB_HOST_DEVICE constexpr auto operator[](Slot<T, Align> slot) const {
    return (base_ + slot.offset()).template as<T>();
  }

 private:
  Ptr<std::byte, S, BaseAlign> base_;
};

/// Lays slots out one after another. No slot may ask for more than `BaseAlign`.
template <int BaseAlign>
class Arena {
 public:
  template <class T, int Align = detail::kElementAlign<T>>
  PLUMB_HOST_DEVICE constexpr Slot<T, Align> add(std::int64_t count) {
    static_assert(Align <= BaseAlign, "plumb: a slot cannot be more aligned than its arena; raise Arena<BaseAlign>");
    Slot<T, Align> slot;
    slot.offset_ = round_up<Align>(end_);
    end_ = slot.offset_.value() + ceil_div(count * bits_of<T>, 8);
    return slot;
  }

  /// What to allocate, at any address.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr std::size_t bytes() const {
    return end_ == 0 ? 0 : static_cast<std::size_t>(end_) + BaseAlign - 1;
  }

  template <Space S, int Bits>
  [[nodiscard]] PLUMB_HOST_DEVICE static constexpr BoundArena<S, BaseAlign> bind(BitPtr<std::byte, S, Bits> memory) {
    return BoundArena<S, BaseAlign>(memory);
  }

 private:
  std::int64_t end_ = 0;
};

}  // namespace plumb
