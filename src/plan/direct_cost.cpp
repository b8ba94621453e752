// The cost models of the kernels without a pipeline. Each takes as long as the slowest of its threads' chains of loads,
// the work of the busiest multiprocessor, and its traffic with L2 and with memory.
#include <algorithm>
#include <cmath>

#include "plan/cost.hpp"
#include "steps/warp_tiles.hpp"

namespace plumb::detail {
namespace {

/// What the loads of one step do to one operand.
struct Reading {
  const InputProfile& input;
  double extent, tile, k, value_bytes;

  [[nodiscard]] double loads() const { return direct::loads_of(input.access, static_cast<int>(tile)); }

  /// The contiguous bytes that threads with so many different tiles and ways read.
  [[nodiscard]] double run(double tiles, double ways) const {
    return value_bytes * (input.major == Major::k ? 4 * ways : tile * tiles);
  }

  /// The lines of L1 that their loads touch. Short rows lie several to a line.
  [[nodiscard]] double lines(double tiles, double ways) const {
    const bool along_k = input.major == Major::k;
    const double gap = value_bytes * (along_k ? tile * k : 4 * extent);
    return loads() * std::max(1.0, (along_k ? tiles : ways) * std::min(1.0, gap / 128)) *
           std::max(1.0, run(tiles, ways) / 128);
  }
};

/// How many different parts of each operand so many consecutive tiles read.
struct Spread {
  double larger, smaller;

  Spread(double tiles, double along_shorter, double along_longer)
      : larger(std::max(1.0, tiles / along_shorter)),
        smaller(std::min(tiles, along_shorter) * std::max(1.0, larger / along_longer)) {}
};

/// A step's loads of one operand in the warp kernel, and the lines of L1 that they touch.
struct WarpLoads {
  double count, lines;

