// Which parameters a kernel may have if it is to start before the one ahead of it has ended.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "plumb/core/multiple.hpp"
#include "plumb/core/tuple.hpp"
#include "plumb/tile/pending.hpp"

struct CUtensorMap_st;  // NOLINT(readability-identifier-naming): CUDA's name.

namespace plumb {
namespace detail {

template <class T>
constexpr bool all_memory_is_pending();

/// Initialises one member of an aggregate. A conversion that is deleted, not absent, is never skipped by brace elision.
template <bool Checked>
struct AnyMember {
  template <class T>
    requires(!Checked || all_memory_is_pending<T>())
  operator T() const;  // NOLINT(*-explicit-constructor)
  template <class T>
    requires(Checked && !all_memory_is_pending<T>())
  operator T() const = delete;
};

template <class T, bool Checked, std::size_t... Index>
constexpr bool takes_members(std::index_sequence<Index...> /*indices*/) {
  return requires { T{std::conditional_t<Index >= 0, AnyMember<Checked>, void>{}...}; };
}

/// It finds the number of members, where an array counts as its elements, and then checks each.
template <class T, std::size_t Count = 0>
constexpr bool members_are_pending() {
  constexpr std::size_t kMostMembers = 64;
  if constexpr (Count > kMostMembers) {
    return false;
  } else if constexpr (takes_members<T, false>(std::make_index_sequence<Count>{}) &&
                       !takes_members<T, false>(std::make_index_sequence<Count + 1>{})) {
    return takes_members<T, true>(std::make_index_sequence<Count>{});
  } else {
    return members_are_pending<T, Count + 1>();
  }
}

template <class T>
inline constexpr bool kIsPendingTuple = false;
template <class... Ts>
inline constexpr bool kIsPendingTuple<Tuple<Ts...>> = (all_memory_is_pending<Ts>() && ...);

template <class T>
constexpr bool all_memory_is_pending() {
  if constexpr (requires { T::kAllMemoryIsPending; }) {
    return T::kAllMemoryIsPending;
  } else if constexpr (kIsPending<T> || kIsPendingTuple<T> || Integer<T> || std::is_floating_point_v<T> ||
                       std::is_enum_v<T> || alignof(T) < alignof(void*)) {
    return true;
  } else if constexpr (std::is_aggregate_v<T> && !std::is_union_v<T> && !std::is_same_v<T, CUtensorMap_st>) {
    return members_are_pending<T>();
  } else {
    return false;
  }
}

}  // namespace detail

/// A Pending, a number, or a plain struct of those. A class with constructors or more than 64 members says so itself,
/// with `static constexpr bool kAllMemoryIsPending = true`.
template <class T>
concept DependentParameter = detail::all_memory_is_pending<T>();

}  // namespace plumb
