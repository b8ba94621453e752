// Causal attention in BF16, for heads of 128 values. python/attention.py calls it from PyTorch. Architecture: sm_90a.
#include <cuda_bf16.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/cuda/device_guard.h>
#include <tvm/ffi/function.h>

#include <plumb/toolkit.cuh>

namespace example::attention {

using namespace plumb;  // NOLINT(*-using-namespace)
using Bf16 = __nv_bfloat16;

constexpr int kDim = 128;
constexpr int kTile = 128;             // A block's queries, 64 for each of two warpgroups, and the keys of a step.
constexpr float kScale = 0.12751743F;  // log2(e) / sqrt(kDim)

using Mma = WarpgroupMma<Bf16, 64, kTile>;  // Both products have this shape.
using Budget = RegisterBudget<2>;
using QTile = SharedTile<const Bf16, 64, kDim>;
using KvTile = SharedTile<const Bf16, kTile, kDim>;
using OutTile = SharedTile<Bf16, 64, kDim>;
using Shared = SharedStruct<QTile[2], KvTile[2], KvTile[2], OutTile[2], Ring<1>, Ring<2>, Ring<2>>;

struct Params {
  TensorMap<QTile, 3> q;
  TensorMap<KvTile, 3> k, v;
  TensorMap<OutTile, 3, MapUse::store> out;
  int heads, tiles;
};

/// Calls `work(head, tile)` for this block's queries. A long tile and a short one make a pair, so all pairs take as
/// long.
__device__ __forceinline__ void for_each_tile(const Params& params, auto work) {
  const int pairs = ceil_div(params.tiles, 2);
  for (int pair = blockIdx.x; pair < params.heads * pairs; pair += gridDim.x) {
    const int early = pair % pairs, late = params.tiles - 1 - early;
#pragma unroll 1
    for (int i = 0; i <= int{early != late}; ++i) work(pair / pairs, i == 0 ? late : early);
  }
}

/// The softmax of rows whose scores come a tile at a time.
struct Softmax {
  RowValues<float, Mma::kSums> max, sum{}, decay{};

