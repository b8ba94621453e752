#include <plumb/tile/copy.cuh>
#include <plumb/tile/launch.hpp>
#include <plumb/tile/pdl.cuh>
#include <plumb/tile/tensor_map.hpp>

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
#ifdef READ_OF_AN_EARLY_POINTER  // call grid_wait() first
  load(in.early().at(0, 0));
#endif
  prefetch(in.early().at(0, 0));
#ifdef FORGED_TOKEN  // a GridToken cannot be made up
  load(in.open({}).at(0, 0));
#endif
  const GridToken waited = grid_wait();
  store(out.open(waited) + 1, load(in.open(waited).at(0, 0)));
}

struct Safe {
  Pending<Floats> data[2];
  Tuple<int, Multiple<8, long>> extents;
  struct {
    double scale;
    Pending<float*> more;
  } inner;
};
struct LastIsBare {
  int count;
  struct {
    int count;
    float* data;
  } inner;
};
static_assert(DependentParameter<Safe> && DependentParameter<dim3> && DependentParameter<std::size_t>);
static_assert(!DependentParameter<LastIsBare> && !DependentParameter<Matrix> && !DependentParameter<Floats>);
static_assert(!DependentParameter<CUtensorMap> && !DependentParameter<TensorMap<SharedTile<float, 8, 8>>>);

__global__ void bare(float* /*out*/) {}

void launch_all(Matrix in, Floats out, float* raw, bool pdl) {
  DependentKernel{consumer}({.blocks = 1, .threads = 1}, in, out);
  Kernel{consumer}({.blocks = 1, .threads = 1, .pdl = pdl}, in, out);
  Kernel{bare}({.blocks = 1, .threads = 1}, raw);
  Kernel{bare}({.blocks = 1, .threads = 1, .pdl = false}, raw);
  Kernel{bare}({.blocks = 1, .threads = 1, .pdl = unsafe_assume_waits}, raw);
  Kernel{bare}(Launch{.blocks = 1, .threads = 1}, raw);
#ifdef DEPENDENT_KERNEL_WITH_A_BARE_POINTER  // must be Pending, a number, or a struct of those
  DependentKernel{bare}({.blocks = 1, .threads = 1}, raw);
#endif
#ifdef PDL_WITH_A_BARE_POINTER  // pdl_needs_every_memory_parameter_to_be_pending
  Kernel{bare}({.blocks = 1, .threads = 1, .pdl = true}, raw);
#endif
}
