// The math step for 4-bit weights by FP8 rows. The weights are wgmma's A. As in FP8, each 128 of K are multiplied into
// registers of their own, and then scaled and added to the real sums. Meanwhile the next step's weights are decoded.
#pragma once

#include "kernels/gemm/sm90/w4a8_decode.cuh"
#include "kernels/gemm/sm90/word_stages.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/ptx/mma.cuh"
#include "plumb/tile/wgmma.cuh"

namespace plumb::detail {

/// `Decoder` is Mxfp4ToFp8 or Int4ToFp8.
template <HopperConfig Config, class Decoder>
class W4a8Multiplier {
  using CodeTile = SharedTile<Byte, Config.tile_m, kFp8Block / 2>;
  using TileB = SharedTile<Byte, Config.tile_n, kFp8Block>;
  static constexpr int kBlocks = kFp8Block / 32;  // Each is one wgmma's K.

  /// What a row's sums are multiplied by, once it has met a huge scale.
  static constexpr float kShrunk = 0x1p-48F;

 public:
  static constexpr HopperConfig kConfig = Config;
  using Stages = WordStages<Config, kFp8Block, Byte>;
  using Sums = Accumulator<Config.tile_n>;
  using StageRing = Ring<Config.stages>;

  PLUMB_DEVICE W4a8Multiplier(const WordWeights<kFp8Block>& weights, const GridToken& waited, Stages stages, int warp)
      : weights_(weights), waited_(waited), stages_(stages), warp_(warp) {}

  [[nodiscard]] PLUMB_DEVICE WarpRows rows() const { return {.first = 16 * warp_}; }

  /// Applies the scales that do not change along K.
  PLUMB_DEVICE void finish(StageRing& /*ring*/, Sums& sums, const WorkItem& /*work*/) const {
    const int first = local_lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Sums::kCount / 2; ++i) {
      const int col = i / 2 * 8 + i % 2, sum = i / 2 * 4 + i % 2;
      const float scale = __uint_as_float(__shfl_sync(~0U, last_.columns[col / 32] << last_.shift, first + col % 32));
      sums.words[sum] *= scale;
      sums.words[sum + 2] *= scale;
    }
    const float of_rows[] = {last_.global * growth(0), last_.global * growth(1)};
    if (__all_sync(~0U, of_rows[0] == 1 && of_rows[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums.words[i] *= of_rows[i / 2 % 2];
  }

 protected:
  /// Rows that are a multiple of 4 apart start equally far into a word.
  PLUMB_DEVICE void start(Sums& sums, WeightsOrigin origin) {
    const int row = origin.row + ptx::lane_index() / 4;
    skews_ = (weights_.scales.open(waited_).offset(origin.batch, row) & 3) +
             (weights_.zero_points.open(waited_).offset(origin.batch, row) & 3) * 4;
    shrunk_[0] = shrunk_[1] = false;
    now_ = next_ = {};
    span_ = {};
    sums = {};
  }

  /// Steps `step` to `end - 1` of the tile. `narrow(sums, body)` calls `body` with as many of the sums as it needs.
  template <class Narrow>
  PLUMB_DEVICE void multiply(StageRing& ring, Sums& sums, const WorkItem& work, const Scaling& a, const Scaling& b,
                             int step, int end, Narrow narrow) {
    if (work.steps > 0) multiply_steps(ring, sums, work, work.first_step + step, work.first_step + end, narrow);
    // They travel while the epilogue prepares, and take no registers before.
    last_ = end == work.steps && end > 0 ? read_last_scales(a, b, work) : LastScales{};
  }

 private:
  /// A step's weights for a thread's two rows.
  struct Decoded {
    Fragment<Byte, 16> blocks[kBlocks];
    float factors[2];
    int stage;
    Ptr<Byte, Space::shared, 1024> b;
  };

  struct Span {
    Decoder::RowStep rows[2];  ///< Of the step that this lane has prepared.
    unsigned suspects;         ///< The lanes whose step may have an outlier.
  };

  struct LastScales {
    std::uint32_t columns[Config.tile_n / 32];  ///< The bits of every 32nd, from this lane's on.
    int shift;                                  ///< That makes them FP32.
    float global;
  };

  /// Whatever is computed from it stays where it is written, and takes no registers all along.
  PLUMB_DEVICE static int local_lane() { return ptx::opaque(static_cast<int>(threadIdx.x)) & 31; }
  PLUMB_DEVICE static int place_in_span(int step) { return step & (kW4a8SpanSteps - 1); }

  [[nodiscard]] PLUMB_DEVICE float shrinking(int half) const { return shrunk_[half] ? kShrunk : 1; }
  [[nodiscard]] PLUMB_DEVICE float growth(int half) const { return shrunk_[half] ? 1 / kShrunk : 1; }

  [[nodiscard]] PLUMB_DEVICE bool is_suspect(int step) const {
    return (span_.suspects >> place_in_span(step) & 0x11111111) != 0;
  }

  /// Lane 4 * g + q has rows g and g + 8 of wgmma's A, and of each 16 of K the four from 4 * q on.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t my_codes(int stage, int half, int slice) const {
    const int block = (stage * Stages::Tiles::kBytes / 2 + first_codes_) ^ slice / 2 * 8;
    return load<1>(opaque(stages_.a(0) + block) + (half * CodeTile::kCols + slice % 2) * 4).word(0);
  }

  PLUMB_DEVICE void open_stage(StageRing& ring, Decoded& to, int step, bool starts_tile) {
    to.stage = ring.wait();
    to.b = stages_.b(to.stage).template as<Byte>();
    if (place_in_span(step) != 0 && !starts_tile) return;
    const int lane = local_lane();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = 16 * warp_ + lane / 4 + 8 * half;
      const SpanWords words{stages_.scales(to.stage, row), stages_.zero_points(to.stage, row), skews_ & 3, skews_ >> 2};
      span_.rows[half] = Decoder::prepare(weights_, words, lane % 4);
    }
    span_.suspects = __ballot_sync(~0U, span_.rows[0].suspect || span_.rows[1].suspect);
  }

