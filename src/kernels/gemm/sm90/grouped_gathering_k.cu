// A weight gradient, with the tokens' rows picked by an index along K. They are the kernel's A, the shorter side of the
// tile, and two warps bring them with cp.async. A pair of blocks can still share the other operand.
#include "kernels/gemm/sm90/grouped.cuh"

namespace plumb::detail {
namespace {

struct GatheringKLoader {
  static constexpr int kWarpWriters = 2;
  static constexpr int kWriters = 1 + kWarpWriters;

  PLUMB_DEVICE static void prefetch(const GatheringKFeeds& /*feeds*/, int /*writer*/,
                                    const Pending<GroupTable>& /*table*/) {}

  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load(const GatheringKFeeds& feeds, int /*writer*/, const Work& work, Stages stages,
                                StageRing& ring) {
    GroupedLoader<Half, false>::load(feeds.groups, 1, work, stages, ring);
  }

  /// Eight lanes copy a row, so the two warps copy eight rows in each turn. Rows past the group's end become zeros.
  /// Columns past the last repeat it, and only reach sums that are never stored.
  template <class Work, class Stages, class StageRing>
  PLUMB_DEVICE static void load_as_warp(const GatheringKFeeds& feeds, const Work& work, Stages stages,
                                        StageRing& ring) {
    constexpr int kTileK = HopperConfig::kTileK, kStrips = kGroupTileM / 64;
    const IndexedK& picked = feeds.picked.open(grid_wait());
    const int first_row = (ptx::warp_index() & 1) * 4 + ptx::lane_index() / 8, chunk = ptx::lane_index() % 8;
    Ptr<Half, Space::global, 16> from[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      from[strip] =
          picked.rows.all.first + min(work.a.first.value() / 8 + 8 * strip + chunk, picked.chunks - 1) * Constant<8>{};
    }
    // The eight lanes look up a turn each, one step ahead.
    int row = work.queued.begin + 8 * chunk + first_row;
    const auto look_up = [&] { return load_index(picked, row); };
    int next = look_up();
    const int end = load_end(picked, work.queued.group);
    const auto copy_step = [&]<bool Ragged>() PLUMB_INLINE_LAMBDA {
      const int own = Ragged && row >= end ? -1 : next * picked.rows.all.pitch_chunks;
      row += kTileK;
      if (!Ragged) next = look_up();
      int starts[kTileK / 8];
#pragma unroll
      for (int turn = 0; turn < kTileK / 8; ++turn) starts[turn] = __shfl_sync(~0U, own, turn, 8);
      ring.copy_as_warp([&](int stage) {
        const auto corner = OperandTile<Major::mn, kGroupTileM>(stages.a(stage)).at(first_row, chunk * Constant<8>{});
#pragma unroll
        for (int i = 0; i < kTileK / 8 * kStrips; ++i) {
          const int turn = i / kStrips, strip = i % kStrips;
          const auto to = corner + (kTileK * strip + 8 * turn) * Constant<64>{};
          const auto source = from[strip] + widen(Ragged ? max(starts[turn], 0) : starts[turn]) * Constant<8>{};
          Ragged ? load_async<8>(to, source, starts[turn] < 0 ? 0 : 8) : load_async_promoted(to, source);
        }
      });
    };
#pragma unroll 1
    for (int left = work.steps; left > 1; --left) copy_step.template operator()<false>();
    if (work.steps > 0) copy_step.template operator()<true>();
  }

 private:
  PLUMB_DEVICE static int load_index(const IndexedK& picked, int row) {
    return plumb::load(picked.rows.indices + min(row, picked.count - 1));
  }
  PLUMB_DEVICE static int load_end(const IndexedK& picked, int group) { return plumb::load(picked.ends + group); }
};

template <HopperConfig Config>
class GatheringKMath : public StageMultiplier<Config, false> {
  using Base = StageMultiplier<Config, false>;

 public:
  using Params = GatheringKFeeds;
  using Loader = GatheringKLoader;

  PLUMB_DEVICE GatheringKMath(const Params& params, const GridToken& /*waited*/, typename Base::Stages stages, int warp)
      : Base(stages, warp), type_(params.groups.type) {}

  /// A tile may have no steps, or be narrower than its sums.
  PLUMB_DEVICE static void begin(typename Base::Sums& sums, const WorkItem& /*work*/) { sums = {}; }

  template <class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, typename Base::Sums& sums, const GroupedWork<QueuedWork>& work,
                            int step, int end, Epilogue& /*epilogue*/) {
    if (work.steps == 0) return;
    with_form<Config.tile_n>(type_, Major::mn, [&]<DType Type, Major /*B*/>() PLUMB_INLINE_LAMBDA {
      with_width<256, 192, 128, 64>(work.queued.width, sums, [&](auto& part) PLUMB_INLINE_LAMBDA {
        this->template multiply<Type, Major::mn>(Major::mn, ring, part, step, end);
      });
    });
  }

 private:
  DType type_;
};

struct GatheringKHopper {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig{Row.tile_m, Row.tile_n, Row.stages, Row.scratch_bytes(), 56};
    using Math = GatheringKMath<kConfig>;
    using Scheduler = GroupScheduler<QueuedWork>;
    using Epilogue =
        std::conditional_t<Row.runs == kGatheringK, GroupedEpilogue<Row.tile_n, Row.scratch_bytes(), false>,
                           StandardEpilogue<Row.tile_n, Row.scratch_bytes(), GroupOutputs>>;
    return {hopper_gemm<Math, Scheduler, Epilogue>, kConfig.threads(), kHopperSharedBytes<Math, Scheduler>};
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::grouped_gathering_k>(int kernel) {
  return compile_rows<Unit::grouped_gathering_k, GatheringKHopper>(kernel);
}

}  // namespace plumb::detail
