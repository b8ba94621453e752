// Quantises a matrix, its transpose or both to FP8. A block takes a square tile, and each thread keeps 16 rows of 8
// values in registers: eight runs of the transpose, and half a run of each row.
#include "kernels/convert/run.cuh"
#include "kernels/entries.hpp"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::convert {
namespace {

constexpr int kRows = QuantizeBoth::kThreadRows, kCols = QuantizeBoth::kThreadCols;
#if __CUDA_ARCH__ >= 900
constexpr int kResidentBlocks = 4;
#else
constexpr int kResidentBlocks = 3;  // Older GPUs round to FP8 in software, which takes more registers.
#endif
using Packed = Fragment<Half, kCols>;

/// For each form, each of the two warps that share a line leaves its maximum. Then come the lines' scales.
using Shared = SharedStruct<Half[2 * 2 * kTileLines], float[2 * kTileLines]>;

/// Two magnitudes in a word, compared as integers. One more in the exponent carries infinity and NaN into the sign, so
/// that they lose.
template <DType Type>
struct PairOfMaxima {
  static constexpr std::uint32_t kCarry = Type == DType::bf16 ? 0x0080'0080 : 0x0400'0400;
  std::uint32_t word = kCarry;

  PLUMB_DEVICE void add(std::uint32_t values) { word = __viaddmax_s16x2(values & 0x7FFF'7FFF, kCarry, word); }
  PLUMB_DEVICE void merge(std::uint32_t other) { word = __viaddmax_s16x2(other, 0, word); }

  /// Over the lanes whose numbers differ in the bits from `first` to below `end`.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t over_lanes(int first, int end) {
#pragma unroll
    for (int distance = first; distance < end; distance *= 2) merge(__shfl_xor_sync(~0U, word, distance));
    return word - kCarry;
  }
};

/// A warp has four threads down and eight across, and a block two warps each way.
struct Place {
  int lane = ptx::lane_index(), warp_down = thread_index() / 64, warp_across = thread_index() / 32 % 2;