  PLUMB_DEVICE void decode_row(Decoded& to, int half, int step) const {
    std::uint32_t picks[2 * kBlocks];
#pragma unroll
    for (int slice = 0; slice < 2 * kBlocks; ++slice) picks[slice] = my_codes(to.stage, half, slice);
    const auto tables = decoder_.tables_of(span_.rows[half].of_lane(place_in_span(step)));
    to.factors[half] = tables.factor;
#pragma unroll
    for (int slice = 0; slice < 2 * kBlocks; ++slice) {
      std::uint32_t& word = to.blocks[slice / 2].words[half + slice % 2 * 2];
      word = decoder_.decode(tables, picks[slice], slice / 2);
      ptx::pin(word);  // Or it might sink below the wait for wgmma.
    }
  }

  /// These steps count from the start of K. Outliers are added outside the widths' loops, so their code exists once.
  template <class Narrow>
  PLUMB_DEVICE void multiply_steps(StageRing& ring, Sums& sums, const WorkItem& work, int step, int end,
                                   Narrow narrow) {
    if (step == work.first_step) {
      open_stage(ring, now_, step, true);
      decode_row(now_, 0, step);
      decode_row(now_, 1, step);
    }
#pragma unroll 1
    do {
      if (is_suspect(step)) add_outliers(sums, step);
      narrow(sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        do {
          ++step;
          multiply_step(ring, part, step, step < work.first_step + work.steps);
        } while (step < end && !is_suspect(step));
      });
    } while (step < end);
  }

