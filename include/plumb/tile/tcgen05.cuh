// Blackwell's matrix multiply. A pair of blocks sums 256 rows by up to 256 columns in tensor memory: each block has
// 128 rows of A and half of B in its shared memory, and receives its 128 rows of the sums. A PairPipeline lends them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "plumb/ptx/tcgen05.cuh"
#include "plumb/tile/tiled_mma.cuh"

namespace plumb {

template <int Stages, int Cols, int ScaleCols = 0>
class PairPipeline;

/// The rows of sums that each block of a pair holds, and the warps that read them: the block's first.
inline constexpr int kPairBlockRows = 128;
inline constexpr int kPairReaderWarps = 8;

/// Which 16 rows a reading warp gets. Warp w can reach only the 32 lanes of tensor memory from 32 (w % 4) on.
PLUMB_HOST_DEVICE constexpr int band_of_reader(int warp) { return 2 * (warp & 3) + (warp >> 2); }

namespace detail {

// Fields of an instruction descriptor. It is a register, so they may change from tile to tile.
inline constexpr std::uint32_t kSumsInFp32 = 1 << 4;
PLUMB_HOST_DEVICE constexpr std::uint32_t pair_types(std::uint32_t a, std::uint32_t b) { return a << 7 | b << 10; }
PLUMB_HOST_DEVICE constexpr std::uint32_t pair_shape(Multiple<16> cols) {
  return 2 * kPairBlockRows / 16 << 24 | cols.value() >> 3 << 17;
}

/// tcgen05 reads wgmma's descriptors, once they have this mark.
template <Major Contiguous>
PLUMB_HOST_DEVICE constexpr std::uint64_t pair_descriptor(MatrixDescriptor<Contiguous> operand) {
  return operand.bits | std::uint64_t{1} << 46;
}

/// A form starts the instruction for each 32 bytes of K. `cols` counts both blocks' halves of B.
struct HalfForm {
  DType type;
  Multiple<16> cols;

  template <Major A, Major B>
  PLUMB_DEVICE void start(std::uint32_t sums, MatrixDescriptor<A> a, MatrixDescriptor<B> b, int /*step*/,
                          bool add) const {
    constexpr std::uint32_t kLayouts = int{A == Major::mn} << 15 | int{B == Major::mn} << 16;
    const std::uint32_t types = type == DType::bf16 ? pair_types(1, 1) : pair_types(0, 0);
    ptx::tcgen05_mma_f16(sums, pair_descriptor(a), pair_descriptor(b),
                         pair_shape(cols) | kSumsInFp32 | kLayouts | types, add);
  }
};

template <int Cols>
PLUMB_CONSTEXPR ThreadMap pair_sums_map() {
  ThreadMap map = WarpGrid{16, Cols, 1, 1}.sums();
  map.rows = kPairBlockRows;
  map.thread_steps.add(4, {16 * band_of_reader(1), 0}).add(2, {16 * band_of_reader(4), 0});
  return map;
}

}  // namespace detail

/// Sums that the tensor cores are working on. They can only be added to.
template <int Cols>
class OpenSums {
 public:
  OpenSums(const OpenSums&) = delete;
  OpenSums& operator=(const OpenSums&) = delete;

  /// Starts sums += A B^T, for A of [128, K] and this block's half of B, [Cols / 2, K]: SharedTiles of __nv_bfloat16
  /// or __half, or transposed() ones. The other block's lie at the same addresses. A tile's first product overwrites.
  template <class A, class B>
  PLUMB_DEVICE void add_product(const A& a, const B& b) {
    using T = detail::ValueOf<A>;
    static_assert(std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __half>,
                  "plumb: add_product() multiplies __nv_bfloat16 or __half");
    add_product(a, b, detail::HalfForm{std::is_same_v<T, __half> ? DType::f16 : DType::bf16, Constant<Cols>{}});
  }

  /// For Plumb's own kernels, whose types and width are known only at run time.
  template <class A, class B, class Form>
  PLUMB_DEVICE void add_product(const A& a, const B& b, const Form& form) {
    static_assert(2 * B::kRows == Cols, "plumb: each block of a pair holds half of B; give its tile Cols / 2 rows");
    detail::check_operands<detail::ValueOf<A>, kPairBlockRows, B::kRows, 16, A, B>();
#pragma unroll
    for (int step = 0; step < A::kCols / 16; ++step) {
      form.start(address_, detail::describe_operand(a, Constant<0>{}, step),
                 detail::describe_operand(b, Constant<0>{}, step), step, started_);
      started_ = true;
    }
  }

  /// This only explains the mistake.
  template <int Width>
  PLUMB_DEVICE void load(int /*index*/) const {
    static_assert(Width < 0,
                  "plumb: these sums are still being multiplied; read them in the pipeline's read(), which waits for "
                  "their commit");
  }

 private:
  template <int, int, int>
  friend class PairPipeline;

  PLUMB_DEVICE explicit OpenSums(std::uint32_t address) : address_(address) {}

  std::uint32_t address_;
  bool started_ = false;
};

/// A block's 128 x Cols sums, once their products are done.
template <int Cols>
class FinishedSums {
 public:
  template <class Forged = FinishedSums>
  PLUMB_DEVICE FinishedSums() {
    static_assert(sizeof(Forged) == 0, "plumb: FinishedSums cannot be made up; the pipeline's read() gives them");
  }
  FinishedSums(const FinishedSums&) = delete;
  FinishedSums& operator=(const FinishedSums&) = delete;

  /// The `index`th run of `Width` columns. Those from `used` on may be left zero. It returns only once the values have
  /// arrived, so the sums cannot be handed back under a load.
  template <int Width>
  [[nodiscard]] PLUMB_DEVICE auto load(int index, int used = Width) const {
    static_assert(Width % 8 == 0 && Cols % Width == 0, "plumb: load a multiple of 8 columns that divides the sums'");
    constexpr int kRun = detail::gcd(Width, 32);
    RegisterTile<float, detail::pair_sums_map<Width>()> sums{};
#pragma unroll
    for (int first = 0; first < Width; first += kRun) {
      if (first >= used) break;
#pragma unroll
      for (int i = first / 2; i < (first + kRun) / 2; i += 4) {
        ptx::tcgen05_ld(sums.words[i], sums.words[i + 1], sums.words[i + 2], sums.words[i + 3],
                        address_ + (index * Width + 2 * i));
      }
    }
    ptx::tcgen05_wait_ld();
#pragma unroll
    for (int i = 0; i < Width / 2; ++i) ptx::pin(sums.words[i]);
    return sums;
  }

 private:
  template <int, int, int>
  friend class PairPipeline;

  /// An address has the lane in its upper half.
  PLUMB_DEVICE explicit FinishedSums(std::uint32_t address)
      : address_(address + (16 * band_of_reader(ptx::warp_index()) << 16)) {}

  std::uint32_t address_;
};

}  // namespace plumb
