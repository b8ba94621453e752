#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "plan/catalog.hpp"
#include "plan/profile.hpp"
#include "plumb/core/arena.hpp"
#include "plumb/core/tiling.hpp"

namespace plumb::detail {

/// For FP8 scales that are applied at every step. `b` is the kernel's B.
inline Promotion stepwise_promotion(const InputProfile& b) {
  return b.coarse_scales() ? Promotion::by_row : Promotion::by_element;
}

/// One way to compute a problem. After `swap`, A, B, M and N are the kernel's.
struct Plan {
  int kernel = 0;     ///< In kCatalog.
  bool swap = false;  ///< The kernel computes the transpose, B^T A^T.
  bool repack_a = false, repack_b = false;
  Tiling tiling;
  int clusters = 1;  ///< How many are launched.
  Eviction evict_a = Eviction::normal, evict_b = Eviction::normal;
  int warm_steps = 0;       ///< See Feeds.
  double microseconds = 0;  ///< As the cost model sees it.

  [[nodiscard]] const KernelSpec& spec() const { return kCatalog[kernel]; }

  [[nodiscard]] const InputProfile& input_a(const Profile& profile) const { return swap ? profile.b : profile.a; }
  [[nodiscard]] const InputProfile& input_b(const Profile& profile) const { return swap ? profile.a : profile.b; }

  [[nodiscard]] Promotion promotion(const Profile& profile) const {
    const Format finest = std::max(profile.a.format, profile.b.format);
    return finest <= Format::fp8_row ? Promotion::at_end : stepwise_promotion(input_b(profile));
  }

  /// The kernel's rows are the output's columns. Rows that are sorted by class cannot be written that way, and go to
  /// the transposed output one element at a time.
  [[nodiscard]] bool writes_transposed() const { return swap && spec().family != Family::shifted_k; }
};

/// The shape of one slot of partial sums, in the orientation that they are written in.
struct PartialShape {
  int slots, rows, pitch;
};
PartialShape partial_shape(const Plan& plan);

struct WorkspacePlan {
  Arena<128> arena;
  Slot<std::byte, 128> a, b;
  Slot<float, 128> partials;

  WorkspacePlan(const Profile& profile, const Plan& plan);
};

inline std::size_t workspace_bytes(const Profile& profile, const Plan& plan) {
  return WorkspacePlan(profile, plan).arena.bytes();
}

/// Every plan worth considering, with its estimate. At least one needs no workspace.
std::vector<Plan> candidate_plans(const Profile& profile);

/// The fastest candidate that fits.
Plan choose_plan(const Profile& profile, std::size_t workspace_limit = SIZE_MAX);

std::string kernel_name(const Plan& plan);
std::string reason_for(const Profile& profile, const Plan& plan);

}  // namespace plumb::detail
