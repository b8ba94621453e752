// The math step for FP4 weights whose rows of scales are not 16-byte aligned.
#pragma once

#include "kernels/gemm/sm90/fp4_math.cuh"
#include "kernels/gemm/sm90/word_stages.cuh"

namespace plumb::detail {

/// As MappedScales.
template <HopperConfig Config, int StepK>
struct WordScales {
  using Stages = WordStages<Config, StepK>;
  static constexpr int kPitch = Stages::kRowBytes;

  unsigned skew = 0;  ///< Its last bits count the bytes in a word before this thread's rows start.

  /// A byte, counted from an aligned word.
  struct Place {
    Ptr<Byte, Space::shared, 4> word;
    unsigned byte;

    template <Integer Offset>
    PLUMB_DEVICE Place operator+(Offset bytes) const {
      if constexpr (factor_of<Offset> % 4 == 0) {
        return {word + bytes, byte};
      } else {
        return {word, byte + value_of(bytes)};
      }
    }
  };

  template <int Bytes, class CodeTile>
  [[nodiscard]] PLUMB_DEVICE Place find(Stages stages, int stage, const CodeTile& /*codes*/, int row, int step) const {
    static_assert(Bytes + 4 <= kPitch);
    // Half a multiprocessor has no registers for what follows from the skew.
    const unsigned first = Config.blocks_per_sm > 1 ? ptx::opaque(skew) : skew;
    return {stages.scales(stage, row), (first + step * Bytes) % 4};
  }

  template <int Count>
  PLUMB_DEVICE static std::uint32_t read(Place place) {
    if constexpr (Count == 1) return load(place.word + place.byte);
    const auto words = place.word.template as<std::uint32_t>() + place.byte / 4;
    return __funnelshift_r(load(words), load(words + 1), 8 * place.byte);
  }
};

template <HopperConfig Config, int StepK>
class Fp4WordMultiplier : public Fp4Multiplier<Config, StepK, WordScales<Config, StepK>> {
  using Base = Fp4Multiplier<Config, StepK, WordScales<Config, StepK>>;

 public:
  static constexpr bool kInt4 = false;

  PLUMB_DEVICE Fp4WordMultiplier(const WordWeights<StepK>& weights, const GridToken& waited,
                                 typename Base::Stages stages, int warp)
      : Base(stages, warp), weights_(weights), waited_(waited) {}

 protected:
  PLUMB_DEVICE void start(typename Base::Sums& sums, WeightsOrigin origin, const Scaling& a, const Scaling& b,
                          const WorkItem& work) {
    this->reader_.skew = weights_.scales.open(waited_).offset(origin.batch, origin.row + ptx::lane_index() / 4);
    Base::start(sums, a, b, work);
  }

  template <bool Permuted, class Width>
  PLUMB_DEVICE void multiply_as(DType type, Ring<Config.stages>& ring, typename Base::Sums& sums, int step, int end,
                                Width width) const {
    const Format format = weights_.scale_type == DType::e4m3 ? Format::nvfp4 : Format::mxfp4;
    this->template multiply<Permuted>(type, format, ring, sums, step, end, width);
  }

 private:
  const WordWeights<StepK>& weights_;
  const GridToken& waited_;
};

}  // namespace plumb::detail
