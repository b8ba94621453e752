// Instructions whose lanes each compute one result from their own operands.
#pragma once

#include <array>
#include <bit>
#include <type_traits>
#include <utility>

#include "isa/decoder.hpp"

namespace plumb::sim {

template <class T>
using Stored = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
T from_stored(Stored<T> bits) {
  if constexpr (std::is_floating_point_v<T>) return std::bit_cast<T>(bits);
  return static_cast<T>(bits);
}

/// For common instructions: `compute` runs for all 32 lanes, active or not, which the compiler vectorises.
template <class Out, class... In, class Compute>
bool for_all_lanes(Decoder& decoder, Compute compute) {
  if (decoder.arguments() != 1 + sizeof...(In)) decoder.refuse();
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    const Value out = decoder.value(0, sizeof(Stored<Out>));
    const std::array<Value, sizeof...(In)> in{decoder.value(I + 1, sizeof(Stored<In>))...};
    decoder.run([=](Warp& warp, Lanes lanes) {
      const void* const rows[] = {&warp.row<Stored<In>>(in[I])...};
      Row<Stored<Out>> results;
      for (int lane = 0; lane < kLanes; ++lane) {
        results[lane] = static_cast<Out>(compute(from_stored<In>(static_cast<const Stored<In>*>(rows[I])[lane])...));
      }
      warp.write(out, results, lanes);
    });
  }(std::index_sequence_for<In...>{});
  return true;
}

/// The bits of up to four operands.
using Operands = std::array<std::uint64_t, 4>;

/// For rare or costly ones: `compute(Operands)` runs for the active lanes, on registers of any size.
template <class Compute>
bool for_active_lanes(Decoder& decoder, std::size_t operands, Compute compute) {
  if (decoder.arguments() != 1 + operands) decoder.refuse();
  std::array<Value, 5> values;
  for (std::size_t i = 0; i <= operands; ++i) values[i] = decoder.any(i);
  decoder.run([=](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      Operands in{};
      for (std::size_t i = 0; i < operands; ++i) in[i] = warp.get(values[i + 1], lane);
      warp.set(values[0], lane, compute(in));
    }
  });
  return true;
}

/// Calls `body(T{})` with the C++ type of an integer of 16, 32 or 64 bits.
template <class Body>
bool with_integer(Type type, Body body) {
  if (type.bits == 16) return type.is_signed() ? body(std::int16_t{}) : body(std::uint16_t{});
  if (type.bits == 32) return type.is_signed() ? body(std::int32_t{}) : body(std::uint32_t{});
  return type.is_signed() ? body(std::int64_t{}) : body(std::uint64_t{});
}

/// The same where neither the sign nor the bits above the type matter.
template <class Body>
bool with_word(Type type, Body body) {
  return type.stored_bytes() == 4 ? body(std::uint32_t{}) : body(std::uint64_t{});
}

}  // namespace plumb::sim