  WarpLoads(const InputProfile& input, int tile, double extent, double k) {
    const double lane_rows = tile / 8.0, rows = std::min<double>(tile, extent);
    const bool along_k = input.major == Major::k;
    const double width = along_k ? input.load_width : std::min<double>(input.load_width, lane_rows);
    count = tile / width;
    const double apart = 2 * (along_k ? lane_rows * k : 8 * extent);
    const double runs = along_k ? std::ceil(rows / lane_rows) : std::min(4.0, std::ceil(k / 8));
    lines = count * std::min(1.0, rows / lane_rows) * std::max(1.0, runs * std::min(1.0, apart / 128));
  }
};

}  // namespace

double direct_time(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const int rows = plan.row().tile_m;
  const double k = static_cast<double>(profile.k), bytes = profile.element_bytes, ways = plan.ways.count();
  const Reading a{profile.a, 1.0 * profile.m, 1.0 * rows, k, bytes}, b{profile.b, 1.0 * profile.n, 4, k, bytes};
  const Reading &larger = profile.m < profile.n ? b : a, &smaller = profile.m < profile.n ? a : b;
  const auto spread = [&](double threads, double their_ways) {
    return Spread(std::min(threads / their_ways, static_cast<double>(direct::tiles_of(plan))),
                  std::ceil(smaller.extent / smaller.tile), std::ceil(larger.extent / larger.tile));
  };
  const double warp_ways = std::clamp(32.0 / (1 << plan.ways.lowest_bit), 1.0, ways);
  const Spread warp = spread(32, warp_ways), block = spread(direct::kThreads, ways);

  const double items = direct::items_of(plan), blocks_each = std::ceil(items / profile.sms());
  const double steps = std::ceil(plan.tiling.steps / ways / plan.tiling.splits);
  const double instructions = 16 * rows + 4 * (a.loads() + b.loads()) + (bytes == 2 ? 16 + 4 * rows : 0);
  const double step = soft_max<1>(
      costs.direct_per_line * (larger.lines(warp.larger, warp_ways) + smaller.lines(warp.smaller, warp_ways)),
      costs.direct_per_instruction * instructions);
  const double finish = rows * (costs.direct_finish + costs.direct_per_instruction * 8 * plan.ways.bits);
  const double work = blocks_each * direct::kThreads / 32 * (steps * step + finish);

  const int in_flight = direct::steps_in_flight(profile.element_bytes, rows, profile.a.access, profile.b.access);
  const double chain = std::ceil(blocks_each / direct::kResidentBlocks) *
                       (costs.direct_block + costs.direct_round * std::ceil(steps / in_flight) +
                        costs.direct_per_way_bit * plan.ways.bits);

  const auto from_l2 = [&](const Reading& x, double tiles) {
    const double sector = x.input.major == Major::k ? 0 : std::min(32.0, bytes * x.extent);
    return std::max(sector, bytes * std::min(x.tile, x.extent) * tiles) * k / plan.tiling.splits;
  };
  const double l2 = items * (from_l2(larger, block.larger) + from_l2(smaller, block.smaller));
  const double line = bytes * (larger.input.major == Major::k ? k : larger.extent);
  const double run = larger.run(block.larger, ways);
  const double memory = input_bytes(profile) * (run < line ? 1 + costs.direct_short_run / run : 1) +
                        1.0 * profile.batch * profile.m * profile.n * profile.d.element_bytes;
  // Where a warp's tiles lie one below another, each unaligned store is a request of its own.
  const bool scatters = !profile.d.aligned && profile.m < profile.n && profile.m > 2 * rows;
  const double scatter = scatters ? costs.direct_scatter_per_element * profile.batch * profile.m * profile.n : 0;
  return costs.direct_launch + scatter +
         soft_max<2>(soft_max<1>(work, chain), l2 / costs.direct_bytes_from_l2,
                     memory / items * blocks_each / costs.direct_bytes_into_sm,
                     memory / (costs.direct_share_of_memory_peak * profile.target.memory_peak));
}

double shallow_time(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const Tiling& tiling = plan.tiling;
  const double block = costs.shallow_per_load * (tiling.tile_m + tiling.tile_n) * tiling.steps +
                       tiling.tile_m * (costs.shallow_per_row + costs.shallow_per_product * profile.k);
  const double work = ceil_div(tiling.items(), profile.sms()) * block;
  const double outputs = 1.0 * profile.batch * profile.m * profile.n;
  const double memory = input_bytes(profile) + outputs * profile.d.element_bytes;
  return costs.shallow_launch + soft_max<1>(work, costs.shallow_step * tiling.steps,
                                            memory / (costs.shallow_share_of_memory_peak * profile.target.memory_peak));
}

double warp_time(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const Tiling& tiling = plan.tiling;
  const auto k = static_cast<double>(profile.k);
  const WarpLoads a(profile.a, tiling.tile_m, profile.m, k), b(profile.b, tiling.tile_n, profile.n, k);
  const double rows = 1.0 * profile.m / tiling.unit_rows(), cols = 1.0 * profile.n / tiling.unit_cols();
  const OutputProfile& d = profile.d;
  const bool has_term = d.reads_c || d.adds_bias;
  const int ways = plan.ways.count();
  const bool in_chunks = warp_tiles::writes_chunks(
      d.aligned && d.contiguous_rows && d.element_bytes == 2 && !has_term && !d.costly_activation, profile.n, ways);
  const double staged_rows = in_chunks ? 0 : 8 * std::ceil(rows / 8 / ways);
  const int in_flight = warp_tiles::steps_in_flight(profile.a.load_width == 1 || profile.b.load_width == 1);
  const int steps = ceil_div(tiling.steps, ways), rounds = ceil_div(steps, in_flight);
  const double loads = rounds * in_flight * (a.count + b.count);

  const int blocks_each = ceil_div(ceil_div(tiling.items(), warp_tiles::kWarps / ways), profile.sms());
  const double issuing = costs.warp_issue_tile + costs.warp_issue_step * tiling.tile_m * steps +
                         costs.warp_issue_load * loads + costs.warp_issue_row * staged_rows * (has_term ? 2 : 1);
  const double in_l1 = costs.warp_per_line * tiling.steps * (a.lines + b.lines) / ways +
                       costs.warp_per_output_line * rows / ways * (d.contiguous_rows ? 1 : cols);
  const double work = blocks_each * warp_tiles::kWarps * soft_max<1>(issuing, in_l1);
  const double resident = profile.options.sm_limit == 0 ? warp_tiles::resident_blocks(tiling.tile_m) : 1;
  const double waves = std::max(1.0, blocks_each / resident);
  const double chain =
      waves * (costs.warp_tile + (ways > 1 ? costs.warp_sum : 0) + costs.warp_round * rounds +
               costs.warp_own_load * loads + staged_rows * (costs.warp_own_row + (has_term ? costs.warp_term / 8 : 0)));

  const int sharing_a = std::min(warp_tiles::kWarps / ways, tiling.unit_cols());
  const int sharing_b = std::min(warp_tiles::kWarps / ways / sharing_a, tiling.unit_rows());
  const double l2 = 2 * k * tiling.items() * (rows / sharing_a + cols / sharing_b) / costs.warp_bytes_from_l2;
  const double outputs = 1.0 * profile.batch * profile.m * profile.n * d.element_bytes;
  const double memory = ((input_bytes(profile) + (d.reads_c ? outputs : 0)) / costs.warp_share_of_reads +
                         outputs / costs.warp_share_of_writes) /
                        profile.target.memory_peak;
  return costs.warp_launch + soft_max<1>(soft_max<1>(work, chain), soft_max<2>(l2, memory));
}

}  // namespace plumb::detail
