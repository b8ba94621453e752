// Steps of 4-bit weights by 16-bit rows. The weights are wgmma's A, and are decoded into one set of registers while the
// tensor cores read another.
//
// Lane 4 * g + q has rows g and g + 8, and two values of each 8 of K. In K's own order those are byte q of each word of
// codes. If the rows have been through a Permute step, the lane has quarter q of the step instead, in whole words.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "plumb/gemm/hopper_config.hpp"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/ring.cuh"
#include "plumb/tile/wgmma.cuh"
#include "steps/kernels.hpp"

namespace plumb::detail {

template <HopperConfig Config, int StepK, bool Permuted>
class DecodingSteps {
  /// The values of K that are decoded at a time.
  static constexpr int kGroupK = StepK > 64 && Config.blocks_per_sm == 1 ? 64 : 32;
  static constexpr int kLaneWords = StepK / 32;
  /// A step begins before the last one's wgmmas end. In a wider tile, or beside a second block, other
  /// warpgroups fill that time.
  static constexpr bool kLooksAhead = Config.tile_n <= kWidestPermutedTile && Config.blocks_per_sm == 1;

 public:
  using CodeTile = SharedTile<Byte, Config.tile_m, StepK / 2>;
  using TileB = SharedTile<Half, Config.tile_n, StepK, 128>;

  /// Multiplies steps `step` to `end - 1`. `open(stage, step)` reads a step's scales, and gives an object that has:
  /// - decode(word, pair, half, k): near or far pair `pair` of a word of row g + 8 * half. It starts at `k` of the
  ///   step, or of the lane's quarter;
  /// - amend(for_each): may change what has been decoded. `for_each(visit)` calls `visit(pair, half, k)`;
  /// - has_outliers(), for the whole warp. Then `add_outliers(stage, step)` is called.
  template <DType Type, int Count, class Stages, class Open, class AddOutliers>
  PLUMB_DEVICE static void multiply(Ring<Config.stages>& ring, Stages stages, Fragment<float, Count>& sums, int row,
                                    int step, int end, Open open, AddOutliers add_outliers) {
    int stage = 0;
    decltype(open(0, 0)) scales;
    Words words;
    Group first;
    const auto begin_step = [&]() PLUMB_INLINE_LAMBDA {
      stage = ring.wait();
      scales = open(stage, step);
      read(words, stages.a(stage), row, 0);
      first = decode(scales, stages.a(stage), row, 0, words);
    };
    if (kLooksAhead) begin_step();
#pragma unroll 1
    do {
      if (!kLooksAhead) begin_step();
      const TileB b(stages.b(stage));
      start<Type>(sums, first, b, 0);
#pragma unroll
      for (int k = kGroupK; k < StepK; k += kGroupK) {
        start<Type>(sums, decode(scales, stages.a(stage), row, k, words), b, k);
        wgmma_wait<1>();
      }
      if (scales.has_outliers()) {
        wgmma_finish(sums);
        add_outliers(stage, step);
      }
      const int finished = stage;
      if (++step < end && kLooksAhead) begin_step();
      wgmma_wait<0>();  // Registers that are in flight at either end of the loop are lost to the whole kernel.
      ring.release(finished);
      __syncwarp();  // Or the lanes might go on apart, and ptxas could use no uniform registers.
    } while (step < end);
  }

  // ---- For outliers. They take mma.sync, whose sums lie as wgmma's do, and which needs no other warp.

  /// The two codes of a word that this lane passes to add_outliers(), as a byte.
  PLUMB_DEVICE static std::uint32_t outliers_in(std::uint32_t word, int lane) {
    if (!Permuted) return __byte_perm(word, 0, 0x4440 + lane % 4);
    const std::uint32_t far_pair = word >> 4 * (lane % 4) & 0x000F000F;
    return (far_pair | far_pair >> 12) & 0xFF;
  }

  /// Adds the FP16 product of a slice of 16 of the weights' K, times each row's factor.
  template <int Count>
  PLUMB_DEVICE static void add_outliers(Fragment<float, Count>& sums, const std::uint32_t (&a)[4],
                                        const float (&factors)[2], const TileB& b, int slice, int lane) {
    if (__all_sync(~0U, factors[0] == 0 && factors[1] == 0)) return;
    const auto beside = [&](int word) {
      const int pair = Permuted ? (word % kLaneWords * 4 + lane % 4) * 4 + word / kLaneWords : word * 4 + lane % 4;
      return b.at(lane / 4, pair * Constant<2>{});
    };
    const auto low = beside(2 * slice), high = beside(2 * slice + 1);
#pragma unroll
    for (int atom = 0; atom < Count / 4; ++atom) {
      const auto down = atom * Constant<8 * TileB::kStripCols>{};
      float slice_sums[4] = {};
      ptx::mma<ptx::MmaInput::f16>(slice_sums, a, {load<2>(low + down).word(0), load<2>(high + down).word(0)});
      Outlier::add(&sums.words[4 * atom], slice_sums, factors);
      __syncwarp();  // Or ptxas would start all the MMAs at once, and spill.
    }
  }

