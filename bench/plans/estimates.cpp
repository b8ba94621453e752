// The cost model as a function of its constants, for fit.py. It needs no GPU.
#include <algorithm>
#include <cstring>
#include <vector>

#include "plan/cost.hpp"
#include "problems.hpp"

using namespace plumb::detail;  // NOLINT(*-using-namespace)

namespace {

struct Timed {
  Profile profile;
  Candidate choice;
};

std::vector<Timed> timed;

}  // namespace

extern "C" {

/// Adds the candidate that the words pick out, and returns whether there is one.
bool add_candidate(const char* words, int sms, double memory_peak) {
  const Settings settings(words);
  auto* const anywhere = reinterpret_cast<std::byte*>(std::uintptr_t{1} << 40);
  const Problem problem = problem_for(settings, {anywhere, anywhere, anywhere, anywhere, anywhere}, 0);
  const Profile profile = profile_of(problem, {Arch::sm90, sms, 232448, memory_peak});
  const std::vector<Candidate> all = candidates(profile);
  const auto found = std::ranges::find_if(all, [&](const Candidate& plan) { return selected(settings, plan); });
  if (found != all.end()) timed.push_back({profile, *found});
  return found != all.end();
}

int constant_count() { return sizeof(CostModel) / sizeof(double); }

void default_constants(double* constants) { std::memcpy(constants, &kHopperCosts, sizeof(CostModel)); }

void estimate(const double* constants, double* microseconds) {
  CostModel costs;
  std::memcpy(static_cast<void*>(&costs), constants, sizeof costs);
  for (Timed one : timed) {
    one.profile.target.costs = &costs;
    *microseconds++ = estimate_time(one.profile, one.choice).microseconds;
  }
}
}
