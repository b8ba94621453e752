// Every kernel that applies the gate itself, against the gate's own kernel, which a pre-activation off the 16-byte grid
// calls for. That also makes the layer copy its tokens, where it would otherwise gather them in the product.
#include <cstdlib>
#include <deque>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "cuda.hpp"
#include "plumb/moe.h"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Bytes = std::vector<std::uint8_t>;

struct LayerShape {
  std::int64_t tokens, hidden, inner;
  plumb_format format;
  plumb_dtype dtype;
  plumb_gate_order order;
  bool biased;
};

struct Outcome {
  Bytes y, pre_activation;
  int kernels;
  bool gathered;
};

/// Each input ends where mapped memory does.
class GatedLayer {
 public:
  explicit GatedLayer(const LayerShape& shape) : dtype_(shape.dtype) {
    args_.device = backend::device();
    args_.x = filled(1, shape.tokens, shape.hidden);
    args_.topk_weights = filled(1, shape.tokens, kChoices);
    args_.gate_up = filled(kExperts, 2 * shape.inner, shape.hidden);
    args_.down = filled(kExperts, shape.hidden, shape.inner);
    if (shape.biased) args_.gate_up_bias = filled(kExperts, 1, 2 * shape.inner);
    if (shape.format != PLUMB_UNQUANTIZED) quantize_gate_up(shape.format);
    args_.gate_order = shape.order;
    args_.limit = 7;  // Keeps FP16 finite.
    args_.up_offset = 1;

    std::vector<std::int32_t> ids(shape.tokens * kChoices);
    for (std::size_t i = 1; i < ids.size(); ++i) ids[i] = static_cast<std::int32_t>(scramble(i) % (kExperts + 1));
    const Window& id_window = windows_.emplace_back(4 * ids.size());
    backend::upload(id_window.address(), ids.data(), id_window.bytes(), stream_);
    args_.topk_ids = id_window.pointer();
    args_.id_row_stride = kChoices;
    args_.id_col_stride = 1;
  }

  /// The pre-activation is kept if it has an `offset`, in elements from an aligned address.
  Outcome run(std::optional<int> offset) {
    const std::int64_t slots = args_.x.rows * kChoices;
    const Window y(element_bytes() * args_.x.rows * args_.x.cols, Place::last);
    const Window kept(element_bytes() * slots * args_.gate_up.rows, Place::inside,
                      element_bytes() * offset.value_or(0));
    args_.y = describe(y, dtype_, 1, args_.x.rows, args_.x.cols);
    args_.pre_activation = offset ? describe(kept, dtype_, 1, slots, args_.gate_up.rows) : plumb_matrix{};
    std::size_t bytes = 0;
    throw_if_failed(plumb_moe_workspace_size(&args_, &bytes));
    const Window workspace(bytes, Place::last);
    for (const Window* window : {&y, &kept, &workspace}) window->poison(stream_);
    const Graph graph([&] { throw_if_failed(plumb_moe(&args_, workspace.pointer(), bytes, stream_)); });
    graph.replay();
    return {contents(y), contents(kept), graph.kernels(), graph.launches("GatheringMath")};
  }

 private:
  static constexpr std::int64_t kExperts = 5, kChoices = 2;

  static plumb_matrix describe(const Window& window, plumb_dtype dtype, std::int64_t batch, std::int64_t rows,
                               std::int64_t cols) {
    return {window.pointer(), dtype, batch, rows, cols, rows * cols, cols, 1};
  }

  [[nodiscard]] int element_bytes() const { return dtype_ == PLUMB_F32 ? 4 : 2; }

  const Window& room(std::int64_t bytes) { return windows_.emplace_back(bytes, Place::last); }

  plumb_matrix filled(std::int64_t batch, std::int64_t rows, std::int64_t cols) {
    const plumb_matrix values = describe(room(element_bytes() * batch * rows * cols), dtype_, batch, rows, cols);
    backend::run(Fill{{values}, Fill::reals, windows_.size()}, stream_);
    return values;
  }

  void quantize_gate_up(plumb_format format) {
    const std::int64_t rows = args_.gate_up.rows, k = args_.gate_up.cols;
    const bool fp4 = format >= PLUMB_NVFP4;
    plumb_quantize_args args{.size = sizeof args, .values = args_.gate_up, .device = args_.device};
    args.codes = describe(room(kExperts * rows * k / (fp4 ? 2 : 1)), fp4 ? PLUMB_E2M1 : PLUMB_E4M3, kExperts, rows, k);
    args.scaling.format = format;
    if (fp4) {
      const std::int64_t cols = k / (format == PLUMB_NVFP4 ? 16 : 32);
      args.codes.batch_stride /= 2;
      args.codes.row_stride /= 2;
      args.scaling.scales =
          describe(room(kExperts * rows * cols), format == PLUMB_NVFP4 ? PLUMB_E4M3 : PLUMB_E8M0, kExperts, rows, cols);
      if (format == PLUMB_NVFP4) args.scaling.global_scale = describe(room(4 * kExperts), PLUMB_F32, kExperts, 1, 1);
    } else {
      const std::int64_t lines =
          format == PLUMB_FP8_TENSOR ? 1 : (format == PLUMB_FP8_128X128 ? (rows + 127) / 128 : rows);
      const std::int64_t cols = format <= PLUMB_FP8_ROW ? 1 : (k + 127) / 128;
      args.scaling.scales = describe(room(4 * kExperts * lines * cols), PLUMB_F32, kExperts, lines, cols);
    }
    std::size_t bytes = 0;
    throw_if_failed(plumb_quantize_workspace_size(&args, &bytes));
    throw_if_failed(plumb_quantize(&args, windows_.emplace_back(bytes).pointer(), bytes, stream_));
    args_.gate_up = args.codes;
    args_.gate_up_scaling = args.scaling;
  }

  [[nodiscard]] Bytes contents(const Window& window) const {
    Bytes bytes(window.bytes());
    backend::download(bytes.data(), window.address(), bytes.size(), stream_);
    return bytes;
  }

  plumb_dtype dtype_;
  backend::Stream stream_ = backend::main_stream();
  std::deque<Window> windows_;
  plumb_moe_args args_ = plumb_moe_defaults();
};

bool runs_hopper_kernels() {
  const char* forced = std::getenv("PLUMB_FORCE_PORTABLE");
  return device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
         (forced == nullptr || std::string_view(forced) != "1");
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
  EXPECT_EQ(kept.kernels, apart.kernels - 1);
  EXPECT_EQ(dropped.kernels, apart.kernels - 1);
  EXPECT_TRUE(kept.pre_activation == apart.pre_activation);
  EXPECT_TRUE(kept.y == apart.y);
  EXPECT_TRUE(dropped.y == apart.y);
  EXPECT_FALSE(apart.gathered);
  EXPECT_EQ(kept.gathered, gathers && runs_hopper_kernels());
  EXPECT_EQ(dropped.gathered, kept.gathered);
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
                                         PLUMB_FP8_128X128, PLUMB_NVFP4, PLUMB_MXFP4));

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
