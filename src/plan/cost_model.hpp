// The constants of the cost model, which cost.cpp applies. bench/plans/fit.py fits them to measured times.
#pragma once

namespace plumb::detail {

struct CostModel {
  // Times are in microseconds, and rates per microsecond.
  double launch = 1.22;
  double launch_per_block = 0.00389;  // Until the next kernel has no room to start early.
  double launch_without_room = 0.431;
  double launch_cluster = 0.0444;
  double launch_portable = 0.227;
  double last_finish = 0.0586;  // Nothing overlaps the last tile's.
  double steps_to_fill_ring = 0.901;

  double cycles = 1660;
  double shortest_step = 0.0924;
  double per_box = 0.00862;
  double load_latency = 0.357;
  double bytes_into_block = 2.05e5;
  double bytes_from_l2 = 1.16e7;
  double share_of_memory_peak = 0.891;
  double writing = 1.11;    // Against reading.
  double short_run = 11.5;  // In bytes: what memory loses on each of a tile's lines across K.
  double straddling_memory = 0.147;
  double idle_share = 0.0168;
  double per_wave = 0.0023;                // For each doubling of the waves.
  double bytes_into_packed_block = 3.5e4;  // Where all the multiprocessors of its GPC read at once.
  double packed_share = 0.5;               // Of the early starts in a sequence of different products.
  double late_start = 3;
  double both_halves = 1.1;             // An operand that several clusters read must reach both halves of L2.
  double bytes_to_both_halves = 3.1e6;  // A faster memory does not widen the path between them.
  double unhidden_share = 0.0983;       // Of the shorter of arithmetic and memory traffic.
  double power_per_cycle = 0.000319;
  double power_per_byte = 6.52e-6;

  // The share of a tile's bytes that L2 must send, after multicast and after merging the requests of neighbours.
  double alone_a = 0.825;
  double alone_b = 0.689;
  double paired_down_a = 0.967;
  double paired_down_b = 0.618;
  double paired_across_a = 0.675;
  double paired_across_b = 0.899;
  double along_k = 1;
  double straddling_lines = 1.33;  // Each request touches two lines of L2.
  double shifted_lines = 2.79;
  double shifted_step = 0.199;
  double split_sector_line = 0.00157;
  double copy_per_float_line = 0.00422;
  double crowding_per_cluster = 0.0062;
  double crowding_in_sectors = 1.22;

  // In cycles.
  double lone_warpgroup = 5.17;
  double fp8_latency = 83.7;    // From a warpgroup's last wgmma of a pass to its first of the next.
  double fp8_per_scale = 4.33;  // For each column whose scale is its own.
  double fp4_per_value = 0.0479;
  double fp4_more_warps = 0.851;
  double fp4_step = 42.9;
  double turn_per_row = 1.26;  // Of an M-major A of 32-bit values.
  double tf32_latency = 284;
  double tf32_step = 20.4;
  double tf32_turn = 305;  // Where B is N-major.
  double tf32_turn_per_col = 0.672;
  double pieces_step = 34.2;
  double pieces_slowdown = 0.969;
  double pieces_latency = 396;
  double pieces_per_row = 2.87;
  double pieces_per_col = 7.98;
  double pieces_per_turned_col = 8.04;

  double mma_slowdown = 1.95;  // Against wgmma.
  double tf32_slowdown = 1.76;
  double ffma_slowdown = 8.7;
  double portable_step = 0.53;
  double portable_two_blocks = 2.66;
  double gather_per_line = 0.0132;
  double gather_per_float_line = 0.0102;

  double rows_tile = 0.731;
  double rows_per_col = 0.00261;
  double background_turn = 0.041;
  double background_tile = 1.16;
  double background_per_col = 0.000569;
  double background_odd = 2.9;
  double c_tile = 0.405;
  double c_per_col = 0.00642;
  double activation_per_col = 0.00989;
  double columns_tile = 0.652;  // Transposed, and finished in registers.
  double columns_per_col = 0.00507;
  double finish_c_per_col = 0.0221;
  double finish_tile = 0.613;
  double finish_per_col = 0.00841;
  double finish_transposed = 1.3;
  double finish_odd = 1.54;
  double scatter_per_element = 0.000983;

  double direct_launch = 1.86;
  double direct_block = 0.576;
  double direct_round = 0.913;  // Of loads, each of which waits for the one before.
  double direct_per_way_bit = 0.00141;
  double direct_per_line = 0.000291;       // Of L1, that a warp's load touches.
  double direct_per_instruction = 0.0002;  // Of a warp.
  double direct_finish = 0.0166;           // For each row of a warp's tiles.
  double direct_scatter_per_element = 6.64e-6;
  double direct_share_of_memory_peak = 0.854;
  double direct_bytes_from_l2 = 4.7e6;
  double direct_short_run = 13.6;  // In bytes: what memory loses on each contiguous run that a block reads.

  double cluster_sum = 0.0398;
  double cluster_sum_per_block = 0.0506;
  double cluster_sum_per_element = 6.45e-5;
  double reduce = 2.3;
  double reduce_per_split = 0.00717;
  double partial_bytes = 2.4e6;
  double repack = 1.36;
  double repack_bytes = 3.75e6;
  double strided_repack_bytes = 2.29e5;
};

/// Fitted to an H200. Other GPUs use them too, with their own memory's rate, since only the order of estimates matters.
inline constexpr CostModel kHopperCosts{};

}  // namespace plumb::detail
