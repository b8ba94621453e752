// sums += A B^T on tensor cores, for A of [M, K] and B of [N, K]. Pass transposed(tile) for an operand stored the other
// way. The sums are a RegisterTile, so convert(), coordinates() and store() work on them.
#pragma once

#include <type_traits>

#include "plumb/layout/fragment_maps.hpp"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/copy.cuh"
#include "plumb/tile/wgmma.cuh"

struct __nv_fp8_e4m3;  // NOLINT(*-identifier-naming)
struct __nv_fp8_e5m2;  // NOLINT(*-identifier-naming)

namespace plumb {
namespace detail {

template <class T>
PLUMB_CONSTEXPR ptx::MmaInput mma_input() {
  if (std::is_same_v<T, __half>) return ptx::MmaInput::f16;
  if (std::is_same_v<T, __nv_fp8_e4m3>) return ptx::MmaInput::e4m3;
  if (std::is_same_v<T, __nv_fp8_e5m2>) return ptx::MmaInput::e5m2;
  return std::is_same_v<T, float> ? ptx::MmaInput::tf32 : ptx::MmaInput::bf16;
}

template <class T, int M, int N, int Step, class A, class B>
PLUMB_DEVICE constexpr void check_operands() {
  static_assert(std::is_same_v<ValueOf<A>, T> && std::is_same_v<ValueOf<B>, T>,
                "plumb: both operands must have the MMA's element type; convert<T>() registers first");
  static_assert(A::kRows == M && B::kRows == N && A::kCols == B::kCols,
                "plumb: an MMA takes A as [M, K] and B as [N, K]; pass transposed(tile) for one stored the other way");
  static_assert(A::kCols % Step == 0, "plumb: an MMA's K must be a multiple of 32 bytes; use wider tiles");
}

/// One step of K of an operand: `Words` registers for each atom.
template <ThreadMap Whole, ThreadMap Step, int Words, TileLike Tile>
PLUMB_DEVICE auto operand_step(const Tile& tile, int step) {
  return load<Step>(tile_of<Step.rows, Step.cols>(tile, Constant<0>{}, step));
}

template <ThreadMap Whole, ThreadMap Step, int Words, class T, ThreadMap Map>
PLUMB_DEVICE auto operand_step(const RegisterTile<T, Map>& values, int step) {
  static_assert(Map == Whole,
                "plumb: these registers are not arranged as the MMA reads them; load them with its kA<K> or kB<K>");
  constexpr int kSteps = Whole.cols / Step.cols;
  RegisterTile<T, Step> part;
#pragma unroll
  for (int i = 0; i < part.kWords; ++i) part.words[i] = values.words[(i / Words * kSteps + step) * Words + i % Words];
  return part;
}

template <class Tile, Integer First>
PLUMB_DEVICE MatrixDescriptor<Major::k> describe_operand(const Tile& /*tile*/, First /*first*/, int /*step*/) {
  static_assert(sizeof(Tile) == 0,
                "plumb: wgmma reads a SharedTile or a transposed() one, and only A may be in registers; copy the "
                "operand into one first");
  return {};
}

template <Major Contiguous = Major::k, class T, int Rows, int Cols, int Width, Integer First>
PLUMB_DEVICE auto describe_operand(const SharedTile<T, Rows, Cols, Width>& tile, First first, int step) {
  static_assert(std::is_const_v<T>,
                "plumb: wgmma may miss what threads wrote to this tile; pass the tile that team.publish(tile) returns, "
                "or if only TMA writes it, declare it SharedTile<const T, ...>");
  return describe<Contiguous>(tile, first, step);
}

template <class T, int Rows, int Cols, int Width, Integer First>
PLUMB_DEVICE auto describe_operand(const TransposedTile<SharedTile<T, Rows, Cols, Width>>& tile, First first,
                                   int step) {
  return describe_operand<Major::mn>(tile.original, first, step);
}

template <class T>
PLUMB_CONSTEXPR DType wgmma_input() {
  if (std::is_same_v<T, __half>) return DType::f16;
  if (std::is_same_v<T, __nv_fp8_e4m3>) return DType::e4m3;
  if (std::is_same_v<T, __nv_fp8_e5m2>) return DType::e5m2;
  return std::is_same_v<T, __nv_bfloat16> ? DType::bf16 : DType::none;
}

}  // namespace detail

/// mma.sync over M x N sums, by a grid of warps. T is __nv_bfloat16, __half, float (multiplied as TF32, truncated),
/// __nv_fp8_e4m3 or __nv_fp8_e5m2.
template <class T, int M, int N, int WarpsM = 1, int WarpsN = 1>
class WarpMma {
  static_assert(std::is_same_v<T, __nv_bfloat16> || detail::mma_input<T>() != ptx::MmaInput::bf16,
                "plumb: mma.sync multiplies __nv_bfloat16, __half, float, __nv_fp8_e4m3 or __nv_fp8_e5m2");
  static_assert(M > 0 && N > 0 && M % (16 * WarpsM) == 0 && N % (8 * WarpsN) == 0,
                "plumb: each warp needs a multiple of 16 rows and of 8 columns; use fewer warps or a larger tile");
  static constexpr detail::WarpGrid kGrid{M, N, WarpsM, WarpsN};
  static constexpr int kPerWord = 32 / bits_of<T>;
  static constexpr int kStep = 8 * kPerWord;

