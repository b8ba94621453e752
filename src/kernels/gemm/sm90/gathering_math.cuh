// The 16-bit main loop for activations whose rows are picked by an index. TMA cannot do that, so two warps bring them
// with cp.async, and no sorted copy is made.
#pragma once

#include "kernels/gemm/sm90/grouped_math.cuh"

namespace plumb::detail {

// Those warps barely issue copies as fast as wgmma uses them, so each row's start stays in a register.
template <KernelRow Row>
inline constexpr HopperConfig kGatherConfig{.tile_m = Row.tile_m,
                                            .tile_n = Row.tile_n,
                                            .stages = Row.stages,
                                            .scratch_bytes = Row.scratch_bytes(),
                                            .producer_registers = 72};

/// Where a lane's row of each turn starts, in chunks. The tile's rows past `count` repeat its last.
/// Eight lanes copy a row, so the two warps copy eight rows in each turn.
template <int Turns>
PLUMB_DEVICE Fragment<int, Turns> find_starts(const IndexedRows& rows, int begin, int count, int first_row) {
  int indices[ceil_div(Turns, 8)];  // The eight lanes look up a turn each.
#pragma unroll
  for (int i = 0; i < ceil_div(Turns, 8); ++i) {
    const int turn = 8 * i + ptx::lane_index() % 8;
    indices[i] = load(rows.indices + (begin + min(8 * turn + first_row, count - 1)));
  }
  Fragment<int, Turns> starts;
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn)
    starts.set(turn, __shfl_sync(~0U, indices[turn / 8] * rows.all.pitch_chunks, turn % 8, 8));
  return starts;
}

template <HopperConfig Config>
struct GatheringLoader {
  static constexpr int kWarpWriters = 2;
  static constexpr int kWriters = 1 + kWarpWriters;

  PLUMB_DEVICE static void prefetch(const GatheringFeeds& /*feeds*/, int /*writer*/,
                                    const Pending<GroupTable>& /*table*/) {}

  /// The weights.
  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load(const GatheringFeeds& feeds, int /*writer*/, const Work& work, Stages stages,
                                StageRing& ring) {
    GroupedLoader<Half, true>::load(feeds.groups, 0, work, stages, ring);
  }

  /// The activations. What stays stale in a stage only reaches sums that are never stored.
  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load_as_warp(const GatheringFeeds& feeds, const Work& work, Stages stages, StageRing& ring) {
    const IndexedRows& rows = feeds.rows.open(grid_wait());
    const int first_row = (ptx::warp_index() & 1) * 4 + ptx::lane_index() / 8;
    const auto col = ptx::lane_index() % 8 * Constant<8>{};
    const auto starts =
        find_starts<Config.tile_n / 8>(rows, work.queued.begin + work.output.col, work.output.cols, first_row);
    const auto copy_steps = [&]<int Rows>() PLUMB_INLINE_LAMBDA {
      auto from = rows.all.first + col;
#pragma unroll 1
      for (int left = work.steps; left > 0; --left, from = from + Constant<HopperConfig::kTileK>{}) {
        ring.copy_as_warp([&](int stage) {
          const auto to = OperandTile<Major::k, Config.tile_n>(stages.b(stage)).at(first_row, col);
#pragma unroll
          for (int turn = 0; turn < Rows / 8; ++turn) {
            // Opaque, or the compiler would keep each start in two registers.
            load_async_promoted(to + turn * Constant<8 * HopperConfig::kTileK>{},
                                from + widen(ptx::opaque(starts.get(turn))) * Constant<8>{});
          }
        });
      }
    };
    if constexpr (Config.tile_n == kWidestGroupTile) {
      with_narrowest<256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 64, 32>(work.output.cols, copy_steps);
    } else {
      with_narrowest<Config.tile_n, Config.tile_n - 16, Config.tile_n - 32, 80, 64, 48, 32>(work.output.cols,
                                                                                            copy_steps);
    }
  }
};

template <HopperConfig Config>
class GatheringMath : public StageMultiplier<Config, false> {
  using Base = StageMultiplier<Config, false>;

 public:
  using Params = GatheringFeeds;
  using Loader = GatheringLoader<Config>;

  PLUMB_DEVICE GatheringMath(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), type_(params.groups.type) {}

  /// A tile may be narrower than its sums.
  PLUMB_DEVICE static void begin(typename Base::Sums& sums, const WorkItem& /*work*/) { sums = {}; }

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const GroupedWork<QueuedWork>& work,
                            int step, int end, Epilogue& /*epilogue*/) {
    const Major major_a = work.queued.feeds[0].major;
    with_form<Config.tile_n>(type_, Major::k, [&]<DType Type, Major /*B*/>() PLUMB_INLINE_LAMBDA {
      with_fine_width(work.queued.width, sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
        this->template multiply<Type, Major::k>(major_a, ring, part, step, end);
      });
    });
  }

 private:
  DType type_;
};

}  // namespace plumb::detail
