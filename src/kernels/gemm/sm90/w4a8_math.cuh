// The math step for 4-bit weights by FP8 rows. The weights are wgmma's A. As in FP8, each strip of 128 of K is
// multiplied into registers of its own, and then scaled and added to the real sums. Meanwhile the next strip's weights
// are decoded.
#pragma once

#include "kernels/gemm/sm90/w4a8_decode.cuh"
#include "kernels/gemm/sm90/w4a8_stages.cuh"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

/// `Decoder` is Mxfp4ToFp8 or Int4ToFp8.
template <HopperConfig Config, int StepK, class Decoder>
class W4a8Multiplier {
  using CodeTile = SharedTile<Byte, Config.tile_m, StepK / 2>;
  using TileB = SharedTile<Byte, Config.tile_n, kFp8Block>;
  static constexpr int kStrips = StepK / kFp8Block;  // In a step.
  static constexpr int kBlocks = kFp8Block / 32;     // In a strip. Each is one wgmma's K.
  static_assert(kStrips <= 2);

  /// What a row's sums are multiplied by, once it has met a huge scale.
  static constexpr float kShrunk = 0x1p-48F;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = W4a8Stages<Config, StepK>;
  using ScaleLoader = W4a8ScaleLoader<Config, StepK, Decoder::kInt4>;
  using Sums = Accumulator<Config.tile_n>;
  using StageRing = Ring<Config.stages>;

  PLUMB_DEVICE W4a8Multiplier(const WordWeights<StepK>& weights, const GridToken& waited, Stages stages, int warp)
      : weights_(weights), waited_(waited), stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE static WarpRows rows(int warp) { return {.first = 16 * warp}; }

  /// Setting everything frees its registers during the epilogue.
  PLUMB_DEVICE void begin(Sums& sums, const WorkItem& /*work*/) {
    decoded_[0] = decoded_[1] = {};
    factors_[0] = factors_[1] = 0;
    span_ = {};
    stage_ = skews_ = shrunk_ = 0;
    sums = {};
  }

  /// Applies the scales that do not change along K, for which the last stage has been kept.
  PLUMB_DEVICE void finish(StageRing& ring, Sums& sums, const WorkItem& work) const {
    if (work.steps == 0) return;
    const auto mine = stages_.column_scales(stage_) + (local_lane() & 3) * Constant<4>{};
    const float global = Decoder::kInt4 ? 1 : load(stages_.global_scale(stage_));
#pragma unroll
    for (int j = 0; j < Sums::kCount / 8; ++j) {
      const auto scales = load<4>(mine + j * Constant<16>{});
#pragma unroll
      for (int i = 0; i < 8; ++i) sums.words[8 * j + i] *= scales.get(i / 4 * 2 + i % 2);
    }
    ring.release(stage_);
    if (__all_sync(~0U, global == 1 && shrunk_ == 0)) return;
    const float of_rows[] = {global * growth(0), global * growth(1)};
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums.words[i] *= of_rows[i / 2 % 2];
  }

 protected:
  /// Decodes a tile's first strip. Rows that are a multiple of 4 apart start equally far into a word.
  PLUMB_DEVICE void start(StageRing& ring, const WorkItem& work, WeightsOrigin origin) {
    const int row = origin.row + local_lane() / 4;
    skews_ = (weights_.scales.open(waited_).offset(origin.batch, row) & 3) +
             (Decoder::kInt4 ? weights_.zero_points.open(waited_).offset(origin.batch, row) & 3 : 0) * 4;
    const int strip = work.first_step * kStrips;
    stage_ = ring.wait();
    open_span(stage_);
    decode_row(decoded_[0], factors_[0], stage_, strip, 0, 0);
    decode_row(decoded_[0], factors_[1], stage_, strip, 0, 1);
    decoded_[1] = decoded_[0];  // A split of K may start with an odd strip.
  }

