// The math step for FP4 weights as checkpoints store them.
#pragma once

#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/sm90/decoding_step.cuh"
#include "kernels/gemm/sm90/fp4_stages.cuh"
#include "kernels/global_scale.cuh"

namespace plumb::detail {

/// Reads scales as TMA leaves them: after the codes, the 16 bytes of each row that have the step's.
template <HopperConfig Config, int StepK>
struct MappedScales {
  using Stages = Fp4Stages<Config, StepK>;

  static constexpr int kPitch = 16;

  /// Where a row's `Bytes` for this step begin.
  template <int Bytes, class CodeTile>
  PLUMB_DEVICE static auto find(Stages /*stages*/, int /*stage*/, const CodeTile& codes, int row, int step) {
    return codes.data() + Constant<CodeTile::kBytes>{} +
           (row * Constant<kPitch>{} + (step & (kPitch / Bytes - 1)) * Constant<Bytes>{});
  }

  template <int Count, class Place>
  PLUMB_DEVICE static std::uint32_t read(Place place) {
    return load<Count>(place).word(0);
  }
};

template <HopperConfig Config, int StepK, class ScaleReader = MappedScales<Config, StepK>>
class Fp4Multiplier {
  using Step = DecodingStep<Config, StepK>;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = ScaleReader::Stages;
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
      const auto scales = read_scales<Decoder, Scales>(step_scales<Scales>(stage, codes, row, step));
      Step::template multiply<Type>(sums, codes, row, b, [&](std::uint32_t word, int half, int k) PLUMB_INLINE_LAMBDA {
        return Decoder::decode(__byte_perm(word, 0, my_byte), scales.of(half, k));
      });
      if constexpr (Decoder::kHasOutliers) {
        if (__any_sync(~0U, scales.has_outlier)) add_outliers(sums, codes, b, stage, step);
      }
      ring.release(stage);
    } while (++step < end);
  }

  ScaleReader reader_;

 private:
  using CodeTile = Step::CodeTile;
  using TileB = Step::TileB;

  /// A step's scales for a thread's two rows.
  template <int BlockK>
  struct StepScales {
    std::uint32_t pairs[2][StepK / BlockK / 2];
    bool has_outlier = false;  ///< Among those that this lane has converted.

    [[nodiscard]] PLUMB_DEVICE std::uint32_t of(int half, int k) const {
      return ptx::both_halves(pairs[half][k / BlockK / 2], k / BlockK % 2 != 0);
    }
  };

  template <Format Scales>
  [[nodiscard]] PLUMB_DEVICE auto step_scales(int stage, const CodeTile& codes, int row, int step) const {
    return reader_.template find<StepK / block_k(Scales)>(stages_, stage, codes, row, step);
  }

  /// The four lanes of a row need the same scales. If there are enough, each converts a quarter.
  template <class Decoder, Format Scales, class Place>
  PLUMB_DEVICE static StepScales<block_k(Scales)> read_scales(Place first) {
    constexpr int kBytes = StepK / block_k(Scales);
    constexpr int kSharers = kBytes >= 8 ? 4 : 1;
    constexpr int kMine = kBytes / kSharers;
    const auto mine = first + ptx::lane_index() % kSharers * Constant<kMine>{};
    StepScales<block_k(Scales)> scales;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t bytes = ScaleReader::template read<kMine>(mine + half * Constant<8 * ScaleReader::kPitch>{});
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

  template <int Count>
  PLUMB_DEVICE void add_outliers(Fragment<float, Count>& sums, const CodeTile& codes, const TileB& b, int stage,
                                 int step) const {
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
        const std::uint32_t scale =
            ScaleReader::template read<1>(step_scales<Format::mxfp4>(stage, codes, row + 8 * half, step) + slice / 2);
        const auto words = load<8>(codes.at(row + 8 * half, slice * Constant<8>{}));
        // Padding and blocks of zeros have the least scale, and are common.
        factors[half] = (scale | words.word(0) | words.word(1)) == 0 ? 0 : Outlier::factor(scale);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          a[half + 2 * i] = Decoder::decode(__byte_perm(words.word(i), 0, 0x4440 + lane % 4), Outlier::kFp16Ones);
      }
      Step::add_outliers(sums, a, factors, b, slice, lane);
    }
    ptx::fence_proxy_async();  // These reads fed no wgmma, and TMA writes the stage next.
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
  using Loader = CodeLoader<Params, CodeBoxes<Config.tile_m, StepK>, DeepBoxes<Config.tile_n, StepK>>;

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
