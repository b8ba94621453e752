// Reads and writes elements in host memory as floats. Rounding is to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "plumb/core/operand.hpp"

namespace plumb::detail::cpu {

inline float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7FFF;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// GCC's _Float16 converts through a library call, which cannot be vectorised; these can.
inline float from_f16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFF;
  const std::uint32_t rebias = (magnitude >= 0x7C00 ? 255 - 31 : 127 - 15) << 23;
  const float value = magnitude < 0x400 ? static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + rebias);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) | (bits & 0x8000U) << 16);
}

inline std::uint16_t to_f16(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFF;
  const auto magnitude = std::bit_cast<float>(bits);
  if (bits > 0x7F800000) return 0x7FFF;
  if (magnitude >= 65520) return sign | 0x7C00;
  // Floats next to 0.5 are 2^-24 apart, as FP16's subnormals are, so the addition does the rounding.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7FF);
  return sign | (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
}

template <typename T>
T read(std::uintptr_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

template <typename T>
void write(std::uintptr_t address, T value) {
  std::memcpy(reinterpret_cast<void*>(address), &value, sizeof value);
}

/// An element of an array of offsets or counts.
inline std::int64_t read_index(std::uintptr_t array, int index_bytes, std::int64_t index) {
  const std::uintptr_t address = array + index * index_bytes;
  return index_bytes == 4 ? read<std::int32_t>(address) : read<std::int64_t>(address);
}

inline float load(DType type, std::uintptr_t address) {
  if (type == DType::bf16) return from_bf16(read<std::uint16_t>(address));
  if (type == DType::f16) return from_f16(read<std::uint16_t>(address));
  return type == DType::f32 ? read<float>(address) : static_cast<float>(read<double>(address));
}

/// `type` is BF16, FP16 or FP32.
inline void store(DType type, std::uintptr_t address, float value) {
  if (type == DType::f32) {
    write(address, value);
  } else {
    write(address, type == DType::bf16 ? to_bf16(value) : to_f16(value));
  }
}

}  // namespace plumb::detail::cpu
