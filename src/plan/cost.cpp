// The cost model. A step of K takes as long as the scarcest of the tensor cores, the path from L2 and the power limit;
// a launch, as long as its waves or its traffic with memory.
#include "plan/cost.hpp"

#include <algorithm>
#include <cmath>

#include "steps/portable_stage.hpp"

namespace plumb::detail {
namespace {

constexpr int kSmsInGpc = 16;
constexpr int kTurns = 8;  // The steps of the next tile that hide a wide one's writing.

double operand_bytes(const Profile& profile, const InputProfile& input, double extent) {
  constexpr double kFp4Bytes = 0.5625;
  const bool halves = is_4_bit(profile.a.format) && !is_fp8(input.format);
  const double value_bytes = is_4_bit(input.format) ? kFp4Bytes : (halves ? 2 : profile.element_bytes);
  return extent * (input.broadcast ? 1 : profile.batch) * profile.k * value_bytes;
}

/// The part of a tile that the output fills.
struct Filled {
  double rows, cols;
};

/// What the tensor cores need for a step.
double tensor_cycles(const KernelRow& row) {
  if (row.loop == Loop::wgmma_pieces) return row.tile_m * row.tile_n / 32.0 * 3;
  if (row.paired()) return 2.0 * row.tile_n;
  return row.tile_m * row.tile_n / 32.0 * (row.decodes() ? row.tile_k / (row.w4a8() ? 128 : 64) : 1);
}

/// A wgmma takes issue slots from the decoding of the next one's weights.
double decoding_cycles(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const KernelRow& row = plan.row();
  const bool int4 = row.loop == Loop::wgmma_int4;
  const double each =
      int4 ? (plan.permute_b ? costs.decode_permuted : costs.decode_int4) + costs.decode_per_col * row.tile_n
           : (plan.permute_b ? costs.fp4_permuted : costs.decode_fp4) + costs.fp4_per_col * row.tile_n;
  const double words = int4 ? costs.decode_words : (row.by_words() ? costs.fp4_words : 0);
  const double issuing = each * row.tile_m * row.tile_k / 1024 + words;
  return costs.decode_step + soft_max<3>(tensor_cycles(row), issuing);
}

double hopper_cycles(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const KernelRow& row = plan.row();
  if (row.w4a8())
    return costs.w4a8_step + (costs.w4a8_strip + costs.w4a8_per_col * row.tile_n) * row.tile_k / kFp8Block;
  if (row.decodes()) return decoding_cycles(profile, plan);
  if (row.wgmma_floats())
    return float_cycles(costs, row, input_a(profile, plan).major_as_read(plan.repack_a) == Major::mn,
                        input_b(profile, plan).major_as_read(plan.repack_b) == Major::mn);
  // Narrow wgmmas are bound by reading A.
  const double warpgroup = std::max(2 * row.tile_n, 64 + row.tile_n);
  if (row.loop != Loop::wgmma_fp8) return row.tile_m / 64.0 * warpgroup + (row.tile_m == 64 ? costs.lone_warpgroup : 0);
  const double promotion = promotion_of(profile, plan) == Promotion::by_element
                               ? costs.fp8_scale_latency + costs.fp8_per_scale * row.tile_n
                               : costs.fp8_per_col * row.tile_n;
  return soft_max<3>(row.tile_m / 64.0 * warpgroup,
                     warpgroup + promotion + costs.fp8_latency * (row.tile_n > 192 ? 2 : 1));
}

double math_step(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const KernelRow& row = plan.row();
  if (row.paired()) return tensor_cycles(row) * std::min(1.0, 1.0 * plan.tiling.n / row.tile_n) / costs.cycles;
  if (row.sm120()) return tensor_cycles(row) * costs.mma_slowdown / costs.cycles;
  if (row.wgmma()) return hopper_cycles(profile, plan) / costs.cycles + (row.shifted() ? costs.shifted_step : 0);
  const double slowdown = row.loop == Loop::mma
                              ? costs.mma_slowdown
                              : (row.loop == Loop::mma_tf32 ? costs.tf32_slowdown : costs.ffma_slowdown);
  const double crowding = plan.clusters > profile.sms() ? costs.portable_two_blocks : 1;
  const auto per_line = [&](const InputProfile& input) {
    if (profile.element_bytes == 4) return costs.gather_per_float_line;
    return input.load_width > 1 ? costs.copy_per_word_line * crowding : costs.gather_per_line;
  };
  const double gathering = gathered_lines(profile, plan, row.tile_m * per_line(input_a(profile, plan)),
                                          row.tile_n * per_line(input_b(profile, plan)));
  return row.tile_m * row.tile_n / 32.0 / costs.cycles * slowdown * crowding + costs.portable_step + gathering;
}

/// A block's copy engine is slow to ask for lines that start within a sector. Of a multicast tile it asks for half.
double split_sector_step(const Profile& profile, const Candidate& plan, Filled tile) {
  const CostModel& costs = *profile.target.costs;
  const bool splits_a = !plan.repack_a && !input_a(profile, plan).whole_sectors && !plan.row().shifted();
  const bool splits_b = !plan.repack_b && !input_b(profile, plan).whole_sectors;
  return costs.split_sector_line *
         ((splits_a ? tile.rows / plan.tiling.cluster.n : 0) + (splits_b ? tile.cols / plan.tiling.cluster.m : 0));
}

/// Very short lines lie many to a line of L2, where the requests of all clusters that read them queue up.
double crowded_step(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const auto crowding = [&](const InputProfile& input, bool repacked, int extent) {
    const double bytes = 1.0 * extent * profile.element_bytes;
    if (input.major_as_read(repacked) != Major::mn || bytes >= 256) return 0.0;
    // A step of 32-bit values has half as many lines.
    const bool whole_sectors =
        repacked ? round_up<16>(extent * profile.element_bytes).value() % 32 == 0 : input.whole_sectors;
    if (!whole_sectors) return costs.crowding_in_sectors / profile.element_bytes;
    return bytes < 128 ? 32 / std::max(bytes, 32.0) / profile.element_bytes : 0;
  };
  return costs.crowding_per_cluster * std::max(1.0, 1.0 * plan.clusters / (profile.batch * plan.tiling.splits)) *
         (crowding(input_a(profile, plan), plan.repack_a, plan.tiling.m) +
          crowding(input_b(profile, plan), plan.repack_b, plan.tiling.n));
}

/// Of 32-bit values, one at a time. Few such copies can be in flight, so those that miss L2 take longer.
double copying_step(const Profile& profile, const Candidate& plan, Filled tile) {
  const CostModel& costs = *profile.target.costs;
  const auto each = [&](int readers) { return costs.copy_per_float_line + costs.copy_from_memory / readers; };
  const double turned = input_b(profile, plan).major == Major::mn ? 1 + costs.copy_beside_turning * tile.cols : 1;
  return gathered_lines(profile, plan, tile.rows * each(plan.tiling.unit_cols()),
                        tile.cols * each(plan.tiling.unit_rows()) * turned);
}

struct Sharing {
  double a, b;
};

Sharing sharing_of(const Profile& profile, const Tiling& tiling) {
  const CostModel& costs = *profile.target.costs;
  if (tiling.cluster.k > 1)
    return tiling.across ? Sharing{costs.along_k_b, costs.along_k_a} : Sharing{costs.along_k_a, costs.along_k_b};
  if (tiling.cluster.n > 1) return {costs.paired_across_a, costs.paired_across_b};
  if (tiling.cluster.m > 1) return {costs.paired_down_a, costs.paired_down_b};
  return tiling.across ? Sharing{costs.alone_b, costs.alone_a} : Sharing{costs.alone_a, costs.alone_b};
}

double step_time(const Profile& profile, const Candidate& plan, Filled tile) {
  const CostModel& costs = *profile.target.costs;
  const Tiling& tiling = plan.tiling;
  const Sharing sharing = sharing_of(profile, tiling);
  const auto straddling = [&](const InputProfile& input, bool repacked) {
    return repacked || input.whole_lines ? 1 : costs.straddling_lines;
  };
  const double lines_a =
      tile.rows * (tiling.n > tiling.tile_n ? sharing.a : 1) *
      (plan.row().shifted() ? costs.shifted_lines : straddling(input_a(profile, plan), plan.repack_a));
  const double lines_b =
      tile.cols * (tiling.m > tiling.tile_m ? sharing.b : 1) * straddling(input_b(profile, plan), plan.repack_b);
  const auto bytes = [&](double a, double b) { return line_bytes_a(plan.row()) * a + line_bytes_b(plan.row()) * b; };
  const double l2_bytes = bytes(lines_a, lines_b);

  const double blocks = plan.clusters * tiling.cluster.size();
  const double busy = std::min(1.0, blocks / profile.target.sms);
  const double requested = bytes(tile.rows / tiling.cluster.n, tile.cols / tiling.cluster.m);
  const double power = busy * (costs.power_per_cycle * tensor_cycles(plan.row()) + costs.power_per_byte * l2_bytes +
                               costs.power_per_requested_byte * requested);
  const auto strips = [&](const InputProfile& input, bool repacked, double extent) {
    return input.major_as_read(repacked) == Major::mn ? std::ceil(extent * profile.element_bytes / 128) : 1;
  };
  const double boxes = std::max(strips(input_a(profile, plan), plan.repack_a, tile.rows),
                                strips(input_b(profile, plan), plan.repack_b, tile.cols));
  const bool unscaled = plan.row().loop == Loop::wgmma_fp8 && promotion_of(profile, plan) == Promotion::at_end;
  const double shortest = unscaled ? costs.shortest_unscaled_step : costs.shortest_step;
  const double alone =
      soft_max<2>(math_step(profile, plan), shortest + (plan.row().needs_tma() ? costs.per_box * boxes : 0),
                  bytes(tile.rows, tile.cols) / costs.bytes_into_block, costs.load_latency / plan.row().stages);
  const bool by_strips = plan.row().wgmma() && !plan.row().scaled();
  const double awkward_lines =
      by_strips ? soft_max<3>(split_sector_step(profile, plan, tile), crowded_step(profile, plan)) : 0;
  const double gathering = plan.row().wgmma_floats() ? copying_step(profile, plan, tile) : 0;
  return soft_max<3>(soft_max<1>(alone, gathering), l2_bytes * blocks / costs.bytes_from_l2, power, awkward_lines);
}

/// Without multicast, blocks rely on L2 to merge their requests. In a long run they may drift apart, and lose a third.
double drift(const Profile& profile, const Candidate& plan, double microseconds) {
  constexpr double kLongRun = 100;
  const Tiling& tiling = plan.tiling;
  const bool shares = plan.row().wgmma() && tiling.m > tiling.tile_m && tiling.n > tiling.tile_n;
  if (!shares || tiling.cluster.tiles() > 1 || plan.row().decodes()) return 0;  // 4-bit weights leave L2 time to spare.
  return profile.target.costs->drift * microseconds * std::min(1.0, microseconds / kLongRun);
}

/// Writing a tile through scratch, as partial sums always are. `cols` are those of a tile of 128 rows.
double eager_finish(const CostModel& costs, double cols) { return costs.finish_tile + costs.finish_per_col * cols; }

double finish_time(const Profile& profile, const Candidate& plan, Filled tile) {
  const CostModel& costs = *profile.target.costs;
  const OutputProfile& d = profile.d;
  const double cols = tile.cols * plan.tiling.tile_m / 128;
  // A warp's time for these is its own latency, whatever the tile's height.
  const double activation = (d.adds_bias ? costs.bias_tile + costs.bias_per_col * plan.tiling.tile_n : 0) +
                            (d.costly_activation ? costs.activation_per_col * plan.tiling.tile_n : 0);
  const bool in_place =
      plan.row().needs_tma() && !writes_columns(plan.row()) && d.element_bytes == 2 && d.contiguous_rows;
  if (in_place && !plan.swap && (!d.reads_c || d.c_in_chunks)) {
    const double writing = d.aligned && plan.tiling.tile_n <= 128
                               ? costs.rows_tile + costs.rows_per_col * cols
                               : costs.background_tile +
                                     costs.background_per_col * tile.cols * (d.aligned ? 1 : costs.background_odd) +
                                     costs.background_turn * std::max(0, kTurns - plan.tiling.steps);
    return writing + activation + (d.reads_c ? costs.c_tile + costs.c_per_col * cols : 0);
  }
  const bool fp4 = plan.row().loop_row().reads == Reads::fp4_by_halves;
  const bool in_columns = plan.writes_transposed() && d.aligned && !d.reads_c;
  if (in_place && in_columns)
    return costs.columns_tile + (costs.columns_per_col + (fp4 ? costs.fp4_narrow_per_col : 0)) * cols + activation;
  if (fp4 && in_columns && d.element_bytes == 2 && d.contiguous_rows)
    return costs.fp4_columns_tile + costs.fp4_columns_per_col * cols + activation;
  const bool scattered = plan.swap && !plan.writes_transposed();
  // Odd columns leave at a warp's own pace too.
  const bool odd_columns = in_place && plan.writes_transposed() && !d.aligned;
  return eager_finish(costs, odd_columns ? tile.cols : cols) * (d.aligned ? 1 : costs.finish_odd) *
             (plan.writes_transposed() ? costs.finish_transposed : 1) +
         activation + (d.reads_c ? costs.finish_c_per_col * tile.cols : 0) +
         (scattered ? costs.scatter_per_element * tile.rows * tile.cols : 0);
}

double repack_time(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  if (plan.permute_b) {
    const bool leaves_room = 2 * plan.clusters * plan.tiling.cluster.size() <= profile.target.sms;
    return (leaves_room ? costs.permute : costs.permute_without_room) +
           static_cast<double>(permuted_bytes(profile, plan)) / costs.permuted_bytes;
  }
  if (!plan.repack_a && !plan.repack_b) return 0;
  const auto copy = [&](const InputProfile& input) {
    return input.repacked_bytes * (2 / costs.repack_bytes + (input.unit_step ? 0 : 1 / costs.strided_repack_bytes));
  };
  return costs.repack + (plan.repack_a ? copy(input_a(profile, plan)) : 0) +
         (plan.repack_b ? copy(input_b(profile, plan)) : 0);
}

/// From memory, for an operand that several clusters read.
double rate_of_shared_operands(const CostModel& costs, const Tiling& tiling, double memory_rate) {
  const double rate = std::min(memory_rate / costs.both_halves, costs.bytes_to_both_halves);
  if (tiling.unit_rows() == 1 || tiling.unit_cols() == 1) return rate;
  if (tiling.cluster.k > 1) return rate / costs.shared_along_k;
  // Four or eight parts of K fit an H200's times best with no cost for sharing. The cause is unknown.
  const bool even = (tiling.splits == 4 || tiling.splits == 8) && tiling.split_units == tiling.units();
  return even ? memory_rate : rate;
}

double reduce_time(const Profile& profile, const Candidate& plan, Filled tile) {
  const CostModel& costs = *profile.target.costs;
  if (plan.tiling.cluster.k > 1)
    return costs.cluster_sum + (plan.row().sums_in_stages() ? costs.cluster_sum_in_stages : 0) +
           costs.cluster_sum_per_element * plan.tiling.tile_m * plan.tiling.tile_n;
  if (plan.tiling.splits == 1) return 0;
  return costs.reduce + (profile.reads == Reads::fp4_by_halves ? costs.fp4_split : 0) +
         costs.reduce_per_split * plan.tiling.splits +
         (2 * plan.clusters * plan.tiling.cluster.size() > profile.target.sms ? costs.reduce_without_room : 0) +
         4 * tile.rows * tile.cols * partial_shape(plan).slots / costs.partial_bytes;
}

}  // namespace

/// Consumers prepare a step's operands while the tensor cores work on the one before.
double float_cycles(const CostModel& costs, const KernelRow& row, bool turns_a, bool turns_b) {
  const double turning_a = turns_a ? costs.turn_per_row * row.tile_m : 0;
  if (row.loop == Loop::wgmma_pieces) {
    const double splitting = costs.pieces_latency + costs.pieces_per_row * row.tile_m + turning_a +
                             (turns_b ? costs.pieces_per_turned_col : costs.pieces_per_col) * row.tile_n;
    return costs.pieces_step + soft_max<1>(costs.pieces_slowdown * tensor_cycles(row), splitting);
  }
  return soft_max<2>(tensor_cycles(row), costs.tf32_latency + turning_a) +
         (turns_b ? costs.tf32_turn + costs.tf32_turn_per_col * row.tile_n : costs.tf32_step);
}

int resident_blocks(const Profile& profile, const KernelRow& row) {
  const bool two_fit = row.wgmma() ? row.blocks_per_sm() > 1
                                   : row.tile_m == 64 && 2 * portable_shared_bytes(row) < profile.target.shared_bytes;
  return two_fit && profile.options.sm_limit == 0 ? 2 : 1;
}

int line_bytes_a(const KernelRow& row) {
  if (row.decodes()) return row.tile_k / 2 + 16;
  return row.loop == Loop::wgmma_fp8 ? 136 : 128;
}

int line_bytes_b(const KernelRow& row) { return row.decodes() ? (row.w4a8() ? 1 : 2) * row.tile_k : line_bytes_a(row); }

double input_bytes(const Profile& profile) {
  return operand_bytes(profile, profile.a, profile.m) + operand_bytes(profile, profile.b, profile.n);
}

Estimate estimate_time(const Profile& profile, const Candidate& plan) {
  const CostModel& costs = *profile.target.costs;
  const Tiling& tiling = plan.tiling;
  const Filled tile{1.0 * std::min(tiling.tile_m, tiling.m), 1.0 * std::min(tiling.tile_n, tiling.n)};
  if (plan.row().shallow()) return {shallow_time(profile, plan), true};
  if (plan.row().by_warps()) return {warp_time(profile, plan), true};
  if (plan.row().direct()) return {direct_time(profile, plan) + reduce_time(profile, plan, tile), true};
  const bool shares_sm = plan.row().blocks_per_sm() > 1;
  const double step = step_time(profile, plan, tile) * (shares_sm ? costs.small_block_step : 1);
  const double finish = finish_time(profile, plan, tile) * (shares_sm ? costs.small_block_finish : 1);
  const int whole_waves = ceil_div(tiling.units() - tiling.split_units, plan.clusters);
  const int split_waves = ceil_div(tiling.split_units * tiling.splits, plan.clusters);
  const double waves = whole_waves * (ceil_div(tiling.steps, tiling.cluster.k) * step + finish) +
                       split_waves * (ceil_div(tiling.steps, tiling.splits) * step +
                                      eager_finish(costs, tile.cols * tiling.tile_m / 128));
  const double output_bytes = 1.0 * tiling.batch * tiling.m * tiling.n * profile.d.element_bytes;
  const double memory_rate = costs.share_of_memory_peak * profile.target.memory_peak;
  const double shared_rate = rate_of_shared_operands(costs, tiling, memory_rate);
  const auto stream = [&](const InputProfile& input, bool repacked, int extent, int tile_extent, int readers) {
    // Memory is faster where a step's lines are neighbours, and where it fetches no line of L2 for half of its bytes.
    const bool short_runs = input.major_as_read(repacked) == Major::mn && extent > tile_extent;
    const bool drifts = readers > 1 && tiling.cluster.tiles() == 1;
    const double straddling = costs.straddling_memory + (drifts ? costs.straddling_shared : 0);
    const double waste = (short_runs ? costs.short_run / (tile_extent * profile.element_bytes) : 0) +
                         (repacked || input.whole_lines ? 0 : straddling);
    return operand_bytes(profile, input, extent) * (1 + waste) / (readers > 1 ? shared_rate : memory_rate);
  };
  // Blocks that have no tile in the last wave leave their share of the path to memory unused.
  const double evenness = 1.0 * tiling.items() / (ceil_div(tiling.items(), plan.clusters) * plan.clusters);
  const int blocks = plan.clusters * tiling.cluster.size();
  const bool leaves_room = 2 * blocks <= profile.target.sms;  // For the next kernel's blocks, which start early.
  const double idle = std::max(0.0, 1 - evenness * blocks / (profile.target.sms * plan.row().blocks_per_sm()));
  const double idle_share = tiling.cluster.k > 1 ? costs.idle_share_in_pairs : costs.idle_share;
  const double idling = leaves_room ? 0 : idle * (shares_sm ? costs.small_block_idle : idle_share);
  const double memory = (stream(input_a(profile, plan), plan.repack_a, tiling.m, tiling.tile_m, tiling.unit_cols()) +
                         stream(input_b(profile, plan), plan.repack_b, tiling.n, tiling.tile_n, tiling.unit_rows()) +
                         output_bytes * (costs.writing + (profile.d.reads_c ? 1 : 0)) / memory_rate) *
                        (1 + idling + costs.per_wave * std::log2(whole_waves + split_waves));

  const double launch = costs.launch + costs.launch_per_block * std::min(blocks, profile.target.sms / 2) +
                        (leaves_room ? 0 : costs.launch_without_room) +
                        (tiling.cluster.size() > 1 ? costs.launch_cluster : 0) +
                        (shares_sm ? costs.small_block_launch : 0) + costs.steps_to_fill_ring * step +
                        costs.last_finish * finish + (plan.row().needs_tma() ? 0 : costs.launch_portable);
  const double multiply = launch + soft_max<3>(waves + drift(profile, plan, waves), memory) +
                          costs.unhidden_share * std::min(waves, memory);
  // Blocks that start early go wherever there is room, and so may fill some GPCs and leave the others' paths idle.
  const double packed = launch + input_bytes(profile) / (blocks * costs.bytes_into_packed_block);
  const bool may_pack = 2 * blocks > kSmsInGpc && !plan.repack_a && !plan.repack_b;
  const double delay = may_pack ? costs.packed_share * std::max(0.0, packed - multiply) : 0;
  constexpr double kMostlyMemory = 0.55;
  return {repack_time(profile, plan) + multiply + std::min(delay, costs.late_start) + reduce_time(profile, plan, tile),
          (input_bytes(profile) + output_bytes) / memory_rate > kMostlyMemory * multiply, delay < costs.late_start,
          leaves_room};
}

}  // namespace plumb::detail
