// The constants of the cost model, which cost.cpp applies. bench/plans/fit.py fits them to measured times.
#pragma once

namespace plumb::detail {

struct CostModel {
  // Times are in microseconds, and rates per microsecond.
  double launch = 1.14;
  double launch_per_block = 0.00396;  // Until the next kernel has no room to start early.
  double launch_without_room = 0.403;
  double launch_cluster = 0.0347;
  double launch_portable = 0.66;
  double last_finish = 0.019;  // Nothing overlaps the last tile's.
  double steps_to_fill_ring = 1;

  double cycles = 1660;
  double shortest_step = 0.102;
  double shortest_unscaled_step = 0.0407;  // In FP8, with all scales applied at the end.
  double per_box = 0.00333;
  double load_latency = 0.233;
  double bytes_into_block = 2.67e5;
  double bytes_from_l2 = 1.15e7;
  double share_of_memory_peak = 0.894;
  double writing = 1.06;  // Against reading.
  double short_run = 12;  // In bytes: what memory loses on each of a tile's lines across K.
  double straddling_memory = 0.131;
  double straddling_shared = 0.23;  // Where no multicast keeps its readers in step.
  double shared_along_k = 1.19;     // Where pairs split K, and both operands have several readers.
  double idle_share = 0.125;
  double idle_share_in_pairs = 0.781;      // That split K.
  double per_wave = 0.00109;               // For each doubling of the waves.
  double bytes_into_packed_block = 3.5e4;  // Where all the multiprocessors of its GPC read at once.
  double packed_share = 0.5;               // Of the early starts in a sequence of different products.
  double late_start = 3;
  double both_halves = 1.1;              // An operand that several clusters read must reach both halves of L2.
  double bytes_to_both_halves = 3.34e6;  // A faster memory does not widen the path between them.
  double unhidden_share = 0.168;         // Of the shorter of arithmetic and memory traffic.
  double power_per_cycle = 0.000261;
  double power_per_byte = 6.2e-6;
  double power_per_requested_byte = 1.8e-6;  // Only multicast saves this. It shows under a lasting load.

  // The share of a tile's bytes that L2 must send, after multicast and after merging the requests of neighbours.
  double alone_a = 0.574;
  double alone_b = 0.626;
  double paired_down_a = 0.788;
  double paired_down_b = 0.579;
  double paired_across_a = 0.557;
  double paired_across_b = 0.79;
  double along_k_a = 0.832;
  double along_k_b = 0.663;
  double drift = 0.1;              // The share of a long run that blocks without multicast are expected to lose.
  double straddling_lines = 1.31;  // Each request touches two lines of L2.
  double shifted_lines = 2.89;
  double shifted_step = 0.173;
  double split_sector_line = 0.00196;
  double copy_per_float_line = 0.00273;
  double copy_from_memory = 0.00145;
  double copy_beside_turning = 0.00114;  // For each column of an N-major B.
  double crowding_per_cluster = 0.00661;
  double crowding_in_sectors = 2.29;

  // In cycles.
  double lone_warpgroup = 1.53;
  double fp8_latency = 61.4;  // From a warpgroup's last wgmma of a pass to its first of the next.
  double fp8_per_col = 0.825;
  double fp8_per_scale = 3.6;  // For each column whose scale is its own.
  double fp8_scale_latency = 57;
  double decode_fp4 = 44.6;  // For each wgmma.
  double decode_int4 = 36.6;
  double decode_permuted = 28.6;
  double decode_per_col = 0.187;
  double decode_words = 227;
  double decode_step = 3.36;
  double fp4_per_col = 0.253;
  double fp4_words = 83.6;
  double fp4_permuted = 31.9;
  double w4a8_step = 560;
  double w4a8_strip = 200;  // For each 128 of K, as is the next.
  double w4a8_per_col = 2.6;
  double turn_per_row = 2.2;  // Of an M-major A of 32-bit values.
  double tf32_latency = 251;
  double tf32_step = 7.69;
  double tf32_turn = 291;  // Where B is N-major.
  double tf32_turn_per_col = 0.808;
  double pieces_step = 32.4;
  double pieces_slowdown = 0.839;
  double pieces_latency = 346;
  double pieces_per_row = 2.21;
  double pieces_per_col = 8.63;
  double pieces_per_turned_col = 10.1;

  double mma_slowdown = 1.95;  // Against wgmma.
  double tf32_slowdown = 1.76;
  double ffma_slowdown = 8.7;
  double portable_step = 0.53;
  double portable_two_blocks = 2.82;
  double gather_per_line = 0.0109;
  double copy_per_word_line = 0.003;
  double gather_per_float_line = 0.00595;

  double small_block_step = 1.05;  // Beside another on its multiprocessor.
  double small_block_idle = 0.325;
  double small_block_launch = 0.419;
  double small_block_finish = 0.857;
  double rows_tile = 0.892;
  double rows_per_col = 0.00188;
  double background_turn = 0.0503;
  double background_tile = 1.1;
  double background_per_col = 0.000447;
  double background_odd = 5.95;
  double c_tile = 0.115;
  double c_per_col = 0.00498;
  double bias_tile = 0.193;
  double bias_per_col = 0.00121;
  double activation_per_col = 0.00699;
  double columns_tile = 0.807;  // Transposed, and finished in registers.
  double columns_per_col = 0.00484;
  double finish_c_per_col = 0.0236;
  double finish_tile = 0.874;
  double finish_per_col = 0.00714;
  double finish_transposed = 1.25;
  double finish_odd = 1.26;
  double scatter_per_element = 0.00138;
  double fp4_columns_tile = 1.36;  // Beside FP4, in the background.
  double fp4_columns_per_col = 0.00103;
  double fp4_narrow_per_col = 0.00519;  // What a tile that is written at once adds.
  double fp4_split = 1.19;

