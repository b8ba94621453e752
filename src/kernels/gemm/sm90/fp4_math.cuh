// The math step for 4-bit weights as checkpoints store them. They are wgmma's A, and are decoded into one set of
// registers while the tensor cores read another.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/sm90/fp4_stages.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

template <HopperConfig Config, int StepK>
class Fp4Multiplier {
  /// The values of K that are decoded at a time.
  static constexpr int kGroupK = StepK > 128 || (StepK > 64 && Config.tile_m <= 128) ? 64 : 32;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = Fp4Stages<Config, StepK>;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE Fp4Multiplier(Stages stages, int warp) : stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE WarpRows rows() const { return {.first = 16 * warp_}; }

  PLUMB_DEVICE void finish(Ring<Config.stages>& /*ring*/, Sums& sums, const WorkItem& work) const {
    wgmma_finish(sums);
    const float other = __shfl_xor_sync(~0U, global_, 1);
    ScaleProduct scales =
        ptx::lane_index() % 2 == 0 ? ScaleProduct::of(global_, other) : ScaleProduct::of(other, global_);
    scales.first *= work.steps > 0 ? shortfall_ : 0;
#pragma unroll
    for (float& sum : sums.words) sum = scales(sum);
  }

 protected:
  /// The global scales are asked for long before finish() needs them.
  PLUMB_DEVICE void start(Sums& sums, const Scaling& a, const Scaling& b, const WorkItem& work) {
    global_ = work.steps == 0 ? 1 : read_global_scale(ptx::lane_index() % 2 == 0 ? a.global : b.global, work.a.batch);
    shortfall_ = a.format == Format::nvfp4 ? kNvfp4Shortfall : 1;
    sums = {};
  }

