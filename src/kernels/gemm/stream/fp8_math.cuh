// A warp's slice of one tile of E4M3 weights by one band, which it first quantises as a launch of its own would.
#pragma once

#include "kernels/convert/run.cuh"
#include "kernels/gemm/sm80/fp8_math.cuh"
#include "kernels/gemm/stream/activations.cuh"

namespace plumb::detail::stream {

inline constexpr int kBlocksInSlice = kSliceK / kFp8Block;

/// What is worked out from this takes no registers from the loop over rounds.
PLUMB_DEVICE int fresh_lane() { return ptx::opaque(ptx::lane_index()) & 31; }

PLUMB_DEVICE auto scales_in(SlotPtr slot) { return (slot + Constant<code_bytes(Format::fp8_row)>{}).as<float>(); }

/// A lane brings the scale of one block of one row, whatever the format.
class Fp8Scales {
 public:
  PLUMB_DEVICE Fp8Scales(const Params& params, const GridToken& waited, Seat /*seat*/)
      : scaling_(params.fp8.open(waited)), shape_(params.shape) {}

  PLUMB_DEVICE static void prefetch_row(const Params& /*params*/, int /*row*/, int /*k*/) {}

  PLUMB_DEVICE void aim(int group, int row, int first_k) {
    const int lane = fresh_lane();
    row_ = row + lane / 2 % 8 + lane / 16 * shape_.lower_row;
    column_ = min(first_k + lane % 2 * kFp8Block, shape_.k - 1) >> k_shift(shape_.format);
    group_ = group;
  }

  /// Before the codes are asked for, so that it arrives with those of the round before.
  PLUMB_DEVICE void request() {
    const Operand& scales = scaling_.scales;
    const std::int64_t index = group_ * scales.batch_stride + column_ * scales.col_stride +
                               ((scaling_.first_row + row_) >> row_shift(shape_.format)) * scales.row_stride;
    bits_ = scales.type == DType::f32 ? load(unsafe_assume<std::uint32_t, Space::global>(scales.address) + index)
                                      : load<1>(unsafe_assume<Half, Space::global>(scales.address) + index).word(0);
  }

  PLUMB_DEVICE void copy(SlotPtr slot) const {
    store(scales_in(slot) + ptx::lane_index(),
          __uint_as_float(scaling_.scales.type == DType::f32 ? bits_ : bits_ << 16));
  }

  PLUMB_DEVICE void advance() { row_ += shape_.ways * shape_.tile_step; }

 private:
  const Scaling& scaling_;
  const Shape& shape_;
  int group_ = 0, row_ = 0, column_ = 0;
  std::uint32_t bits_ = 0;
};

/// A warp quantises two rows in each pass, so that few rows take few instructions.
class Fp8Math {
 public:
  using ScaleLoader = Fp8Scales;
  static constexpr Format kSlotFormat = Format::fp8_row;

  PLUMB_DEVICE static void prepare(const Params& /*params*/, SlotPtr /*slot*/) {}

  /// As in Activations.
  PLUMB_DEVICE void request(const BandRows& rows) {
    const int lane = fresh_lane();
    const auto k = rows.seat.first_k + lane % 16 * Constant<convert::kRunLength>{};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      values_[pass] = {};
      if (rows.length(2 * pass + lane / 16) <= k.value()) continue;
      const auto from = rows.at(2 * pass + lane / 16, k);
      values_[pass].set_run(0, load<8>(from));
      values_[pass].set_run(1, load<8>(from + Constant<8>{}));
    }
  }

