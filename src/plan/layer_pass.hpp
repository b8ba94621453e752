// What the two passes of a mixture-of-experts layer share. Their steps are the same for every back end, but for what
// its products can fuse.
#pragma once

#include "plan/planner.hpp"

namespace plumb::detail::moe {

void add_forward(Planner& planner, const Layer& layer);
void add_backward(Planner& planner, const Layer& layer, const Gradients& wanted);

/// As validation would leave it.
inline Operand tidied(Operand operand, std::int64_t rows, std::int64_t cols) {
  if (rows == 0 || cols == 0) return {.type = operand.type};
  if (rows == 1) operand.row_stride = 0;
  if (cols == 1) operand.col_stride = 0;
  return operand;
}

/// A matrix of x's type with a row for each slot.
inline Rows padded_rows(Memory& memory, const Layer& layer, std::int64_t width) {
  const std::int64_t pitch = round_up<8>(width).value();
  const auto first = memory.take<std::byte, 256>(layer.slots() * pitch * size_of(layer.x.type));
  return {{.address = first.address(), .row_stride = pitch, .col_stride = 1, .type = layer.x.type}, pitch};
}

/// What a product multiplies its weights by.
struct Input {
  Operand rows;
  Scaling scaling;
};

class Pass {
 public:
  Pass(Planner& planner, const Layer& layer)
      : planner_(planner),
        layer_(layer),
        routing_{.ids = layer.ids,
                 .tokens = layer.tokens,
                 .top_k = layer.top_k,
                 .experts = layer.experts,
                 .slots_per_token = Divisor(std::max(layer.top_k, 1))} {
    const auto indices = [&](std::int64_t count) { return planner.memory.take<int, 16>(count); };
    routing_.offsets = indices(layer.experts);
    routing_.rows = indices(layer.slots());
    if (routing_.spans() == 0 || on_host()) return;
    routing_.ranks = indices(layer.slots());
    routing_.counts = indices(routing_.line_of(layer.experts).value());
    routing_.starts = indices(routing_.line_of(layer.experts).value());
  }

 protected:
  [[nodiscard]] bool on_host() const { return planner_.target.arch == Arch::host; }
  Rows take_rows(std::int64_t width) { return padded_rows(planner_.memory, layer_, width); }

  // ---- Products

  [[nodiscard]] Problem grouped(Grouping grouping, const Operand& a, const Operand& b, const Operand& d, std::int64_t m,
                                std::int64_t n, std::int64_t k) const {
    return {.batch = layer_.experts,
            .m = m,
            .n = n,
            .k = k,
            .a = tidied(a, m, k),
            .b = tidied(b, k, n),
            .output = {.d = tidied(d, m, n)},
            .options = layer_.options,
            .device = layer_.device,
            .groups = {.grouping = grouping, .data = routing_.offsets.address()}};
  }

  /// d [slots, n] = a [slots, k] times b [experts, k, n].
  [[nodiscard]] Problem by_rows(const Input& a, const Operand& b, const Operand& d, std::int64_t n, std::int64_t k,
                                const Operand& bias = {}, const Scaling& scaling = {}) const {
    Problem problem = grouped(Grouping::split_m, a.rows, b, d, layer_.slots(), n, k);
    problem.output.bias = bias;
    problem.a_scaling = a.scaling;
    problem.b_scaling = scaling;
    return problem;
  }

  // ---- The other steps

  [[nodiscard]] int segments_of(std::int64_t width) const {
    return static_cast<int>(ceil_div(width, 32 * 16 / size_of(layer_.x.type)));
  }

  /// With a warp for each segment of each line.
  template <class Job>
  [[nodiscard]] ByWarps<Job> by_warps(const Job& job, int lines, int segments = 1, bool whole = true) const {
    constexpr int kMostBlocks = 1 << 20;  // A warp's next item must fit in 31 bits.
    const Access halves = whole ? Access::half_chunks : Access::half_elements;
    return {job, lines * segments, Divisor(segments),
            planner_.blocks_for(ceil_div(lines * segments, kWarps), kMostBlocks),
            layer_.x.type == DType::f32 ? Access::float_elements : halves};
  }

  template <class Job>
  void add_by_warps(const Job& job, int lines, int segments = 1, bool whole = true) {
    if (lines > 0) planner_.add(by_warps(job, lines, segments, whole));
  }

  /// The offsets and rows are ready only after the first Gather that follows.
  void add_sort() {
    if (on_host() || routing_.spans() > 0) {
      planner_.add(SortBySpans{by_warps(Sort{routing_}, layer_.experts), planner_.blocks_for(routing_.spans())});
    } else if (routing_.by_experts()) {
      add_sort_with({.routing = routing_});
    }
  }

  /// A whole sort of more than few slots, which also writes the lists that `job` names.
  void add_sort_with(const Gather& job) {
    if (routing_.by_experts() && !on_host()) return add_by_warps(job, (layer_.experts + 1) * kWarps);
    add_sort();
    add_by_warps(job, ceil_div(layer_.slots(), 32));
  }

  void add_gather(const Gather& job) {
    add_by_warps(job, layer_.slots() + (routing_.few() ? layer_.experts : 0), 1, job.tokens.whole);
  }

  /// `job` names the lists that are written on the way.
  void add_gather(const Operand& tokens, const Rows& to, Gather job = {}) {
    job.routing = routing_;
    job.tokens = {tokens, hidden_};
    job.padded_rows = to;
    job.width = hidden_;
    add_gather(job);
  }

  void add_combine(const Combine& job) {
    add_by_warps(job, layer_.tokens, segments_of(job.width), job.tokens.whole && job.unfinished.whole);
  }

  Planner& planner_;
  const Layer& layer_;
  const int hidden_ = layer_.hidden;
  const std::int64_t inner_ = layer_.gate.width;
  Routing routing_;
};

}  // namespace plumb::detail::moe
