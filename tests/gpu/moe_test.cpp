// The layer's chain of kernels under PDL. Its arithmetic is tested from Python, against autograd.
#include "plumb/moe.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "plumb/plumb.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

using Bytes = std::vector<std::uint8_t>;

class LateMoe : public RigTest, public testing::WithParamInterface<std::pair<int, int>> {
 protected:
  static constexpr std::int64_t kExperts = 6, kChoices = 2, kInner = 72;

  void build() {
    stream_ = backend::main_stream();
    const auto [tokens, hidden] = GetParam();
    args_.device = backend::device();
    args_.x = input(1, tokens, hidden);
    args_.topk_weights = input(1, tokens, kChoices);
    args_.gate_up = input(kExperts, 2 * kInner, hidden);
    args_.down = input(kExperts, hidden, kInner);
    args_.gate_up_bias = input(kExperts, 1, 2 * kInner);
    args_.down_bias = input(kExperts, 1, hidden);
    gradients_.y = input(1, tokens, hidden);

    std::vector<std::int32_t> ids(tokens * kChoices);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int32_t>(scramble(i) % kExperts);
    const Window& id_window = inputs_.emplace_back(4 * ids.size());
    backend::upload(id_window.address(), ids.data(), id_window.bytes(), stream_);
    args_.topk_ids = id_window.pointer();
    args_.id_row_stride = kChoices;
    args_.id_col_stride = 1;

    args_.y = output_like(args_.x);
    args_.pre_activation = matrix(outputs_, 1, tokens * kChoices, 2 * kInner);
    gradients_.x = output_like(args_.x);
    gradients_.topk_weights = output_like(args_.topk_weights);
    gradients_.gate_up = output_like(args_.gate_up);
    gradients_.down = output_like(args_.down);
    gradients_.gate_up_bias = output_like(args_.gate_up_bias);
    gradients_.down_bias = output_like(args_.down_bias);

    std::size_t forward_bytes = 0, backward_bytes = 0;
    throw_if_failed(plumb_moe_workspace_size(&args_, &forward_bytes));
    throw_if_failed(plumb_moe_backward_workspace_size(&args_, &gradients_, &backward_bytes));
    workspace_.emplace(std::max(forward_bytes, backward_bytes));
  }

  /// Every output of both passes. `meddle` runs just before each.
  Bytes results(const std::function<void()>& meddle) {
    for (const Window& window : outputs_) window.poison(stream_);
    workspace_->poison(stream_);
    meddle();
    throw_if_failed(plumb_moe(&args_, workspace_->pointer(), workspace_->bytes(), stream_));
    meddle();
    throw_if_failed(plumb_moe_backward(&args_, &gradients_, workspace_->pointer(), workspace_->bytes(), stream_));
    Bytes all;
    for (const Window& window : outputs_) {
      all.resize(all.size() + window.bytes());
      backend::download(&all[all.size() - window.bytes()], window.address(), window.bytes(), stream_);
    }
    return all;
  }

  std::deque<Window> inputs_, outputs_;
  backend::Stream stream_ = nullptr;

 private:
  static plumb_matrix matrix(std::deque<Window>& windows, std::int64_t batch, std::int64_t rows, std::int64_t cols) {
    return {
        windows.emplace_back(2 * batch * rows * cols).pointer(), PLUMB_BF16, batch, rows, cols, rows * cols, cols, 1};
  }

  plumb_matrix input(std::int64_t batch, std::int64_t rows, std::int64_t cols) {
    const plumb_matrix values = matrix(inputs_, batch, rows, cols);
    backend::run(Fill{{values}, Fill::reals, inputs_.size()}, stream_);
    return values;
  }

  plumb_matrix output_like(const plumb_matrix& other) { return matrix(outputs_, other.batch, other.rows, other.cols); }

  plumb_moe_args args_ = plumb_moe_defaults();
  plumb_moe_gradients gradients_{sizeof gradients_};
  std::optional<Window> workspace_;
};

TEST_P(LateMoe, LateWritesEachInputOfEitherPassInTurn) {
  build();
  const Bytes expected = results([] {});
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Window& input = inputs_[index];
    const Window spare(input.bytes());
    EXPECT_TRUE(results([&] { input.restore_late(spare, stream_); }) == expected) << "input " << index;

    EXPECT_FALSE(results([&] { input.poison(stream_); }) == expected)
        << "input " << index << " could be read too early without a trace";
    backend::run(CopyBytes{input.address(), spare.address(), static_cast<std::int64_t>(input.bytes())}, stream_);
    backend::wait(stream_);
  }
}

// In the last, Hopper's first product gathers.
INSTANTIATE_TEST_SUITE_P(TokensAndHidden, LateMoe,
                         testing::Values(std::pair{1, 136}, std::pair{70, 136}, std::pair{3000, 136},
                                         std::pair{3000, 192}));

}  // namespace
}  // namespace plumb::rig
