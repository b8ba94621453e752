#pragma once

#include <algorithm>

#include "plumb/core/batch_walk.hpp"
#include "plumb/core/divisor.hpp"
#include "plumb/gemm/work.hpp"

namespace plumb {

/// Numbers the work of a Tiling. No item depends on another, so any number of blocks may be resident.
template <class Divisor>
class TileSchedule {
 public:
  TileSchedule() = default;
  PLUMB_HOST_DEVICE constexpr explicit TileSchedule(const Tiling& tiling, const BatchWalk& walk = {})
      : tiling_(tiling),
        items_(tiling.items()),
        whole_units_(tiling.units() - tiling.split_units),
        band_length_(tiling.across ? tiling.unit_rows() : tiling.unit_cols()),
        band_(std::min(tiling.band, breadth(tiling))),
        full_bands_(breadth(tiling) / band_.value()),
        last_band_(std::max(1, breadth(tiling) % band_.value())),
        units_per_band_(band_.value() * band_length_),
        units_per_matrix_(breadth(tiling) * band_length_),
        split_units_(std::max(1, tiling.split_units)),
        split_steps_(tiling.steps / (tiling.splits * tiling.cluster.k)),
        longer_splits_(tiling.steps % (tiling.splits * tiling.cluster.k)),
        walk_(walk) {}

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int items() const { return items_; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int whole_units() const { return whole_units_; }

  /// The work of block `rank` of the cluster that takes item `index`.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr WorkItem at(int index, int rank) const {
    int unit = index;
    int split = tiling_.cluster.k > 1 ? rank : -1;
    int partial = -1;
    if (index >= whole_units_) {
      const auto [part, split_unit] = split_units_.divide(index - whole_units_);
      unit = whole_units_ + split_unit;
      split = part;
      partial = (split_unit * tiling_.cluster.tiles() + rank) * tiling_.splits + split;
    }

    const auto [batch, slow, fast] = place_of(unit);
    const int unit_row = tiling_.across ? slow : fast;
    const int unit_col = tiling_.across ? fast : slow;

    const auto row =
        (unit_row * tiling_.cluster.m + tiling_.cluster.row_of(rank)) * (tiling_.tile_m >> 3) * Constant<8>{};
    const auto col =
        (unit_col * tiling_.cluster.n + tiling_.cluster.col_of(rank)) * (tiling_.tile_n >> 3) * Constant<8>{};
    return {.a = {walk_.matrix_of(0, batch), row},
            .b = {walk_.matrix_of(1, batch), col},
            .first_step = split < 0 ? 0 : split * split_steps_ + std::min(split, longer_splits_),
            .steps = split < 0 ? tiling_.steps : split_steps_ + (split < longer_splits_ ? 1 : 0),
            .output = {.batch = batch,
                       .row = row.value(),
                       .col = col.value(),
                       .rows = std::min(tiling_.tile_m, tiling_.m - row.value()),
                       .cols = std::min(tiling_.tile_n, tiling_.n - col.value()),
                       .partial = partial}};
  }

 private:
  struct Place {
    int batch, slow, fast;
  };

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Place place_of(int unit) const {
    // A block's first load waits for this, so the first band takes one division in place of three.
    if (unit < units_per_band_.value()) {
      const auto [along, in_width] = band_.divide(unit);
      return {0, along, in_width};
    }
    const auto [batch, in_matrix] = units_per_matrix_.divide(unit);
    const auto [band, in_band] = units_per_band_.divide(in_matrix);
    const auto [along, in_width] = band < full_bands_ ? band_.divide(in_band) : last_band_.divide(in_band);
    // Every other band runs backwards, and starts with what L2 still holds.
    return {batch, band % 2 == 0 ? along : band_length_ - 1 - along, band * band_.value() + in_width};
  }

  PLUMB_HOST_DEVICE static constexpr int breadth(const Tiling& tiling) {
    return tiling.across ? tiling.unit_cols() : tiling.unit_rows();
  }

  Tiling tiling_;
  int items_ = 0;
  int whole_units_ = 0;
  int band_length_ = 0;
  Divisor band_;
  int full_bands_ = 0;
  Divisor last_band_, units_per_band_, units_per_matrix_, split_units_;
  int split_steps_ = 0;
  int longer_splits_ = 0;
  BatchWalk walk_;
};

using DenseSchedule = TileSchedule<detail::Divisor>;

}  // namespace plumb