  /// Steps `step` to `end - 1`, counted from the start of K, as wide as `sums`.
  template <DType Type, Format Scales, int Count>
  PLUMB_DEVICE void multiply(Ring<Config.stages>& ring, Fragment<float, Count>& sums, int step, int end) const {
    using Decoder = Fp4Decoder<Type, Scales>;
    const int lane = ptx::lane_index();
    const int row = 16 * warp_ + lane / 4;
    const std::uint32_t my_byte = 0x4440 + lane % 4;
#pragma unroll 1
    do {
      const int stage = ring.wait();
      const CodeTile codes(stages_.a(stage).template as<Byte>());
      const TileB b(stages_.b(stage));
      const auto scales = read_scales<Decoder, Scales>(step_scales<Scales>(codes, row, step));
#pragma unroll
      for (int group = 0; group < StepK / kGroupK; ++group) {
        // Word w of a[k] holds row g + 8 * (w % 2) at K = 16 * k + 8 * (w / 2) + 2 * q and the next, for lane 4 * g +
        // q: byte q of each word of codes.
        Fragment<Half, 8> a[kGroupK / 16];
#pragma unroll
        for (int chunk = 0; chunk < kGroupK / 32; ++chunk) {
          const int in_step = group * kGroupK / 32 + chunk;
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const auto words = load<16>(codes.at(row + 8 * half, in_step * Constant<16>{}));
#pragma unroll
            for (int i = 0; i < 4; ++i) {
              a[2 * chunk + i / 2].words[half + 2 * (i % 2)] =
                  Decoder::decode(__byte_perm(words.word(i), 0, my_byte), scales.of(half, 32 * in_step + 8 * i));
            }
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
      if constexpr (Decoder::kHasOutliers) {
        if (__any_sync(~0U, scales.has_outlier)) add_outliers(sums, codes, b, step);
      }
      ring.release(stage);
    } while (++step < end);
  }

 private:
  using CodeTile = SharedTile<Byte, Config.tile_m, StepK / 2>;
  using TileB = SharedTile<Half, Config.tile_n, StepK, 128>;

  /// A step's scales for a thread's two rows.
  template <int BlockK>
  struct StepScales {
    std::uint32_t pairs[2][StepK / BlockK / 2];
    bool has_outlier = false;  ///< Among those that this lane has converted.

    [[nodiscard]] PLUMB_DEVICE std::uint32_t of(int half, int k) const {
      return ptx::both_halves(pairs[half][k / BlockK / 2], k / BlockK % 2 != 0);
    }
  };

  /// Where a row's scales for this step begin. Those of the next row lie 16 bytes on.
  template <Format Scales>
  PLUMB_DEVICE static auto step_scales(const CodeTile& codes, int row, int step) {
    constexpr int kBytes = StepK / block_k(Scales);
    return codes.data() + Constant<CodeTile::kBytes>{} +
           (row * Constant<16>{} + (step & (16 / kBytes - 1)) * Constant<kBytes>{});
  }

  /// The four lanes of a row need the same scales. If there are enough, each converts a quarter.
  template <class Decoder, Format Scales, int AlignBits>
  PLUMB_DEVICE static StepScales<block_k(Scales)> read_scales(BitPtr<Byte, Space::shared, AlignBits> first) {
    constexpr int kBytes = StepK / block_k(Scales);
    constexpr int kSharers = kBytes >= 8 ? 4 : 1;
    constexpr int kMine = kBytes / kSharers;
    const auto mine = first + ptx::lane_index() % kSharers * Constant<kMine>{};
    StepScales<block_k(Scales)> scales;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t bytes = load<kMine>(mine + half * Constant<8 * 16>{}).word(0);
#pragma unroll
      for (int i = 0; i < kMine / 2; ++i) {
        const std::uint32_t pair = Decoder::scale_pair(bytes >> 16 * i);
        scales.has_outlier |= Decoder::kHasOutliers && Outlier::is_in(pair);
#pragma unroll
        for (int sharer = 0; sharer < kSharers; ++sharer)
          scales.pairs[half][sharer * kMine / 2 + i] = kSharers == 1 ? pair : __shfl_sync(~0U, pair, sharer, kSharers);
      }
    }
    return scales;
  }

  /// With mma.sync, whose sums lie as wgmma's do, and which needs no other warp.
  template <int Count>
  PLUMB_DEVICE static void add_outliers(Fragment<float, Count>& sums, const CodeTile& codes, const TileB& b, int step) {
    using Decoder = Fp4Decoder<DType::f16, Format::mxfp4>;
    const int thread = ptx::opaque(static_cast<int>(threadIdx.x));  // Or its addresses take registers all along.
    const int lane = thread & 31;
    const int row = (thread >> 5) * 16 + lane / 4;
#pragma unroll 1
    for (int slice = 0; slice < StepK / 16; ++slice) {
      float factors[2];
      std::uint32_t a[4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const std::uint32_t scale = load(step_scales<Format::mxfp4>(codes, row + 8 * half, step) + slice / 2);
        const auto words = load<8>(codes.at(row + 8 * half, slice * Constant<8>{}));
        // Padding and blocks of zeros have the least scale, and are common.
        factors[half] = (scale | words.word(0) | words.word(1)) == 0 ? 0 : Outlier::factor(scale);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          a[half + 2 * i] = Decoder::decode(__byte_perm(words.word(i), 0, 0x4440 + lane % 4), Outlier::kFp16Ones);
      }
      if (__all_sync(~0U, factors[0] == 0 && factors[1] == 0)) continue;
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
  }

  Stages stages_;
  int warp_;
  float global_ = 0;  ///< A's in even lanes and B's in odd ones, which saves a register.
  float shortfall_ = 1;
};

/// For a dense product.
template <HopperConfig Config, int StepK>
class Fp4Math : public Fp4Multiplier<Config, StepK> {
  using Base = Fp4Multiplier<Config, StepK>;

 public:
  using Params = Fp4Feeds<StepK>;
  using StageRing = Ring<Config.stages>;

  struct Loader {
    static constexpr int kWriters = 2;
    static constexpr int kWarpWriters = 0;

    PLUMB_DEVICE static void prefetch(const Params& params, int writer, const DenseSchedule& schedule) {
      with_boxes(params, writer, [&](const auto& boxes, Share /*share*/) {
        prefetch_boxes(boxes, writer == 0, params.prefetch_steps, schedule);
      });
    }

    PLUMB_DEVICE static void load(const Params& params, int writer, const WorkItem& work, typename Base::Stages stages,
                                  StageRing& ring) {
      with_boxes(params, writer,
                 [&](const auto& boxes, Share share) { load_steps(boxes, writer == 0, share, work, stages, ring); });
    }

    template <class Body>
    PLUMB_DEVICE static void with_boxes(const Params& params, int writer, Body body) {
      if (writer == 0) return body(CodeBoxes<Config.tile_m, StepK>(params.a), Share{0, 1, 0});
      const Share share = share_of(params.cluster, false);
      body(DeepBoxes<Config.tile_n, StepK>(params.b.map, params.b.geometry, share), share);
    }
  };

  PLUMB_DEVICE Fp4Math(const Params& params, const GridToken& waited, typename Base::Stages stages, int warp)
      : Base(stages, warp), params_(params), waited_(waited) {}

  PLUMB_DEVICE void begin(typename Base::Sums& sums, const WorkItem& work) {
    this->start(sums, params_.scalings[0].open(waited_), params_.scalings[1].open(waited_), work);
  }

  template <class Epilogue>
  PLUMB_DEVICE void consume(StageRing& ring, typename Base::Sums& sums, const WorkItem& work, int step, int end,
                            Epilogue& /*epilogue*/) const {
    with_fp4_form(params_.type, params_.a.format, [&]<DType Type, Format Scales>() PLUMB_INLINE_LAMBDA {
      this->template multiply<Type, Scales>(ring, sums, work.first_step + step, work.first_step + end);
    });
  }

 private:
  const Params& params_;
  const GridToken& waited_;
};

}  // namespace plumb::detail
