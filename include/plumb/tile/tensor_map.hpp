// TMA descriptors, built on the host from views whose types prove what the hardware demands.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "plumb/tile/cuda_call.hpp"
#include "plumb/tile/shared_tile.hpp"
#include "plumb/tile/view.hpp"

namespace plumb {

enum class MapUse : std::uint8_t { load, store };

/// Moves boxes between a global view and shared tiles of type `Tile`. A box is one strip of the tile. Pass the map in
/// a `const __grid_constant__` parameter. It declares its own alignment, since CUtensorMap's varies by toolkit.
template <class Tile, int Rank = 2, MapUse Use = MapUse::load>
struct alignas(64) TensorMap {
  static_assert(Rank >= 2 && Rank <= 5, "plumb: a tensor map has 2 to 5 dimensions");
  static constexpr bool kAllMemoryIsPending = false;

  std::uint64_t opaque[16];
};

namespace detail {

/// TMA sees elements of less than a byte as bytes, so their inner extents and coordinates are divided by this.
template <class T>
inline constexpr int kPackedPerByte = bits_of<T> < 8 ? 8 / bits_of<T> : 1;

/// A view and a box as the driver takes them: innermost first, with strides in bytes from the second dimension on.
struct MapFields {
  void* base;
  unsigned rank;
  int element_bytes;
  int swizzle_bytes;
  cuuint64_t extents[5];
  cuuint64_t strides[5];
  cuuint32_t box[5];
  bool rounds_to_tf32 = false;
};

/// Fetching 256 bytes at a time speeds up a stream whose rows are so aligned, and slows any other by up to 15%.
PLUMB_HOST_DEVICE constexpr bool promotes_256(std::uintptr_t address, std::uint64_t pitch_bytes) {
  return (address | pitch_bytes) % 256 == 0;
}

/// This bit of a map's second word tells Blackwell that 128 KiB from its start can be addressed. Some drivers set
/// it where that is not so, and loads then fault at random. NVIDIA's cure is to clear it. Hopper ignores it.
inline constexpr std::uint64_t kLargeMapBit = std::uint64_t{1} << 21;

constexpr bool starts_with_128_kib(const MapFields& fields) {
  std::uint64_t contiguous = fields.element_bytes * fields.extents[0];
  for (unsigned dim = 1; dim < fields.rank && contiguous < 128 << 10; ++dim) {
    if (fields.extents[dim] > 1 && fields.strides[dim] != contiguous) return false;
    contiguous *= fields.extents[dim];
  }
  return contiguous >= 128 << 10;
}

inline CUtensorMap encode_map(const MapFields& fields) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  constexpr CUtensorMapDataType kTypeByHalfBytes[] = {CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                                      CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                      CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                                      {},
                                                      CU_TENSOR_MAP_DATA_TYPE_UINT64};
  constexpr CUtensorMapSwizzle kSwizzleBy32Bytes[] = {
      CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B, {}, CU_TENSOR_MAP_SWIZZLE_128B};
  constexpr cuuint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  const auto promotion = promotes_256(__builtin_bit_cast(std::uintptr_t, fields.base), fields.strides[1])
                             ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                             : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  const auto type =
      fields.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : kTypeByHalfBytes[fields.element_bytes / 2];
  alignas(128) CUtensorMap map;
  const CUresult status =
      encode(&map, type, fields.rank, fields.base, fields.extents, &fields.strides[1], fields.box, kEveryElement,
             CU_TENSOR_MAP_INTERLEAVE_NONE, kSwizzleBy32Bytes[fields.swizzle_bytes / 32], promotion,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status == CUDA_SUCCESS) {
    if (!starts_with_128_kib(fields)) map.opaque[1] &= ~kLargeMapBit;
    return map;
  }