  /// The whole block calls it.
  PLUMB_DEVICE void arrange(const Arrival& arrival) {
    const int lane = fresh_lane();
    const bool by_row = !has_k_blocks(arrival.shape.format);
    const auto maxima = [&](int pass) { return arrival.maxima + (2 * pass + lane / 16) * kWarps; };
    if (by_row) {  // K is not split, so the block's warps hold all of each row.
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (2 * pass >= arrival.band.rows()) break;
        const float largest = largest_of_sixteen(convert::largest_finite(widened(arrival.type, pass)));
        if (lane % 16 == 0) store(maxima(pass) + threadIdx.x / 32, largest);
      }
      __syncthreads();
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass > 0 && 2 * pass >= arrival.band.rows()) break;
      const convert::Run run = widened(arrival.type, pass);
      const float largest = by_row ? largest_of_sixteen(load(maxima(pass) + lane % 16)) : convert::largest_in_line(run);
      const float scale = convert::fp8_scale(largest, DType::e4m3, DType::f32);
      deal_out(pass, convert::fp8_codes(run, scale, DType::e4m3), scale);
    }
  }

  /// As in Fp4Math. Its bands are never wide.
  template <class Body>
  PLUMB_DEVICE void with_form(const Params& /*params*/, const GridToken& /*waited*/, Seat /*seat*/, bool /*wide*/,
                              Body body) const {
    body.template operator()<1>([&](SlotPtr slot, float (&sums)[2][4])
                                    PLUMB_INLINE_LAMBDA { multiply(slot, sums[0]); });
  }

 private:
  static_assert(band_rows(kSlotFormat) == 8);
  static constexpr int kPasses = 4;
  static constexpr int kRuns = kSliceK / (4 * convert::kRunLength), kRunsInBlock = kRuns / kBlocksInSlice;
  using Codes = Fragment<std::uint8_t, convert::kRunLength>;

  [[nodiscard]] PLUMB_DEVICE convert::Run widened(DType type, int pass) const {
    return type == DType::bf16 ? convert::widen_run<DType::bf16>(values_[pass])
                               : convert::widen_run<DType::f16>(values_[pass]);
  }

  PLUMB_DEVICE static float largest_of_sixteen(float value) {
#pragma unroll
    for (int distance = 1; distance < 16; distance *= 2) value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
    return value;
  }

  /// Rows that the band lacks repeat those of the first pass. Their sums are never stored.
  PLUMB_DEVICE void deal_out(int pass, const Codes& run, float scale) {
    const int lane = fresh_lane();
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) {
      const std::uint32_t word = __shfl_sync(~0U, run.words[i % 4], lane / 4 % 2 * 16 + i / 4 * 4 + lane % 4);
      if (pass == 0 || lane / 8 == pass) codes_[i / 4].words[i % 4] = word;
    }
#pragma unroll
    for (int i = 0; i < 2 * kBlocksInSlice; ++i) {
      const float theirs = __shfl_sync(~0U, scale, i * convert::kRunsPerLine);
      if (pass == 0 || lane % 4 == pass) scales_[i / kBlocksInSlice][i % kBlocksInSlice] = theirs;
    }
  }

  PLUMB_DEVICE void multiply(SlotPtr slot, float (&sums)[4]) const {
    constexpr float kFactor = ptx::kHasFp8Mma ? 1 : widened_factor(DType::e4m3) * widened_factor(DType::e4m3);
    const auto mine = scales_in(slot) + ptx::lane_index() / 4 * Constant<kBlocksInSlice>{};
    const Fragment<float, 2> weight_scales[] = {load<2>(mine), load<2>(mine + Constant<8 * kBlocksInSlice>{})};
#pragma unroll
    for (int block = 0; block < kBlocksInSlice; ++block) {
      float dots[4] = {};
#pragma unroll
      for (int run = block * kRunsInBlock; run < (block + 1) * kRunsInBlock; ++run) {
        const WeightChunks weights = read_chunks<kSlotFormat>(slot, run);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          add_fp8_product<DType::e4m3, DType::e4m3>(dots, weights.fragments[i],
                                                    {codes_[run].words[2 * i], codes_[run].words[2 * i + 1]});
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[i] = __fmaf_rn(dots[i] * kFactor, weight_scales[i / 2].get(block) * scales_[i % 2][block], sums[i]);
    }
  }

  Fragment<Half, convert::kRunLength> values_[kPasses];
  Codes codes_[kRuns];               ///< Lane 4 * g + q has the q-th of each four runs of row g ...
  float scales_[2][kBlocksInSlice];  ///< ... and the scales of rows 2 * q and the next, whose sums it holds.
};

}  // namespace plumb::detail::stream
