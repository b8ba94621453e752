// The constants of the cost model, which cost.cpp applies. bench/plans/fit.py fits them to measured times.
#pragma once

namespace plumb::detail {

struct CostModel {
  // Times are in microseconds, and rates per microsecond.
  double launch = 0.974;
  double launch_per_block = 0.0106;  // Until the next kernel has no room to start early.
  double launch_cluster = 0.32;
  double steps_to_fill_ring = 1.11;

  double cycles = 1660;
  double shortest_step = 0.098;
  double bytes_into_block = 2.01e5;
  double bytes_from_l2 = 1.4e7;
  double share_of_memory_peak = 0.895;
  double bytes_into_packed_block = 3.5e4;  // Where all the multiprocessors of its GPC read at once.
  double packed_share = 0.5;               // Of the early starts in a sequence of different products.
  double late_start = 3;
  double both_halves = 1.1;             // An operand that several clusters read must reach both halves of L2.
  double bytes_to_both_halves = 2.8e6;  // A faster memory does not widen the path between them.
  double unhidden_share = 0.0543;       // Of the shorter of arithmetic and memory traffic.
  double power_per_cycle = 2.23e-4;
  double power_per_byte = 1.26e-5;

  // The share of a tile's bytes that L2 must send, after multicast and after merging the requests of neighbours.
  double alone_a = 0.735;
  double alone_b = 0.597;
  double paired_down_a = 0.594;
  double paired_down_b = 0.545;
  double paired_across_a = 0.538;
  double paired_across_b = 0.635;
  double straddling_lines = 1.58;  // Each request touches two lines of L2.
  double shifted_lines = 3.59;
  double shifted_step = 0.12;
  double split_sector_line = 0.0024;
  double copy_per_float_line = 0.005;
  double crowding_per_cluster = 0.006;

  // In cycles.
  double fp8_latency = 150;    // From a warpgroup's last wgmma of a pass to its first of the next.
  double fp8_per_scale = 3.0;  // For each column whose scale is its own.
  double fp4_per_value = 1 / 21.0;
  double fp4_more_warps = 0.9;
  double fp4_step = 60;
  double turn_per_row = 1.22;  // Of an M-major A of 32-bit values.
  double tf32_latency = 164;
  double tf32_step = 29;
  double tf32_turn = 219;  // Where B is N-major.
  double tf32_turn_per_col = 1.18;
  double pieces_step = 34.4;
  double pieces_slowdown = 1.06;
  double pieces_latency = 290;
  double pieces_per_row = 3.44;
  double pieces_per_col = 7.31;
  double pieces_per_turned_col = 7.81;

  double mma_slowdown = 1.95;  // Against wgmma.
  double tf32_slowdown = 1.76;
  double ffma_slowdown = 8.7;
  double portable_step = 0.53;
  double portable_two_blocks = 2.66;
  double gather_per_line = 0.00494;
  double gather_per_float_line = 0.0101;

  double background_tile = 0.649;
  double background_per_col = 0.002;
  double background_odd = 1.5;
  double c_tile = 0.4;
  double c_per_col = 0.003;
  double activation_per_col = 0.01;
  double columns_tile = 0.65;  // Transposed, and finished in registers.
  double columns_per_col = 0.005;
  double finish_c_per_col = 0.012;
  double finish_tile = 0.88;
  double finish_per_col = 0.0107;
  double finish_odd = 1.48;
  double scatter_per_element = 0.00145;

  double direct_launch = 1.55;
  double direct_block = 0.0544;
  double direct_round = 1;  // Of loads, each of which waits for the one before.
  double direct_per_way_bit = 0.00138;
  double direct_per_line = 0.00031;          // Of L1, that a warp's load touches.
  double direct_per_instruction = 0.000264;  // Of a warp.
  double direct_finish = 0.0223;             // For each row of a warp's tiles.
  double direct_scatter_per_element = 1.2e-5;
  double direct_share_of_memory_peak = 0.86;
  double direct_bytes_from_l2 = 5.97e6;
  double direct_short_run = 18.2;  // In bytes: what memory loses on each contiguous run that a block reads.

  double cluster_sum = 0.2;
  double cluster_sum_per_block = 0.03;
  double cluster_sum_per_element = 2e-5;
  double reduce = 1.3;
  double reduce_per_split = 0.00461;
  double partial_bytes = 1.4e6;
  double repack = 2.46;
  double repack_bytes = 3.1e6;
  double strided_repack_bytes = 76000;
};

/// Fitted to an H100, or for the 32-bit and direct kernels to an H200. Other GPUs use them too, since only the order of
/// estimates matters.
inline constexpr CostModel kH100Costs{};

}  // namespace plumb::detail
