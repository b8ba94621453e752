#include <plumb/layout/notation.hpp>
#include <plumb/tile/copy.cuh>
#include <plumb/tile/shared_struct.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)

#ifdef COMPOSITION_THAT_IS_NO_LAYOUT  // no layout is this composition
static_assert(composition("(4,6,8):(2,3,5)"_layout, "6:3"_layout).size() == 6);
#endif
#ifdef COMPOSITION_THAT_CARRIES  // add up across a mode boundary
static_assert(composition("(6,2):(1,7)"_layout, "(3,2):(2,3)"_layout).size() == 6);
#endif
#ifdef THREADS_THAT_DO_NOT_DIVIDE_THE_TILE  // these threads cannot share this tile evenly
static_assert(ThreadMap::along_rows(3, 32, 64, 4).threads() == 64);
#endif
#ifdef TOO_MUCH_SHARED_MEMORY  // use fewer stages or smaller tiles
static_assert(SharedStruct<SharedTile<float, 128, 128>[4]>::kBytes > 0);
#endif

constexpr ThreadMap kMap = ThreadMap::along_rows(8, 128, 256, 4);

__global__ void tiles(Ptr<float, Space::global, 16> data, int pitch) {
  const auto matrix = row_major(data, 100, 128, pitch);
  const auto tile = tile_of<8, 128>(matrix, blockIdx.x, 0);
  const auto values = load<kMap>(tile);
  store(tile, values);
#ifdef VECTOR_OVER_AN_UNPROVEN_PITCH  // not proven contiguous and aligned in this tile
  load<4>(partition<kMap>(tile, thread_index()).at<4>(0));
#endif
#ifdef VIEW_IN_PLACE_OF_A_TILE  // cut one from a view with tile_of
  copy<256>(matrix, tile);
#endif
#ifdef MAP_OF_ANOTHER_SHAPE  // the thread map and the tile differ in shape
  store(tile_of<16, 128>(matrix), values);
#endif
#ifdef COPY_BETWEEN_SHAPES  // a copy needs two tiles of one shape
  copy<256>(tile, tile_of<16, 128>(matrix));
#endif
#ifdef STORE_OF_ANOTHER_TYPE  // call convert<T>(registers) first
  store(tile, convert<int>(values));
#endif
#ifdef ASYNC_COPY_TO_GLOBAL_MEMORY  // copy_async goes from global to shared memory
  copy_async<256>(tile, tile);
#endif
}
