#pragma once

#include <type_traits>

namespace plumb {

/// The width of an element in memory. Types that pack several to a byte specialise this.
template <class T>
struct ElementBits : std::integral_constant<int, 8 * sizeof(T)> {};

template <class T>
inline constexpr int bits_of = ElementBits<std::remove_cv_t<T>>::value;

}  // namespace plumb
