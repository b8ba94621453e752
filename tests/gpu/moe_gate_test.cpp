// Every kernel that applies the gate itself, against the gate's own kernel. With that one the layer also copies its
// tokens, where it would otherwise gather them in the product.
#include <cstdlib>
#include <set>
#include <string_view>

#include "gpu/gated_layer.hpp"

namespace plumb::rig {
namespace {

bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

/// The major capability whose kernels run, or 8 for the portable ones.
int kernels_major() {
  const int major = device_attribute(cudaDevAttrComputeCapabilityMajor);
  if (switched_on("PLUMB_FORCE_PORTABLE")) return 8;
  return major == 9 && switched_on("PLUMB_EMULATE_SM120") ? 12 : major;
}

void expect_fused(const LayerShape& shape, bool gathers = false) {
  SCOPED_TRACE(testing::Message() << "T " << shape.tokens << ", H " << shape.hidden << ", I " << shape.inner
                                  << ", format " << shape.format << ", type " << shape.dtype << ", order "
                                  << shape.order << ", bias " << shape.biased);
  GatedLayer layer(shape);
  const Outcome apart = layer.run(1);
  const Outcome kept = layer.run(0);
  const Outcome dropped = layer.run(std::nullopt);
  EXPECT_GT(std::set(apart.y.begin(), apart.y.begin() + shape.hidden).size(), 16)
      << "results that are all NaN would compare equal";
  const int saved = apart.graph->kernels() - kept.graph->kernels();
  // SM120's own kernel has no gate, and nor have Hopper's for 32 bits.
  const bool apart_anyway = kernels_major() == 12 || (kernels_major() == 9 && shape.dtype == PLUMB_F32);
  const bool sorts_too = kept.graph->launches("stream_weights") && !kept.graph->launches("gather");
  const bool sort_lists = kept.graph->launches("GatheringMath") && kept.graph->launches("sort_by_experts");
  EXPECT_TRUE(saved == (sorts_too || sort_lists ? 2 : 1) || (saved == 0 && apart_anyway)) << saved;
  EXPECT_EQ(dropped.graph->kernels(), kept.graph->kernels());
  EXPECT_TRUE(kept.pre_activation == apart.pre_activation);
  EXPECT_TRUE(kept.y == apart.y);
  EXPECT_TRUE(dropped.y == apart.y);
  EXPECT_FALSE(apart.graph->launches("GatheringMath"));
  EXPECT_EQ(kept.graph->launches("GatheringMath"), gathers && kernels_major() == 9);
  EXPECT_EQ(dropped.graph->launches("GatheringMath"), kept.graph->launches("GatheringMath"));
}

class FusedGate : public RigTest, public testing::WithParamInterface<plumb_format> {};

TEST_P(FusedGate, SavesAKernelAndKeepsTheBits) {
  const plumb_format format = GetParam();
  struct Sizes {
    std::int64_t tokens, hidden, inner;
    bool gathers = false;  ///< If it is unquantised and 16-bit.
  };
  // From the streaming kernel, with K whole and split, through the narrow kernels to the wide ones, whose last four
  // have several tiles for each block.
  constexpr Sizes kSizes[] = {{1, 160, 8},      {24, 160, 72},          {20, 4352, 40},          {100, 288, 200},
                              {333, 160, 136},  {3000, 128, 520, true}, {3000, 2304, 392, true}, {3000, 96, 520},
                              {3000, 2336, 392}};
  Dice dice(format);
  for (const auto& [tokens, hidden, inner, gathers] : kSizes) {
    for (const plumb_gate_order order : {PLUMB_GATE_FIRST, PLUMB_UP_FIRST, PLUMB_INTERLEAVED}) {
      const bool whole_blocks = format == PLUMB_FP8_128X128 && order != PLUMB_INTERLEAVED && tokens > 100;
      const bool wide_type = format == PLUMB_UNQUANTIZED && dice.one_in(3);
      expect_fused({tokens, hidden, whole_blocks ? inner / 128 * 128 : inner, format,
                    wide_type ? PLUMB_F32 : (dice.one_in(2) ? PLUMB_BF16 : PLUMB_F16), order, !dice.one_in(3)},
                   gathers && format == PLUMB_UNQUANTIZED && !wide_type);
      if (has_failed_enough()) return;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, FusedGate,
                         testing::Values(PLUMB_UNQUANTIZED, PLUMB_FP8_TENSOR, PLUMB_FP8_ROW, PLUMB_FP8_1X128,
                                         PLUMB_FP8_128X128, PLUMB_NVFP4, PLUMB_MXFP4, PLUMB_INT4));

using FusedGather = RigTest;

TEST_F(FusedGather, KeepsTheBits) {
  for (const plumb_gate_order order : {PLUMB_GATE_FIRST, PLUMB_UP_FIRST, PLUMB_INTERLEAVED}) {
    expect_fused({513, 64, 8, PLUMB_UNQUANTIZED, PLUMB_F16, order, true}, true);
    expect_fused({900, 448, 200, PLUMB_UNQUANTIZED, PLUMB_BF16, order, false}, true);
    expect_fused({9001, 1088, 520, PLUMB_UNQUANTIZED, PLUMB_BF16, order, true}, true);
  }
}

using SanitizeGate = RigTest;

TEST_F(SanitizeGate, EachKernelThatAppliesIt) {
  for (const plumb_format format : {PLUMB_UNQUANTIZED, PLUMB_FP8_ROW, PLUMB_MXFP4}) {
    for (const std::int64_t tokens : {3, 200})
      expect_fused({tokens, 160, 72, format, PLUMB_BF16, PLUMB_GATE_FIRST, true});
  }
  expect_fused({600, 320, 72, PLUMB_UNQUANTIZED, PLUMB_BF16, PLUMB_GATE_FIRST, true}, true);
}

}  // namespace
}  // namespace plumb::rig
