#include "plan/cost.hpp"

#include <algorithm>

namespace plumb::detail {

int resident_blocks(const Profile& profile, const KernelSpec& spec) {
  return !spec.hopper() && profile.options.sm_limit == 0 && 2 * spec.shared_bytes() < profile.gpu.shared_bytes && spec.tile_m == 64 ? 2 : 1;
}

double estimate_microseconds(const Profile& profile, const Plan& plan) {
  const KernelSpec& spec = plan.spec();
  const Tiling& t = plan.tiling;
  const InputProfile& a = plan.swap ? profile.b : profile.a;
  const InputProfile& b = plan.swap ? profile.a : profile.b;
  const double rows = std::min(t.tile_m, t.m), cols = std::min(t.tile_n, t.n);
  double math = t.tile_m / 64.0 * std::max(2.0 * t.tile_n, 64.0 + t.tile_n) * (1 + 0.0004 * (256 - t.tile_n));
  if (spec.shifted()) math = math * 1.1 + 100;
  if (!spec.hopper()) math = math * (profile.element_bytes == 4 && !profile.options.tf32 ? 10 : 1.8) + 200;
  if (!spec.hopper() && a.fit != Fit::aligned && !plan.repack_a) math += 1500;
  if (!spec.hopper() && b.fit != Fit::aligned && !plan.repack_b) math += 1500;
  const double blocks = plan.clusters * t.cluster.size();
  const double l2 = 128 * (rows / t.cluster.n + cols / t.cluster.m);
  const double step = std::max({math, 130.0, 128 * (rows + cols) / 60, l2 * blocks / 6000}) + l2 * 0.001;
  const bool background = !plan.swap && profile.d.element_bytes == 2 && profile.d.contiguous_rows && !profile.d.reads_c && !profile.d.costly_activation;
  double epilogue = background ? 100 + cols : 300 + cols * 16;
  if (plan.swap && !plan.writes_transposed()) epilogue += rows * cols;
  const int whole = ceil_div(t.units() - t.split_units, plan.clusters);
  const int split = ceil_div(t.split_units * t.splits, plan.clusters);
  const double cycles = whole * (t.steps * step + epilogue) + split * (ceil_div(t.steps, t.splits) * step + 300 + cols * 16);
  const double dram = (1.0 * profile.element_bytes * profile.k * (t.m * (a.broadcast ? 1.0 : t.batch) + t.n * (b.broadcast ? 1.0 : t.batch)) + 1.0 * t.batch * t.m * t.n * profile.d.element_bytes) / 2.9e6;
  double us = 2 + std::max(cycles / 1650, dram) + 0.1 * std::min(cycles / 1650, dram) + rows * cols * 4e-5;
  if (t.splits > 1) us += 2 + 4.0 * partial_shape(plan).slots * rows * cols / 3e6;
  if (plan.repack_a || plan.repack_b) us += 2 + 2.0 * ((plan.repack_a ? a.repacked_bytes : 0) + (plan.repack_b ? b.repacked_bytes : 0)) / 2.7e6;
  return us;
}

}  // namespace plumb::detail
