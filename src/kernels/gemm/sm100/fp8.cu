// The main loop for two FP8 operands. Their FP32 scales have any strides, so a warp brings them by cp.async. The
// readers scale each run of steps that shares its scales, and add it to their own sums: every step for scales in
// blocks, else the whole tile.
#include "kernels/gemm/sm100/tile_loader.cuh"
#include "plumb/tile/tcgen05_scaled.cuh"

namespace plumb::detail {
namespace sm100 {

/// What scales and types a tile's operands have.
struct Fp8Operands {
  const Scaling &a, &b;
  DType type_a, type_b;

  /// How many runs there are, each with its own scales.
  [[nodiscard]] PLUMB_DEVICE int runs(const WorkItem& work) const {
    return has_k_blocks(a.format) || has_k_blocks(b.format) ? work.steps : 1;
  }
};

PLUMB_DEVICE Fp8Operands operands_of(const Fp8Feeds& feeds, const WorkItem& /*work*/, const GridToken& waited) {
  return {feeds.scalings[0].open(waited), feeds.scalings[1].open(waited), feeds.types[0], feeds.types[1]};
}

PLUMB_DEVICE Fp8Operands operands_of(const GroupedFeeds& /*feeds*/, const GroupedWork<ScaledQueuedWork>& work,
                                     const GridToken& /*waited*/) {
  return {work.queued.scalings[0], work.queued.scalings[1], work.queued.types[0], work.queued.types[1]};
}

template <KernelRow Row, class Params>
class Fp8Loop : public TileLoader<Row, Params, Byte> {
  using Base = TileLoader<Row, Params, Byte>;
  using Base::params_, Base::pipeline_, Base::stages_, Base::waited_;
  static constexpr int kCols = Row.tile_n;
  static constexpr int kSlots = 8;
  static constexpr int kSlotScales = Row.tile_m + kCols;  // The rows', and then the columns' by column_slot().
  static constexpr int kSlotBytes = kSlots * kSlotScales * sizeof(float);

 public:
  using Queued = ScaledQueuedWork;
  static constexpr int kScaleWarps = 1;
  static constexpr int kSpareBytes = kSlotBytes + 8 * Ring<kSlots>::kBarriers;

  PLUMB_DEVICE Fp8Loop(const Params& params, const GridToken& waited, typename Base::Memory stages, Scratch spare,
                       typename Base::Pipeline& pipeline)
      : Base(params, waited, stages, pipeline),
        slots_(spare.as<float>()),
        ring_((spare + Constant<kSlotBytes>{}).template as<std::uint64_t>(), kPairReaderWarps) {}

  template <class Work>
  PLUMB_DEVICE void bring_scales(const Work& work) {
    const Fp8Operands operands = operands_of(params_, work, waited_);
    const RowBands bands = this->sources(work).bands;
    const OutputTile& tile = work.output;
    const int lane = ptx::lane_index();
    LaneScales rows(operands.a, work.a.batch, work.first_step, bands.row(tile.row, 0) + lane,
                    bands.last_row(tile.row + tile.rows));
    LaneScales cols(operands.b, work.b.batch, work.first_step, tile.col + lane, tile.col + tile.cols - 1);
#pragma unroll 1
    for (int left = operands.runs(work); left > 0; --left, rows.advance(), cols.advance()) {
      ring_.copy_as_warp([&](int slot) PLUMB_INLINE_LAMBDA {
        rows.copy<Row.tile_m / 32, false>(waited_, row_scales(slot) + lane, [&](int i) { return bands.row(0, i); });
        cols.copy<kCols / 32, false>(waited_, column_scales(slot) + column_slot(lane), [](int i) { return 32 * i; });
      });
    }
  }

  template <class Work>
  PLUMB_DEVICE void multiply(const Work& work) const {
    const Fp8Operands operands = operands_of(params_, work, waited_);
    const Fp8Form form{operands.type_a, operands.type_b, this->sources(work).cols()};
    const int runs = operands.runs(work);
#pragma unroll 1
    for (int left = runs; left > 0; --left) {
      pipeline_.multiply(runs == 1 ? work.steps : 1, [&](OpenSums<kCols>& sums, int stage) PLUMB_INLINE_LAMBDA {
        sums.add_product(operand<Major::k, Row.tile_m>(stages_.a(stage)),
                         operand<Major::k, kCols / 2>(stages_.b(stage)), form);
      });
    }
  }

  template <class Work>
  PLUMB_DEVICE void read(Accumulator<kCols>& sums, const Work& work, int first_row) {
    const int lane = ptx::lane_index();
#pragma unroll 1
    for (int left = operands_of(params_, work, waited_).runs(work); left > 0; --left) {
      const int slot = ring_.wait();
      const auto own_rows = row_scales(slot) + (first_row + lane / 4);
      const float rows[] = {plumb::load(own_rows), plumb::load(own_rows + 8)};
      const auto own_columns = column_scales(slot) + lane % 4 * Constant<4>{};
      pipeline_.read([&](const FinishedSums<kCols>& finished) PLUMB_INLINE_LAMBDA {
#pragma unroll
        for (int piece = 0; piece < kCols / 32; ++piece) {
          if (32 * piece >= work.output.cols) break;
          const Fragment<float, 4> columns[] = {plumb::load<4>(own_columns + piece * Constant<32>{}),
                                                plumb::load<4>(own_columns + (2 * piece + 1) * Constant<16>{})};
          const auto part = finished.template load<32>(piece);
#pragma unroll
          for (int i = 0; i < 16; ++i) {
            float& sum = sums.words[16 * piece + i];
            sum = __fmaf_rn(part.words[i], rows[i / 2 % 2] * columns[i / 8].get(i / 4 % 2 * 2 + i % 2), sum);
          }
        }
      });
      ring_.release(slot);
    }
  }

 private:
  [[nodiscard]] PLUMB_DEVICE auto row_scales(int slot) const { return slots_ + slot * Constant<kSlotScales>{}; }
  [[nodiscard]] PLUMB_DEVICE auto column_scales(int slot) const { return row_scales(slot) + Constant<Row.tile_m>{}; }

  Ptr<float, Space::shared, 16> slots_;
  Ring<kSlots> ring_;
};

}  // namespace sm100

template <>
const AnyEntry& entry_in<Unit::sm100_fp8>(int kernel) {
  return compile_rows<Unit::sm100_fp8, sm100::Kernels<sm100::Fp8Loop>>(kernel);
}

}  // namespace plumb::detail
