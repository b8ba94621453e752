#include "runtime/gpu.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "plan/pieces.hpp"
#include "runtime/device.hpp"
#include "runtime/execute.hpp"
#include "runtime/memory_kind.hpp"

namespace plumb::detail::gpu {
namespace {

/// choose_plan(), remembered: weighing every candidate costs the host more than the launch does.
const Plan& remembered_plan(const Profile& profile, std::size_t workspace_limit) {
  struct Memo {
    Profile profile;
    std::size_t workspace_limit;
    Plan plan;
  };
  constexpr int kSlotBits = 7;
  thread_local std::vector<std::optional<Memo>> memos(1 << kSlotBits);
  std::uint64_t hash = workspace_limit;
  for (const std::int64_t part :
       {profile.k, std::int64_t{profile.m}, std::int64_t{profile.n}, std::int64_t{profile.batch},
        std::int64_t{profile.a.major == Major::k}, std::int64_t{profile.b.major == Major::k}}) {
    hash = (std::rotl(hash, 31) ^ part) * 0x9E3779B97F4A7C15;
  }
  std::optional<Memo>& memo = memos[hash >> (64 - kSlotBits)];
  if (!memo || memo->profile != profile || memo->workspace_limit != workspace_limit) {
    memo = Memo{profile, workspace_limit, choose_plan(profile, workspace_limit)};
  }
  return memo->plan;
}

/// Visits each piece of the problem with the best plan that the workspace allows.
template <class Visit>
void for_each_plan(const Problem& problem, std::size_t workspace_limit, const Visit& visit) {
  const Gpu& gpu = gpu_facts(problem.device);
  if (problem.empty()) return;
  for_each_piece(problem, [&](const Problem& piece) {
    const Profile profile = profile_of(piece, gpu);
    const Plan& best = remembered_plan(profile, SIZE_MAX);
    visit(piece, profile,
          workspace_bytes(profile, best) <= workspace_limit ? best : remembered_plan(profile, workspace_limit));
  });
}

}  // namespace

int device_count() { return detail::device_count(); }

std::size_t workspace_size(const Problem& problem) {
  std::size_t bytes = 0;
  for_each_plan(problem, SIZE_MAX, [&](const Problem&, const Profile& profile, const Plan& plan) {
    bytes = std::max(bytes, workspace_bytes(profile, plan));
  });
  return bytes;
}

Explanation explain(const Problem& problem, std::size_t workspace_limit) {
  Explanation explanation{.kernel = "none", .reason = "the output is empty"};
  for_each_plan(problem, workspace_limit, [&](const Problem&, const Profile& profile, const Plan& plan) {
    explanation = {kernel_name(plan), reason_for(profile, plan),
                   std::max(explanation.workspace_bytes, workspace_bytes(profile, plan))};
  });
  return explanation;
}

void run(const Problem& problem, void* workspace, std::size_t workspace_limit, void* stream) {
  gpu_facts(problem.device);
  if (problem.empty()) return;
  const DeviceScope scope(problem.device);
  require_device_memory(problem, workspace, workspace_limit);
  for_each_plan(problem, workspace_limit, [&](const Problem& piece, const Profile& profile, const Plan& plan) {
    execute(piece, profile, plan, workspace, static_cast<cudaStream_t>(stream));
  });
}

}  // namespace plumb::detail::gpu
