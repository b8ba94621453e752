// What a layer's products absorb, and which kernels they take.
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "host/targets.hpp"

namespace plumb::detail {
namespace {

/// 128 experts with H = 2048, of which a token takes 8. Every gradient is wanted, and there are no biases.
moe::Layer backward(int tokens, int inner, DType type = DType::bf16) {
  constexpr int kHidden = 2048, kTopK = 8;
  std::uintptr_t address = 0;
  const auto matrix = [&](std::int64_t rows, std::int64_t cols) {
    return Operand{address += std::uintptr_t{1} << 34, rows * cols, cols, 1, type};
  };
  const auto single = [&](std::int64_t cols) { return matrix(0, cols); };
  return {.tokens = tokens,
          .top_k = kTopK,
          .experts = 128,
          .hidden = kHidden,
          .gate = {.width = inner},
          .x = single(kHidden),
          .weights = single(kTopK),
          .gate_up = matrix(2 * inner, kHidden),
          .down = matrix(kHidden, inner),
          .pre_activation = single(2 * inner),
          .gradients = moe::Gradients{.y = single(kHidden),
                                      .x = single(kHidden),
                                      .weights = single(kTopK),
                                      .gate_up = matrix(2 * inner, kHidden),
                                      .down = matrix(kHidden, inner),
                                      .overwrite_pre_activation = true}};
}

/// The kernels that run although a product might have done their work.
std::string left_in(const moe::Layer& layer, const Target& target = kH100) {
  std::string left;
  plan(layer, target).steps.for_each([&]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, moe::ByWarps<moe::Gather>>) {
      if (step.job.tokens.address == layer.x.address) left += "x ";
      if (step.job.tokens.address == layer.gradients->y.address) left += "dY ";
    } else if constexpr (std::is_same_v<Kind, moe::ByWarps<moe::GateBackward>>) {
      if (step.job.dots.parts == 0) left += "gate ";
    }
  });
  return left;
}

TEST(LayerPlan, OnlyHoppers16BitProductsAbsorbStepsOfTheBackward) {
  EXPECT_EQ(left_in(backward(4096, 256)), "");
  EXPECT_EQ(left_in(backward(4096, 256, DType::f16)), "");
  EXPECT_EQ(left_in(backward(4096, 256, DType::f32)), "dY gate x ");
  EXPECT_EQ(left_in(backward(4096, 256), kA100), "dY gate x ");
}

TEST(LayerPlan, AStepStaysWhereNoProductCanDoItsWork) {
  const auto left_after = [](const auto& change) {
    moe::Layer layer = backward(4096, 256);
    change(layer);
    return left_in(layer);
  };
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.x.address += 2; }), "x ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.x.row_stride *= -1; }), "x ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.x.row_stride = 1 << 28; }), "x ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.gradients->y.col_stride = 0; }), "dY ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.down_bias = layer.x; }), "dY ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.tokens = 2048; }), "dY ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.pre_activation.address += 2; }), "dY gate ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.down.address += 2; }), "dY gate ");
  EXPECT_EQ(left_after([](moe::Layer& layer) { layer.gate.width = 252; }), "dY gate ");
}

/// The widths of the matrices that kernels of their own quantise, in a forward pass.
std::string quantized_apart(int tokens, int inner, Format format, const Target& target = kH100) {
  moe::Layer layer = backward(tokens, inner);
  layer.y = layer.gradients->y;
  layer.gradients = {};
  layer.pre_activation = {};
  layer.gate_up.type = layer.down.type = DType::e4m3;
  layer.gate_up_scaling = layer.down_scaling = {.scales = {1 << 20, 1 << 16, 16, 1, DType::f32}, .format = format};
  std::string widths;
  plan(layer, target).steps.for_each([&]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, convert::QuantizeRows>) widths += std::to_string(step.shape.k) + ' ';
  });
  return widths;
}

TEST(LayerPlan, HoppersWideFp8ProductQuantisesTheGatesResultByBlocks) {
  EXPECT_EQ(quantized_apart(4096, 768, Format::fp8_128x128), "2048 ");
  EXPECT_EQ(quantized_apart(512, 768, Format::fp8_128x128), "2048 768 ");
  EXPECT_EQ(quantized_apart(4096, 768, Format::fp8_row), "2048 768 ");
  EXPECT_EQ(quantized_apart(4096, 768, Format::fp8_128x128, kA100), "2048 768 ");
}

TEST(LayerPlan, WideExpertsReadCopies) {
  EXPECT_EQ(left_in(backward(4096, 768)), "dY ");
  EXPECT_EQ(left_in(backward(4096, 1024)), "dY x ");
}

TEST(LayerPlan, WideExpertsNeedWorkspaceForHalfACopyOfX) {
  const moe::Layer layer = backward(4096, 2048);
  const double copy_bytes = 2.0 * layer.hidden * layer.slots();
  EXPECT_NEAR(static_cast<double>(plan(layer, kH100).workspace_bytes) / copy_bytes, 0.5, 0.02);
}