 private:
  /// Word w of a slice of 16 of K is in row g + 8 * (w % 2).
  struct Group {
    Fragment<Half, 8> slices[kGroupK / 16];
  };

  /// For each of the two rows, all the step's codes that the lane reads. Only those of a group or two are live.
  struct Words {
    Fragment<Byte, 16> chunks[2][Permuted ? StepK / 128 : StepK / 32];
  };

  /// Reads the codes for the group at `first_k`, unless they came with an earlier one.
  template <class StagePointer>
  PLUMB_DEVICE static void read(Words& words, StagePointer stage, int row, int first_k) {
    const CodeTile codes(stage.template as<Byte>());
    constexpr int kChunkK = Permuted ? 128 : 32;
    const int mine = Permuted ? ptx::lane_index() % 4 * (StepK / kChunkK) : 0;
#pragma unroll
    for (int chunk = 0; chunk < StepK / kChunkK; ++chunk) {
      if (chunk * kChunkK / kGroupK != first_k / kGroupK) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        words.chunks[half][chunk] = load<16>(codes.at(row + 8 * half, (mine + chunk) * Constant<16>{}));
    }
  }

  template <class Scales, class StagePointer>
  PLUMB_DEVICE static Group decode(const Scales& scales, StagePointer stage, int row, int first_k, Words& words) {
    // No load moves across a wgmma, so the next group's are asked for here.
    if (kLooksAhead || first_k > 0) read(words, stage, row, kLooksAhead ? first_k + kGroupK : first_k);
    const int quarter = ptx::lane_index() % 4;
    Group group;
    const auto for_each = [&](auto visit) PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kGroupK / 4; ++i) {
        const int k = first_k + i / 2 * 8;
        visit(group.slices[i / 4].words[i % 4], i % 2, Permuted ? k / 32 * 8 : k);
      }
    };
#pragma unroll
    for (int chunk = 0; chunk < kGroupK / 32; ++chunk) {
      const int in_step = first_k / 32 + chunk;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Fragment<Byte, 16>& own = words.chunks[half][Permuted ? in_step / 4 : in_step];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          group.slices[2 * chunk + i / 2].words[half + 2 * (i % 2)] =
              Permuted ? scales.decode(own.word(in_step % 4), i, half, 8 * in_step)
                       : scales.decode(own.word(i), quarter, half, 32 * in_step + 8 * i);
        }
      }
    }
    scales.amend(for_each);
    // Decoding that sank below the fence would make ptxas serialise the wgmmas.
    for_each([](std::uint32_t& pair, int /*half*/, int /*k*/) PLUMB_INLINE_LAMBDA { ptx::pin(pair); });
    return group;
  }

  template <DType Type, int Count>
  PLUMB_DEVICE static void start(Fragment<float, Count>& sums, const Group& group, const TileB& b, int first_k) {
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kGroupK / 16; ++i)
      wgmma<Type>(sums, group.slices[i], describe<Major::k>(b, Constant<0>{}, first_k / 16 + i), true);
    wgmma_commit();
  }
};

/// A dense tile multiplies all its columns. See DecodingWidth.
struct WholeWidth {
  template <bool Usual, class Sums, class Body>
  PLUMB_DEVICE static void apply(Sums& sums, Body body) {
    body(sums);
  }
};

/// Beside BF16, and in the order that narrow tiles mostly get.
template <HopperConfig Config, DType Type, bool Permuted>
inline constexpr bool kUsualDecoding = Type == DType::bf16 && (Permuted || Config.tile_n > kWidestPermutedTile);

/// From 64 columns on, the weights in registers count as two more sets of sums.
template <KernelRow Row>
inline constexpr HopperConfig kDecodingConfig{.tile_m = Row.tile_m,
                                              .tile_n = Row.tile_n,
                                              .stages = Row.stages,
                                              .scratch_bytes = Row.scratch_bytes(),
                                              .producer_registers = Row.blocks_per_sm() > 1 ? 48 : 40,
                                              .accumulators = Row.tile_n >= 64 ? 3 : 1,
                                              .blocks_per_sm = Row.blocks_per_sm(),
                                              .sums_in_stages = Row.sums_in_stages()};

/// Calls `body.operator()<Permuted>()` with the planner's choice, which only narrow tiles leave it.
template <HopperConfig Config, class Body>
PLUMB_DEVICE void with_order([[maybe_unused]] bool permuted, Body body) {
  if constexpr (Config.tile_n <= kWidestPermutedTile) {
    if (permuted) return body.template operator()<true>();
  }
  body.template operator()<false>();
}

}  // namespace plumb::detail