  [[nodiscard]] PLUMB_DEVICE auto row() const { return (4 * warp_down + lane / 8) * Constant<kRows>{}; }
  [[nodiscard]] PLUMB_DEVICE auto col() const { return (8 * warp_across + lane % 8) * Constant<kCols>{}; }
};

template <DType Type>
PLUMB_DEVICE void leave_maxima(const Packed (&values)[kRows], Place place, Ptr<Half, Space::shared, 16> maxima) {
  PairOfMaxima<Type> of_cols[kCols / 2];
  Packed found;
#pragma unroll
  for (int pair = 0; pair < kRows / 2; ++pair) {
    PairOfMaxima<Type> of_rows[2];
#pragma unroll
    for (int i = 0; i < kCols; ++i) {
      const std::uint32_t word = values[2 * pair + i % 2].word(i / 2);
      of_rows[i % 2].add(word);
      of_cols[i / 2].add(word);
    }
    PairOfMaxima<Type> both{__byte_perm(of_rows[0].word, of_rows[1].word, 0x5410)};
    both.merge(__byte_perm(of_rows[0].word, of_rows[1].word, 0x7632));
    found.set_word(pair % 4, both.over_lanes(1, 8));
    if (pair % 4 == 3 && place.lane % 8 == 0)
      store(maxima + (place.warp_across * Constant<kTileLines>{} + place.row() + pair / 4 * Constant<8>{}), found);
  }
#pragma unroll
  for (int i = 0; i < kCols / 2; ++i) found.set_word(i, of_cols[i].over_lanes(8, 32));
  if (place.lane < 8) store(maxima + ((2 + place.warp_down) * Constant<kTileLines>{} + place.col()), found);
}

/// From the maxima of one form's lines.
PLUMB_DEVICE std::uint32_t largest_in_tile(Ptr<Half, Space::shared, 16> maxima) {
  const Packed mine = load<kCols>(maxima + ptx::lane_index() * Constant<kCols>{});
  std::uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kCols; ++i) largest = max(largest, std::uint32_t{mine.get(i)});
  return __reduce_max_sync(~0U, largest);
}

/// The scale of this thread's line of a form, in the tile that is `band` tiles down that form and `block` along it.
template <DType Type>
PLUMB_DEVICE float settle_scale(const QuantizeBoth& step, const QuantizeBoth::Form& form, int band, int block,
                                Ptr<Half, Space::shared, 16> maxima) {
  if (!form.wanted) return 1;
  const int row = band * kTileLines + thread_index();
  const auto scale_of = [](std::uint32_t largest) { return fp8_scale(from_bits(largest), DType::e4m3, DType::f32); };
  const auto place_of = [&](int scale_row) {
    return unsafe_assume<float, Space::global>(form.scales.address_of(0, scale_row, block));
  };
  if (step.one_scale) {
    const float scale = scale_of(to_bits(widen_bits<Type>(largest_in_tile(maxima))));
    if (thread_index() == 0) store(place_of(band), scale);
    return scale;
  }
  if (row >= form.rows) return 1;
  std::uint32_t largest = 0;
  if (step.pass == Pass::write) {
    largest = load(form.maxima + row);
  } else {
    const auto mine = maxima + thread_index();
    largest = to_bits(widen_bits<Type>(max(load<1>(mine).word(0), load<1>(mine + kTileLines).word(0))));
  }
  if (step.pass == Pass::measure) {
    atomicMax(&object_at(form.maxima + row), largest);
    return 1;
  }
  const float scale = scale_of(largest);
  if (step.pass == Pass::both || block == 0) store(place_of(row), scale);
  return scale;
}

/// A thread takes one row of the tile.
PLUMB_DEVICE void prefetch_tile(const QuantizeBoth& step, int index) {
  if (index >= step.blocks) return;
  const auto [band, block] = step.across.divide(index);
  const int row = band * kTileLines + thread_index();
#pragma unroll
  for (int col = block * kTileLines; col < (block + 1) * kTileLines; col += 64) {
    if (row < step.forms[0].rows && col < step.forms[1].rows) prefetch(step.values.at(0, row, col));
  }
}

template <DType Type>
__global__ void __launch_bounds__(QuantizeBoth::kThreads, kResidentBlocks)
    quantize_both(const __grid_constant__ StepParams<QuantizeBoth> params) {
  const auto [maxima, scales] = Shared::bind();
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const QuantizeBoth& step = params.step.open(waited);
  const auto& [straight, transposed] = step.forms;

  // Measuring goes backwards, so that writing starts with what L2 still holds.
  const int index = static_cast<int>(step.pass == Pass::measure ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const auto [band, block] = step.across.divide(index);
  const Place place;
  const auto row = band * Constant<kTileLines>{} + place.row();
  const auto col = block * Constant<kTileLines>{} + place.col();
  const bool inside = row.value() < straight.rows && col.value() < transposed.rows;
  Packed values[kRows] = {};
  if (inside) {
    auto from = step.values.at(0, row.value(), col);
#pragma unroll
    for (int i = 0; i < kRows; ++i, from = from + step.values.row_stride) values[i] = load<kCols>(from);
  }

  if (step.lead > 0) prefetch_tile(step, index + step.lead);

  if (step.pass != Pass::write) {
    leave_maxima<Type>(values, place, maxima);
    __syncthreads();
  }
  const float of_row = settle_scale<Type>(step, straight, band, block, maxima);
  const float of_col = settle_scale<Type>(step, transposed, block, band, maxima + Constant<2 * kTileLines>{});
  if (step.pass == Pass::measure) return;
  store(scales + thread_index(), of_row);
  store(scales + (kTileLines + thread_index()), of_col);
  __syncthreads();
  if (!inside) return;

  if (straight.wanted) {
    auto to = straight.codes.at(0, row.value(), col);
#pragma unroll
    for (int i = 0; i < kRows; ++i, to = to + straight.codes.row_stride) {
      Values<kCols> run;
#pragma unroll
      for (int j = 0; j < kCols; ++j) run.at[j] = widen_bits<Type>(values[i].get(j));
      store(to, fp8_codes(run, load(scales + place.row() + i), DType::e4m3));
    }
  }
  if (!transposed.wanted) return;
  // A zero that ptxas cannot see. Otherwise it keeps the widened values, which take twice the registers.
  const auto zero = static_cast<std::uint32_t>(step.blocks >> 31);
#pragma unroll
  for (int i = 0; i < kRows * kCols / 2; ++i) values[i / 4].set_word(i % 4, values[i / 4].word(i % 4) + zero);
  auto to_transposed = transposed.codes.at(0, col.value(), row);
#pragma unroll
  for (int j = 0; j < kCols; ++j, to_transposed = to_transposed + transposed.codes.row_stride) {
    Run run;
#pragma unroll
    for (int i = 0; i < kRows; ++i) run.at[i] = widen_bits<Type>(values[i].get(j));
    store(to_transposed, fp8_codes(run, load(scales + place.col() + (kTileLines + j)), DType::e4m3));
  }
}

template <DType Type>
const StepEntry<QuantizeBoth> kQuantizeBoth{quantize_both<Type>, QuantizeBoth::kThreads, Shared::kBytes};

}  // namespace

const StepEntry<QuantizeBoth>& quantize_both_entry(DType values) {
  return values == DType::bf16 ? kQuantizeBoth<DType::bf16> : kQuantizeBoth<DType::f16>;
}

}  // namespace plumb::detail::convert
