// Editing, publishing and acquiring tensor maps.
#include "isa/tensor_map.hpp"

#include <algorithm>
#include <cstring>

#include "isa/decoder.hpp"

namespace plumb::sim {
namespace {

constexpr std::uint32_t kMapAlign = 64;

std::byte* touch_map(Accessor& accessor, Space space, std::uint64_t address) {
  require_aligned(address, kMapAlign);
  return accessor.touch(space, address, sizeof(TensorMap));
}

bool decode_replace(Decoder& decoder) {
  enum Field : std::int8_t { kAddress, kExtent, kBox, kStride };
  const int field = decoder.take_one_of({"global_address", "global_dim", "box_dim", "global_stride"});
  if (field < 0) return false;
  decoder.expect({"tile", "b1024"});
  decoder.take_type();
  const std::uint64_t dimension = field == kAddress ? 0 : decoder.immediate(1);
  if (dimension + int{field == kStride} >= TensorMap::kMostDimensions) decoder.refuse();
  const Value operand = decoder.any(decoder.arguments() - 1);
  decoder.run([=, space = decoder.take_space(), where = decoder.address(0)](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      Accessor accessor(warp, lane_bit(lane), kWrite | kAnyProxy);
      std::byte* memory = touch_map(accessor, space, where.at(warp, lane));
      TensorMap map;
      std::memcpy(&map, memory, sizeof map);
      const std::uint64_t value = warp.get(operand, lane);
      if (field == kAddress) map.address = value;
      if (field == kExtent) map.extents[dimension] = std::uint64_t{static_cast<std::uint32_t>(value - 1)} + 1;
      if (field == kBox) map.box[dimension] = value;
      if (field == kStride) map.strides[dimension] = value;
      std::memcpy(memory, &map, sizeof map);
    }
  });
  return true;
}

/// Each lane moves a word.
bool decode_publish(Decoder& decoder) {
  decoder.expect({"global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"});
  decoder.take_scope();
  decoder.converge();
  decoder.run([to = decoder.address(0), from = decoder.address(1)](Warp& warp, Lanes lanes) {
    if (lanes != kAllLanes) fail(Fault::illegal, "it needs all 32 threads");
    require_aligned(to.at(warp, 0) | from.at(warp, 0), kMapAlign);
    for (int lane = 0; lane < kLanes; ++lane) {
      Accessor reader(warp, lane_bit(lane), kRead), writer(warp, lane_bit(lane), kWrite);
      std::memcpy(writer.touch(Space::global, to.at(warp, 0) + 4 * lane, 4),
                  reader.touch(Space::shared, from.at(warp, 0) + 4 * lane, 4), 4);
    }
  });
  return true;
}

bool decode_map_fence(Decoder& decoder) {
  decoder.expect({"proxy"});
  decoder.take_scope();
  if (decoder.take("release")) {
    decoder.do_nothing();
    return true;
  }
  decoder.expect({"acquire"});
  decoder.run_unless_deleted([where = decoder.address(0)](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      AcquiredMap acquired{where.at(warp, lane), warp.clock.now(lane_bit(lane))};
      Accessor reader(warp, lane_bit(lane), kRead | kAnyProxy);
      std::memcpy(acquired.contents.data(), touch_map(reader, Space::generic, acquired.address), sizeof(TensorMap));
      warp.block.maps.push_back(acquired);
    }
  });
  return true;
}

bool is_acquired(const Warp& warp, const Access& copy, std::uint64_t address, const std::byte* map) {
  const Clock& clock = warp.clock.group_of(first_lane(copy.epoch.lanes)).clock;
  return std::any_of(warp.block.maps.rbegin(), warp.block.maps.rend(), [&](const AcquiredMap& acquired) {
    return acquired.address == address && std::memcmp(acquired.contents.data(), map, sizeof(TensorMap)) == 0 &&
           warp.cluster.is_over({acquired.epoch}, clock, copy.epoch);
  });
}

}  // namespace

const char* TensorMap::flaw() const {
  if (magic != kMagic || rank < 1 || rank > kMostDimensions) return "is none";
  if (address % 16 != 0) return "has an address that is no multiple of 16";
  for (std::uint32_t dimension = 0; dimension < rank; ++dimension) {
    if (extents[dimension] < 1 || extents[dimension] > 1ULL << 32) return "has an extent outside 1 to 2^32";
    if (box[dimension] < 1 || box[dimension] > 256) return "has a box outside 1 to 256";
    const std::uint64_t stride = dimension == 0 ? 0 : strides[dimension - 1];
    if (stride % 16 != 0 || stride >= 1ULL << 40) return "has a stride that is no multiple of 16 below 2^40";
  }
  const std::uint32_t line_bits = box[0] * (is_padded != 0 ? 8 : element_bits);
  if (line_bits % 128 != 0) return "has a box whose lines are no multiple of 16 bytes";
  if (swizzle_bytes > 16 && line_bits > 8 * swizzle_bytes) return "has a box that is wider than its swizzle";
  return nullptr;
}

TensorMap read_tensor_map(Warp& warp, Accessor& reader, std::uint64_t address) {
  const std::byte* memory = touch_map(reader, Space::generic, address);
  if (space_of(address) == Space::global && !is_acquired(warp, reader.access(), address, memory)) {
    warp.cluster.report(Fault::missing_map_fence,
                        concat("the block has not acquired the map at ", hex(address), " since it was written"),
                        reader.access());
  }
  TensorMap map;
  std::memcpy(&map, memory, sizeof map);
  if (const char* flaw = map.flaw()) fail(Fault::illegal, "the tensor map at ", hex(address), " ", flaw);
  return map;
}

bool decode_tensor_map(Decoder& decoder) {
  if (decoder.is("fence")) return decoder.take("tensormap::generic") && decode_map_fence(decoder);
  if (decoder.is("prefetch") && decoder.take("tensormap")) {
    decoder.take_space();
    decoder.run([where = decoder.address(0)](Warp& warp, Lanes lanes) {
      for (const int lane : Each(lanes)) require_aligned(where.at(warp, lane), kMapAlign);
    });
    return true;
  }
  if (!decoder.is("tensormap")) return false;
  return decoder.take("replace") ? decode_replace(decoder) : decoder.take("cp_fenceproxy") && decode_publish(decoder);
}

}  // namespace plumb::sim
