// The kernels of a mixture-of-experts layer, as the runtime sees them.
#pragma once

#include "kernels/instance.hpp"
#include "plan/moe_steps.hpp"

namespace plumb::detail::moe {

inline constexpr int kThreads = kSpanSlots;
inline constexpr int kWarps = kThreads / 32;

/// How a kernel reaches the operands that are not padded.
enum class Access : std::uint8_t { half_chunks, half_elements, float_elements };

constexpr Access access_to(DType type, bool whole_chunks) {
  if (type == DType::f32) return Access::float_elements;
  return whole_chunks ? Access::half_chunks : Access::half_elements;
}

/// A segment is 32 chunks of a line: one for each lane of a warp.
constexpr int segments_of(DType type, int width) { return ceil_div(width, 32 * 16 / size_of(type)); }

template <class Step>
struct StepParams {
  Pending<Step> step;
  int items;         ///< One for each warp; in rank_entry(), for each block.
  Divisor segments;  ///< Of a line, where an item is a segment.
  bool release_early;
};

Entry<StepParams<Routing>> rank_entry();                             ///< An item is a span.
Entry<StepParams<Routing>> scan_entry();                             ///< An expert.
Entry<StepParams<Gather>> gather_entry(Access access);               ///< A slot; with few slots, then also an expert.
Entry<StepParams<Gather>> list_tokens_entry();                       ///< 32 slots.
Entry<StepParams<Combine>> combine_entry(Access access);             ///< A segment of a token.
Entry<StepParams<GateForward>> gate_entry(Access access);            ///< A segment of a row.
Entry<StepParams<GateBackward>> gate_backward_entry(Access access);  ///< A slot.

}  // namespace plumb::detail::moe
