// The layer's C interface. Its arithmetic is tested from Python, against autograd.
#include "plumb/moe.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "steps/moe.hpp"

namespace plumb {
namespace {

/// Two tokens of one value choose twice among two experts, with I = 1.
class Moe : public testing::Test {
 protected:
  Moe() {
    args.device = PLUMB_HOST;
    args.x = matrix(x, 1, 2, 1);
    args.topk_weights = matrix(weights, 1, 2, 2);
    args.topk_ids = ids.data();
    args.id_row_stride = 2;
    args.id_col_stride = 1;
    args.gate_up = matrix(gate_up, 2, 2, 1);
    args.down = matrix(down, 2, 1, 1);
    args.y = matrix(y, 1, 2, 1);
    args.pre_activation = matrix(kept, 1, 4, 2);
    gradients.y = args.x;
    gradients.down = matrix(down_gradient, 2, 1, 1);
    valid = args;
  }

  static plumb_matrix matrix(const std::vector<float>& values, int batch, int rows, int cols) {
    return {values.data(), PLUMB_F32, batch, rows, cols, rows * cols, cols, 1};
  }

  /// Also checks that nothing is written, and makes the call valid again.
  void expect_refused(const std::string& message, bool backward = false) {
    EXPECT_EQ(backward ? plumb_moe_backward(&args, &gradients, workspace.data(), workspace.size(), nullptr)
                       : plumb_moe(&args, workspace.data(), workspace.size(), nullptr),
              PLUMB_INVALID_ARGUMENT);
    EXPECT_TRUE(std::string(plumb_last_error()).starts_with(message)) << plumb_last_error();
    EXPECT_EQ(std::ranges::count(workspace, kUnwritten), std::ssize(workspace)) << message;
    args = valid;
  }

