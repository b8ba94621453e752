// Small products with a short K, at any strides. Their time is latency, so this kernel has as few instructions between
// the grid wait and its stores as can be: one round of single loads into shared memory, FFMA, and single stores.
#include "kernels/gemm/params.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace shallow {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kStepK = 32;

/// Brings a step of an operand's tile into shared memory as FP32, with a line for each value of K. Neighbouring threads
/// load neighbours, and what lies outside the operand becomes zero.
template <class T, int Extent, int Pitch>
class TileLoader {
  static constexpr int kLoads = Extent * kStepK / kThreads;
  static constexpr int kLinesAcrossK = kThreads / Extent;

 public:
  /// `extent` is how much of the tile lies inside the operand.
  PLUMB_DEVICE TileLoader(Major major, Origin origin, int extent) : along_k_(major == Major::k) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int own = along_k_ ? thread / kStepK : thread % Extent;
    k_ = along_k_ ? thread % kStepK : thread / Extent;
    line_ = ptx::opaque(along_k_ ? origin.first.value() + own : k_);
    along_ = ptx::opaque(along_k_ ? k_ : origin.first.value() + own);
    inside_ = ptx::opaque(along_k_ ? (extent - own + kWarps - 1) / kWarps : (own < extent ? kLoads : 0));
    place_ = ptx::opaque(k_ * Pitch + own);
  }

  PLUMB_DEVICE void request(const Lines& lines, int batch, int first_k, int k_left) {
    auto from = unsafe_assume<T, Space::global>(lines.address) +
                (batch * lines.batch_stride + (line_ + (along_k_ ? 0 : first_k)) * lines.pitch +
                 (along_ + (along_k_ ? first_k : 0)) * lines.step);
    const std::int64_t stride = lines.pitch * (along_k_ ? kWarps : kLinesAcrossK);
    const int count =
        min(inside_, along_k_ ? (k_ < k_left ? kLoads : 0) : (k_left - k_ + kLinesAcrossK - 1) / kLinesAcrossK);
#pragma unroll
    for (int i = 0; i < kLoads; ++i, from = from + stride) {
      values_[i] = {};
      if (i < count) values_[i] = load<1>(from);
    }
  }

  PLUMB_DEVICE void stage(DType type, Ptr<float, Space::shared, 16> tile) const {
    const int stride = along_k_ ? kWarps : kLinesAcrossK * Pitch;
    const auto stage_as = [&](auto widen) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) store(tile + (place_ + i * stride), widen(values_[i].get(0)));
    };
    if constexpr (std::is_same_v<T, float>) {
      stage_as([](float value) { return value; });
    } else if (type == DType::bf16) {
      stage_as([](Half bits) { return ptx::unpack_bf16(bits); });
    } else {
      stage_as([](Half bits) { return ptx::unpack_f16(bits); });
    }
  }

 private:
  bool along_k_;
  int k_, line_, along_;  // Of this thread's first value.
  int inside_;            // Its loads that lie within the operand's M or N.
  int place_;
  Fragment<T, 1> values_[kLoads];
};

/// A warp has consecutive rows, and a lane every 32nd column.
template <int M, int N>
struct SharedPlan {
  static constexpr int kPitchA = M + 4, kPitchB = N + 1;  // The extra values spread a column over the banks.

  Arena<16> arena;
  Slot<float, 16> a, b;

  constexpr SharedPlan() : a(arena.add<float, 16>(kStepK * kPitchA)), b(arena.add<float, 16>(kStepK * kPitchB)) {}
};

