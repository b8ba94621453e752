// The main loop for two FP4 or two MXFP8 operands, whose block scales the tensor cores apply. TMA brings the scales
// as they lie, in rows or in the 128x4 layout. A warp arranges the step's own in that layout, from the tile's first row
// on, and the thread that multiplies copies them to tensor memory.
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
  static_assert(Row.runs != kDense || kCols == 32 || kCols % 128 == 0, "tiled scales are read by runs or by bands");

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
      input.tiled ? prefetch_map(input.tiled_scales) : prefetch_map(input.row_scales);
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
    const int bytes =
        CodesA::kBytes + CodesB::kBytes + Band::kBytes + (tiled(1) ? (kBands - 1) * Band::kBytes : 16 * kCols);
    with_scale_loader(0, place.matrix, place.row, [&](const auto& load_scales_of_a) PLUMB_INLINE_LAMBDA {
      with_scale_loader(1, place.matrix, place.col, [&](const auto& load_scales_of_b) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
          const auto [stage, landed] = pipeline_.acquire(bytes);
          const auto byte = step * Constant<128>{};
          tma_load_box(codes_of_a(stage).data(), a.codes.open(waited_),
                       Tuple{place.matrix & a.codes_batch_mask, place.row, byte}, landed, codes_a);
          tma_load_box(codes_of_b(stage).data(), b.codes.open(waited_),
                       Tuple{place.matrix & b.codes_batch_mask, own_col, byte}, landed);
          load_scales_of_a(stage, step >> chunk_shift, landed);
          load_scales_of_b(stage, step >> chunk_shift, landed);
        }
      });
    });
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

  /// Whether the scales of a band lie in the 128x4 layout.
  [[nodiscard]] PLUMB_DEVICE bool tiled(int index) const {
    return index == 0 ? params_.inputs[0].tiled : Row.runs == kDense && params_.inputs[1].tiled;
  }

  /// Calls `body(load)` with the function for the layout of an operand's scales, so that no step has to choose.
  template <class Body>
  PLUMB_DEVICE void with_scale_loader(int operand, int matrix, int row, Body body) const {
    const BlockScaledInput& input = params_.inputs[operand];
    matrix &= input.scales_batch_mask;
    if (tiled(operand)) {
      return body([&](int stage, int chunk, Mbarrier landed) PLUMB_INLINE_LAMBDA {
        tma_load_box(band(stage, operand).data().template as<TiledScales::Element>(), input.tiled_scales.open(waited_),
                     Tuple{matrix, row >> 7, chunk * Constant<TiledScales::kCols>{}}, landed);
      });
    }
    body([&](int stage, int chunk, Mbarrier landed) PLUMB_INLINE_LAMBDA {
      tma_load_box(band(stage, operand).data(), input.row_scales.open(waited_),
                   Tuple{matrix, row, chunk * Constant<Band::kCols>{}}, landed);
    });
  }

  /// A band as TMA leaves it.
  struct Landed {
    Band scales;
    bool tiled;
    int first_run;  ///< The run of 32 rows, in a tile of the 128x4 layout, at which a narrow tile starts.

    /// Four scales of row `32 * run + lane`.
    [[nodiscard]] PLUMB_DEVICE auto at(int run, int word) const {
      return scales.at(32 * (tiled ? word : run) + ptx::lane_index(), (tiled ? first_run + run : word) * Constant<4>{});
    }
  };

  /// `Block` values share a scale, so a step has 4, 2 or 1 words of them for each row.
  template <int Block>
  PLUMB_DEVICE void arrange_steps(const WorkItem& work) const {
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
      pipeline_.arrange([&](int stage) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
        for (int index = 0; index < kBands; ++index) arrange_band<Block>(stage, index, step, work);
      });
    }
  }

  /// In place, from 16 scales for each row to a ScaleBlock for each of the step's words.
  template <int Block>
  PLUMB_DEVICE void arrange_band(int stage, int index, int step, const WorkItem& work) const {
    constexpr int kWords = Row.tile_k / Block / 4;
    constexpr std::uint32_t kSigns = Block == 16 ? 0x80808080 : 0;
    const int runs = index == 0 ? 4 : std::min(kCols / 32, 4);
    const Landed landed{band(stage, index), tiled(index), index > 0 && kCols < 128 ? work.output.col >> 5 & 3 : 0};
    const int first_word = step & (4 / kWords - 1);
    Fragment<Byte, 16> columns[kWords] = {};
    // Either layout is read in whole chunks where it can be, since words 16 bytes apart would meet in the banks.
    if (!landed.tiled) {
#pragma unroll
      for (int run = 0; run < 4; ++run) {
        if (run >= runs) break;
        const auto own = plumb::load<4 * kWords>(
            landed.scales.at(32 * run + ptx::lane_index(), first_word * Constant<4 * kWords>{}));
#pragma unroll
        for (int word = 0; word < kWords; ++word) columns[word].words[run] = own.word(word);
      }
    } else {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        if (runs == 4) {
          columns[word] =
              plumb::load<16>(landed.scales.at(32 * (kWords * first_word + word) + ptx::lane_index(), Constant<0>{}));
        } else {
          columns[word].words[0] = plumb::load<4>(landed.at(0, kWords * first_word + word)).word(0);
        }
      }
    }
    std::uint32_t signs = 0;
#pragma unroll
    for (int i = 0; i < 4 * kWords; ++i) {
      signs |= columns[i / 4].words[i % 4] & kSigns;
      columns[i / 4].words[i % 4] &= ~kSigns;
    }
    if (Block == 16 && signs != 0) move_signs_to_codes(landed, stage, index, runs, half_of(work));
    __syncwarp();
#pragma unroll
    for (int word = 0; word < kWords; ++word)
      store(landed.scales.at(32 * word + ptx::lane_index(), Constant<0>{}), columns[word]);
  }

  /// The instruction's E4M3 has no sign, so a negative scale, which is rare, passes its own to its 16 codes.
  PLUMB_DEVICE void move_signs_to_codes(const Landed& landed, int stage, int index, int runs, int half) const {
#pragma unroll 1
    for (int run = 0; run < runs; ++run) {
      const int row = 32 * run + ptx::lane_index();
      const int col = 128 * (index - 1) + row - ptx::cluster_rank() * half;
      if (index > 0 && (col < 0 || col >= half)) continue;
#pragma unroll 1
      for (int block = 0; block < 16; ++block) {
        if (plumb::load(landed.at(run, block >> 2) + (block & 3)) < 0x80) continue;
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