 public:
  static constexpr int kThreads = 32 * WarpsM * WarpsN;
  static constexpr ThreadMap kSums = kGrid.sums();
  template <int K>
  static constexpr ThreadMap kA = kGrid.a(K, kPerWord);
  template <int K>
  static constexpr ThreadMap kB = kGrid.b(K, kPerWord);
  using Sums = RegisterTile<float, kSums>;

  /// Each operand is any tile, or registers under kA<K> or kB<K>.
  template <class A, class B>
  PLUMB_DEVICE static void accumulate(Sums& sums, const A& a, const B& b) {
    detail::check_operands<T, M, N, kStep, A, B>();
    constexpr int kAtomsM = kGrid.atoms_m();
    constexpr int kAtomsN = kGrid.atoms_n();
#pragma unroll
    for (int step = 0; step < A::kCols / kStep; ++step) {
      const auto x = detail::operand_step<kA<A::kCols>, kA<kStep>, 4>(a, step);
      const auto y = detail::operand_step<kB<A::kCols>, kB<kStep>, 2>(b, step);
#pragma unroll
      for (int atom = 0; atom < kAtomsM * kAtomsN; ++atom) {
        const int i = 4 * (atom / kAtomsN);
        const int j = 2 * (atom % kAtomsN);
        Fragment<float, 4> part = sums.template run<4>(atom);
        ptx::mma<detail::mma_input<T>()>(part.words, {x.word(i), x.word(i + 1), x.word(i + 2), x.word(i + 3)},
                                         {y.word(j), y.word(j + 1)});
        sums.set_run(atom, part);
      }
    }
  }
};

/// wgmma over M x N sums, by one warpgroup for each 64 rows. T is __nv_bfloat16, __half, __nv_fp8_e4m3 or
/// __nv_fp8_e5m2.
template <class T, int M, int N>
class WarpgroupMma {
  static constexpr DType kType = detail::wgmma_input<T>();
  static_assert(kType != DType::none,
                "plumb: wgmma multiplies __nv_bfloat16, __half, __nv_fp8_e4m3 or __nv_fp8_e5m2; use WarpMma for float");
  static_assert(M > 0 && M % 64 == 0 && N > 0 && N % 8 == 0 && N <= 256,
                "plumb: wgmma needs M to be a multiple of 64, and N a multiple of 8 up to 256");
  static constexpr detail::WarpGrid kGrid{M, N, M / 16, 1};
  static constexpr int kPerWord = 32 / bits_of<T>;
  static constexpr int kStep = 8 * kPerWord;

 public:
  static constexpr int kThreads = 2 * M;
  static constexpr ThreadMap kSums = kGrid.sums();
  template <int K>
  static constexpr ThreadMap kA = kGrid.a(K, kPerWord);
  using Sums = RegisterTile<float, kSums>;

  /// Starts one group, which wgmma_wait() or wgmma_finish() ends. Unless `add`, it overwrites the sums. B is a
  /// SharedTile of const elements; A is one too, or registers under kA<K>.
  template <class A, class B>
  PLUMB_DEVICE static void start(Sums& sums, const A& a, const B& b, bool add = true) {
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
    static_assert(sizeof(A) == 0,
                  "plumb: wgmma exists on sm_90a alone; compile with -gencode=arch=compute_90a,code=sm_90a, "
                  "since -arch=sm_90a also builds for plain sm_90");
#endif
    detail::check_operands<T, M, N, kStep, A, B>();
    constexpr int kSteps = A::kCols / kStep;
    // Whatever computes the sums or A's registers must stay above the fence.
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) ptx::pin(sums.words[i]);
    if constexpr (TileLike<A>) {
      const auto row = __shfl_sync(~0U, thread_index() % kThreads / 128, 0) * Constant<64>{};
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma<kType>(sums, detail::describe_operand(a, row, step), detail::describe_operand(b, Constant<0>{}, step),
                     add || step > 0);
      }
    } else {
      Fragment<T, 4 * kPerWord> steps[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        steps[step] = detail::operand_step<kA<A::kCols>, kA<kStep>, 4>(a, step);
#pragma unroll
        for (std::uint32_t& word : steps[step].words) ptx::pin(word);
      }
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma<kType>(sums, steps[step], detail::describe_operand(b, Constant<0>{}, step), add || step > 0);
      }
    }
    wgmma_commit();
  }
};

}  // namespace plumb
