// The GPU tests' small problems stand for kinds of plan. Here each must get the kind that it names.
#include <gtest/gtest.h>

#include <regex>

#include "api/validate.hpp"
#include "gpu/plans.hpp"
#include "host/targets.hpp"
#include "rig/scaled_trial.hpp"

namespace plumb::detail {
namespace {

void expect_plan(const rig::Trial& trial, const char* pattern, std::size_t workspace = SIZE_MAX) {
  const std::string kernel = kernel_of(validate_query(&trial.args), kH100, {.bytes = workspace});
  EXPECT_TRUE(std::regex_match(kernel, std::regex(pattern))) << kernel << " is not " << pattern;
}

TEST(NamedPlans, EachCaseGetsItsPlanOnAnH100) {
  for (const auto& [problem, pattern] : rig::named_plans())
    expect_plan(rig::Trial(problem), pattern, problem.workspace == rig::Workspace::none ? 0 : SIZE_MAX);
  for (const auto& [problem, pattern] : rig::named_fp8_plans()) expect_plan(rig::ScaledTrial(problem), pattern);
}

}  // namespace
}  // namespace plumb::detail
