// The main loop for two FP4 or two MXFP8 operands, whose block scales the tensor cores apply. TMA brings each row's
// scales as they lie, so a tile may start at any row. A warp turns them into the 128x4 layout, and the thread that
// multiplies copies that to tensor memory.
#include "kernels/gemm/sm100/kernel.cuh"
#include "kernels/global_scale.cuh"
#include "plumb/gemm/plain_math.cuh"
#include "plumb/tile/tcgen05_scaled.cuh"

namespace plumb::detail {
namespace sm100 {

/// Where a tile's operands begin in their maps.
struct TilePlace {
  const Scaling &a, &b;
  int matrix, row, col;
};

PLUMB_DEVICE TilePlace place_of(const BlockScaledInputs& inputs, const WorkItem& work, const GridToken& waited) {
  return {inputs.scalings[0].open(waited), inputs.scalings[1].open(waited), work.output.batch, work.output.row,
          work.output.col};
}

PLUMB_DEVICE TilePlace place_of(const BlockScaledInputs& /*inputs*/, const GroupedWork<ScaledQueuedWork>& work,
                                const GridToken& /*waited*/) {
  const auto& [a, b] = work.queued.scalings;
  return {a, b, work.queued.group, static_cast<int>(a.first_row) + work.output.row,
          static_cast<int>(b.first_row) + work.output.col};
}

template <KernelRow Row, class Params>
class BlockScaledLoop {
  static constexpr int kCols = Row.tile_n;
  static constexpr int kBands = 1 + ceil_div(kCols, 128);  // Of 128 rows' scales: A's, and then all of B's.
  static constexpr int kBits = 8 * 128 / Row.tile_k;
  using CodesA = SharedTile<Byte, Row.tile_m, 128>;
  using CodesB = SharedTile<Byte, kCols / 2, 128>;
  using Band = ScaleBand;

 public:
  static constexpr KernelRow kRow = Row;
  using Stage = SharedTile<Byte, Row.tile_m + kCols / 2 + kBands * Band::kBytes / 128, 128>;
  using Pipeline = PairPipeline<Row.stages, kCols, 16 * kBands>;
  using Queued = ScaledQueuedWork;
  static constexpr int kScaleWarps = 1;
  static constexpr int kSpareBytes = 0;

  PLUMB_DEVICE BlockScaledLoop(const Params& params, const GridToken& waited, SharedMember<Stage[Row.stages]> stages,
                               Scratch /*spare*/, Pipeline& pipeline)
      : params_(params), waited_(waited), stages_(stages), pipeline_(pipeline) {}

  PLUMB_DEVICE static void prefetch(const Params& params) {
#pragma unroll
    for (const BlockScaledInput& input : params.inputs) {
      prefetch_map(input.codes);
      prefetch_map(input.scales);
    }
  }

  /// Rows past a tile's last may be another group's. They reach only sums that are not written.
  template <class Work>
  PLUMB_DEVICE void load(const Work& work) const {
    const TilePlace place = place_of(params_, work, waited_);
    const auto& [a, b] = params_.inputs;
    const int own_col = place.col + ptx::cluster_rank() * half_of(work);
    const LoadOptions codes_a{.l2_policy = l2_policy(params_.evict_a)};
    const int chunk_shift = kBits == 8 ? 2 : int{params_.format == Format::mxfp4};
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
      const auto [stage, landed] = pipeline_.acquire(CodesA::kBytes + CodesB::kBytes + 16 * (Row.tile_m + kCols));
      const auto byte = step * Constant<128>{};
      const auto scale = (step >> chunk_shift) * Constant<16>{};
      const auto box = [&](auto to, const auto& map, int batch_mask, int row, auto col, LoadOptions options) {
        tma_load_box(to.data(), map.open(waited_), Tuple{place.matrix & batch_mask, row, col}, landed, options);
      };
      box(codes_of_a(stage), a.codes, a.codes_batch_mask, place.row, byte, codes_a);
      box(codes_of_b(stage), b.codes, b.codes_batch_mask, own_col, byte, {});
      box(band(stage, 0), a.scales, a.scales_batch_mask, place.row, scale, {});
      box(band(stage, 1), b.scales, b.scales_batch_mask, place.col, scale, {});
    }
  }

  PLUMB_DEVICE void bring_scales(const WorkItem& work) const {
    if constexpr (kBits == 4) {
      if (params_.format == Format::nvfp4) return arrange_steps<16>(work);
    }
    arrange_steps<32>(work);
  }

  PLUMB_DEVICE void multiply(const WorkItem& work) const {
    if constexpr (kBits == 4) {
      if (params_.format == Format::nvfp4) return multiply_steps<16>(work);
    }
    multiply_steps<32>(work);
  }

  template <class Work>
  PLUMB_DEVICE void read(Accumulator<kCols>& sums, const Work& work, int /*first_row*/) const {
    const TilePlace place = place_of(params_, work, waited_);
    const ScaleProduct scales = kBits == 8 ? ScaleProduct{}
                                           : ScaleProduct::of(read_global_scale(place.a.global, work.output.batch),
                                                              read_global_scale(place.b.global, work.output.batch));
    pipeline_.read([&](const FinishedSums<kCols>& finished)
                       PLUMB_INLINE_LAMBDA { sums = finished.template load<kCols>(0, work.output.cols); });
#pragma unroll
    for (float& sum : sums.words) sum = scales(sum);
  }

