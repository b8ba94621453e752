#include "api/validate.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <thread>
#include <tuple>

#include "api/guarded.hpp"
#include "plumb/plumb.hpp"

namespace plumb::detail {
namespace {

/// A valid 2 x 4 x 3 product, in one array.
class Validate : public testing::Test {
 protected:
  Validate() { std::iota(memory.begin(), memory.end(), 0.0F); }

  MatrixRef matrix(int at, int rows, int cols) { return MatrixRef::row_major(&memory[at], PLUMB_F32, rows, cols); }

  /// Also checks that nothing is written, and makes the product valid again.
  void expect_refused(const std::string& message, plumb_status status = PLUMB_INVALID_ARGUMENT) {
    const auto before = memory;
    EXPECT_EQ(plumb_matmul(&args, workspace, workspace_bytes, nullptr), status) << message;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, plumb_last_error());
    EXPECT_EQ(memory, before);
    args = valid;
  }

  void expect_accepted() {
    EXPECT_EQ(plumb_matmul(&args, workspace, workspace_bytes, nullptr), PLUMB_OK) << plumb_last_error();
    args = valid;
  }

  alignas(8) std::array<float, 128> memory{};
  const Matmul valid{matrix(0, 2, 3), matrix(16, 3, 4), matrix(32, 2, 4), PLUMB_HOST};
  Matmul args = valid;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

TEST_F(Validate, ABatchWalkPicksMatricesWithinTheOperands) {
  Matmul walking{matrix(0, 1, 1), matrix(16, 1, 1), matrix(32, 1, 1), PLUMB_HOST};
  std::tie(walking.a.batch, walking.b.batch, walking.d.batch) = std::tuple(13, 3, 8);
  walking.a.batch_stride = walking.b.batch_stride = walking.d.batch_stride = 1;
  walking.batch_walk = {.extents = {2, 2}, .a_steps = {5, 1, 6}, .b_steps = {0, 2, 0}};
  args = walking;
  expect_accepted();
  const std::array<float, 8> expected{0 * 16, 5 * 16, 1 * 18, 6 * 18, 6 * 16, 11 * 16, 7 * 18, 12 * 18};
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), &memory[32]));

  (args = walking).a.batch = 12;
  expect_refused("a has shape [12, 1, 1]; batch_walk reaches its matrix 12");
  (args = walking).batch_walk.b_steps[1] = -2;
  expect_refused("batch_walk.b_steps[1] is -2; it must not be negative");
  (args = walking).d.batch = 6;
  expect_refused("batch_walk.extents are 2 and 2, and d has shape [6, 1, 1]");
  (args = walking).d.data = &memory[10];
  expect_refused("the output must share no memory with an input");
}

TEST_F(Validate, Shapes) {
  args.b.rows = 4;
  expect_refused("b has shape [1, 4, 4] and a has shape [1, 2, 3]; b must have as many rows as a has columns");
  args.d.cols = 3;
  expect_refused("d has shape [1, 2, 3]; it must have a's 2 rows and b's 4 columns");
  args.a.cols = args.b.rows = (std::int64_t{1} << 35) + 1;
  expect_refused("a has shape [1, 2, 34359738369]; it may have at most 2^35 columns");
  args.a.rows = -2;
  expect_refused("a has shape [1, -2, 3]; no extent may be negative");
  args.b.batch = 2;
  expect_refused("b has shape [2, 3, 4]; its batch must be 1 or d's, 1");
  args.c = matrix(48, 2, 2);
  expect_refused("c has shape [1, 2, 2]; it must broadcast to d's shape, [1, 2, 4]");
  args.bias = matrix(48, 2, 4);
  expect_refused("bias has shape [1, 2, 4]; it must be one row of 4 or one column of 2");
}

