#include <plumb/core/arena.hpp>
#include <plumb/tile/access.cuh>
#include <plumb/tile/shared_tile.hpp>
#include <plumb/tile/view.hpp>

using namespace plumb;  // NOLINT(*-using-namespace)

__global__ void access(Ptr<float, Space::global, 16> data, Multiple<4> proven_pitch, int pitch, int row) {
  const auto aligned = row_major(data, 8, 128, proven_pitch);
  store(data, load<4>(aligned.at(row, Constant<4>{})));
  store(data, load<1>(row_major(data, 8, 128, pitch).at(row, Constant<4>{})));
#ifdef LOAD_OVER_AN_UNPROVEN_PITCH  // this access is wider than the pointer's proven alignment
  load<4>(row_major(data, 8, 128, pitch).at(row, Constant<4>{}));
#endif
#ifdef LOAD_AFTER_A_SLICE  // this access is wider than the pointer's proven alignment
  load<4>(slice<0>(row_major(data, 8, 128, Constant<129>{}), row).data);
#endif
#ifdef STORE_AT_AN_UNPROVEN_COLUMN  // this access is wider than the pointer's proven alignment
  store(aligned.at(0, row), Fragment<float, 4>{});
#endif
#ifdef STORE_THROUGH_CONST  // this pointer is to const elements
  store(Ptr<const float, Space::global>(data), 1.0F);
#endif
#ifdef RECAST_TO_A_WIDER_TYPE  // not proven to be aligned for the new element type
  static_cast<void>((data + row).as<double>());
#endif
}

struct SharedPlan {
  Arena<1024> arena;
  Slot<short, 1024> tile{arena.add<short, 1024>(512)};
  Slot<short, 128> loose{arena.add<short, 128>(512)};
#ifdef SLOT_BEYOND_ITS_ARENA  // a slot cannot be more aligned than its arena
  Slot<short, 2048> beyond{arena.add<short, 2048>(1)};
#endif
};

__global__ void shared(Ptr<short, Space::global, 16> data, int row) {
  constexpr SharedPlan kPlan;
  const auto memory = kPlan.arena.bind(dynamic_shared());
  const SharedTile<short, 8, 64> tile(memory[kPlan.tile]);
  store(data, load_matrices<8>(tile.at(row, Constant<8>{})));
#ifdef SWIZZLED_TILE_OFF_ITS_PATTERN  // not proven to start on its swizzle pattern
  SharedTile<short, 8, 64>{memory[kPlan.loose]};
#endif
#ifdef LDMATRIX_FROM_8_BYTES  // this access is wider than the pointer's proven alignment
  load_matrices<8>(tile.at(row, Constant<4>{}));
#endif
#ifdef CP_ASYNC_FROM_AN_UNPROVEN_POINTER  // this access is wider than the pointer's proven alignment
  load_async<8>(tile.data(), data + row);
#endif
}