  /// Steps `step` to `end - 1` of the tile. `narrow(sums, body)` calls `body` with as many of the sums as it needs.
  /// Outliers are added outside the widths' loops, so their code exists once. A warp that leaves for them comes back to
  /// the same wgmmas as the others.
  template <class Narrow>
  PLUMB_DEVICE void multiply(StageRing& ring, Sums& sums, const WorkItem& work, int step, int end, Narrow narrow) {
    int strip = (work.first_step + step) * kStrips;
    const int stop = (work.first_step + end) * kStrips, last = (work.first_step + work.steps) * kStrips;
#pragma unroll 1
    do {
      if (is_suspect(strip)) add_outliers(sums, strip);
      narrow(sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        do {
          if ((strip & 1) == 0) {
            ++strip;
            multiply_strip<0>(ring, part, strip, strip < last);
            if ((kStrips == 1 && strip == stop) || is_suspect(strip)) break;
          }
          ++strip;
          multiply_strip<1>(ring, part, strip, strip < last);
        } while (strip < stop && !is_suspect(strip));
      });
    } while (strip < stop);
  }

 private:
  /// A strip's weights for a thread's two rows.
  struct Decoded {
    Fragment<Byte, 16> blocks[kBlocks];
  };

  struct Span {
    Decoder::RowStrip rows[2];  ///< Of the strip that this lane has prepared.
    unsigned suspects;          ///< The lanes whose strip may have an outlier, or all once a row has shrunk.
  };

  /// Whatever is computed from it stays where it is written, and takes no registers all along.
  PLUMB_DEVICE static int local_lane() { return ptx::opaque(static_cast<int>(threadIdx.x)) & 31; }
  PLUMB_DEVICE static int place_in_span(int strip) { return strip & (kW4a8SpanStrips - 1); }
  PLUMB_DEVICE static int place_in_step(int strip) { return strip & (kStrips - 1); }

  [[nodiscard]] PLUMB_DEVICE bool is_shrunk(int half) const { return (shrunk_ >> half & 1) != 0; }
  [[nodiscard]] PLUMB_DEVICE float shrinking(int half) const { return is_shrunk(half) ? kShrunk : 1; }
  [[nodiscard]] PLUMB_DEVICE float growth(int half) const { return is_shrunk(half) ? 1 / kShrunk : 1; }

  [[nodiscard]] PLUMB_DEVICE bool is_suspect(int strip) const {
    return (span_.suspects >> place_in_span(strip) & 0x11111111) != 0;
  }

  [[nodiscard]] PLUMB_DEVICE TileB tile_b(int stage, int place) const {
    return TileB(stages_.b(stage).template as<Byte>() + place * Constant<TileB::kBytes>{});
  }

  /// Lane 4 * g + q has rows g and g + 8 of wgmma's A, and of each 16 of K the four from 4 * q on.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t my_codes(int stage, int place, int half, int slice) const {
    const int block = (stage * Stages::Tiles::kBytes / 2 + first_codes_) ^ (kBlocks * place + slice / 2) * 8;
    return load<1>(opaque(stages_.a(0) + block) + (half * CodeTile::kCols + slice % 2) * 4).word(0);
  }

  PLUMB_DEVICE void open_span(int stage) {
    const int lane = local_lane();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 16 * warp_ + lane / 4 + 8 * half;
      const SpanWords words{stages_.scales(stage, row), stages_.zero_points(stage, row), skews_ & 3, skews_ >> 2};
      span_.rows[half] = Decoder::prepare(weights_, words, lane % 4);
    }
    const unsigned suspects = __ballot_sync(~0U, span_.rows[0].suspect | span_.rows[1].suspect);
    span_.suspects = __any_sync(~0U, shrunk_ != 0) ? ~0U : suspects;
  }

  PLUMB_DEVICE void decode_row(Decoded& to, float& factor, int stage, int strip, int place, int half) const {
    std::uint32_t picks[2 * kBlocks];
#pragma unroll
    for (int slice = 0; slice < 2 * kBlocks; ++slice) picks[slice] = my_codes(stage, place, half, slice);
    const auto tables = decoder_.tables_of(span_.rows[half].of_lane(place_in_span(strip)));
    factor = tables.factor;
#pragma unroll
    for (int slice = 0; slice < 2 * kBlocks; ++slice) {
      std::uint32_t& word = to.blocks[slice / 2].words[half + slice % 2 * 2];
      word = decoder_.decode(tables, picks[slice], slice / 2);
      ptx::pin(word);  // Or it might sink below the wait for wgmma.
    }
  }

  /// Multiplies an even or odd strip, and meanwhile decodes strip `next` if there are `more`. That branch keeps ptxas
  /// from lifting the wait above the decoding, and from reusing the weights' registers while wgmma still reads them.
  template <int Odd, int Count>
  PLUMB_DEVICE void multiply_strip(StageRing& ring, Fragment<float, Count>& sums, int next, bool more) {
    // The widest tile has no registers for more partial sums.
    constexpr int kPasses = Config.tile_n > 128 && Count > 48 ? 2 : 1;
    constexpr int kCount = Count / kPasses;
    constexpr int kPlace = Odd % kStrips, kNextPlace = (Odd + 1) % kStrips;
    const int stage = stage_;
    const float factors[] = {factors_[0], factors_[1]};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool last_pass = pass + 1 == kPasses;
      Fragment<float, kCount> part;
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < kBlocks; ++k) {
        wgmma<DType::e4m3>(part, decoded_[Odd].blocks[k],
                           describe<Major::k>(tile_b(stage, kPlace), pass * Constant<2 * kCount>{}, k), k > 0);
      }
      wgmma_commit();
      if (more) {
        if (pass == 0 && kNextPlace == 0) stage_ = ring.wait();
        if (pass == 0 && Odd == 1 && place_in_span(next) == 0) open_span(stage_);
        if (pass == 0) decode_row(decoded_[1 - Odd], factors_[0], stage_, next, kNextPlace, 0);
        if (last_pass) decode_row(decoded_[1 - Odd], factors_[1], stage_, next, kNextPlace, 1);
      }
      wgmma_finish(part);
      if (last_pass && kNextPlace == 0 && more) ring.release(stage);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float& sum = sums.words[pass * kCount + i];
        sum = __fmaf_rn(part.words[i], factors[i / 2 % 2], sum);
        ptx::pin(sum);  // Otherwise the next pass may start first, and need registers of its own.
      }
    }
  }

  /// Adds the strip's products of the rows that are outliers, in FP16, and leaves wgmma none of them. It also shrinks
  /// the strip's factors. It uses mma.sync, whose sums lie as wgmma's do, and which needs no other warp.
  PLUMB_DEVICE void add_outliers(Sums& sums, int strip) {
    const int lane = local_lane();
    const auto in_row = [&](bool mine) { return (__ballot_sync(~0U, mine) >> (lane & 28) & 15) != 0; };
    const CodeTile codes(stages_.a(stage_).template as<Byte>());
    typename Decoder::RowStrip rows[2];
    bool outliers[2];
    float changes[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half] = span_.rows[half].of_lane(place_in_span(strip));
      const auto block =
          load<16>(codes.at(16 * warp_ + lane / 4 + 8 * half, (4 * place_in_step(strip) + lane % 4) * Constant<16>{}));
      const bool all_zeros = ((block.word(0) | block.word(1) | block.word(2) | block.word(3)) & 0x77777777) == 0;
      outliers[half] = in_row(Decoder::is_outlier(rows[half], lane % 4, all_zeros));
      const bool huge = in_row(is_huge(Decoder::scale_of(rows[half], lane % 4)));
      changes[half] = huge && !is_shrunk(half) ? kShrunk : 1;
      shrunk_ |= huge ? 1 << half : 0;
      factors_[half] = outliers[half] ? 0 : factors_[half] * shrinking(half);
    }
    if (__any_sync(~0U, shrunk_ != 0)) span_.suspects = ~0U;
    if (!__any_sync(~0U, outliers[0] || outliers[1])) return;
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums.words[i] *= changes[i / 2 % 2];