 private:
  /// The columns that each block holds.
  PLUMB_DEVICE static int half_of(const WorkItem& work) { return round_up<16>(work.output.cols).value() >> 1; }

  [[nodiscard]] PLUMB_DEVICE CodesA codes_of_a(int stage) const { return CodesA(stages_[stage].data()); }
  [[nodiscard]] PLUMB_DEVICE CodesB codes_of_b(int stage) const {
    return CodesB(stages_[stage].data() + Constant<CodesA::kBytes>{});
  }
  [[nodiscard]] PLUMB_DEVICE Band band(int stage, int index) const {
    return Band(stages_[stage].data() +
                (Constant<CodesA::kBytes + CodesB::kBytes>{} + index * Constant<Band::kBytes>{}));
  }

  /// `Block` values share a scale, so a step has 4, 2 or 1 words of them for each row.
  template <int Block>
  PLUMB_DEVICE void arrange_steps(const WorkItem& work) const {
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
      pipeline_.arrange([&](int stage) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        for (int index = 0; index < kBands; ++index) arrange_band<Block>(stage, index, step, half_of(work));
      });
    }
  }

  /// In place, from 16 bytes for each row to a ScaleBlock for each word of a row.
  template <int Block>
  PLUMB_DEVICE void arrange_band(int stage, int index, int step, int half) const {
    constexpr int kScales = Row.tile_k / Block;
    constexpr std::uint32_t kSigns = Block == 16 ? 0x80808080 : 0;
    const int lane = ptx::lane_index();
    const int rows = index == 0 ? Row.tile_m : std::min(kCols, 128);
    const Band scales = band(stage, index);
    Fragment<Byte, kScales> own[4] = {};
    std::uint32_t signs = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (32 * i >= rows) break;
      own[i] = plumb::load<kScales>(scales.at(32 * i + lane, (step & (16 / kScales - 1)) * Constant<kScales>{}));
#pragma unroll
      for (int word = 0; word < kScales / 4; ++word) signs |= own[i].word(word) & kSigns;
    }
    if (Block == 16 && signs != 0) move_signs_to_codes(stage, index, rows, half);
    __syncwarp();
#pragma unroll
    for (int word = 0; word < kScales / 4; ++word) {
      Fragment<Byte, 16> column;
#pragma unroll
      for (int i = 0; i < 4; ++i) column.words[i] = own[i].word(word) & ~kSigns;
      store(scales.at(32 * word + lane, Constant<0>{}), column);
    }
  }

  /// The instruction's E4M3 has no sign, so a negative scale, which is rare, passes its own to its 16 codes.
  PLUMB_DEVICE void move_signs_to_codes(int stage, int index, int rows, int half) const {
#pragma unroll 1
    for (int row = ptx::lane_index(); row < rows; row += 32) {
      const int col = 128 * (index - 1) + row - ptx::cluster_rank() * half;
      if (index > 0 && (col < 0 || col >= half)) continue;
#pragma unroll 1
      for (int block = 0; block < 16; ++block) {
        if (plumb::load(band(stage, index).at(row, block)) < 0x80) continue;
        const auto byte = block * Constant<8>{};
        const auto codes = index == 0 ? codes_of_a(stage).at(row, byte) : codes_of_b(stage).at(col, byte);
        const auto before = plumb::load<8>(codes);
        store(codes, Fragment<Byte, 8>{{before.words[0] ^ 0x88888888, before.words[1] ^ 0x88888888}});
      }
    }
  }

  template <int Block>
  PLUMB_DEVICE void multiply_steps(const WorkItem& work) const {
    const auto cols = round_up<16>(work.output.cols);
    pipeline_.multiply(work.steps, [&](OpenSums<kCols>& sums, int stage) PLUMB_INLINE_LAMBDA {
      const BlockScaledForm<kBits, Block, kBands - 1> form{params_.types[0], params_.types[1], cols,
                                                           pipeline_.scale_columns(stage)};
#pragma unroll
      for (int word = 0; word < Row.tile_k / Block / 4; ++word) {
#pragma unroll
        for (int index = 0; index < kBands; ++index)
          form.copy_scales(band(stage, index).template band<32>(word), index, word);
      }
      sums.add_product(operand<Major::k, Row.tile_m>(codes_of_a(stage).data()),
                       operand<Major::k, kCols / 2>(codes_of_b(stage).data()), form);
    });
  }

  const Params& params_;
  const GridToken& waited_;
  SharedMember<Stage[Row.stages]> stages_;
  Pipeline& pipeline_;
};

}  // namespace sm100

template <>
const AnyEntry& entry_in<Unit::sm100_block_scaled>(int kernel) {
  return compile_rows<Unit::sm100_block_scaled, sm100::Kernels<sm100::BlockScaledLoop>>(kernel);
}

}  // namespace plumb::detail