  /// Multiplies the step that has been decoded, and meanwhile decodes step `next` if there are `more`.
  template <int Count>
  PLUMB_DEVICE void multiply_step(StageRing& ring, Fragment<float, Count>& sums, int next, bool more) {
    // The widest tile has no registers for more partial sums.
    constexpr int kPasses = Config.tile_n > 128 && Count > 48 ? 2 : 1;
    constexpr int kCount = Count / kPasses;
    const float factors[] = {now_.factors[0] * shrinking(0), now_.factors[1] * shrinking(1)};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool last_pass = pass + 1 == kPasses;
      Fragment<float, kCount> part;
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < kBlocks; ++k)
        wgmma<DType::e4m3>(part, now_.blocks[k], describe<Major::k>(TileB(now_.b), pass * Constant<2 * kCount>{}, k),
                           k > 0);
      wgmma_commit();
      if (more) {
        if (pass == 0) open_stage(ring, next_, next, false);
        if (pass == 0) decode_row(next_, 0, next);
        if (last_pass) decode_row(next_, 1, next);
      }
      wgmma_finish(part);
      if (last_pass) ring.release(now_.stage);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float& sum = sums.words[pass * kCount + i];
        sum = __fmaf_rn(part.words[i], factors[i / 2 % 2], sum);
        ptx::pin(sum);  // Otherwise the next pass may start first, and need registers of its own.
      }
    }
    // The condition keeps the old weights alive until here. Otherwise ptxas reuses their registers beyond the branch
    // above, while wgmma still reads them.
    if (more) now_ = next_;
  }

  PLUMB_DEVICE static LastScales read_last_scales(const Scaling& a, const Scaling& b, const WorkItem& work) {
    LastScales scales{.global = Decoder::kInt4 ? 1 : read_global_scale(a.global, work.a.batch)};
    const int lane = local_lane();
    const auto read_columns = [&]<class T>(T /*tag*/) {
      const auto first = b.at<T>(work.b.batch, work.output.col + lane, 0);
      scales.shift = 32 - bits_of<T>;
#pragma unroll
      for (int i = 0; i < Config.tile_n / 32; ++i)
        scales.columns[i] = 32 * i + lane < work.output.cols ? load(first + 32 * i * b.scales.row_stride) : 0;
    };
    b.scales.type == DType::f32 ? read_columns(std::uint32_t{}) : read_columns(std::uint16_t{});
    return scales;
  }

  /// Adds the step's products of the rows that are outliers, in FP16, and leaves wgmma none of them. It uses mma.sync,
  /// whose sums lie as wgmma's do, and which needs no other warp.
  PLUMB_DEVICE void add_outliers(Sums& sums, int step) {
    const int lane = local_lane();
    const auto in_row = [&](bool mine) { return (__ballot_sync(~0U, mine) >> (lane & 28) & 15) != 0; };
    const CodeTile codes(stages_.a(now_.stage).template as<Byte>());
    typename Decoder::RowStep rows[2];
    bool outliers[2];
    float changes[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half] = span_.rows[half].of_lane(place_in_span(step));
      const auto block = load<16>(codes.at(16 * warp_ + lane / 4 + 8 * half, lane % 4 * Constant<16>{}));
      const bool all_zeros = ((block.word(0) | block.word(1) | block.word(2) | block.word(3)) & 0x77777777) == 0;
      outliers[half] = in_row(Decoder::is_outlier(rows[half], lane % 4, all_zeros));
      const bool huge = in_row(is_huge(Decoder::scale_of(rows[half], lane % 4)));
      changes[half] = huge && !shrunk_[half] ? kShrunk : 1;
      shrunk_[half] |= huge;
      if (outliers[half]) now_.factors[half] = 0;
    }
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
        const std::uint32_t four = my_codes(now_.stage, half, slice);
        factors[half] = outliers[half] ? Decoder::scale_of(rows[half], slice / 2) * shrinking(half) : 0;
        a[half] = Decoder::as_f16(rows[half], four & 0xFF);
        a[half + 2] = Decoder::as_f16(rows[half], four >> 8);
      }
      const auto mine = TileB(now_.b).at(lane / 4, (4 * slice + lane % 4) * Constant<4>{});
#pragma unroll
      for (int atom = 0; atom < Sums::kCount / 4; ++atom) {
        const std::uint32_t four = load<4>(mine + atom * Constant<8 * kFp8Block>{}).word(0);
        float slice_sums[4] = {};
        ptx::mma<ptx::MmaInput::f16>(slice_sums, a, {ptx::widen_e4m3x2(four), ptx::widen_e4m3x2(four >> 16)});
        Outlier::add(&sums.words[4 * atom], slice_sums, factors);
      }
    }
  }

  const WordWeights<kFp8Block>& weights_;
  const GridToken& waited_;
  Stages stages_;
  int warp_;
  /// In pairs of bytes. The swizzle moves a row's chunks by its number, halved.
  int first_codes_ = (16 * warp_ + ptx::lane_index() / 4) * 32 + ptx::lane_index() / 8 * 8 + ptx::lane_index() % 4;
  Decoder decoder_;
  Decoded now_ = {}, next_ = {};
  Span span_ = {};
  LastScales last_ = {};
  bool shrunk_[2] = {};
  int skews_ = 0;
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
