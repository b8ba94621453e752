#include "plan/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "plan/cost.hpp"
#include "steps/portable_stage.hpp"
#include "steps/warp_tiles.hpp"

namespace plumb::detail {
namespace {

constexpr std::int64_t kLargestTmaK = std::int64_t{1} << 30;  // Coordinates are 32 bits.

constexpr int kFewestSteps = 2;  // In a split.

/// TMA is slow on very short lines, even aligned ones, and a copy turns those.
bool can_repack(const Profile& profile, const InputProfile& input) {
  const bool plain = profile.a.format == Format::none && profile.b.format == Format::none;
  const bool awkward = input.fit != Fit::aligned || input.repacked_major != input.major;
  return plain && !profile.walks && awkward && profile.k > 0 && input.repacked_bytes <= Repack::kMostBytes;
}

/// Another order of K rounds differently.
bool can_permute(const Profile& profile, const Candidate& plan) {
  return plan.row().reads_permuted() && !profile.options.batch_invariant && !profile.walks && profile.k % 8 == 0 &&
         permuted_bytes(profile, plan) <= Repack::kMostBytes;
}

/// FFMA serves for TF32 too. It rounds otherwise than the tensor cores do.
bool may_use_ffma(const Profile& profile, const KernelRow& row) {
  const Reads reads = profile.reads == Reads::floats_as_tf32 ? Reads::floats : profile.reads;
  return reads == row.loop_row().reads && !profile.options.batch_invariant;
}

bool suits_shallow(const Profile& profile, const KernelRow& row) {
  constexpr int kLongestK = 256;
  return may_use_ffma(profile, row) && profile.k > 0 && profile.k <= kLongestK;
}

double tiles_of(const Profile& profile, const KernelRow& row) {
  return 1.0 * profile.batch * ceil_div(profile.m, row.tile_m) * ceil_div(profile.n, row.tile_n);
}

/// The direct kernel serves a few rows or columns, tiny matrices, and products so small that only latency counts.
bool suits_direct(const Profile& profile, const KernelRow& row) {
  if (!may_use_ffma(profile, row)) return false;
  const double tiles = tiles_of(profile, row);
  if (profile.k == 0 || profile.k > kLargestTmaK || tiles > 0x1p29) return false;
  const bool worth = (row.tile_m == 1) == (profile.m == 1) &&
                     (std::min(profile.m, profile.n) <= 16 || std::max(profile.m, profile.n) <= 64 ||
                      tiles * static_cast<double>(profile.k) <= 0x1p21);
  return worth || (profile.target.forced.kernel != kNoKernel && row == kKernels[profile.target.forced.kernel]);
}

/// The warp kernel adds along K in an order of its own.
bool suits_warps(const Profile& profile, const KernelRow& row) {
  return profile.reads == Reads::halves && !profile.options.batch_invariant && profile.k > 0 &&
         profile.k <= kLargestTmaK && tiles_of(profile, row) <= 0x1p28;
}

bool is_aligned_along_k(const InputProfile& input) { return input.fit == Fit::aligned && input.major == Major::k; }

/// Whether the plan's kernel can read the operands in the form that the plan leaves them in.
bool can_read(const Profile& profile, const Candidate& plan) {
  const KernelRow& row = plan.row();
  if (profile.walks && (row.direct() || row.sm120())) return false;
  const bool as_given = !plan.swap && !plan.repack_a && !plan.repack_b;
  if (row.direct()) return as_given && suits_direct(profile, row);
  if (row.shallow()) return as_given && suits_shallow(profile, row);
  if (row.by_warps()) return as_given && suits_warps(profile, row);
  if (!row.serves(profile.target.arch, profile.reads, kDense) || !row.loop_row().tuned) return false;
  if (!row.needs_tma() && !row.sm120()) return portable_shared_bytes(row) <= profile.target.shared_bytes;
  if (row.paired() && !profile.target.runs_pairs(profile.options)) return false;
  if (profile.k == 0 || profile.k > kLargestTmaK) return false;

  const InputProfile& a = input_a(profile, plan);
  const InputProfile& b = input_b(profile, plan);
  if (!row.suits(a.weight_scales) || (is_4_bit(b.format) && !is_4_bit(a.format))) return false;
  // The wide kernels that decode are never faster for so few rows, though their shorter steps look so.
  const bool too_wide = row.decodes() && row.tile_n > 64 && (plan.swap ? profile.m : profile.n) <= 64;
  if (too_wide && plan.kernel != profile.target.forced.kernel) return false;
  if (row.scaled()) return is_aligned_along_k(a) && is_aligned_along_k(b) && a.format != Format::none;
  if (row.wgmma_floats()) {
    // These round otherwise than the portable kernels do, which take over where K is short or TMA cannot count it.
    const bool short_k = row.loop == Loop::wgmma_pieces && profile.k < kLeastKForPieces;
    return !profile.options.batch_invariant && !short_k;
  }
  if (b.fit != Fit::aligned && !plan.repack_b) return false;
  if (b.major_as_read(plan.repack_b) == Major::mn && row.tile_n % row.strip_cols() != 0) return false;
  if (!row.shifted()) return a.fit == Fit::aligned || plan.repack_a;
  return a.fit == Fit::shiftable && !plan.repack_a && (a.major == Major::k) == (row.loop == Loop::wgmma_shifted_k);
}

/// Small tiles are bound by L2, so it matters which operand they share.
bool small_tiles(const Tiling& tiling) { return tiling.tile_m * tiling.tile_n <= 128 * 128; }

/// One operand is so much the larger that it is streamed past the other.
bool lopsided(const Tiling& tiling) { return std::max(tiling.m, tiling.n) / 2 >= std::min(tiling.m, tiling.n); }

/// With small tiles a pair should multicast a streamed operand, so that it is fetched once. Failing one, it should
/// multicast the smaller tile, and leave the larger for L2 to merge among more blocks.
bool pairs_well(const Tiling& tiling) {
  const bool shares_a = tiling.cluster.n > 1;
  if (shares_a ? tiling.n <= tiling.tile_n : tiling.m <= tiling.tile_m) return false;
  if (!small_tiles(tiling)) return true;
  if (lopsided(tiling)) return shares_a == (tiling.m > tiling.n);
  return shares_a ? tiling.tile_m <= tiling.tile_n : tiling.tile_n <= tiling.tile_m;
}

/// Neighbouring clusters tend to share a path to L2, which merges their requests. So they should have in common the
/// operand that a cluster does not already share, or else a streamed operand, or else the larger tile. Bands make a
/// wave square, which gives it the least to fetch.
void choose_order(Tiling& tiling, int clusters) {
  if (tiling.cluster.tiles() > 1) {
    tiling.across = tiling.cluster.m > 1;
  } else {
    tiling.across = small_tiles(tiling) && lopsided(tiling) ? tiling.m > tiling.n : tiling.tile_m > tiling.tile_n;
  }
  const double aspect = static_cast<double>(tiling.tile_n * tiling.cluster.n) / (tiling.tile_m * tiling.cluster.m);
  tiling.band =
      std::max(1, static_cast<int>(std::lround(std::sqrt(tiling.across ? clusters / aspect : clusters * aspect))));
  // One line of units has one order, which is found soonest as a single band.
  if (tiling.unit_rows() == 1 || tiling.unit_cols() == 1) tiling.across = tiling.unit_cols() == 1;
}

void choose_cache_use(const Profile& profile, const Estimate& estimate, Candidate& plan) {
  const Tiling& tiling = plan.tiling;
  // A stream that will not be read again should not push out the results. The hint has its price (see ptx/tma.cuh).
  constexpr double kStreamBytes = 16e6;
  // A batch with a short K writes about as much as it reads, and is slower with the hint.
  const bool writes_as_much = tiling.batch > 1 && profile.k <= 384;
  const bool streams = estimate.memory_bound && input_bytes(profile) > kStreamBytes;
  // Nor should a smaller one push out the code of the kernels around it.
  const bool passes = input_bytes(profile) > kStreamBytes / 4 && tiling.batch == 1;
  // FP4's lines may be shorter than those of L2, whose other half the next step needs.
  const bool whole_lines = line_bytes_a(plan.row()) >= 128;
  const bool one_wave = tiling.items() <= plan.clusters;
  const bool hints = streams && !writes_as_much;
  plan.evict_a = hints && whole_lines && (one_wave || tiling.unit_cols() == 1) ? Eviction::first : Eviction::normal;
  plan.evict_b = hints && (one_wave || tiling.unit_rows() == 1) ? Eviction::first : Eviction::normal;
  if (passes && whole_lines && tiling.unit_cols() == 1 && tiling.m > 8 * tiling.n) plan.evict_a = Eviction::first;
  if (passes && tiling.unit_rows() == 1 && tiling.n > 8 * tiling.m) plan.evict_b = Eviction::first;

  // About what memory delivers while the kernel before ends, or all of a small problem. A repack leaves its copy in L2
  // anyway.
  const double prefetch_bytes = input_bytes(profile) < 4.5e6 ? 4.5e6 : 2.2e6;
  constexpr int kMostPrefetchSteps = 16;
  const double step_bytes = (1.0 * line_bytes_a(plan.row()) * tiling.m + 1.0 * line_bytes_b(plan.row()) * tiling.n) *
                            tiling.batch * tiling.splits * tiling.cluster.k;
  const bool repacks = plan.repack_a || plan.repack_b;
  plan.prefetch_steps = (streams && whole_lines) || repacks
                            ? 0
                            : std::min(kMostPrefetchSteps, static_cast<int>(prefetch_bytes / step_bytes));
}

/// See Turns. A lead costs the ring depth, which a few short tiles in a row need for their stores. In FP8 a warpgroup
/// alone is slow, so it pays only where the epilogue is much of a tile's time.
int lead_for(const Profile& profile, const Candidate& plan) {
  const bool is_short = plan.tiling.steps < 12;
  if (plan.row().loop == Loop::wgmma_fp8) return is_short ? 1 : 0;
  if (plan.row().loop != Loop::wgmma) return 0;
  if (!is_short || plan.tiling.items() <= plan.clusters) return 3;
  return profile.d.costly_activation ? 2 : 0;
}

template <class Visit>
void for_each_split(const Profile& profile, Candidate plan, const Visit& visit) {
  Tiling& tiling = plan.tiling;
  const int slots = profile.sms() * resident_blocks(profile, plan.row()) / tiling.cluster.size();
  const auto offer = [&] {
    // Blocks that would save no wave would only take power, and L2, from the others.
    // FP8 stays below the power limit, and gains a little from them.
    plan.clusters = tiling.splits > 1 || (plan.row().loop == Loop::wgmma_fp8 && tiling.items() > 2 * slots)
                        ? std::min(slots, tiling.items())
                        : ceil_div(tiling.items(), ceil_div(tiling.items(), slots));
    const Estimate estimate = estimate_time(profile, plan);
    plan.microseconds = estimate.microseconds;
    plan.starts_early = estimate.starts_early;
    plan.leaves_room = estimate.leaves_room;
    plan.lead = lead_for(profile, plan);
    choose_cache_use(profile, estimate, plan);
    visit(plan);
  };
  choose_order(tiling, slots);
  offer();

  const int last_wave = tiling.units() % slots;
  constexpr int kManyWaves = 12;  // After these, the last matters less than the model's error.
  if (last_wave == 0 || tiling.units() / slots >= kManyWaves || profile.options.batch_invariant || tiling.cluster.k > 1)
    return;
  if (plan.row().blocks_per_sm() > 1) return;
  // Among few small tiles, L2 merges more requests than multicast saves, so a cluster only slows a split.
  if (plan.row().wgmma() && tiling.cluster.size() > 1 && small_tiles(tiling)) return;
  tiling.split_units = last_wave;
  for (const int half_waves : {1, 2, 4}) {
    const int splits = std::min(half_waves * slots / (2 * last_wave), tiling.steps / kFewestSteps);
    if (splits <= tiling.splits) continue;
    tiling.splits = splits;
    offer();
  }
}

Tiling plain_tiling(const Profile& profile, const Candidate& plan) {
  return {.batch = profile.batch,
          .m = plan.swap ? profile.n : profile.m,
          .n = plan.swap ? profile.m : profile.n,
          .steps = static_cast<int>(ceil_div(profile.k, plan.row().tile_k)),
          .tile_m = plan.row().tile_m,
          .tile_n = plan.row().tile_n};
}

template <class Visit>
void for_each_tiling(const Profile& profile, Candidate plan, const Visit& visit) {
  const KernelRow& row = plan.row();
  Tiling& tiling = plan.tiling = plain_tiling(profile, plan);
  if (row.paired()) tiling.cluster.m = 2;
  const bool forced = plan.kernel == profile.target.forced.kernel;
  if (row.blocks_per_sm() > 1 && !forced && (tiling.units() <= 2 * profile.sms() || profile.options.sm_limit > 0))
    return;
  for_each_split(profile, plan, visit);
  if (!row.wgmma() || (row.blocks_per_sm() > 1 && !forced) || profile.sms() < 2) return;
  // A larger cluster might never start beside a kernel that holds most multiprocessors until this one has run.
  tiling.cluster = {.k = 2};
  if (splits_in_pairs(row) && 2 * tiling.units() <= profile.sms() && tiling.steps >= 2 * kFewestSteps &&
      !profile.options.batch_invariant)
    for_each_split(profile, plan, visit);
  if (row.wgmma_floats() && gathered_lines(profile, plan, 1, 1) > 0) return;  // Only TMA multicasts.
  // Clusters of four would leave a tenth of the multiprocessors idle.
  for (const ClusterShape pair : {ClusterShape{2, 1}, ClusterShape{1, 2}}) {
    tiling.cluster = pair;
    if (pair.n > 1 && row.decodes()) continue;  // Codes are too few bytes to be worth sharing.
    if (pairs_well(tiling) || profile.target.forced.cluster == 2) for_each_split(profile, plan, visit);
  }
}

/// Neighbouring threads read neighbouring parts of the larger operand.
template <class Visit>
void for_each_direct_split(const Profile& profile, Candidate plan, const Visit& visit) {
  Tiling& tiling = plan.tiling = plain_tiling(profile, plan);
  tiling.tile_m = round_up<8>(tiling.m).value();
  tiling.tile_n = round_up<8>(tiling.n).value();
  const bool along_k = (profile.m < profile.n ? profile.b : profile.a).major == Major::k;
  const auto offer = [&](int splits) {
    tiling.splits = splits;
    tiling.split_units = splits > 1 ? tiling.batch : 0;
    const int limit = profile.options.sm_limit;
    plan.clusters = limit > 0 ? std::min(limit, direct::items_of(plan)) : direct::items_of(plan);
    plan.microseconds = estimate_time(profile, plan).microseconds;
    visit(plan);
  };
  for (int bits = 0; bits <= direct::kThreadBits && (1 << bits) / 2 < tiling.steps; ++bits) {
    plan.ways = {bits, along_k ? 0 : direct::kThreadBits - bits};
    offer(1);
    const int items = direct::items_of(plan);
    for (int blocks = 1; blocks <= direct::kResidentBlocks; ++blocks) {
      const int splits = std::min(blocks * profile.sms() / items, tiling.steps / std::max(8, plan.ways.count()));
      if (splits > tiling.splits) offer(splits);
    }
  }
}

/// The GPU deals out the blocks, each of which has one tile, or one for each warp.
template <class Visit>
void for_each_in_one_round(const Profile& profile, Candidate plan, const Visit& visit) {
  plan.tiling = plain_tiling(profile, plan);
  plan.tiling.across = true;
  plan.tiling.band = plan.tiling.unit_cols();
  const auto offer = [&](int blocks) {
    const int limit = profile.options.sm_limit;
    plan.clusters = limit > 0 ? std::min(limit, blocks) : blocks;
    plan.microseconds = estimate_time(profile, plan).microseconds;
    visit(plan);
  };
  if (plan.row().by_warps()) {
    offer(ceil_div(plan.tiling.items(), warp_tiles::kWarps));
    if (plan.tiling.steps == 1) return;
    plan.ways.bits = warp_tiles::kWarpBits;
  }
  offer(plan.tiling.items());
}

/// For operands that no tuned kernel can read.
Candidate untuned(const Profile& profile) {
  Candidate plan{.kernel = find_kernel([&](const KernelRow& row) {
                   return row.serves(profile.target.arch, profile.reads, kDense) && !row.loop_row().tuned;
                 })};
  plan.tiling = plain_tiling(profile, plan);
  plan.clusters = std::min(plan.tiling.items(), profile.sms());
  return plan;
}

template <class Visit>
void for_each_candidate(const Profile& profile, const Visit& visit) {
  for (const bool swap : {false, true}) {
    for (int repacks = 0; repacks < 4; ++repacks) {
      Candidate plan{.swap = swap, .repack_a = (repacks & 1) != 0, .repack_b = (repacks & 2) != 0};
      if (plan.repack_a && !can_repack(profile, input_a(profile, plan))) continue;
      if (plan.repack_b && !can_repack(profile, input_b(profile, plan))) continue;
      for (plan.kernel = 0; plan.kernel < std::ssize(kKernels); ++plan.kernel) {
        if (!can_read(profile, plan)) continue;
        if (plan.row().shallow() || plan.row().by_warps()) {
          for_each_in_one_round(profile, plan, visit);
        } else {
          plan.row().direct() ? for_each_direct_split(profile, plan, visit) : for_each_tiling(profile, plan, visit);
        }
        if (!can_permute(profile, plan)) continue;
        Candidate permuting = plan;
        permuting.permute_b = true;
        for_each_tiling(profile, permuting, visit);
      }
    }
  }
}

}  // namespace

PartialShape partial_shape(const Candidate& plan) {
  const Tiling& tiling = plan.tiling;
  int rows = std::min(tiling.tile_m, tiling.m);
  int cols = std::min(tiling.tile_n, tiling.n);
  if (plan.writes_transposed()) std::swap(rows, cols);
  return {tiling.split_units * tiling.cluster.size() * tiling.splits, rows, round_up<4>(cols)};
}

Needs::Needs(const Profile& profile, const Candidate& plan)
    : copy_of_a(round_up<128>(plan.repack_a ? input_a(profile, plan).repacked_bytes : 0).value()),
      copy_of_b(round_up<128>(plan.repack_b ? input_b(profile, plan).repacked_bytes : 0).value()) {
  if (plan.permute_b) copy_of_b = permuted_bytes(profile, plan);
  const PartialShape shape = partial_shape(plan);
  partials = std::int64_t{4} * shape.slots * shape.rows * shape.pitch.value();
}

std::vector<Candidate> candidates(const Profile& profile) {
  std::vector<Candidate> all;
  for_each_candidate(profile, [&](const Candidate& plan) { all.push_back(plan); });
  if (all.empty()) all.push_back(untuned(profile));
  return all;
}

Candidate fastest(const Profile& profile, std::size_t room) {
  const Target& target = profile.target;
  const auto rank = [&](const Candidate& plan) {
    const bool forced = plan.kernel == target.forced.kernel;
    return std::tuple(!forced, forced && plan.tiling.cluster.size() != target.forced.cluster,
                      forced && (plan.tiling.cluster.k > 1) != target.forced.along_k,
                      forced && plan.swap != target.forced.swap, forced && plan.permute_b != target.forced.permutes,
                      plan.microseconds);
  };
  std::optional<Candidate> best;
  for_each_candidate(profile, [&](const Candidate& plan) {
    if ((!best || rank(plan) < rank(*best)) && Needs(profile, plan).total() <= room) best = plan;
  });
  return best ? *best : untuned(profile);
}

}  // namespace plumb::detail
