// A dense product's output, beside which the activation's input may be kept for a backward pass.
#pragma once

#include "kernels/gemm/params.hpp"
#include "plumb/gemm/standard_epilogue.cuh"

namespace plumb::detail {

/// Writes a warp's rows 64 columns at a time, which takes few registers beside the sums.
template <int Count>
PLUMB_DEVICE void write_in_strips(const Fragment<float, Count>& sums, DType type, const AlignedRows<Half>& output,
                                  const OutputTile& tile, WarpRows rows, Ptr<Half, Space::shared, 16> scratch) {
  constexpr int kBlocks = Count / 8, kRound = 4;
  constexpr Constant<StagedRows<16 * kRound>::kPitch> kPitch;
  const int lane = epilogue_lane(), row = rows.first + lane / 8;
  const auto col = lane % 8 * Constant<8>{};
  const auto in = scratch + (lane % 16 * kPitch + lane / 16 * Constant<8>{});
  const auto out = scratch + (lane / 8 * kPitch + col);
  const auto to = output.at(tile.batch, tile.row + row, (tile.col >> 3) * Constant<8>{} + col);
#pragma unroll
  for (int first = 0; first < kBlocks; first += kRound) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRound && first + i < kBlocks; ++i)
      store_matrices(in + i * Constant<16>{}, pack_block(type, sums, first + i));
    __syncwarp();
#pragma unroll
    for (int below = 0; below < 16; below += 4) {
      const auto chunk = load<8>(out + below * kPitch);
      if (row + below < tile.rows && 16 * first + col.value() < tile.cols)
        store(to + (below * output.row_stride + first * Constant<16>{}), chunk);
    }
  }
}

class KeepingOutput : public DenseOutput {
 public:
  using Params = KeepingDestination;
  static constexpr bool kKeeps = true;

  PLUMB_DEVICE KeepingOutput(const Params& params, const GridToken& waited)
      : DenseOutput(params.destination, waited), params_(params), kept_(params.pre_activation.open(waited)) {}

  PLUMB_DEVICE static const Destination& destination_in(const Params& params) { return params.destination; }

  template <int Count>
  PLUMB_DEVICE void keep(const Fragment<float, Count>& sums, const OutputTile& tile, WarpRows rows,
                         Ptr<Half, Space::shared, 16> scratch, const GridToken& waited) const {
    if (!kept_.present()) return;
    if (params_.destination.transposed) {
      ChunkWriter<2 * Count, kPieceBytes> writer;
      if (writer.aim(kept_, true, tile, rows, waited)) writer.write_columns(kept_.type, sums, scratch);
    } else if (const auto output = aligned_rows<Half>(kept_)) {
      write_in_strips(sums, kept_.type, *output, tile, rows, scratch);
    }
  }

 private:
  const Params& params_;
  const Operand& kept_;
};

}  // namespace plumb::detail
