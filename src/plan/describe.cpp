// Plans, in words.
#include <cmath>
#include <sstream>
#include <string>

#include "plan/plan.hpp"

namespace plumb::detail {
namespace {

const char* family_name(Family family) {
  constexpr const char* kNames[] = {"hopper",     "hopper-shifted-k", "hopper-shifted-mn", "hopper-fp8",
                                    "hopper-fp4", "portable",         "portable-tf32",     "portable-fp32"};
  return kNames[static_cast<int>(family)];
}

std::string treatment(const char* side, const InputProfile& input, bool repacked, bool shifted) {
  if (input.fit == Fit::aligned) return "";
  const std::string subject = std::string("; the kernel's ") + side + " operand is off the 16-byte grid and is ";
  if (repacked) return subject + "repacked";
  return subject + (shifted ? "realigned in registers" : "gathered by plain loads");
}

}  // namespace

std::string kernel_name(const Plan& plan) {
  const KernelSpec& spec = plan.spec();
  const Tiling& tiling = plan.tiling;
  std::ostringstream name;
  name << family_name(spec.family) << ' ' << spec.tile_m << 'x' << spec.tile_n << 'x' << spec.tile_k() << " stages "
       << spec.stages;
  if (tiling.cluster.size() > 1) name << " cluster " << tiling.cluster.m << 'x' << tiling.cluster.n;
  if (plan.swap) name << " swapped";
  if (tiling.splits > 1) name << " split-k " << tiling.splits;
  if (plan.repack_a || plan.repack_b) name << " repack " << int{plan.repack_a} + int{plan.repack_b};
  return name.str();
}

std::string reason_for(const Profile& profile, const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const int size = tiling.cluster.size();
  std::ostringstream reason;
  reason << "the lowest estimate (" << std::lround(plan.microseconds) << " us): " << std::int64_t{tiling.units()} * size
         << " tiles in " << ceil_div(tiling.items(), plan.clusters) << " waves of " << plan.clusters * size
         << " blocks";
  if (tiling.splits > 1) reason << ", with K split in the last " << tiling.split_units * size << " tiles";
  reason << treatment("left", plan.input_a(profile), plan.repack_a, plan.spec().shifted())
         << treatment("right", plan.input_b(profile), plan.repack_b, false);
  if (choose_plan(profile).microseconds < plan.microseconds) reason << "; more workspace would allow a faster plan";
  return reason.str();
}

}  // namespace plumb::detail