TEST(LayerPlan, NarrowExpertsNeedWorkspaceForHalfOfXsGradient) {
  const moe::Layer layer = backward(32768, 256);
  const double gradient_bytes = 2.0 * layer.hidden * layer.slots();
  EXPECT_NEAR(static_cast<double>(plan(layer, kH100).workspace_bytes) / gradient_bytes, 0.5, 0.03);
}

TEST(LayerPlan, FewRowsKeepTheGatesKernelUnlessBitsMustNotDependOnThem) {
  moe::Layer layer = backward(512, 256);
  EXPECT_EQ(left_in(layer), "dY gate ");
  layer.options.batch_invariant = true;
  EXPECT_EQ(left_in(layer), "dY ");
}

TEST(LayerPlan, TheBackwardsMatricesFitInTheGradientOfGateUp) {
  const moe::Layer layer = backward(16384, 768);
  EXPECT_LT(plan(layer, kH100).workspace_bytes, 32U * layer.slots());
}

/// The number of launches that set up groups.
int set_ups_in(const moe::Layer& layer) {
  int launches = 0, joined = 0;
  plan(layer, kH100).steps.for_each([&]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, SetUpGroups>) {
      launches += joined == 0 ? 1 : 0;
      joined = joined == 0 ? step.joined : joined - 1;
    } else {
      EXPECT_EQ(joined, 0);
    }
  });
  return launches;
}

TEST(LayerPlan, OneLaunchSetsUpAPassUnlessItsSmsAreLimited) {
  moe::Layer layer = backward(4096, 2048);
  EXPECT_EQ(set_ups_in(layer), 1);
  layer.options.sm_limit = 100;
  EXPECT_EQ(set_ups_in(layer), 5);
}

moe::Layer forward(int tokens) {
  moe::Layer layer = backward(tokens, 768);
  layer.y = layer.gradients->x;
  layer.gradients.reset();
  return layer;
}

/// The first product's widest tile and its blocks, or zeros if it is streamed.
std::pair<int, int> first_product_of(const moe::Layer& layer) {
  std::pair<int, int> found;
  plan(layer, kH100).steps.for_each([&]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, GroupedGemm>) {
      if (step.gate.present()) found = {kKernels[step.kernel].tile_n, step.blocks};
    }
  });
  return found;
}

TEST(LayerPlan, FewerRowsTakeNarrowerTiles) {
  for (const auto& [tokens, tile] : {std::pair{64, 0}, {512, 128}, {2048, 160}, {4096, 256}})
    EXPECT_EQ(first_product_of(forward(tokens)).first, tile) << tokens;
}

moe::Layer forward_in_mxfp4(int tokens) {
  moe::Layer layer = forward(tokens);
  layer.gate_up = {layer.gate_up.address, 1536 * 1024, 1024, 1, DType::e2m1};
  layer.gate_up_scaling = {.scales = {std::uintptr_t{1} << 40, 1536 * 64, 64, 1, DType::e8m0}, .format = Format::mxfp4};
  layer.down = {layer.down.address, 2048 * 384, 384, 1, DType::e2m1};
  layer.down_scaling = {.scales = {std::uintptr_t{1} << 41, 2048 * 24, 24, 1, DType::e8m0}, .format = Format::mxfp4};
  return layer;
}

TEST(LayerPlan, OneLaunchSetsUpBothQuantisedProducts) { EXPECT_EQ(set_ups_in(forward_in_mxfp4(512)), 1); }

TEST(LayerPlan, TheStepThatPermutesPicksAlignedTokens) {
  const auto picks = [](const moe::Layer& layer) {
    return steps_of<Permute>(plan(layer, kH100)).at(0).picks.present();
  };
  moe::Layer layer = forward_in_mxfp4(512);
  EXPECT_TRUE(picks(layer));
  const std::size_t bytes = plan(layer, kH100).workspace_bytes;
  layer.x.address += 2;
  EXPECT_FALSE(picks(layer));
  EXPECT_EQ(plan(layer, kH100).workspace_bytes, bytes);
}

TEST(LayerPlan, Few4BitRowsTakeTwoBlocksOnEachSmUnlessThoseAreLimited) {
  const auto with_mxfp4 = [](int tokens, int sm_limit) {
    moe::Layer layer = forward_in_mxfp4(tokens);
    layer.options.sm_limit = sm_limit;
    return first_product_of(layer);
  };
  EXPECT_EQ(with_mxfp4(64, 0), std::pair(0, 0));
  EXPECT_EQ(with_mxfp4(128, 0), std::pair(48, 2 * kH100.sms));
  EXPECT_EQ(with_mxfp4(512, 0), std::pair(48, 2 * kH100.sms));
  EXPECT_EQ(with_mxfp4(512, 100), std::pair(64, 100));
  EXPECT_EQ(with_mxfp4(768, 0), std::pair(64, kH100.sms));
}

}  // namespace
}  // namespace plumb::detail