  std::string message = "the driver refused a tensor map (error " + std::to_string(status) +
                        "): it needs a current context, extents in 1..2^32 and strides in 0..2^40 bytes; got";
  for (unsigned dim = fields.rank; dim-- > 0;) {
    message += ' ' + std::to_string(fields.extents[dim]) + ':' + std::to_string(fields.strides[dim]);
  }
  throw Error(PLUMB_INVALID_ARGUMENT, message);
}

template <class Tile, MapUse Use, class Pointer, class... Extent, class... Stride>
PLUMB_HOST_DEVICE void check_map_view([[maybe_unused]] const View<Pointer, Tuple<Extent...>, Tuple<Stride...>>& view) {
  using T = std::remove_const_t<typename Tile::Element>;
  constexpr int kRank = sizeof...(Extent);
  constexpr int kBits = bits_of<T>;
  static_assert(Pointer::kSpace == Space::global && std::is_same_v<std::remove_const_t<typename Pointer::Element>, T>,
                "plumb: a tensor map needs a global view with the tile's element type");
  static_assert(kBits <= 64, "plumb: TMA moves elements of at most 64 bits; view wider ones as words");
  static_assert(
      Pointer::kAlignBits >= 128,
      "plumb: a tensor map needs a view whose pointer is proven 16-byte aligned; check it with aligned<16>()");
  static_assert(std::is_same_v<decltype(get<kRank - 1>(view.strides)), Constant<1>>,
                "plumb: a tensor map's last dimension must be contiguous; give it the stride constant<1>");
  static_assert((int{factor_of<Stride> * kBits % 128 == 0} + ...) == kRank - 1,
                "plumb: a tensor map needs a view whose outer strides are proven multiples of 16 bytes; check them "
                "with as_multiple<N>()");
  static_assert(Use == MapUse::load || factor_of<decltype(get<kRank - 1>(view.extents))> * kBits % 128 == 0,
                "plumb: TMA stores whole 16-byte chunks, so a store map's inner extent must be a proven multiple of 16 "
                "bytes; check it with as_multiple<N>(), or store the edge with plain accesses");
  static_assert(factor_of<decltype(get<kRank - 1>(view.extents))> % kPackedPerByte<T> == 0,
                "plumb: TMA moves whole bytes, so the inner extent of a view of 4-bit elements must be proven even; "
                "check it with as_multiple<2>()");
  static_assert(Use == MapUse::load || !std::is_const_v<typename Pointer::Element>,
                "plumb: a store map needs a view that is not const");
  static_assert(
      Tile::kRows <= 256 && Tile::kStripCols <= 256 * kPackedPerByte<T> && Tile::kStripCols * kBits % 128 == 0,
      "plumb: a TMA box has at most 256 rows and 256 columns, and rows that are a multiple of 16 bytes");
}

template <class Tile, MapUse Use, class GlobalView>
auto make_map(const GlobalView& view, int box_rows) {
  check_map_view<Tile, Use>(view);
  constexpr int kRank = GlobalView::kRank;
  constexpr int kBits = bits_of<typename Tile::Element>;
  constexpr int kPacked = kPackedPerByte<typename Tile::Element>;
  MapFields fields{.base = raw_pointer(view.data.template as<std::byte>()),
                   .rank = kRank,
                   .element_bytes = kPacked * kBits / 8,
                   .swizzle_bytes = Tile::kSwizzleBytes,
                   .extents = {},
                   .strides = {},
                   .box = {Tile::kStripCols / kPacked, static_cast<cuuint32_t>(box_rows), 1, 1, 1},
                   .rounds_to_tf32 = std::is_same_v<typename Tile::Element, Tf32>};
  [&]<std::size_t... Dim>(std::index_sequence<Dim...>) {
    ((fields.extents[kRank - 1 - Dim] = value_of(get<Dim>(view.extents))), ...);
    ((fields.strides[kRank - 1 - Dim] = widen(get<Dim>(view.strides)).value() * kBits / 8), ...);
  }(std::make_index_sequence<kRank>{});
  fields.extents[0] /= kPacked;
  return __builtin_bit_cast(TensorMap<Tile, kRank, Use>, encode_map(fields));
}

}  // namespace detail

/// Elements outside the view load as zero. A box of fewer rows than the tile serves multicast, where each block loads
/// a part.
template <class Tile, class GlobalView>
auto make_load_map(const GlobalView& view, int box_rows = Tile::kRows) {
  return detail::make_map<Tile, MapUse::load>(view, box_rows);
}

/// Elements outside the view are not stored.
template <class Tile, class GlobalView>
auto make_store_map(const GlobalView& view) {
  return detail::make_map<Tile, MapUse::store>(view, Tile::kRows);
}

}  // namespace plumb
