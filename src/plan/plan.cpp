#include "plan/plan.hpp"

#include <algorithm>
#include <cmath>

#include "plan/cost.hpp"

namespace plumb::detail {
namespace {

constexpr std::int64_t kLargestTmaK = std::int64_t{1} << 30;     // Coordinates are 32 bits.
constexpr std::int64_t kLargestRepack = std::int64_t{16} << 30;  // Its 16-byte chunks are counted in 32 bits.

bool hopper_applies(const Profile& profile) {
  return profile.gpu.hopper && profile.element_bytes == 2 && profile.k > 0 && profile.k <= kLargestTmaK;
}

Family portable_family(const Profile& profile) {
  if (profile.element_bytes == 2) return Family::portable_half;
  return profile.options.tf32 ? Family::portable_tf32 : Family::portable_fp32;
}

bool can_repack(const Profile& profile, const InputProfile& input) {
  return input.fit != Fit::aligned && profile.k > 0 && input.repacked_bytes <= kLargestRepack;
}

/// Whether the plan's kernel can read the operands in the form that the plan leaves them in.
bool can_read(const Profile& profile, const Plan& plan) {
  const KernelSpec& spec = plan.spec();
  if (spec.shared_bytes() > profile.gpu.shared_bytes) return false;
  // Quantised operands arrive in a form that TMA reads.
  if (is_fp8(profile.a.format)) return spec.family == Family::fp8;
  if (is_fp4(profile.a.format) || is_fp4(profile.b.format))
    return spec.family == Family::fp4 && is_fp4(plan.input_a(profile).format);
  if (spec.scaled()) return false;
  if (!spec.hopper()) return spec.family == portable_family(profile);
  if (!hopper_applies(profile)) return false;

  const InputProfile& a = plan.input_a(profile);
  const InputProfile& b = plan.input_b(profile);
  if (b.fit != Fit::aligned && !plan.repack_b) return false;
  if ((plan.repack_b ? b.repacked_major : b.major) == Major::mn && spec.tile_n % 64 != 0) return false;
  if (!spec.shifted()) return a.fit == Fit::aligned || plan.repack_a;
  return a.fit == Fit::shiftable && !plan.repack_a && (a.major == Major::k) == (spec.family == Family::shifted_k);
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
  if (tiling.cluster.size() > 1) {
    tiling.across = tiling.cluster.m > 1;
  } else {
    tiling.across = small_tiles(tiling) && lopsided(tiling) ? tiling.m > tiling.n : tiling.tile_m > tiling.tile_n;
  }
  const double aspect = static_cast<double>(tiling.tile_n * tiling.cluster.n) / (tiling.tile_m * tiling.cluster.m);
  tiling.band =
      std::max(1, static_cast<int>(std::lround(std::sqrt(tiling.across ? clusters / aspect : clusters * aspect))));
}

void choose_cache_use(const Profile& profile, const Estimate& estimate, Plan& plan) {
  const Tiling& tiling = plan.tiling;
  // A stream that will not be read again should not push out the results. The hint has its price (see ptx/tma.cuh).
  constexpr double kStreamBytes = 16e6;
  const bool streams = estimate.memory_bound && input_bytes(profile) > kStreamBytes;
  // FP4's lines may be shorter than those of L2, whose other half the next step needs.
  const bool whole_lines = plan.spec().line_bytes_a() >= 128;
  const bool one_wave = tiling.items() <= plan.clusters;
  plan.evict_a = streams && whole_lines && (one_wave || tiling.unit_cols() == 1) ? Eviction::first : Eviction::normal;
  plan.evict_b = streams && (one_wave || tiling.unit_rows() == 1) ? Eviction::first : Eviction::normal;

  // About what memory delivers while the kernel before ends, or all of a small problem. A repack leaves its copy in L2
  // anyway.
  const double warm_bytes = input_bytes(profile) < 4.5e6 ? 4.5e6 : 2.2e6;
  constexpr int kMostWarmSteps = 16;
  const double step_bytes =
      (1.0 * plan.spec().line_bytes_a() * tiling.m + 1.0 * plan.spec().line_bytes_b() * tiling.n) * tiling.batch *
      tiling.splits;
  const bool repacks = plan.repack_a || plan.repack_b;
  plan.warm_steps =
      (streams && whole_lines) || repacks ? 0 : std::min(kMostWarmSteps, static_cast<int>(warm_bytes / step_bytes));
}

template <class Visit>
void for_each_split(const Profile& profile, Plan plan, const Visit& visit) {
  Tiling& tiling = plan.tiling;
  const int slots = profile.sms() * resident_blocks(profile, plan.spec()) / tiling.cluster.size();
  const auto offer = [&] {
    // Blocks that would save no wave would only take power, and L2, from the others.
    // FP8 stays below the power limit, and gains a little from them.
    plan.clusters = tiling.splits > 1 || (plan.spec().family == Family::fp8 && tiling.items() > 2 * slots)
                        ? std::min(slots, tiling.items())
                        : ceil_div(tiling.items(), ceil_div(tiling.items(), slots));
    const Estimate estimate = estimate_time(profile, plan);
    plan.microseconds = estimate.microseconds;
    choose_cache_use(profile, estimate, plan);
    visit(plan);
  };
  choose_order(tiling, slots);
  offer();

  const int last_wave = tiling.units() % slots;
  constexpr int kManyWaves = 12;  // After these, the last matters less than the model's error.
  if (last_wave == 0 || tiling.units() / slots >= kManyWaves || profile.options.batch_invariant) return;
  // Among few small tiles, L2 merges more requests than multicast saves, so a cluster only slows a split.
  if (tiling.cluster.size() > 1 && tiling.tile_m * tiling.tile_n <= 128 * 64) return;
  constexpr int kFewestSteps = 2;
  tiling.split_units = last_wave;
  for (const int half_waves : {1, 2, 4}) {
    const int splits = std::min(half_waves * slots / (2 * last_wave), tiling.steps / kFewestSteps);
    if (splits <= tiling.splits) continue;
    tiling.splits = splits;
    offer();
  }
}

template <class Visit>
void for_each_tiling(const Profile& profile, Plan plan, const Visit& visit) {
  const KernelSpec& spec = plan.spec();
  Tiling& tiling = plan.tiling;
  tiling = {.batch = profile.batch,
            .m = plan.swap ? profile.n : profile.m,
            .n = plan.swap ? profile.m : profile.n,
            .steps = static_cast<int>(ceil_div(profile.k, spec.tile_k())),
            .tile_m = spec.tile_m,
            .tile_n = spec.tile_n};
  for_each_split(profile, plan, visit);
  if (!spec.hopper() || profile.sms() < 2) return;
  // Clusters of four would leave a tenth of the multiprocessors idle.
  for (const ClusterShape pair : {ClusterShape{2, 1}, ClusterShape{1, 2}}) {
    tiling.cluster = pair;
    if (pair.n > 1 && spec.family == Family::fp4) continue;  // Codes are too few bytes to be worth sharing.
    if (pairs_well(tiling)) for_each_split(profile, plan, visit);
  }
}

template <class Visit>
void for_each_candidate(const Profile& profile, const Visit& visit) {
  for (const bool swap : {false, true}) {
    for (int repacks = 0; repacks < 4; ++repacks) {
      Plan plan{.swap = swap, .repack_a = (repacks & 1) != 0, .repack_b = (repacks & 2) != 0};
      if (plan.repack_a && !can_repack(profile, plan.input_a(profile))) continue;
      if (plan.repack_b && !can_repack(profile, plan.input_b(profile))) continue;
      for (plan.kernel = 0; plan.kernel < std::ssize(kCatalog); ++plan.kernel) {
        if (can_read(profile, plan)) for_each_tiling(profile, plan, visit);
      }
    }
  }
}

}  // namespace

PartialShape partial_shape(const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  int rows = std::min(tiling.tile_m, tiling.m);
  int cols = std::min(tiling.tile_n, tiling.n);
  if (plan.writes_transposed()) std::swap(rows, cols);
  return {tiling.split_units * tiling.cluster.size() * tiling.splits, rows, round_up<4>(cols).value()};
}

WorkspacePlan::WorkspacePlan(const Profile& profile, const Plan& plan) {
  const PartialShape shape = partial_shape(plan);
  a = arena.add<std::byte, 128>(plan.repack_a ? plan.input_a(profile).repacked_bytes : 0);
  b = arena.add<std::byte, 128>(plan.repack_b ? plan.input_b(profile).repacked_bytes : 0);
  partials = arena.add<float, 128>(std::int64_t{shape.slots} * shape.rows * shape.pitch);
}

std::vector<Plan> candidate_plans(const Profile& profile) {
  std::vector<Plan> plans;
  for_each_candidate(profile, [&](const Plan& plan) { plans.push_back(plan); });
  return plans;
}

Plan choose_plan(const Profile& profile, std::size_t workspace_limit) {
  Plan best{.microseconds = INFINITY};
  for_each_candidate(profile, [&](const Plan& plan) {
    if (plan.microseconds < best.microseconds && workspace_bytes(profile, plan) <= workspace_limit) best = plan;
  });
  return best;
}

}  // namespace plumb::detail
