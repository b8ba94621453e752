// The choice of a dense product's kernel, tiling and copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plan/profile.hpp"
#include "steps/gemm.hpp"

namespace plumb::detail {

/// The kernel's A and B.
inline const InputProfile& input_a(const Profile& profile, const Candidate& plan) {
  return plan.swap ? profile.b : profile.a;
}
inline const InputProfile& input_b(const Profile& profile, const Candidate& plan) {
  return plan.swap ? profile.a : profile.b;
}

/// Of so many rows of A and columns of B, those that the kernel meets unaligned.
inline double gathered_lines(const Profile& profile, const Candidate& plan, double rows, double cols) {
  return (input_a(profile, plan).fit != Fit::aligned && !plan.repack_a ? rows : 0) +
         (input_b(profile, plan).fit != Fit::aligned && !plan.repack_b ? cols : 0);
}

/// Of the kernel's B after a Permute step.
inline std::int64_t permuted_bytes(const Profile& profile, const Candidate& plan) {
  return bytes_of_copy(aligned_copy({.batch = input_b(profile, plan).broadcast ? 1 : profile.batch,
                                     .count = plan.swap ? profile.m : profile.n,
                                     .length = ceil_div(profile.k, plan.row().tile_k) * plan.row().tile_k}));
}

/// For FP8 scales that are applied at every step. `b` is the kernel's B.
inline Promotion stepwise_promotion(const InputProfile& b) {
  return b.coarse_scales() ? Promotion::by_row : Promotion::by_element;
}

inline Promotion promotion_of(const Profile& profile, const Candidate& plan) {
  const bool along_k = has_k_blocks(profile.a.format) || has_k_blocks(profile.b.format);
  return along_k ? stepwise_promotion(input_b(profile, plan)) : Promotion::at_end;
}

/// The shape of one slot of partial sums, in the orientation that they are written in.
struct PartialShape {
  int slots, rows;
  Multiple<4> pitch;
};
PartialShape partial_shape(const Candidate& plan);

/// What a candidate takes from the workspace, in bytes.
struct Needs {
  std::int64_t copy_of_a, copy_of_b, partials;

  Needs(const Profile& profile, const Candidate& plan);
  [[nodiscard]] std::size_t total() const { return copy_of_a + copy_of_b + partials; }
};

/// Every way worth considering, with its estimate. At least one needs no workspace.
std::vector<Candidate> candidates(const Profile& profile);

/// The fastest candidate that needs at most `room`.
Candidate fastest(const Profile& profile, std::size_t room = SIZE_MAX);

}  // namespace plumb::detail