template <int M, int N>
PLUMB_DEVICE void multiply(Ptr<float, Space::shared, 16> tile_a, Ptr<float, Space::shared, 16> tile_b, int k_left,
                           Patch<M / kWarps, 1> (&sums)[N / 32]) {
  using Shared = SharedPlan<M, N>;
  constexpr int kRows = M / kWarps, kUnroll = 4;
  auto a = tile_a + ptx::warp_index() * Constant<kRows>{};
  auto b = tile_b + ptx::lane_index();
#pragma unroll 1
  for (int left = min(k_left, kStepK); left > 0; left -= kUnroll) {
#pragma unroll
    for (int k = 0; k < kUnroll; ++k, a = a + Constant<Shared::kPitchA>{}, b = b + Shared::kPitchB) {
      Fragment<float, kRows> x;
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) x.set_run(i, load<4>(a + i * Constant<4>{}));
#pragma unroll
      for (int col = 0; col < N / 32; ++col) {
        const float y = load(b + 32 * col);
#pragma unroll
        for (int row = 0; row < kRows; ++row) sums[col].at[row][0] = __fmaf_rn(x.words[row], y, sums[col].at[row][0]);
      }
    }
  }
}

template <int Rows, int Cols>
PLUMB_DEVICE void finish_tile(const Output& output, bool bare, const OutputTile& tile,
                              const Patch<Rows, 1> (&sums)[Cols]) {
  const int row = ptx::warp_index() * Rows, lane = ptx::lane_index();
  const auto place = [&](int col) {
    return Place{tile.batch, tile.row + row, tile.col + lane + 32 * col,
                 lane + 32 * col < tile.cols ? tile.rows - row : 0};
  };
  if (bare) {
    const auto first = element_of(output.d, tile.batch, place(0).row, place(0).col);
#pragma unroll
    for (int col = 0; col < Cols; ++col)
      store_patch(first + 32 * col * output.d.col_stride, output.d.row_stride, place(col).rows, sums[col]);
    return;
  }
  const Factors factors = read_factors(output);
#pragma unroll
  for (int col = 0; col < Cols; ++col) finish(output, factors, place(col), sums[col]);
}

template <class T, int M, int N>
__global__ void __launch_bounds__(kThreads, 3) shallow_gemm(const __grid_constant__ Params params) {
  using Shared = SharedPlan<M, N>;
  constexpr Shared kShared;
  const auto shared = kShared.arena.bind(dynamic_shared());
  auto item = static_cast<int>(blockIdx.x);
#pragma unroll 1
  do {
    const WorkItem work = params.schedule.at(item, 0);
    TileLoader<T, M, Shared::kPitchA> load_a(params.major_a, work.a, work.output.rows);
    TileLoader<T, N, Shared::kPitchB> load_b(params.major_b, work.b, work.output.cols);
    const GridToken waited = grid_wait();
    if (params.release_early) launch_dependents();
    Patch<M / kWarps, 1> sums[N / 32] = {};
#pragma unroll 1
    for (int k = 0; k < params.k + kStepK; k += kStepK) {
      if (k < params.k) {
        load_a.request(params.a.open(waited), work.a.batch, k, params.k - k);
        load_b.request(params.b.open(waited), work.b.batch, k, params.k - k);
      }
      if (k > 0) multiply<M, N>(shared[kShared.a], shared[kShared.b], params.k - k + kStepK, sums);
      if (k >= params.k) break;
      __syncthreads();
      load_a.stage(params.type, shared[kShared.a]);
      load_b.stage(params.type, shared[kShared.b]);
      __syncthreads();
    }
    finish_tile(params.output.open(waited), params.bare, work.output, sums);
  } while ((item += static_cast<int>(gridDim.x)) < params.schedule.items());
}

struct Shallow {
  template <KernelRow Row>
  static Compiled<Params> compile() {
    static_assert(Row.tile_k == kStepK);
    using T = std::conditional_t<Row.loop == Loop::shallow, Half, float>;
    return {shallow_gemm<T, Row.tile_m, Row.tile_n>, kThreads, SharedPlan<Row.tile_m, Row.tile_n>{}.arena.bytes()};
  }
};

}  // namespace
}  // namespace shallow

template <>
const AnyEntry& entry_in<Unit::shallow>(int kernel) {
  return compile_rows<Unit::shallow, shallow::Shallow>(kernel);
}

}  // namespace plumb::detail
