// An FP8 stage: 128 of K of both tiles, and their scales. Scales may have any strides and groups are not padded, so
// TMA cannot bring them; a warp does, with cp.async.
#pragma once

#include "kernels/gemm/sm90/feeds.hpp"
#include "plumb/gemm/feed.cuh"
#include "plumb/ptx/convert.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// The scales of all stages follow the tiles, which keeps those on their swizzle pattern. They have two slots
/// for each stage, so that they can be asked for before the stage is free.
template <HopperConfig Config>
struct Fp8Stages {
  using Tiles = StageLayout<Config.tile_m * 64, Config.tile_n * 64>;
  using Scales = Ptr<float, Space::shared, 16>;
  static constexpr int kElementsA = Tiles::kElementsA;
  static constexpr int kColumnScales = round_up<32>(Config.tile_n).value();
  static constexpr int kScales = Config.tile_m + kColumnScales;
  static constexpr int kBytes = Tiles::kBytes + 2 * 4 * kScales;

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const { return Tiles{stages}.a(stage); }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return Tiles{stages}.b(stage); }
  [[nodiscard]] PLUMB_DEVICE Scales row_scales(int slot) const {
    return (stages + Constant<Config.stages * Tiles::kBytes>{}).template as<float>() + slot * Constant<kScales>{};
  }
  /// One for each 128 columns under Promotion::by_row. Otherwise one for each column, at column_slot().
  [[nodiscard]] PLUMB_DEVICE Scales column_scales(int slot) const {
    return row_scales(slot) + Constant<Config.tile_m>{};
  }
};

/// Of each 16 columns, the four whose sums a thread holds lie together.
PLUMB_DEVICE int column_slot(int col) { return (col & ~14) | (col & 6) << 1 | (col & 8) >> 2; }

/// The scales' addresses are worked out at once, and only their loads wait for the grid.
using EarlyScaling = Early<const Scaling&>;

/// One lane's way through an operand's scales. Rows past `last_row` take that row's scale, which needs no predicate.
class LaneScales {
 public:
  PLUMB_DEVICE LaneScales(EarlyScaling scaling, int batch, int first_step, int row, int last_row)
      : scaling_(scaling), shift_(scaling.layout().format == Format::fp8_128x128 ? 7 : 0) {
    const std::int64_t first_row = scaling.layout().first_row;
    column_ = scaling.get<&Scaling::scales>().get<&Operand::address_of>(batch, first_row >> shift_, first_step);
    const int phase = static_cast<int>(first_row) & ((1 << shift_) - 1);
    row_ = phase + row;
    last_row_ = phase + last_row;
  }

  PLUMB_DEVICE void advance() { column_ = column_ + (scaling_.layout().col_stride << (in_fp32() ? 2 : 1)); }

  /// Copies to `to + 32 * i` the scale that is `rows_on(i)` rows further, for each i below `Count`. Unless `Hoists`,
  /// the addresses are worked out anew each time, which saves a register for each.
  template <int Count, bool Hoists, class RowsOn>
  PLUMB_DEVICE void copy(const GridToken& waited, Ptr<float, Space::shared> to, RowsOn rows_on) const {
    const int row = Hoists ? row_ : ptx::opaque(row_);
    const auto stride = static_cast<int>(scaling_.layout().row_stride);  // See kLargestScaleSpan.
    const auto place = [&]<class T>(T /*tag*/, int i) {
      return unsafe_assume<T, Space::global>(column_.open(waited)) +
             ptx::opaque((min(row + rows_on(i), last_row_) >> shift_) * stride);
    };
    if (in_fp32()) {
#pragma unroll
      for (int i = 0; i < Count; ++i) load_async<1>(to + 32 * i, place(float{}, i));
      return;
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) store(to + 32 * i, ptx::unpack_bf16(load(place(Half{}, i))));
  }

 private:
  [[nodiscard]] PLUMB_DEVICE bool in_fp32() const { return scaling_.layout().type == DType::f32; }

  EarlyScaling scaling_;
  int shift_;
  Early<std::uintptr_t> column_;
  int row_, last_row_;
};

/// Under a gate, the weights come in bands: of RowBands::kRows if they are A, and of 128 if they are B.
struct TileBands {
  RowBands rows, cols;
};

/// The form that large products have: FP32 scales for each row of A, and coarse ones for B. Every instruction of this
/// loop delays the consumers, and LaneScales would cost them 4%.
template <int AlignBits, Integer Step, Integer Stride, HopperConfig Config>
PLUMB_DEVICE void load_row_scales(Early<BitPtr<float, Space::global, AlignBits>> first, Step row_step,
                                  Stride row_stride, EarlyScaling b, RowBands col_bands, const WorkItem& work,
                                  Fp8Stages<Config> stages, Ring<Config.stages>& ring) {
  constexpr int kAtOnce = AlignBits / 32;
  const int lane = ptx::opaque(ptx::lane_index());
  const int rows_left = work.output.rows - lane;
  const bool has_column = col_bands.up_gap == 0 ? 128 * lane < work.output.cols : lane < 2;
  const bool columns_in_fp32 = b.layout().type == DType::f32;
  const std::int64_t column_step = b.layout().col_stride * size_of(b.layout().type);
  auto row = first + lane * Constant<kAtOnce>{} * row_stride;
  auto column = b.get<&Scaling::address_of>(work.b.batch, col_bands.row<128>(work.output.col, lane), work.first_step);
#pragma unroll 1
  for (int left = work.steps; left > 0; --left, row = row + row_step, column = column + column_step) {
    ring.fill_as_warp([&](int slot) {
      const GridToken waited = grid_wait();
      if constexpr (kAtOnce == 4) {
        if (4 * lane < Config.tile_m) load_async<4>(stages.row_scales(slot) + lane * Constant<4>{}, row.open(waited));
      } else {
#pragma unroll
        for (int i = 0; i < Config.tile_m; i += 32) {
          if (i < rows_left) load_async<1>(stages.row_scales(slot) + lane + i, row.open(waited) + i * row_stride);
        }
      }
      const auto to = stages.column_scales(slot) + lane;
      if (has_column && columns_in_fp32) load_async<1>(to, unsafe_assume<float, Space::global>(column.open(waited)));
      if (has_column && !columns_in_fp32)
        store(to, ptx::unpack_bf16(load(unsafe_assume<Half, Space::global>(column.open(waited)))));
    });
  }
}

