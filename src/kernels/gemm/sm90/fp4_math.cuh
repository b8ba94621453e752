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

/// For DecodingSteps. The four lanes of two rows each convert a quarter of the scales, with a row in each half of a
/// word.
template <DType Type, Format Scales, int StepK, bool Permuted>
class Fp4StepScales {
  using Decoder = Fp4Decoder<Type, Scales>;
  static constexpr int kBlockK = block_k(Scales), kBlocks = StepK / kBlockK;
  static constexpr int kSharers = std::min(kBlocks, 4), kMine = kBlocks / kSharers;

  /// All that this lane's weights need.
  struct Shared {
    std::uint32_t blocks[Permuted ? kMine : kBlocks];

    [[nodiscard]] PLUMB_DEVICE std::uint32_t of(int half, int k) const {
      return ptx::both_halves(blocks[k / kBlockK], half != 0);
    }
  };

 public:
  template <class Reader, class Place>
  PLUMB_DEVICE static Fp4StepScales read(Place first) {
    const auto place = first + ptx::lane_index() % kSharers * Constant<kMine>{};
    const std::uint32_t upper = Reader::template read<kMine>(place);
    const std::uint32_t lower = Reader::template read<kMine>(place + Constant<8 * Reader::kPitch>{});
    Fp4StepScales scales;
#pragma unroll
    for (int i = 0; i < kMine; ++i) scales.mine_[i] = Decoder::scale_pair(__byte_perm(upper, lower, 0x40 + 0x11 * i));
    scales.large_ = scales.has<Decoder::is_large>();
    scales.raised_ = scales.share<Decoder::raised>();
    return scales;
  }

  [[nodiscard]] PLUMB_DEVICE std::uint32_t decode(std::uint32_t word, int pair, int half, int k) const {
    const std::uint32_t tiny =
        Permuted ? Decoder::tiny_far_pair(word, pair) : Decoder::tiny_near_pair(__byte_perm(word, 0, 0x4440 + pair));
    return Decoder::multiply(tiny, raised_.of(half, k));
  }

  template <class ForEach>
  PLUMB_DEVICE void amend(ForEach for_each) const {
    if (Scales != Format::mxfp4 || __builtin_expect(!__any_sync(~0U, large_), 1)) return;
    const Shared excess = share<Decoder::excess>();
    for_each([&](std::uint32_t& pair, int half, int k)
                 PLUMB_INLINE_LAMBDA { pair = Decoder::multiply(pair, excess.of(half, k)); });
  }

  [[nodiscard]] PLUMB_DEVICE bool has_outliers() const {
    return Decoder::kHasOutliers && __any_sync(~0U, has<Outlier::is_in>());
  }

 private:
  template <auto Test>
  [[nodiscard]] PLUMB_DEVICE bool has() const {
    bool found = false;
#pragma unroll
    for (const std::uint32_t pair : mine_) found |= Test(pair);
    return found;
  }

  template <auto Convert>
  [[nodiscard]] PLUMB_DEVICE Shared share() const {
    Shared shared;
#pragma unroll
    for (int i = 0; i < (Permuted ? kMine : kBlocks); ++i) {
      const std::uint32_t pair = Convert(mine_[i % kMine]);
      shared.blocks[i] = Permuted ? pair : __shfl_sync(~0U, pair, i / kMine, kSharers);
    }
    return shared;
  }

  std::uint32_t mine_[kMine];
  Shared raised_;
  bool large_;
};

template <HopperConfig Config, int StepK, class ScaleReader = MappedScales<Config, StepK>>
class Fp4Multiplier {
  template <bool Permuted>
  using Steps = DecodingSteps<Config, StepK, Permuted>;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = ScaleReader::Stages;
  using Sums = Accumulator<Config.tile_n>;

  PLUMB_DEVICE Fp4Multiplier(Stages stages, int warp) : stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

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

  /// Steps `step` to `end - 1`, counted from the start of K.
  template <bool Permuted, class Width>
  PLUMB_DEVICE void multiply(DType type, Format format, Ring<Config.stages>& ring, Sums& sums, int step, int end,
                             Width width) const {
    const int row = 16 * warp_ + ptx::lane_index() / 4;
    with_fp4_form(type, format, [&]<DType Type, Format Scales>() PLUMB_INLINE_LAMBDA {
      const auto open = [&](int stage, int now) PLUMB_INLINE_LAMBDA {
        return Fp4StepScales<Type, Scales, StepK, Permuted>::template read<ScaleReader>(
            step_scales<Scales>(stage, row, now));
      };
      width.template apply<kUsualDecoding<Config, Type, Permuted>>(sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
        Steps<Permuted>::template multiply<Type>(ring, stages_, part, row, step, end, open,
                                                 [&](int stage, int now)
                                                     PLUMB_INLINE_LAMBDA { add_outliers<Permuted>(part, stage, now); });
      });
    });
  }

  ScaleReader reader_;

 private:
  using CodeTile = Steps<false>::CodeTile;
  using TileB = Steps<false>::TileB;

  template <Format Scales>
  [[nodiscard]] PLUMB_DEVICE auto step_scales(int stage, int row, int step) const {
    const CodeTile codes(stages_.a(stage).template as<Byte>());
    return reader_.template find<StepK / block_k(Scales)>(stages_, stage, codes, row, step);
  }

  template <bool Permuted, int Count>
  PLUMB_DEVICE void add_outliers(Fragment<float, Count>& sums, int stage, int step) const {
    const CodeTile codes(stages_.a(stage).template as<Byte>());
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
            ScaleReader::template read<1>(step_scales<Format::mxfp4>(stage, row + 8 * half, step) + slice / 2);
        const auto words = load<8>(codes.at(row + 8 * half, slice * Constant<8>{}));
        // Padding and blocks of zeros have the least scale, and are common.
        factors[half] = (scale | words.word(0) | words.word(1)) == 0 ? 0 : Outlier::factor(scale);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          a[half + 2 * i] = Decoder::decode(Steps<Permuted>::outliers_in(words.word(i), lane), Outlier::kFp16Ones);
      }
      Steps<Permuted>::add_outliers(sums, a, factors, TileB(stages_.b(stage)), slice, lane);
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
    with_order<Config>(params_.permuted, [&]<bool Permuted>() PLUMB_INLINE_LAMBDA {
      this->template multiply<Permuted>(params_.type, params_.a.format, ring, sums, work.first_step + step,
                                        work.first_step + end, WholeWidth{});
    });
  }

 private:
  const Params& params_;
  const GridToken& waited_;
};

}  // namespace plumb::detail
