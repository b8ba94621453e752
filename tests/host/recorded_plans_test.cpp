// The steps and the workspace of seeded calls, against the record in plans/. PLUMB_RECORD_PLANS=1 rewrites that.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "api/validate.hpp"
#include "api/validate_moe.hpp"
#include "host/drawn_calls.hpp"
#include "host/targets.hpp"

namespace plumb::detail {
namespace {

constexpr int kCalls = 2000;

Plan plan_of(const drawn::Call& call, const Target& target) {
  switch (call.kind) {
    case drawn::Kind::dense:
      return plan(validate_query(&call.product), target, {.bytes = call.workspace_limit});
    case drawn::Kind::grouped:
      return plan(validate_query(&call.product, &call.groups), target);
    case drawn::Kind::quantize:
      return plan(validate_query(&call.conversion), target);
    case drawn::Kind::dequantize:
      return plan(validate_dequantize(&call.conversion), target);
    case drawn::Kind::layer:
      return plan(moe::Call(&call.layer).layer(), target);
    default:
      return plan(moe::Call(&call.layer, &call.gradients).layer(), target);
  }
}

std::string line_of(const drawn::Call& call, const Target& target) {
  const Plan steps = plan_of(call, target);
  std::string line = std::to_string(steps.workspace_bytes) + " bytes: " + list_steps(steps);
  std::ranges::replace(line, '\n', ';');
  return line;
}

void expect_recorded(const std::string& name, const Target& target) {
  const std::string path = PLUMB_HOST_TESTS "/plans/" + name + ".txt";
  if (std::getenv("PLUMB_RECORD_PLANS") != nullptr) {
    std::ofstream record(path);
    for (int seed = 0; seed < kCalls; ++seed) record << line_of(drawn::call(seed), target) << '\n';
    GTEST_SKIP() << "rewrote " << path;
  }
  std::ifstream record(path);
  int differences = 0;
  for (int seed = 0; seed < kCalls && differences < 5; ++seed) {
    std::string recorded;
    std::getline(record, recorded);
    const drawn::Call call = drawn::call(seed);
    const std::string line = line_of(call, target);
    differences += line == recorded ? 0 : 1;
    EXPECT_EQ(line, recorded) << "call " << seed << ": " << call.summary();
  }
}

TEST(RecordedPlans, Sm80) { expect_recorded("sm80", kA100); }
TEST(RecordedPlans, Sm90) { expect_recorded("sm90", kH100); }
TEST(RecordedPlans, Sm120) { expect_recorded("sm120", kRtx5090); }

}  // namespace
}  // namespace plumb::detail
