// FP8 on the SM120 kernel. Its scales are floats with any strides, so a warp brings them by cp.async. They are applied
// to each step's dot products if they change along K, and otherwise once, to the sums.
#pragma once

#include "kernels/gemm/sm120/math.cuh"
#include "kernels/gemm/sm90/fp8_stages.cuh"

namespace plumb::detail::sm120 {

/// A ring of its own, with a slot for each run of steps that shares its scales.
template <KernelRow Row>
class FloatScales {
  using Tile = WarpTile<Row>;
  static constexpr int kSlots = 4;
  static constexpr int kSlotScales = Row.tile_m + Row.tile_n;  // The rows', and then the columns' by column_slot().
  static constexpr int kSlotBytes = kSlots * kSlotScales * sizeof(float);

 public:
  static constexpr int kBytes = kSlotBytes + 8 * Ring<kSlots>::kBarriers;

  /// Every thread must call this.
  PLUMB_DEVICE FloatScales(Ptr<std::byte, Space::shared, 16> memory, bool change)
      : slots_(memory.as<float>()),
        ring_((memory + Constant<kSlotBytes>{}).template as<std::uint64_t>(), 4),
        change_(change) {}

  /// By a whole warp.
  PLUMB_DEVICE void bring(const GroupRecord& record, const WorkItem& work, const GridToken& waited) {
    if (work.steps == 0) return;
    const OutputTile& tile = work.output;
    const int lane = ptx::lane_index();
    LaneScales rows(record.scalings[0], tile.batch, work.first_step, tile.row + lane, tile.row + tile.rows - 1);
    LaneScales cols(record.scalings[1], tile.batch, work.first_step, tile.col + lane, tile.col + tile.cols - 1);
    const auto band = [](int i) { return 32 * i; };
#pragma unroll 1
    for (int left = runs(work); left > 0; --left, rows.advance(), cols.advance()) {
      ring_.copy_as_warp([&](int slot) PLUMB_INLINE_LAMBDA {
        rows.copy<Row.tile_m / 32, false>(waited, row_scales(slot) + lane, band);
        cols.copy<Row.tile_n / 32, false>(waited, column_scales(slot) + column_slot(lane), band);
      });
    }
  }

  /// For an item of the other warpgroup.
  PLUMB_DEVICE void skip(const WorkItem& work) { ring_.skip(runs(work)); }

  /// For a warp without sums, after each step.
  PLUMB_DEVICE void drop(bool last_step) {
    if (change_ || last_step) ring_.release(ring_.wait());
  }

  template <class Mma>
  PLUMB_DEVICE void multiply(typename Tile::Sums& sums, Stages<Row> stages, const WorkItem& work,
                             Ring<Row.stages>& ring) {
    if (change_) return multiply_by_steps<Mma>(sums, stages, work, ring);
    WarpLoop<Row, Mma>(stages, {}, {}).multiply(sums, 0, work.steps, ring);
  }

  /// Applies the scales that do not change along K. It calls `pass_turn()` as soon as it has no more to wait for.
  template <class Pass>
  PLUMB_DEVICE void finish(typename Tile::Sums& sums, const WorkItem& work, Pass pass_turn) {
    if (change_ || work.steps == 0) return pass_turn();
    const int slot = ring_.wait();
    pass_turn();
#pragma unroll
    for (int index = 0; index < kSquares; ++index) {
      const Square square = square_at(index);
      for_each_scale(slot, square, [&](int band, int atom, int i, float scale) {
        sums[square.band + band][square.atom + atom][i] *= scale;
      });
    }
    ring_.release(slot);
  }

 private:
  /// 32 x 32 of the warp's sums, from this band and atom on. There are registers for the dot products of only one.
  struct Square {
    int band, atom;
  };
  static constexpr int kSquares = Tile::kRows / 32 * (Tile::kCols / 32);
  PLUMB_DEVICE static Square square_at(int index) { return {2 * index % Tile::kBands, 2 * index / Tile::kBands * 4}; }