  /// Turns scores into weights. What was summed before must then be multiplied by `decay`.
  __device__ __forceinline__ void weigh(Mma::Sums& scores) {
    const auto higher =
        elementwise([](float top, float old) { return fmaxf(top * kScale, old); }, row_max(scores), max);
    decay = elementwise([](float old, float top) { return ptx::exp2_flushed(old - top); }, max, higher);
    max = higher;
    scores = elementwise([](float score, float top) { return ptx::exp2_flushed(score * kScale - top); }, scores, max);
    sum = elementwise([](float old, float by, float more) { return old * by + more; }, sum, decay, row_sum(scores));
  }
};

__global__ void __launch_bounds__(Budget::kThreads, 1) kernel(const __grid_constant__ Params params) {
  const auto [q, k, v, staged, q_barriers, k_barriers, v_barriers] = Shared::bind();
  Ring<1> q_ring(q_barriers, /*reader_warps=*/8);
  Ring<2> k_ring(k_barriers, 8), v_ring(v_barriers, 8);
  const int group = ptx::warp_index() / 4;

  if (group == 2) {
    Budget::become_producer();
    if (ptx::warp_index() != 8 || !ptx::elect_one()) return;
    for_each_tile(params, [&](int head, int tile) {
      const auto fetch = [&](Ring<2>& ring, const auto& stages, const auto& map, int step) {
        const auto [stage, filled] = ring.acquire(KvTile::kBytes);
        tma_load(stages[stage], map, Tuple{head, step * kTile, Constant<0>{}}, filled);
      };
      fetch(k_ring, k, params.k, tile);
      const Mbarrier filled = q_ring.acquire(2 * QTile::kBytes).barrier;
      for (int i = 0; i < 2; ++i) tma_load(q[i], params.q, Tuple{head, tile * kTile + 64 * i, Constant<0>{}}, filled);
      for (int step = tile; step >= 0; --step) {
        if (step > 0) fetch(k_ring, k, params.k, step - 1);
        fetch(v_ring, v, params.v, step);
      }
    });
    return;
  }

  // The warpgroups take turns to start their products, so that one's softmax runs beside the other's wgmmas.
  Budget::become_consumer();
  const Team team{.warps = 4, .first_warp = 4 * group, .barrier = 1 + group};
  const Team my_turn{.warps = 8, .barrier = 3 + group}, other_turn{.warps = 8, .barrier = 4 - group};
  if (group == 1) other_turn.arrive();
  const auto times = [](float value, float factor) { return value * factor; };
  for_each_tile(params, [&](int head, int tile) {
    Mma::Sums scores, out{};
    const int q_stage = q_ring.wait();
    int k_stage = k_ring.wait();
    Mma::start(scores, q[group], k[k_stage], /*add=*/false);  // The tile on the diagonal, which alone needs a mask.
    wgmma_finish(scores);
    k_ring.release(k_stage);
    scores = elementwise([](float score, Coordinate at) { return at.col <= at.row ? score : -INFINITY; }, scores,
                         coordinates(scores, {64 * group, 0}));
    Softmax softmax{.max = elementwise([](float) { return -INFINITY; }, RowValues<float, Mma::kSums>{})};
    softmax.weigh(scores);
    auto weights = convert<Bf16>(scores);

    for (int step = 0; step < tile; ++step) {
      k_stage = k_ring.wait();
      my_turn.sync();
      Mma::start(scores, q[group], k[k_stage], /*add=*/false);
      const int v_stage = v_ring.wait();
      out = elementwise(times, out, softmax.decay);
      Mma::start(out, weights, transposed(v[v_stage]));
      other_turn.arrive();
      wgmma_finish<1>(scores);
      k_ring.release(k_stage);
      softmax.weigh(scores);
      wgmma_finish(out);
      v_ring.release(v_stage);
      weights = convert<Bf16>(scores);
    }
    q_ring.release(q_stage);
    out = elementwise(times, out, softmax.decay);
    const int v_stage = v_ring.wait();
    Mma::start(out, weights, transposed(v[v_stage]));
    const auto share = elementwise([](float sum) { return __fdividef(1, sum); }, softmax.sum);
    wait_for_stores(team);
    wgmma_finish(out);
    v_ring.release(v_stage);
    store(staged[group], convert<Bf16>(elementwise(times, out, share)));
    tma_store(params.out, Tuple{head, tile * kTile + 64 * group, Constant<0>{}}, staged[group], team);
  });
  wait_for_stores(team);
  if (group == 0) my_turn.sync();
}

void attend(tvm::ffi::TensorView q, tvm::ffi::TensorView k, tvm::ffi::TensorView v, tvm::ffi::TensorView out) {
  const int device = q.device().device_id;
  for (const auto& x : {q, k, v, out}) {
    TVM_FFI_CHECK(x.device().device_type == kDLCUDA && x.device().device_id == device, ValueError) << "needs one GPU";
    TVM_FFI_CHECK((x.dtype() == DLDataType{kDLBfloat, 16, 1}), TypeError) << "needs BF16";
    TVM_FFI_CHECK(x.ndim() == 3 && x.size(0) == q.size(0) && x.size(1) == q.size(1) && x.size(2) == kDim, ValueError)
        << "needs tensors of one shape, [heads, length, 128]";
  }
  if (q.numel() == 0) return;
  const auto view = [](tvm::ffi::TensorView x) {
    const auto data = global_ptr(static_cast<Bf16*>(x.data_ptr()) + x.byte_offset() / 2).aligned<16>();
    const auto pitch = [&](int dim) { return as_multiple<8>(x.size(dim) > 1 ? x.stride(dim) : kDim); };
    const auto head = pitch(0), row = pitch(1);
    TVM_FFI_CHECK(data && head && row && x.stride(2) == 1, ValueError)
        << "needs contiguous rows that start on 16 bytes";
    return View{*data, Tuple{x.size(0), x.size(1), constant<kDim>}, Tuple{*head, *row, constant<1>}};
  };
  const tvm::ffi::CUDADeviceGuard on_device(device);
  const Kernel launch(kernel, Shared::kBytes);
  int blocks = 0;
  check_cuda(cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, device), "counting multiprocessors");
  launch({.blocks = blocks, .threads = Budget::kThreads, .stream = cudaStream_t(TVMFFIEnvGetStream(kDLCUDA, device))},
         {make_load_map<QTile>(view(q)), make_load_map<KvTile>(view(k)), make_load_map<KvTile>(view(v)),
          make_store_map<OutTile>(view(out)), static_cast<int>(q.size(0)), ceil_div<int>(q.size(1), kTile)});
}

}  // namespace example::attention

// NOLINTNEXTLINE(clang-diagnostic-unused-parameter): the macro has one.
TVM_FFI_DLL_EXPORT_TYPED_FUNC(attend, example::attention::attend);
