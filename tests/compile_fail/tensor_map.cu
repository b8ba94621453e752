#include <plumb/tile/map_update.cuh>
#include <plumb/tile/pdl.cuh>
#include <plumb/tile/shared_struct.cuh>
#include <plumb/tile/tma.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)
using Tile = SharedTile<short, 8, 64>;
using Map = TensorMap<Tile>;
using Shorts = Ptr<short, Space::global, 16>;

void make_maps(Shorts data, Multiple<8> proven, int plain) {
  make_load_map<Tile>(row_major(data, plain, plain, proven));
  make_store_map<Tile>(row_major(data, plain, proven, proven));
#ifdef UNPROVEN_POINTER  // a view whose pointer is proven 16-byte aligned
  make_load_map<Tile>(row_major(data + plain, plain, plain, proven));
#endif
#ifdef UNPROVEN_PITCH  // outer strides are proven multiples of 16 bytes
  make_load_map<Tile>(row_major(data, plain, plain, plain));
#endif
#ifdef NIBBLES_OF_AN_ODD_EXTENT  // must be proven even
  make_load_map<SharedTile<Nibble, 8, 64>>(row_major(data.as<Nibble>(), plain, plain, constant<64>));
#endif
#ifdef STORE_WITH_AN_ODD_INNER_EXTENT  // a store map's inner extent must be a proven multiple of 16 bytes
  make_store_map<Tile>(row_major(data, plain, constant<57>, proven));
#endif
}

__global__ void use_maps(const __grid_constant__ Pending<Map> pending, Ptr<Map, Space::global, 128> slot, Shorts data,
                         int index) {
  const auto [tile, scratch, barrier] = SharedStruct<Tile, Map, Ring<1>>::bind();
  const Tuple origin{index, index * Constant<64>{}};
#ifdef LOAD_BEFORE_THE_WAIT  // call grid_wait() first
  tma_load(tile, pending, origin, barrier);
#endif
  const Map& map = pending.open(grid_wait());
  tma_load(tile, rewrite_map(slot, scratch, map, row_major(data, index, index, Constant<64>{})), origin, barrier);
#ifdef BOX_OFF_16_BYTES  // a TMA box must start on 16 bytes
  tma_load(tile, map, Tuple{index, index}, barrier);
#endif
#ifdef STORE_THROUGH_A_LOAD_MAP  // this tensor map is for the other direction
  tma_store(map, origin, tile, Team{1});
#endif
#ifdef MAP_OF_ANOTHER_TILE  // made for another type of tile
  tma_load(SharedTile<short, 8, 64, 0>(tile.data()), map, origin, barrier);
#endif
#ifdef WORKSPACE_MAP_WITHOUT_ITS_FENCE  // comes from acquire_map() or rewrite_map()
  tma_load(tile, slot, origin, barrier);
#endif
#ifdef REWRITE_FROM_AN_UNPROVEN_PITCH  // outer strides are proven multiples of 16 bytes
  static_cast<void>(rewrite_map(slot, scratch, map, row_major(data, index, index, index)));
#endif
#ifdef REWRITE_IN_AN_UNPROVEN_SLOT  // rewritten at addresses proven 128-byte aligned
  static_cast<void>(rewrite_map(Ptr<Map, Space::global>(slot), scratch, map, row_major(data, 1, 1, Constant<64>{})));
#endif
}
