#include <plumb/tile/copy.cuh>
#include <plumb/tile/pdl.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)
using Floats = Ptr<float, Space::global>;
using Matrix = decltype(row_major(Floats{}, 1, 1, 1));

__global__ void consumer(Pending<Matrix> in, Pending<Floats> out) {
#ifdef READ_BEFORE_THE_WAIT  // call grid_wait() first
  load(in.at(0, 0));
#endif
#ifdef WRITE_BEFORE_THE_WAIT  // call grid_wait() first
  store(out + 1, 0.0F);
#endif
#ifdef READ_OF_A_BARE_POINTER_BEFORE_THE_WAIT  // call grid_wait() first
  load<1>(out);
#endif
#ifdef WRITE_OF_A_BARE_POINTER_BEFORE_THE_WAIT  // call grid_wait() first
  store(out, 0.0F);
#endif
#ifdef TILE_BEFORE_THE_WAIT  // call grid_wait() first
  static_cast<void>(tile_of<8, 8>(in));
#endif
#ifdef FORGED_TOKEN  // a GridToken cannot be made up
  load(in.open({}).at(0, 0));
#endif
  const GridToken waited = grid_wait();
  store(out.open(waited) + 1, load(in.open(waited).at(0, 0)));
}