  double direct_launch = 1.67;
  double direct_block = 0.6;
  double direct_round = 0.923;  // Of loads, each of which waits for the one before.
  double direct_per_way_bit = 0.00141;
  double direct_per_line = 0.000391;         // Of L1, that a warp's load touches.
  double direct_per_instruction = 0.000264;  // Of a warp.
  double direct_finish = 0.00923;            // For each row of a warp's tiles.
  double direct_scatter_per_element = 1.67e-5;
  double direct_share_of_memory_peak = 0.856;
  double direct_bytes_from_l2 = 5.03e6;
  double direct_bytes_into_sm = 6.71e4;
  double direct_short_run = 10.3;  // In bytes: what memory loses on each contiguous run that a block reads.

  double shallow_launch = 1.83;
  double shallow_step = 0.207;
  double shallow_per_load = 0.00567;      // For each row of a step's two tiles.
  double shallow_per_row = 0.000138;      // Of the output's tile.
  double shallow_per_product = 0.000343;  // For each such row and each value of K.
  double shallow_share_of_memory_peak = 0.7;

  double warp_launch = 1.65;
  double warp_tile = 0.0191;        // From a block's start to its first loads, and from its last to its end.
  double warp_sum = 0.109;          // Of the parts of K.
  double warp_round = 0.684;        // Of loads, each of which waits for the one before.
  double warp_own_load = 0.00479;   // What each load adds to its round.
  double warp_own_row = 0.0141;     // The same for each row that passes through shared memory.
  double warp_term = 0.251;         // For each eight rows that get a bias or C.
  double warp_issue_tile = 0.034;   // This and the next four are shares of a multiprocessor's time.
  double warp_issue_step = 0.0017;  // For each row of the tile.
  double warp_issue_load = 0.000231;
  double warp_issue_row = 0.00239;
  double warp_per_line = 0.000375;         // Of L1, that a load touches.
  double warp_per_output_line = 0.000202;  // Of a tile.
  double warp_bytes_from_l2 = 6.23e6;
  double warp_share_of_reads = 0.758;  // Of the memory's peak, as is the next.
  double warp_share_of_writes = 0.906;

  double group_launch = 6.03;  // With the set-up kernel.
  double group_launch_along_k = 5.77;
  double group_float_launch = 1.52;
  double group_repack = 2.98;
  double group_repack_share = 0.385;  // Of the memory's peak, as are the next two.
  double group_share_of_reads = 0.86;
  double group_share_of_writes = 0.819;
  double group_bytes_from_l2 = 1.1e7;
  double group_shortest_step = 450;  // In cycles, as is the next.
  double group_per_col = 3.27;
  double group_float_slowdown = 1.03;
  double group_tile = 0.891;
  double group_background_per_col = 0.00241;
  double group_eager_per_col = 0.0156;
  double group_odd_per_col = 0.0319;
  double group_skew = 0.35;  // What the largest group has over the mean, for each doubling of their number.
  double group_row_skew = 0.284;
  double group_sure_wave = 0.9;  // Of the multiprocessors: so many expected tiles are one wave.
  double group_last_wave = 0.443;
  double group_portable = 10.5;  // With a more general set-up kernel.
  double group_portable_tile = 3.92;
  double group_portable_per_element = 0.00021;
  double group_reduce = 1.65;
  double group_partial_bytes = 2.07e6;

  double light_launch = 2.17;
  double light_tile = 0.774;
  double light_idle_block = 0.389;  // One whose row of tiles is unused.
  double light_step = 0.351;
  double light_padding = 0.98;  // In values of K.
  double light_per_byte = 3.03e-5;
  double light_singly = 1.27;  // Against loads of whole words.
  double light_per_half = 1.08e-7;
  double light_per_tf32 = 5.25e-8;
  double light_per_ffma = 6.31e-6;
  double light_per_element = 9.21e-5;
  double light_per_odd_element = 0.000144;
  double light_crowding = 0.503;  // What a second block on its multiprocessor adds to a block's work.
  double light_last_wave = 0.283;
  double light_share_of_reads = 0.8;
  double light_share_of_writes = 0.799;

  double stream_launch = 2.84;  // With bands of 16 rows.
  double dense_stream_launch = 2.18;
  double stream_start_per_warp = 0.099;
  double stream_round = 0.272;
  double stream_round_per_warp = 0.072;
  double stream_reduce = 1.92;
  double stream_partial_bytes = 1.14e6;

  double cluster_sum = 0.062;
  double cluster_sum_per_element = 4.55e-5;
  double cluster_sum_in_stages = 0.179;
  double reduce = 2.03;
  double reduce_without_room = 0.225;
  double reduce_per_split = 0.0133;
  double partial_bytes = 2.44e6;
  double permute = 2.39;
  double permute_without_room = 2.52;
  double permuted_bytes = 1.85e6;
  double repack = 1.4;
  double repack_bytes = 3.94e6;
  double strided_repack_bytes = 7.31e5;
  double decode_once = 0.9;
  double decoded_bytes = 3.1e4;  // By each multiprocessor.
};

/// Fitted to an H100 and an H200. Other GPUs use them too, with their own memory's rate: only the order of estimates
/// matters.
inline constexpr CostModel kHopperCosts{};

}  // namespace plumb::detail
