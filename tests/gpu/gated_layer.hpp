// A small layer of experts. A pre-activation that is not 16-byte aligned makes it gate in a kernel of its own.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "gpu/cuda.hpp"
#include "plumb/moe.h"
#include "rig/trial.hpp"

namespace plumb::rig {

using Bytes = std::vector<std::uint8_t>;

struct LayerShape {
  std::int64_t tokens, hidden, inner;
  plumb_format format;
  plumb_dtype dtype;
  plumb_gate_order order;
  bool biased;
  bool fp8_inputs = false;  ///< Then `down` is quantised too, and INT4 by whole rows.
};

struct Outcome {
  Bytes y, pre_activation;
  std::unique_ptr<Graph> graph;
};

struct Gradients {
  Bytes x, gate_up, down;
  std::vector<float> topk_weights;
  std::unique_ptr<Graph> graph;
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
    if (shape.format != PLUMB_UNQUANTIZED) quantize(args_.gate_up, args_.gate_up_scaling, shape);
    if (shape.fp8_inputs) {
      quantize(args_.down, args_.down_scaling, shape);
      args_.input_format = PLUMB_FP8_ROW;
    }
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
  Outcome run(std::optional<int> offset, bool late_tokens = false) {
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
    if (late_tokens) windows_.front().poison(stream_);
    auto graph = std::make_unique<Graph>([&] {
      if (late_tokens) backend::run_late(Fill{{args_.x}, Fill::reals, 1}, 200, stream_);
      throw_if_failed(plumb_moe(&args_, workspace.pointer(), bytes, stream_));
    });
    graph->replay();
    return {contents(y), contents(kept), std::move(graph)};
  }

  /// With x, y's gradient and the pre-activation `offset` elements from an aligned address. Unless that is 0, no
  /// product can gather or differentiate.
  Gradients run_backward(int offset) {
    std::deque<Window> windows;
    const auto like = [&](const plumb_matrix& other, plumb_dtype dtype, int skipped = 0) {
      const std::int64_t size = bytes_of(dtype), bytes = size * other.batch * other.rows * other.cols;
      windows.emplace_back(bytes, skipped == 0 ? Place::last : Place::inside, size * skipped).poison(stream_);
      return describe(windows.back(), dtype, other.batch, other.rows, other.cols);
    };
    plumb_moe_args args = args_;
    const plumb_moe_gradients gradients{.size = sizeof gradients,
                                        .y = like(args.x, dtype_, offset),
                                        .x = like(args.x, dtype_),
                                        .topk_weights = like(args.topk_weights, PLUMB_F32),
                                        .gate_up = like(args.gate_up, dtype_),
                                        .down = like(args.down, dtype_)};
    args.x = like(args.x, dtype_, offset);
    args.y = like(args.x, dtype_);
    args.pre_activation = like({.batch = 1, .rows = args.x.rows * kChoices, .cols = args.gate_up.rows}, dtype_, offset);
    backend::run(Fill{{args.x}, Fill::reals, 1}, stream_);
    backend::run(Fill{{gradients.y}, Fill::reals, 99}, stream_);
    std::size_t forward_bytes = 0, backward_bytes = 0;
    throw_if_failed(plumb_moe_workspace_size(&args, &forward_bytes));
    throw_if_failed(plumb_moe_backward_workspace_size(&args, &gradients, &backward_bytes));
    const Window forward_space(forward_bytes), workspace(backward_bytes, Place::last);
    workspace.poison(stream_);
    throw_if_failed(plumb_moe(&args, forward_space.pointer(), forward_bytes, stream_));
    auto graph = std::make_unique<Graph>(
        [&] { throw_if_failed(plumb_moe_backward(&args, &gradients, workspace.pointer(), backward_bytes, stream_)); });
    graph->replay();
    std::vector<float> weights(args.x.rows * kChoices);
    backend::download(weights.data(), windows[2].address(), windows[2].bytes(), stream_);
    return {contents(windows[1]), contents(windows[3]), contents(windows[4]), std::move(weights), std::move(graph)};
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

  void quantize(plumb_matrix& weights, plumb_scaling& scaling, const LayerShape& shape) {
    const plumb_format format = shape.format;
    const std::int64_t rows = weights.rows, k = weights.cols;
    const bool fp4 = format >= PLUMB_NVFP4;
    plumb_quantize_args args{.size = sizeof args, .values = weights, .device = args_.device};
    args.codes = describe(room(kExperts * rows * k / (fp4 ? 2 : 1)), fp4 ? PLUMB_E2M1 : PLUMB_E4M3, kExperts, rows, k);
    args.scaling.format = format;
    if (fp4) {
      const std::int64_t cols = k / (format == PLUMB_NVFP4 ? 16 : 32);
      args.codes.batch_stride /= 2;
      args.codes.row_stride /= 2;
      args.scaling.scales =
          describe(room(kExperts * rows * cols), format == PLUMB_NVFP4 ? PLUMB_E4M3 : PLUMB_E8M0, kExperts, rows, cols);
      if (format == PLUMB_INT4) {
        args.codes.dtype = PLUMB_U4;
        const std::int64_t groups = shape.fp8_inputs ? 1 : k / (k % 64 == 0 ? 64 : 32);
        args.scaling.scales = describe(room(2 * kExperts * rows * groups), PLUMB_BF16, kExperts, rows, groups);
      }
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
    weights = args.codes;
    scaling = args.scaling;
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

}  // namespace plumb::rig
