// The cost model. A step of K takes as long as the scarcest of the tensor cores, the path from L2 and the power limit;
// a launch, as long as its waves or its traffic with memory. The constants are fitted to an H100's times for some
// thousands of candidates (bench/README.md, plumb-plans). Other GPUs use them too: only the order of estimates matters.
#include "plan/cost.hpp"

#include <algorithm>
#include <cmath>

namespace plumb::detail {
namespace {

// Times are in microseconds, and rates per microsecond.
constexpr double kLaunch = 0.974;
constexpr double kLaunchPerBlock = 0.0106;  // Until the next kernel has no room to start early.
constexpr double kLaunchCluster = 0.32;
constexpr double kStepsToFillRing = 1.11;

constexpr double kCycles = 1660;
constexpr double kShortestStep = 0.098;
constexpr double kBytesIntoBlock = 2.01e5;
constexpr double kBytesFromL2 = 1.4e7;
constexpr double kBytesFromMemory = 3e6;
constexpr double kBothHalves = 1.1;        // An operand that several clusters read must reach both halves of L2.
constexpr double kUnhiddenShare = 0.0543;  // Of the shorter of arithmetic and memory traffic.
constexpr double kPowerPerCycle = 2.23e-4;
constexpr double kPowerPerByte = 1.26e-5;

// The share of a tile's bytes that L2 must send, after multicast and after merging the requests of neighbours.
struct Sharing {
  double a, b;
};
constexpr Sharing kAlone{0.735, 0.597};
constexpr Sharing kPairedDown{0.594, 0.545};
constexpr Sharing kPairedAcross{0.538, 0.635};
constexpr double kStraddlingLines = 1.58;  // Each request touches two lines of L2.
constexpr double kShiftedLines = 3.59;
constexpr double kShiftedStep = 0.12;
constexpr double kSplitSectorLine = 0.0024;
constexpr double kCrowdingPerCluster = 0.006;

// In cycles.
constexpr double kFp8Latency = 150;   // From a warpgroup's last wgmma of a pass to its first of the next.
constexpr double kFp8PerScale = 3.0;  // For each column whose scale is its own.
constexpr double kFp4PerValue = 1 / 21.0;
constexpr double kFp4MoreWarps = 0.9;
constexpr double kFp4Step = 60;

constexpr double kPortableSlowdown[] = {1.95, 1.76, 8.7};  // Against wgmma: 16-bit, TF32, FP32.
constexpr double kPortableStep = 0.53;
constexpr double kPortableTwoBlocks = 2.66;
constexpr double kGatherPerLine = 0.00494;

constexpr double kBackgroundTile = 0.649;
constexpr double kBackgroundPerCol = 0.002;
constexpr double kBackgroundOdd = 1.5;
constexpr double kFinishTile = 0.88;
constexpr double kFinishPerCol = 0.0107;
constexpr double kFinishOdd = 1.48;
constexpr double kScatterPerElement = 0.00145;

constexpr double kReduce = 1.58;
constexpr double kReducePerSplit = 0.00461;
constexpr double kPartialBytes = 1.7e6;
constexpr double kRepack = 2.46;
constexpr double kRepackBytes = 3.1e6;
constexpr double kStridedRepackBytes = 76000;

/// A maximum that rounds its corner, as limits that are nearly equal add up. 2^Sharpness is the power of the norm.
template <int Sharpness, class... Terms>
double soft_max(Terms... terms) {
  if constexpr (Sharpness == 0) {
    return (terms + ...);
  } else {
    return std::sqrt(soft_max<Sharpness - 1>(terms * terms...));
  }
}

double operand_bytes(const Profile& profile, const InputProfile& input, double extent) {
  constexpr double kFp4Bytes = 0.5625;
  const double value_bytes = is_fp4(input.format) ? kFp4Bytes : (is_fp4(profile.a.format) ? 2 : profile.element_bytes);
  return extent * (input.broadcast ? 1 : profile.batch) * profile.k * value_bytes;
}

/// The part of a tile that the output fills.
struct Filled {
  double rows, cols;
};

/// What the tensor cores need for a step.
double tensor_cycles(const KernelSpec& spec) {
  return spec.tile_m * spec.tile_n / 32.0 * (spec.family == Family::fp4 ? spec.tile_k() / 64 : 1);
}

double hopper_cycles(const Profile& profile, const Plan& plan) {
  const KernelSpec& spec = plan.spec();
  if (spec.family == Family::fp4)
    return kFp4Step + soft_max<2>(tensor_cycles(spec),
                                  kFp4PerValue * spec.tile_m * spec.tile_k() * (spec.tile_m > 128 ? kFp4MoreWarps : 1));
  // Narrow wgmmas are bound by reading A.
  const double warpgroup = std::max(2 * spec.tile_n, 64 + spec.tile_n);
  if (spec.family != Family::fp8) return spec.tile_m / 64.0 * warpgroup;
  const double promotion = spec.tile_n * (plan.promotion(profile) == Promotion::by_element ? kFp8PerScale : 0.5);
  return soft_max<3>(spec.tile_m / 64.0 * warpgroup, warpgroup + promotion + kFp8Latency * (spec.tile_n > 192 ? 2 : 1));
}

double math_step(const Profile& profile, const Plan& plan) {
  const KernelSpec& spec = plan.spec();
  if (spec.hopper()) return hopper_cycles(profile, plan) / kCycles + (spec.shifted() ? kShiftedStep : 0);
  const double slowdown = kPortableSlowdown[static_cast<int>(spec.family) - static_cast<int>(Family::portable_half)];
  const int gathered = (plan.input_a(profile).fit != Fit::aligned && !plan.repack_a ? spec.tile_m : 0) +
                       (plan.input_b(profile).fit != Fit::aligned && !plan.repack_b ? spec.tile_n : 0);
  return spec.tile_m * spec.tile_n / 32.0 / kCycles * slowdown *
             (plan.clusters > profile.sms() ? kPortableTwoBlocks : 1) +
         kPortableStep + kGatherPerLine * gathered;
}

/// A block's copy engine is slow to ask for lines that start within a sector. Of a multicast tile it asks for half.
double split_sector_step(const Profile& profile, const Plan& plan, Filled tile) {
  const bool splits_a = !plan.repack_a && !plan.input_a(profile).whole_sectors && !plan.spec().shifted();
  const bool splits_b = !plan.repack_b && !plan.input_b(profile).whole_sectors;
  return kSplitSectorLine *
         ((splits_a ? tile.rows / plan.tiling.cluster.n : 0) + (splits_b ? tile.cols / plan.tiling.cluster.m : 0));
}

/// Very short lines lie many to a line of L2, where the requests of all clusters queue up.
double crowded_step(const Profile& profile, const Plan& plan) {
  const auto crowding = [](const InputProfile& input, bool repacked, int extent) {
    return !repacked && input.major == Major::mn && extent < 64 ? 8.0 / std::max(extent, 8) : 0;
  };
  return kCrowdingPerCluster * plan.clusters *
         (crowding(plan.input_a(profile), plan.repack_a, plan.tiling.m) +
          crowding(plan.input_b(profile), plan.repack_b, plan.tiling.n));
}

double step_time(const Profile& profile, const Plan& plan, Filled tile) {
  const Tiling& tiling = plan.tiling;
  const Sharing sharing =
      tiling.cluster.n > 1
          ? kPairedAcross
          : (tiling.cluster.m > 1 ? kPairedDown : (tiling.across ? Sharing{kAlone.b, kAlone.a} : kAlone));
  const auto straddling = [](const InputProfile& input, bool repacked) {
    return repacked || input.whole_lines ? 1 : kStraddlingLines;
  };
  const double lines_a = tile.rows * (tiling.n > tiling.tile_n ? sharing.a : 1) *
                         (plan.spec().shifted() ? kShiftedLines : straddling(plan.input_a(profile), plan.repack_a));
  const double lines_b =
      tile.cols * (tiling.m > tiling.tile_m ? sharing.b : 1) * straddling(plan.input_b(profile), plan.repack_b);
  const auto bytes = [&](double a, double b) {
    return plan.spec().line_bytes_a() * a + plan.spec().line_bytes_b() * b;
  };
  const double l2_bytes = bytes(lines_a, lines_b);

  const double blocks = plan.clusters * tiling.cluster.size();
  const double busy = std::min(1.0, blocks / profile.gpu.sms);
  const double power = busy * (kPowerPerCycle * tensor_cycles(plan.spec()) + kPowerPerByte * l2_bytes);
  const double alone =
      soft_max<2>(math_step(profile, plan), kShortestStep, bytes(tile.rows, tile.cols) / kBytesIntoBlock);
  const bool tma_16_bit = plan.spec().hopper() && !plan.spec().scaled();
  const double awkward_lines =
      tma_16_bit ? soft_max<3>(split_sector_step(profile, plan, tile), crowded_step(profile, plan)) : 0;
  return soft_max<3>(alone, l2_bytes * blocks / kBytesFromL2, power, awkward_lines);
}

/// Writing a tile through scratch, as partial sums always are.
double eager_finish(const Plan& plan, Filled tile) {
  return kFinishTile + kFinishPerCol * tile.cols * plan.tiling.tile_m / 128;
}

double finish_time(const Profile& profile, const Plan& plan, Filled tile) {
  const OutputProfile& d = profile.d;
  const bool background = plan.spec().hopper() && !plan.swap && d.element_bytes == 2 && d.contiguous_rows &&
                          !d.reads_c && !d.costly_activation;
  if (background) return kBackgroundTile + kBackgroundPerCol * tile.cols * (d.aligned ? 1 : kBackgroundOdd);
  const bool scattered = plan.swap && !plan.writes_transposed();
  return eager_finish(plan, tile) * (d.aligned ? 1 : kFinishOdd) +
         (scattered ? kScatterPerElement * tile.rows * tile.cols : 0);
}

double repack_time(const Profile& profile, const Plan& plan) {
  if (!plan.repack_a && !plan.repack_b) return 0;
  const auto copy = [](const InputProfile& input) {
    return input.repacked_bytes * (2 / kRepackBytes + (input.unit_step ? 0 : 1 / kStridedRepackBytes));
  };
  return kRepack + (plan.repack_a ? copy(plan.input_a(profile)) : 0) +
         (plan.repack_b ? copy(plan.input_b(profile)) : 0);
}

double reduce_time(const Plan& plan, Filled tile) {
  if (plan.tiling.splits == 1) return 0;
  return kReduce + kReducePerSplit * plan.tiling.splits +
         4 * tile.rows * tile.cols * partial_shape(plan).slots / kPartialBytes;
}

}  // namespace

int resident_blocks(const Profile& profile, const KernelSpec& spec) {
  const bool two_fit = !spec.hopper() && spec.tile_m == 64 && 2 * spec.shared_bytes() < profile.gpu.shared_bytes;
  return two_fit && profile.options.sm_limit == 0 ? 2 : 1;
}

double input_bytes(const Profile& profile) {
  return operand_bytes(profile, profile.a, profile.m) + operand_bytes(profile, profile.b, profile.n);
}

Estimate estimate_time(const Profile& profile, const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const Filled tile{1.0 * std::min(tiling.tile_m, tiling.m), 1.0 * std::min(tiling.tile_n, tiling.n)};
  const double step = step_time(profile, plan, tile);
  const int whole_waves = ceil_div(tiling.units() - tiling.split_units, plan.clusters);
  const int split_waves = ceil_div(tiling.split_units * tiling.splits, plan.clusters);
  const double waves = whole_waves * (tiling.steps * step + finish_time(profile, plan, tile)) +
                       split_waves * (ceil_div(tiling.steps, tiling.splits) * step + eager_finish(plan, tile));
  const double output_bytes = 1.0 * tiling.batch * tiling.m * tiling.n * profile.d.element_bytes;
  const double memory =
      (operand_bytes(profile, plan.input_a(profile), tiling.m) * (tiling.unit_cols() > 1 ? kBothHalves : 1) +
       operand_bytes(profile, plan.input_b(profile), tiling.n) * (tiling.unit_rows() > 1 ? kBothHalves : 1) +
       output_bytes) /
      kBytesFromMemory;

  const double launch = kLaunch +
                        kLaunchPerBlock * std::min(plan.clusters * tiling.cluster.size(), profile.gpu.sms / 2) +
                        (tiling.cluster.size() > 1 ? kLaunchCluster : 0) + kStepsToFillRing * step;
  const double multiply = launch + soft_max<3>(waves, memory) + kUnhiddenShare * std::min(waves, memory);
  constexpr double kMostlyMemory = 0.55;
  return {repack_time(profile, plan) + multiply + reduce_time(plan, tile),
          (input_bytes(profile) + output_bytes) / kBytesFromMemory > kMostlyMemory * multiply};
}

}  // namespace plumb::detail
