// An FP8 stage: 128 of K of both tiles, and their scales. Scales may have any strides and groups are not padded, so
// TMA cannot bring them; a warp does, with cp.async.
#pragma once

#include "kernels/scaled/feeds.hpp"
#include "plumb/gemm/feed.cuh"
#include "plumb/ptx/convert.cuh"
#include "plumb/tile/access.cuh"

namespace plumb::detail {

/// The scales of all stages follow the tiles, which keeps those on their swizzle pattern.
template <HopperConfig Config>
struct Fp8Stages {
  using Tiles = StageLayout<Config.tile_m * 64, Config.tile_n * 64>;
  using Scales = Ptr<float, Space::shared, 16>;
  static constexpr int kElementsA = Tiles::kElementsA;
  static constexpr int kColumnScales = round_up<32>(Config.tile_n).value();
  static constexpr int kScales = Config.tile_m + kColumnScales;
  static constexpr int kBytes = Tiles::kBytes + 4 * kScales;

  Ptr<std::byte, Space::shared, 1024> stages;

  [[nodiscard]] PLUMB_DEVICE StagePtr a(int stage) const { return Tiles{stages}.a(stage); }
  [[nodiscard]] PLUMB_DEVICE StagePtr b(int stage) const { return Tiles{stages}.b(stage); }
  [[nodiscard]] PLUMB_DEVICE Scales row_scales(int stage) const {
    return (stages + Constant<Config.stages * Tiles::kBytes>{}).template as<float>() + stage * Constant<kScales>{};
  }
  /// One for each 64 columns under Promotion::by_row. Otherwise one for each column, at column_slot().
  [[nodiscard]] PLUMB_DEVICE Scales column_scales(int stage) const {
    return row_scales(stage) + Constant<Config.tile_m>{};
  }
};

/// Of each 16 columns, the four whose sums a thread holds lie together.
PLUMB_DEVICE int column_slot(int col) { return (col & ~14) | (col & 6) << 1 | (col & 8) >> 2; }

/// One lane's way through an operand's scales. Rows past `last_row` take that row's scale, which needs no predicate.
class ScaleCursor {
 public:
  PLUMB_DEVICE ScaleCursor(const Scaling& scaling, int batch, int first_step, int row, int last_row)
      : scales_(scaling.scales),
        shift_(scaling.format == Format::fp8_128x128 ? 7 : 0),
        position_(batch * scales_.batch_stride + (scaling.first_row >> shift_) * scales_.row_stride +
                  first_step * scales_.col_stride) {
    const int phase = static_cast<int>(scaling.first_row) & ((1 << shift_) - 1);
    row_ = phase + row;
    last_row_ = phase + last_row;
  }

  PLUMB_DEVICE void advance() { position_ += scales_.col_stride; }

  /// Copies to `to + 32 * i` the scale that is `rows_on(i)` rows further, for each i below `Count`.
  template <int Count, class RowsOn>
  PLUMB_DEVICE void copy(Ptr<float, Space::shared> to, RowsOn rows_on) const {
    const int row = ptx::opaque(row_);
    const auto place = [&]<class T>(T /*tag*/, int i) {
      const auto scale_row = static_cast<unsigned>(min(row + rows_on(i), last_row_) >> shift_);
      return unsafe_assume<T, Space::global>(scales_.address) + (position_ + scale_row * scales_.row_stride);
    };
    if (scales_.type == DType::f32) {
#pragma unroll
      for (int i = 0; i < Count; ++i) load_async<1>(to + 32 * i, place(float{}, i));
      return;
    }
#pragma unroll 2
    for (int i = 0; i < Count; ++i) store(to + 32 * i, ptx::unpack_bf16(load(place(std::uint16_t{}, i))));
  }

 private:
  const Operand& scales_;
  int shift_;
  std::int64_t position_;
  int row_, last_row_;
};

/// A whole warp loads the scales for every step of a tile.
template <HopperConfig Config>
PLUMB_DEVICE void load_scales(const Scaling& a, const Scaling& b, Promotion promotion, RowBands bands,
                              const WorkItem& work, Fp8Stages<Config> stages, Ring<Config.stages>& ring) {
  const int lane = ptx::lane_index();
  const OutputTile& tile = work.output;
  const bool coarse = promotion == Promotion::by_row;
  ScaleCursor rows(a, work.a.batch, work.first_step, bands.row(tile.row, 0) + lane,
                   bands.last_row(tile.row + tile.rows));
  ScaleCursor cols(b, work.b.batch, work.first_step, tile.col + (coarse ? 64 : 1) * lane, tile.col + tile.cols - 1);
  const auto rows_to = stages.row_scales(0) + ptx::opaque(lane);
  const auto cols_to = stages.column_scales(0) + ptx::opaque(coarse ? lane : column_slot(lane));
#pragma unroll 1
  for (int left = work.steps; left > 0; --left, rows.advance(), cols.advance()) {
    ring.fill_as_warp([&](int stage) {
      if (promotion == Promotion::at_end && left > 1) return;
      rows.copy<Config.tile_m / 32>(rows_to + stage * stages.kScales, [&](int band) { return bands.row(0, band); });
      if (coarse) return cols.copy<1>(cols_to + stage * stages.kScales, [](int /*i*/) { return 0; });
      cols.copy<stages.kColumnScales / 32>(cols_to + stage * stages.kScales, [](int i) { return 32 * i; });
    });
  }
}

}  // namespace plumb::detail