TEST_F(Validate, Types) {
  args.a.dtype = PLUMB_F64;
  expect_refused("a has type FP64; it must be BF16, FP16 or FP32");
  args.a.dtype = 258;
  expect_refused("a has type 258 (not a plumb_dtype)");
  args.b.dtype = PLUMB_F16;
  expect_refused("b has type FP16; it must have a's type, FP32");
  args.a.dtype = args.b.dtype = PLUMB_BF16;
  args.d.dtype = PLUMB_F16;
  expect_refused("d has type FP16; it must have a's type, BF16, or FP32");
  args.bias.data = &memory[48];
  expect_refused("bias has type PLUMB_NO_DTYPE");
  args.alpha.data = &memory[48];
  expect_refused("alpha has type PLUMB_NO_DTYPE");
}

TEST_F(Validate, Options) {
  args.activation = 5;
  expect_refused("activation is 5");
  args.sm_limit = -1;
  expect_refused("sm_limit is -1");
  args.device = -2;
  expect_refused("device is -2");
  args.beta.value = 0.5F;
  expect_refused("beta is 0.5 but c is absent");
  args.beta = {0, PLUMB_F32, &memory[48]};
  expect_refused("but c is absent");
}

TEST_F(Validate, Addresses) {
  args.a.data = nullptr;
  expect_refused("a is null; with shape [1, 2, 3] it must point to its elements");
  args.b.data = static_cast<const char*>(args.b.data) + 2;
  expect_refused("the address of FP32 elements must be a multiple of 4");
  args.alpha = {0, PLUMB_F64, &memory[49]};
  expect_refused("the address of FP64 elements must be a multiple of 8");
  for (const std::int64_t stride : {std::int64_t{1} << 57, INT64_MAX, INT64_MIN}) {
    args.b.row_stride = stride;
    expect_refused("it may span at most 2^58 bytes");
  }
  args.a.row_stride = -(std::int64_t{1} << 55);
  expect_refused("its elements must lie within the address space");
  workspace_bytes = 16;
  expect_refused("workspace is null; workspace_bytes must then be 0, not 16");
  workspace = &memory[64];
  workspace_bytes = std::numeric_limits<std::size_t>::max();
  expect_refused("must lie within the address space");
}

TEST_F(Validate, OverlappingOutput) {
  args.d.row_stride = 3;
  expect_refused("d with shape [1, 2, 4] and strides [0, 3, 1] overlaps itself");
  args.d.batch = 2;
  expect_refused("overlaps itself");
  args.d.data = &memory[5];
  expect_refused("overlaps a at");
  args.d.data = &memory[9];
  expect_refused("overlaps b at");
  args.bias = matrix(39, 1, 4);
  expect_refused("overlaps bias at");
  args.alpha = {0, PLUMB_F32, &memory[39]};
  expect_refused("overlaps alpha at");
  args.c = args.d;
  args.beta = {0, PLUMB_F32, &memory[32]};
  expect_refused("overlaps beta at");
  for (const MatrixRef& c : {matrix(33, 2, 4), matrix(32, 1, 4), matrix(32, 4, 2).transposed()}) {
    args.c = c;
    args.beta.value = 1;
    expect_refused("c must be d itself, with the same type and strides, or share no memory with it");
  }
}

TEST_F(Validate, OverlappingWorkspace) {
  workspace_bytes = 5;
  workspace = &memory[31];
  expect_refused("overlaps d at");
  workspace = &memory[15];
  expect_refused("overlaps b at");
  workspace_bytes = 4;
  expect_accepted();
}

TEST_F(Validate, AcceptsDisjointViewsOfOneBuffer) {
  args.a = MatrixRef::strided(&memory[64], PLUMB_F32, 2, 3, 7, 1);
  args.d = MatrixRef::strided(&memory[67], PLUMB_F32, 2, 4, 7, 1);
  expect_accepted();
  args.a = MatrixRef::strided(&memory[64], PLUMB_F32, 2, 3, 8, 2);
  args.d = MatrixRef::strided(&memory[79], PLUMB_F32, 2, 4, -8, -2);
  expect_accepted();
  args.b = matrix(0, 3, 4);  // Inputs may overlap.
  expect_accepted();
}

