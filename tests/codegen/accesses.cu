// What each kind of copy compiles to. check-sass.sh reads the expectations.
#include <plumb/layout/fragment_maps.hpp>
#include <plumb/layout/notation.hpp>
#include <plumb/tile/shared_struct.cuh>
#include <plumb/tile/tile_iterator.cuh>

using namespace plumb;  // NOLINT(*-using-namespace)

template <class T, int Align, int PitchFactor, int ColsFactor = PitchFactor>
using Matrix = decltype(row_major(Ptr<T, Space::global, Align>{}, 1, Multiple<ColsFactor>{}, Multiple<PitchFactor>{}));

template <class From, class To>
__device__ void copy_tile(const From& from, const To& to) {
  copy<128>(tile_of<32, 128>(from, blockIdx.x, blockIdx.y), tile_of<32, 128>(to, blockIdx.x, blockIdx.y));
}

template <class From>
__device__ void stage_tile(const From& from) {
  const auto [tile] = SharedStruct<SharedTile<typename From::Element, 32, 64>>::bind();
  copy_async<128>(tile_of<32, 64>(from, blockIdx.x, 0), tile);
}

constexpr ThreadMap kQuads = ThreadMap::along_rows(32, 128, 128, 4);
constexpr ThreadMap kOperand = detail::WarpGrid{32, 8, 2, 1}.a(32, 2);
constexpr ThreadMap kByteOperand = detail::WarpGrid{64, 8, 4, 1}.a(64, 4);
constexpr Layout kAccumulator = "((4,8),(2,2)):((32,1),(16,8))"_layout;

template <class T, int... Count>
constexpr bool fragments_are_aligned(std::integer_sequence<int, Count...> /*counts*/) {
  const auto widest_bits = [](int count) { return detail::gcd(count * bits_of<T>, 128); };
  return ((8 * alignof(Fragment<T, Count + 1>) % widest_bits(Count + 1) == 0) && ...);
}
template <class... T>
constexpr bool kFragmentsAreAligned = (fragments_are_aligned<T>(std::make_integer_sequence<int, 64>{}) && ...);
static_assert(kFragmentsAreAligned<Nibble, char, short, float, double>, "as aligned as the widest access that fits");
static_assert(alignof(TileIterator<kQuads, Direction::down, Matrix<float, 16, 4>>::Fragment) == 16);

extern "C" {

// SASS of proven: LDG.E.128 STG.E.128
__global__ void proven(Matrix<float, 16, 4> from, Matrix<float, 16, 4> to) { copy_tile(from, to); }

// SASS of even_pitch: LDG.E.64 STG.E.64
__global__ void even_pitch(Matrix<float, 16, 2> from, Matrix<float, 16, 4> to) { copy_tile(from, to); }

// SASS of any_pitch: LDG.E STG.E
__global__ void any_pitch(Matrix<float, 16, 1> from, Matrix<float, 16, 1> to) { copy_tile(from, to); }

// SASS of any_pointer: LDG.E.U16 STG.E.U16
__global__ void any_pointer(Matrix<short, 2, 8> from, Matrix<short, 2, 8> to) { copy_tile(from, to); }

// Only the edge is narrow.
// SASS of any_extent: LDG.E LDG.E.128 STG.E STG.E.128
__global__ void any_extent(Matrix<float, 16, 4, 1> from, Matrix<float, 16, 4, 1> to) { copy_tile(from, to); }

// SASS of column_major_tiles: LDG.E.128 STG.E.128
__global__ void column_major_tiles(Matrix<float, 16, 4> from, Matrix<float, 16, 4> to) {
  copy_tile(transposed(from), transposed(to));
}

// A thread's four floats are contiguous on both sides, but only one side's rows are aligned.
// SASS of pitch_129: LDG.E STG.E.128
__global__ void pitch_129(Ptr<float, Space::global, 16> from, Matrix<float, 16, 4> to) {
  copy<kQuads>(tile_of<32, 128>(row_major(from, 32, 128, Constant<129>{})), tile_of<32, 128>(to));
}

// SASS of iterator: LDG.E.128 STG.E.64
__global__ void iterator(Matrix<float, 16, 4> from, Matrix<float, 8, 4> to) {
  auto target = iterate<kQuads, Direction::across>(to);
  for (auto source = iterate<kQuads, Direction::down>(from); !source.done(); ++source, ++target) {
    target.store(source.load());
  }
}

// SASS of nibbles: LDG.E.128 STG.E.128
__global__ void nibbles(Matrix<Nibble, 16, 32> from, Matrix<Nibble, 16, 32> to) { copy_tile(from, to); }

// SASS of nibbles_at_any_pitch: LDG.E.U8 REDG.E.AND.STRONG.GPU REDG.E.OR.STRONG.GPU
__global__ void nibbles_at_any_pitch(Matrix<Nibble, 16, 1> from, Matrix<Nibble, 16, 1> to) { copy_tile(from, to); }

// SASS of async_16_bytes: LDGSTS.E.BYPASS.128
__global__ void async_16_bytes(Matrix<short, 16, 8> from) { stage_tile(from); }

// SASS of async_4_bytes: LDGSTS.E
__global__ void async_4_bytes(Matrix<short, 16, 2> from) { stage_tile(from); }

// SASS of async_2_bytes: LDG.E.U16 STS.U16
__global__ void async_2_bytes(Matrix<short, 16, 1> from) { stage_tile(from); }

// SASS of matrices: LDSM.16.M88.4 STSM.16.MT88.4
__global__ void matrices() {
  const auto [from, to] = SharedStruct<SharedTile<short, 32, 32>, SharedTile<short, 32, 32>>::bind();
  copy<kOperand>(from, transposed(to));
}

// Rows 72 bytes apart rule ldmatrix out.
// SASS of padded_rows: LDS STSM.16.M88.4
__global__ void padded_rows() {
  const auto [from, to] = SharedStruct<short[32 * 36], SharedTile<short, 32, 32>>::bind();
  copy<kOperand>(make_tile<Layout({32, 32}, {36, 1})>(from), to);
}

// The 8-bit tile of NVIDIA/cutlass#2902, which is contiguous along M.
// SASS of bytes_along_m: LDS.U8 STSM.16.M88.4
__global__ void bytes_along_m() {
  const auto [from, to] = SharedStruct<char[64 * 64], SharedTile<char, 64, 64>>::bind();
  copy<kByteOperand>(make_tile<"((64,1),(8,8)):((1,0),(64,512))"_layout>(from), to);
}

// SASS of layouts: STG.E
__global__ void layouts(int* out, Layout at_run_time) {
  constexpr Layout kLocal = kAccumulator;
  out[offset<kAccumulator>(threadIdx.x, 1)] = static_cast<int>(kLocal(threadIdx.x) + at_run_time(threadIdx.x, 1));
}
}