  template <class Mma>
  PLUMB_DEVICE void multiply_by_steps(typename Tile::Sums& sums, Stages<Row> stages, const WorkItem& work,
                                      Ring<Row.stages>& ring) {
    using Code = std::uint8_t;
    const unsigned lane_a = lane_byte<Code>(Side::a, Major::k, true, Tile::first_row());
    const unsigned lane_b = lane_byte<Code>(Side::b, Major::k, true, Tile::first_col());
    int steps = work.steps;
#pragma unroll 1
    do {
      const int slot = ring_.wait();
      const int stage = ring.wait();
      const StageReader<Code, Side::a, Major::k> a(stages.a[stage].data(), lane_a);
      const StageReader<Code, Side::b, Major::k> b(stages.b[stage].data(), lane_b);
#pragma unroll
      for (int index = 0; index < kSquares; ++index) {
        const Square square = square_at(index);
        // The branch also keeps ptxas from starting the next square early, for which it would spill.
        if (index > 0 && (Tile::first_row() + 16 * square.band >= work.output.rows ||
                          Tile::first_col() + 8 * square.atom >= work.output.cols))
          continue;
        float dots[2][4][4] = {};
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
          const Fragment<Code, 16> rows[] = {a.block(square.band, quarter), a.block(square.band + 1, quarter)};
          const Fragment<Code, 16> cols[] = {b.block(square.atom / 2, quarter), b.block(square.atom / 2 + 1, quarter)};
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const auto& words = cols[i / 2 % 2].words;
            const std::uint32_t column[] = {words[i % 2 * 2], words[i % 2 * 2 + 1]};
            Mma::add(dots[i / 4][i % 4], rows[i / 4].words, column);
          }
        }
        for_each_scale(slot, square, [&](int band, int atom, int i, float scale) {
          float& sum = sums[square.band + band][square.atom + atom][i];
          sum = __fmaf_rn(dots[band][atom][i], scale, sum);
        });
      }
      ring.release(stage);
      ring_.release(slot);
    } while (--steps > 0);
  }

  /// Calls `body(band, atom, index, scale)` for each of the thread's sums in the square.
  template <class Body>
  PLUMB_DEVICE void for_each_scale(int slot, Square square, Body body) const {
    const int lane = ptx::lane_index();
    const auto own_rows = row_scales(slot) + (Tile::first_row() + 16 * square.band + lane / 4);
    const auto own_cols = column_scales(slot) + (Tile::first_col() / 4 + 2 * square.atom + lane % 4) * Constant<4>{};
    const float rows[] = {load(own_rows), load(own_rows + 8), load(own_rows + 16), load(own_rows + 24)};
    const Fragment<float, 4> cols[] = {load<4>(own_cols), load<4>(own_cols + Constant<16>{})};
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int band = i / 16, atom = i / 4 % 4;
      body(band, atom, i % 4, rows[2 * band + i / 2 % 2] * cols[atom / 2].get(atom % 2 * 2 + i % 2));
    }
  }

  [[nodiscard]] PLUMB_DEVICE int runs(const WorkItem& work) const { return change_ ? work.steps : min(work.steps, 1); }
  [[nodiscard]] PLUMB_DEVICE auto row_scales(int slot) const { return slots_ + slot * Constant<kSlotScales>{}; }
  [[nodiscard]] PLUMB_DEVICE auto column_scales(int slot) const { return row_scales(slot) + Constant<Row.tile_m>{}; }

  Ptr<float, Space::shared, 16> slots_;
  Ring<kSlots> ring_;
  bool change_;
};

/// What stands for that in the other kernels.
struct NoFloatScales {
  static constexpr int kBytes = 16;

  PLUMB_DEVICE NoFloatScales(Ptr<std::byte, Space::shared, 16> /*memory*/, bool /*change*/) {}
  PLUMB_DEVICE static void skip(const WorkItem& /*work*/) {}
  PLUMB_DEVICE static void drop(bool /*last_step*/) {}
  PLUMB_DEVICE static void finish(auto& /*sums*/, const WorkItem& /*work*/, auto pass_turn) { pass_turn(); }
};

template <KernelRow Row>
using FloatScalesOf = std::conditional_t<Row.loop == Loop::sm120_fp8, FloatScales<Row>, NoFloatScales>;

}  // namespace plumb::detail::sm120