#pragma unroll 1
    for (int slice = 0; slice < 2 * kBlocks; ++slice) {
      // The order of K is free, so each lane takes four consecutive values, as it does for wgmma.
      float factors[2];
      std::uint32_t a[4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const std::uint32_t four = my_codes(stage_, place_in_step(strip), half, slice);
        factors[half] = outliers[half] ? Decoder::scale_of(rows[half], slice / 2) * shrinking(half) : 0;
        a[half] = Decoder::as_f16(rows[half], four & 0xFF);
        a[half + 2] = Decoder::as_f16(rows[half], four >> 8);
      }
      const auto mine = tile_b(stage_, place_in_step(strip)).at(lane / 4, (4 * slice + lane % 4) * Constant<4>{});
#pragma unroll
      for (int atom = 0; atom < Sums::kCount / 4; ++atom) {
        const std::uint32_t four = load<4>(mine + atom * Constant<8 * kFp8Block>{}).word(0);
        float slice_sums[4] = {};
        ptx::mma<ptx::MmaInput::f16>(slice_sums, a, {ptx::widen_e4m3x2(four), ptx::widen_e4m3x2(four >> 16)});
        Outlier::add(&sums.words[4 * atom], slice_sums, factors);
      }
    }
  }

  const WordWeights<StepK>& weights_;
  const GridToken& waited_;
  Stages stages_;
  int warp_;
  /// In pairs of bytes. The swizzle moves a row's chunks by its number, which is halved for short rows.
  int first_codes_ = (16 * warp_ + ptx::lane_index() / 4) * (CodeTile::kCols / 2) +
                     ptx::lane_index() / (8 / kStrips) * 8 + ptx::lane_index() % 4;
  Decoder decoder_;
  Decoded decoded_[2] = {};  ///< An even and an odd strip.
  float factors_[2] = {};    ///< Of the strip that was decoded last ...
  int stage_ = 0;            ///< ... which lies here.
  Span span_ = {};
  int skews_ = 0;
  int shrunk_ = 0;  ///< A bit for each row.
};

template <KernelRow Row>
inline constexpr HopperConfig kW4a8Config{.tile_m = Row.tile_m,
                                          .tile_n = Row.tile_n,
                                          .stages = Row.stages,
                                          .scratch_bytes = Row.scratch_bytes(),
                                          .accumulators = Row.tile_n > 64 ? 2 : 1};

template <KernelRow Row>
using W4a8Decoder = std::conditional_t<Row.loop == Loop::wgmma_int4_fp8, Int4ToFp8, Mxfp4ToFp8>;

}  // namespace plumb::detail