  static constexpr char kUnwritten = -1;
  // SiLU of 100 and more is the value itself, so the experts compute 300 x^2 and 2000 x^2.
  std::vector<float> x{1, 2}, weights{0.5, 2, 7, 3}, gate_up{100, 1, 200, 2}, down{3, 5};
  std::array<int, 4> ids{1, 0, -1, 1};
  std::vector<float> y{0, 0}, down_gradient{0, 0}, kept = std::vector<float>(8, NAN);
  std::vector<char> workspace = std::vector<char>(4096, kUnwritten);
  plumb_moe_args args = plumb_moe_defaults(), valid{};
  plumb_moe_gradients gradients{sizeof gradients};
};

TEST_F(Moe, QuantisesItsInputsOnlyToFp8RowsBeside4BitWeights) {
  args.input_format = PLUMB_FP8_1X128;
  expect_refused("input_format is 3; it must be PLUMB_UNQUANTIZED or PLUMB_FP8_ROW");
  args.input_format = PLUMB_FP8_ROW;
  expect_refused("input_format is fp8_row and gate_up is unquantised; both weights must then be mxfp4 or int4");
}

TEST_F(Moe, UsesOnlyTheQueriedWorkspaceAtAnyAddress) {
  std::size_t forward = 0, backward = 0;
  ASSERT_EQ(plumb_moe_workspace_size(&args, &forward), PLUMB_OK);
  ASSERT_EQ(plumb_moe_backward_workspace_size(&args, &gradients, &backward), PLUMB_OK);
  for (int offset = 0; offset < 256; ++offset) {
    const auto expect_only = [&](std::size_t bytes) {
      std::fill_n(&workspace[offset], bytes, kUnwritten);
      EXPECT_EQ(std::ranges::count(workspace, kUnwritten), std::ssize(workspace));
    };
    y = down_gradient = {NAN, NAN};
    ASSERT_EQ(plumb_moe(&args, &workspace[offset], forward, nullptr), PLUMB_OK) << plumb_last_error();
    expect_only(forward);
    ASSERT_EQ(plumb_moe_backward(&args, &gradients, &workspace[offset], backward, nullptr), PLUMB_OK);
    expect_only(backward);
    EXPECT_EQ(y, (std::vector<float>{1600, 24000}));
    EXPECT_EQ(down_gradient, (std::vector<float>{200, 9800}));
  }
  EXPECT_EQ(kept, (std::vector<float>{100, 1, 200, 2, 400, 4, 0, 0}));
  workspace.resize(forward - 1);
  expect_refused("workspace_bytes is");
}

TEST_F(Moe, RefusalsNameTheArgument) {
  args.size = 8;
  expect_refused("args.size is 8");
  args.gate_up.rows = 3;
  expect_refused("gate_up has shape [2, 3, 1]; it must be [E, 2 I, H], which is [2, 2, 1]");
  args.down.dtype = PLUMB_BF16;
  expect_refused("down has type BF16");
  args.down.batch = 65537;
  expect_refused("down has shape [65537, 1, 1]; E must be");
  args.topk_weights.cols = 1 << 28;
  expect_refused("topk_weights has shape");
  args.id_bytes = 2;
  expect_refused("id_bytes is 2");
  args.topk_ids = nullptr;
  expect_refused("topk_ids is null");
  args.topk_ids = &workspace[1];
  expect_refused("topk_ids is at");
  args.device = -2;
  expect_refused("device is -2");
  args.sm_limit = -1;
  expect_refused("sm_limit is -1");
  args.gate_order = 0;
  expect_refused("gate_order is 0");
  args.activation = PLUMB_RELU;
  expect_refused("activation is 1");
  args.y = args.x;
  expect_refused("y at");
  args.y.row_stride = 0;
  expect_refused("y with shape");
  args.x.data = workspace.data();
  expect_refused("workspace at");
  args.pre_activation = {};
  expect_refused("pre_activation is absent", true);
  gradients.down = args.down;
  expect_refused("gradients.down at", true);
  gradients.down_bias = args.down;
  expect_refused("gradients.down_bias is given", true);
  gradients = {.size = sizeof gradients, .y = matrix(kept, 1, 2, 1), .overwrite_pre_activation = 1};
  expect_refused("pre_activation at", true);
}

TEST_F(Moe, TheBackwardBorrowsFromWeightGradientsWithoutGaps) {
  constexpr int kExperts = 128, kTopK = 8, kHidden = 2048, kInner = 768;
  const auto shaped = [&](std::int64_t batch, std::int64_t rows, std::int64_t cols) {
    return plumb_matrix{workspace.data(), PLUMB_BF16, batch, rows, cols, rows * cols, cols, 1};
  };
  const auto values_per_slot = [&](std::int64_t tokens) {
    args.x = gradients.x = gradients.y = shaped(1, tokens, kHidden);
    args.topk_weights = gradients.topk_weights = shaped(1, tokens, kTopK);
    args.pre_activation = shaped(1, tokens * kTopK, 2 * kInner);
    std::size_t bytes = 0;
    EXPECT_EQ(plumb_moe_backward_workspace_size(&args, &gradients, &bytes), PLUMB_OK) << plumb_last_error();
    return bytes / (tokens * kTopK * 2) - 2;  // Less the slot's row number.
  };
  args.gate_up = gradients.gate_up = shaped(kExperts, 2 * kInner, kHidden);
  args.down = gradients.down = shaped(kExperts, kHidden, kInner);
  EXPECT_EQ(values_per_slot(4096), kHidden + kInner);
  EXPECT_EQ(values_per_slot(16384), kHidden + 2 * kInner);
  gradients.overwrite_pre_activation = 1;
  EXPECT_EQ(values_per_slot(16384), kHidden / 2);
  gradients.overwrite_pre_activation = 0;
  ++gradients.down.batch_stride;
  EXPECT_EQ(values_per_slot(4096), kHidden + 2 * kInner);
  gradients.gate_up.col_stride = -1;
  gradients.gate_up.row_stride += 2;
  EXPECT_EQ(values_per_slot(4096), kHidden + 3 * kInner);
}

TEST(MoeRouting, KeysSortByExpertAndThenBySlot) {
  using detail::moe::sort_key;
  constexpr int kLast = detail::moe::kFewSlots - 1, kUnrouted = detail::moe::kExpertLimit;
  constexpr std::array kAscending{sort_key(0, 0), sort_key(0, kLast), sort_key(1, 0), sort_key(kUnrouted - 1, kLast),
                                  sort_key(kUnrouted, kLast)};
  for (std::size_t i = 0; i < kAscending.size(); ++i) {
    for (std::size_t j = 0; j < kAscending.size(); ++j)
      EXPECT_EQ(detail::moe::precedes(kAscending[i], kAscending[j]), i < j ? 1 : 0);
  }
}

TEST(MoeRouting, OnlyAlignedLinesAreReadInChunks) {
  const auto in_whole_chunks = [](detail::Operand x, int length) { return detail::moe::Rows(x, length).whole; };
  EXPECT_TRUE(in_whole_chunks({32, 64, -8, 1, DType::bf16}, 24));
  EXPECT_FALSE(in_whole_chunks({34, 64, 8, 1, DType::bf16}, 24));
  EXPECT_FALSE(in_whole_chunks({32, 68, 8, 1, DType::bf16}, 24));
  EXPECT_FALSE(in_whole_chunks({32, 64, -4, 1, DType::bf16}, 24));
  EXPECT_FALSE(in_whole_chunks({32, 64, 8, 0, DType::bf16}, 24));
  EXPECT_FALSE(in_whole_chunks({32, 64, 8, 1, DType::bf16}, 20));
}

}  // namespace
}  // namespace plumb
