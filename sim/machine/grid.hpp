#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "machine/clock.hpp"

namespace plumb::sim {

class Program;

using Dim3 = std::array<std::uint32_t, 3>;

constexpr std::uint64_t volume(Dim3 extent) { return std::uint64_t{extent[0]} * extent[1] * extent[2]; }

constexpr Dim3 coordinates_of(std::uint64_t index, Dim3 extent) {
  return {static_cast<std::uint32_t>(index % extent[0]), static_cast<std::uint32_t>(index / extent[0] % extent[1]),
          static_cast<std::uint32_t>(index / extent[0] / extent[1])};
}

struct Shape {
  [[nodiscard]] Dim3 clusters() const { return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]}; }
  [[nodiscard]] std::uint32_t warps_in_block() const { return (volume(block) + kLanes - 1) / kLanes; }

  [[nodiscard]] Dim3 block_at(std::uint64_t cluster_index, std::uint32_t rank) const {
    const Dim3 outer = coordinates_of(cluster_index, clusters()), inner = coordinates_of(rank, cluster);
    return {outer[0] * cluster[0] + inner[0], outer[1] * cluster[1] + inner[1], outer[2] * cluster[2] + inner[2]};
  }

  Dim3 grid{}, block{}, cluster{1, 1, 1};
  std::size_t shared_bytes = 0;
  bool starts_early = false;  ///< By programmatic dependent launch.
};

/// One launch.
struct Grid {
  [[nodiscard]] bool follows(const Grid& other) const { return after.has_seen(other.place); }

  Program* program = nullptr;
  Shape shape;
  std::vector<std::byte> parameters;
  Epoch place;  ///< In its stream.
  Clock after;  ///< The work that it waits for, of all streams.
};

}  // namespace plumb::sim