TEST_F(Validate, IgnoresTheAddressOfACThatIsNotRead) {
  args.c = matrix(33, 2, 4);
  EXPECT_FALSE(validate_call(&args, nullptr, 0).output.c.present());
  args.c.data = nullptr;
  expect_accepted();
}

TEST_F(Validate, ExtentsOfOneBroadcast) {
  args.d.batch = 3;
  args.d.batch_stride = 8;
  args.a.batch_stride = INT64_MIN;
  args.bias = matrix(64, 2, 1);
  args.c = matrix(72, 1, 4);
  args.beta.value = 1;
  const Problem problem = validate_call(&args, nullptr, 0);
  EXPECT_EQ(problem.a.batch_stride, 0);
  EXPECT_EQ(problem.output.bias.col_stride, 0);
  EXPECT_EQ(problem.output.c.row_stride, 0);
  args.run();
  EXPECT_EQ(memory[32 + 2 * 8 + 7], 3 * 19 + 4 * 23 + 5 * 27 + 65 + 75);
}

TEST_F(Validate, QueriesTakeNullAddresses) {
  args.a.data = args.b.data = args.d.data = nullptr;
  EXPECT_EQ(args.workspace_size(), 0);
  EXPECT_STREQ(args.explain(0).backend, "cpu");
  args.d.rows = 7;
  EXPECT_THROW(static_cast<void>(args.workspace_size()), Error);
}

TEST_F(Validate, StructSizes) {
  args.size = 0;
  expect_refused("args.size is 0; it must be sizeof(plumb_matmul_args)");
  args.size = offsetof(plumb_matmul_args, tf32);
  expect_refused("args.size is");
  args.size = offsetof(plumb_matmul_args, a_scaling.scales.data) + 4;  // Half a pointer.
  expect_refused("args.size is 396");
  args.size = offsetof(plumb_matmul_args, a_scaling);  // The first release's, which ends before this garbage.
  args.a_scaling.format = args.b_scaling.format = -1;
  expect_accepted();

  struct {
    plumb_matmul_args known;
    std::int64_t newer_option;
  } newer{valid, 0};
  newer.known.size = sizeof newer;
  EXPECT_EQ(plumb_matmul(&newer.known, nullptr, 0, nullptr), PLUMB_OK);
  newer.newer_option = 1;
  EXPECT_EQ(plumb_matmul(&newer.known, nullptr, 0, nullptr), PLUMB_UNSUPPORTED);

  plumb_plan_info info{};
  EXPECT_EQ(plumb_matmul_explain(&args, 0, &info), PLUMB_INVALID_ARGUMENT);
}

TEST_F(Validate, NullArguments) {
  EXPECT_EQ(plumb_matmul(nullptr, nullptr, 0, nullptr), PLUMB_INVALID_ARGUMENT);
  EXPECT_EQ(plumb_matmul_workspace_size(&args, nullptr), PLUMB_INVALID_ARGUMENT);
  EXPECT_EQ(plumb_matmul_explain(&args, 0, nullptr), PLUMB_INVALID_ARGUMENT);
}

TEST_F(Validate, MissingGpuIsRefused) {
  args.device = plumb_device_count();
  const auto before = memory;
  EXPECT_THROW(args.run(), Error);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "device", plumb_last_error());
  EXPECT_EQ(memory, before);
}

TEST(Guarded, SaysWhenMemoryRunsOut) {
  EXPECT_EQ(guarded([] { throw std::bad_alloc(); }), PLUMB_INTERNAL_ERROR);
  EXPECT_STREQ(last_error.data(), "the host ran out of memory");
}

TEST_F(Validate, EachThreadHasItsOwnError) {
  args.sm_limit = -1;
  expect_refused("sm_limit");
  std::thread([&] {
    EXPECT_STREQ(plumb_last_error(), "");
    args.activation = -1;
    expect_refused("activation");
  }).join();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "sm_limit", plumb_last_error());
}

}  // namespace
}  // namespace plumb::detail
