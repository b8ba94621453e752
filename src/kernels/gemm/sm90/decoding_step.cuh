// One stage of 4-bit weights by 16-bit rows. The weights are wgmma's A, and are decoded into one set of registers while
// the tensor cores read another.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "plumb/gemm/hopper_config.hpp"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

template <HopperConfig Config, int StepK>
struct DecodingStep {
  using CodeTile = SharedTile<Byte, Config.tile_m, StepK / 2>;
  using TileB = SharedTile<Half, Config.tile_n, StepK, 128>;

  /// The values of K that are decoded at a time.
  static constexpr int kGroupK = StepK > 128 || (StepK > 64 && Config.tile_m <= 128) ? 64 : 32;

  /// `decode(word, half, k)` gives this lane's two weights from the codes of row `row + 8 * half` that start at `k`.
  template <DType Type, int Count, class Decode>
  PLUMB_DEVICE static void multiply(Fragment<float, Count>& sums, const CodeTile& codes, int row, const TileB& b,
                                    Decode decode) {
#pragma unroll
    for (int group = 0; group < StepK / kGroupK; ++group) {
      // Word w of a[k] holds row g + 8 * (w % 2) at K = 16 * k + 8 * (w / 2) + 2 * q and the next, for lane 4 * g + q:
      // byte q of each word of codes.
      Fragment<Half, 8> a[kGroupK / 16];
#pragma unroll
      for (int chunk = 0; chunk < kGroupK / 32; ++chunk) {
        const int in_step = group * kGroupK / 32 + chunk;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const auto words = load<16>(codes.at(row + 8 * half, in_step * Constant<16>{}));
#pragma unroll
          for (int i = 0; i < 4; ++i)
            a[2 * chunk + i / 2].words[half + 2 * (i % 2)] = decode(words.word(i), half, 32 * in_step + 8 * i);
        }
      }
      // Decoding that sank below the fence would make ptxas serialise the wgmmas.
#pragma unroll
      for (int i = 0; i < kGroupK / 4; ++i) ptx::pin(a[i / 4].words[i % 4]);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < kGroupK / 16; ++k)
        wgmma<Type>(sums, a[k], describe<Major::k>(b, Constant<0>{}, group * kGroupK / 16 + k), true);
      wgmma_commit();
      // Registers that stay in flight from one step to the next are lost to the whole kernel.
      group + 1 < StepK / kGroupK ? wgmma_wait<1>() : wgmma_wait<0>();
    }
  }

  /// Adds the FP16 product of a slice of 16 of K, times each row's factor. It uses mma.sync, whose sums lie as wgmma's
  /// do, and which needs no other warp.
  template <int Count>
  PLUMB_DEVICE static void add_outliers(Fragment<float, Count>& sums, const std::uint32_t (&a)[4],
                                        const float (&factors)[2], const TileB& b, int slice, int lane) {
    if (__all_sync(~0U, factors[0] == 0 && factors[1] == 0)) return;
    const auto mine = b.at(lane % 8, (2 * slice + lane / 8 % 2) * Constant<8>{});
#pragma unroll
    for (int atom = 0; atom < Count / 4; ++atom) {
      const auto columns = load_matrices<4>(mine + atom * Constant<8 * TileB::kStripCols>{});
      float slice_sums[4] = {};
      ptx::mma<ptx::MmaInput::f16>(slice_sums, a, {columns.word(0), columns.word(1)});
      Outlier::add(&sums.words[4 * atom], slice_sums, factors);
      __syncwarp();  // Or ptxas would start all the MMAs at once, and spill.
    }
  }
};

}  // namespace plumb::detail
