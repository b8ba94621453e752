#pragma once

#include <array>
#include <cstdint>

namespace plumb::sim {

class Accessor;
struct Warp;

/// The simulator's own 128 bytes. Dimensions count from the innermost.
struct TensorMap {
  static constexpr std::uint32_t kMagic = 0x504D'4D54;
  static constexpr int kMostDimensions = 5;

  /// The rule that it breaks, or null.
  [[nodiscard]] const char* flaw() const;

  std::uint64_t address = 0;
  std::uint64_t unused = 0;  ///< Hosts clear a bit here, to work round the driver.
  std::array<std::uint64_t, kMostDimensions - 1> strides{};
  std::array<std::uint64_t, kMostDimensions> extents{};
  std::array<std::uint32_t, kMostDimensions> box{};
  std::uint32_t magic = kMagic;
  std::uint32_t rank = 0, element_bits = 0;
  std::uint32_t swizzle_bytes = 0;   ///< 16 for none.
  std::uint16_t is_padded = 0;       ///< In shared memory, 16 values of 4 bits take 16 bytes.
  std::uint16_t rounds_to_tf32 = 0;  ///< In a load.
};
static_assert(sizeof(TensorMap) == 128);

/// The map that a copy names by a generic address. `reader` is the copy's.
TensorMap read_tensor_map(Warp& warp, Accessor& reader, std::uint64_t address);

/// Where the 16 bytes that would be at an address of shared memory are, in a pattern of this width.
constexpr std::uint32_t swizzled(std::uint32_t address, std::uint32_t swizzle_bytes) {
  return address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace plumb::sim