/// The form that a weight gradient has: FP32 scales for each row and each column of a whole tile, adjacent and aligned.
/// False, with nothing loaded, for any other.
template <HopperConfig Config>
PLUMB_DEVICE bool load_fine_scales(EarlyScaling a, EarlyScaling b, const WorkItem& work, Fp8Stages<Config> stages,
                                   Ring<Config.stages>& ring) {
  const auto adjacent = [](ScaleLayout layout) {
    return layout.format == Format::fp8_1x128 && layout.type == DType::f32 && layout.row_stride == 1;
  };
  const auto rows = a.get<&Scaling::at<float>>(work.a.batch, work.output.row, work.first_step).template aligned<16>();
  const auto cols = b.get<&Scaling::at<float>>(work.b.batch, work.output.col, work.first_step).template aligned<8>();
  const auto row_step = as_multiple<4>(a.layout().col_stride);
  const auto col_step = as_multiple<2>(b.layout().col_stride);
  const bool whole = work.output.rows == Config.tile_m && work.output.cols == Config.tile_n;
  if (!whole || !adjacent(a.layout()) || !adjacent(b.layout()) || !rows || !cols || !row_step || !col_step)
    return false;
  const int lane = ptx::opaque(ptx::lane_index());
  const auto pair_slot = column_slot(2 * lane) / 2 * Constant<2>{};
  auto row = *rows + lane * Constant<4>{};
  auto col = *cols + lane * Constant<2>{};
#pragma unroll 1
  for (int left = work.steps; left > 0; --left, row = row + *row_step, col = col + *col_step) {
    ring.fill_as_warp([&](int slot) {
      const GridToken waited = grid_wait();
      load_async<4>(stages.row_scales(slot) + lane * Constant<4>{}, row.open(waited));
#pragma unroll
      for (int i = 0; i < Config.tile_n / 64; ++i)
        load_async<2>(stages.column_scales(slot) + pair_slot + i * Constant<64>{},
                      col.open(waited) + i * Constant<64>{});
    });
  }
  return true;
}

/// A whole warp loads the scales for every step of a tile. Like load_steps(), it waits for the grid in each.
template <HopperConfig Config>
PLUMB_DEVICE void load_scales(EarlyScaling a, EarlyScaling b, Promotion promotion, TileBands bands,
                              const WorkItem& work, Fp8Stages<Config> stages, Ring<Config.stages>& ring) {
  if (const ScaleLayout layout = a.layout();
      promotion == Promotion::by_row && layout.type == DType::f32 && layout.format != Format::fp8_128x128) {
    const auto first = a.get<&Scaling::at<float>>(work.a.batch, work.output.row, work.first_step);
    const auto load_from = [&](auto row, auto step, auto stride) PLUMB_INLINE_LAMBDA {
      load_row_scales(row, step, stride, b, bands.cols, work, stages, ring);
    };
    const auto chunks = first.template aligned<16>();
    const auto chunk_step = as_multiple<4>(layout.col_stride);
    if (layout.row_stride == 1 && work.output.rows == Config.tile_m && chunks && chunk_step)
      return load_from(*chunks, *chunk_step, Constant<1>{});
    if (layout.row_stride == 1) return load_from(first, layout.col_stride, Constant<1>{});
    return load_from(first, layout.col_stride, static_cast<int>(layout.row_stride));
  }
  const int lane = ptx::lane_index();
  const OutputTile& tile = work.output;
  const bool coarse = promotion == Promotion::by_row;
  // The widest tile leaves its producers 40 registers.
  constexpr bool kHoists = Config.tile_n <= 128;
  LaneScales rows(a, work.a.batch, work.first_step, bands.rows.row(tile.row, 0) + lane,
                  bands.rows.last_row(tile.row + tile.rows));
  // Coarse scales in bands never come this way: the rows beside them were quantised in the call.
  LaneScales cols(b, work.b.batch, work.first_step, bands.cols.row<128>(tile.col, 0) + (coarse ? 128 : 1) * lane,
                  bands.cols.last_row(tile.col + tile.cols));
#pragma unroll 1
  for (int left = work.steps; left > 0; --left, rows.advance(), cols.advance()) {
    ring.fill_as_warp([&](int slot) {
      const GridToken waited = grid_wait();
      if (promotion == Promotion::at_end && left > 1) return;
      rows.copy<Config.tile_m / 32, kHoists>(waited, stages.row_scales(slot) + lane,
                                             [&](int band) { return bands.rows.row(0, band); });
      if (coarse) return cols.copy<1, kHoists>(waited, stages.column_scales(slot) + lane, [](int /*i*/) { return 0; });
      cols.copy<stages.kColumnScales / 32, kHoists>(waited, stages.column_scales(slot) + column_slot(lane),
                                                    [&](int i) { return bands.cols.row<128>(0, i / 4) + i % 4 * 32; });
    });
  }
}

}  // namespace plumb::detail
