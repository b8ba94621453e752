// The steps of a mixture-of-experts layer other than its products. A slot is one choice of one token. Sorting the slots
// by expert, stably, gives each a row in the matrices that the products read and write.
#pragma once

#include <cstdint>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/core/divisor.hpp"
#include "plumb/core/ptr.hpp"
#include "problem/layer.hpp"

namespace plumb::detail::moe {

/// A GPU sorts by counting, for each slot, the keys below its own. Up to this many slots, the gather does that itself.
inline constexpr int kFewSlots = 1024;

/// Up to this many slots and experts, one kernel sorts, with a block for each expert that reads every id.
inline constexpr int kMostSlotsByExperts = 8192, kMostExpertsByExperts = 512;

/// More slots are counted within spans of this many, and a scan joins the spans.
inline constexpr int kSpanSlots = 256;

/// The row of a slot whose id names no expert.
inline constexpr int kNoRow = -1;

/// `index` is below kFewSlots. The slots of experts up to e are those whose keys are below sort_key(e + 1, 0).
constexpr int sort_key(int expert, int index) { return expert * kFewSlots + index; }

/// 1 or 0, without a comparison, which would cost a GPU one more instruction.
constexpr int precedes(int key, int other) { return static_cast<int>(static_cast<unsigned>(key - other) >> 31); }

using Indices = Ptr<int, Space::global, 16>;

struct Routing {
  Ids ids;
  int tokens = 0, top_k = 0, experts = 0;
  Divisor slots_per_token;
  Indices offsets;  ///< [experts]: where each one's rows end.
  Indices rows;     ///< [slots]
  // The rest is for a GPU that sorts by spans.
  Indices ranks;   ///< [slots]: the slot's row, were its span sorted alone.
  Indices counts;  ///< [experts, spans]: the span's slots of this expert and those before it.
  Indices starts;  ///< [experts, spans]: added to a rank, it gives the place among the expert's rows.

  [[nodiscard]] constexpr int slots() const { return tokens * top_k; }
  [[nodiscard]] constexpr bool few() const { return slots() <= kFewSlots; }
  [[nodiscard]] constexpr bool by_experts() const {
    return !few() && slots() <= kMostSlotsByExperts && experts <= kMostExpertsByExperts;
  }
  [[nodiscard]] constexpr int spans() const { return few() || by_experts() ? 0 : ceil_div(slots(), kSpanSlots); }

  /// Where an expert's line of `counts` or `starts` begins.
  [[nodiscard]] constexpr auto line_of(int expert) const { return widen(round_up<4>(spans())) * expert; }

  [[nodiscard]] constexpr std::uintptr_t id_address(int slot) const {
    const auto [token, choice] = slots_per_token.divide(slot);
    return ids.address + (token * ids.row_stride + choice * ids.col_stride) * ids.bytes;
  }

  /// From the halves of an id. One that is out of range gives `experts`, which sorts last.
  [[nodiscard]] constexpr int expert_of(std::uint32_t low, std::uint32_t high) const {
    return high == 0 && low < static_cast<std::uint32_t>(experts) ? static_cast<int>(low) : experts;
  }
};

/// An operand whose rows are `length` long.
struct Rows : Operand {
  AlignedRows<std::byte> chunks;  ///< Where the rows are 16-byte aligned.
  bool whole = true;              ///< They are, and they end on whole chunks too. So it is for an absent operand.

  Rows() = default;
  constexpr Rows(const Operand& operand, std::int64_t length) : Operand(operand) {
    const auto aligned = aligned_rows<std::byte>(operand);
    if (aligned) chunks = *aligned;
    whole = !present() || (aligned && length * size_of(type) % 16 == 0);
  }
};

// In the steps below, an operand called `padded` lies in scratch memory, and each of its lines ends on a whole chunk.

/// The first part of a sort by spans. On the CPU, all of it.
struct Sort {
  Routing routing;
};

/// Finishes the sort, and copies each token to the rows of its slots.
struct Gather {
  Routing routing;
  Rows tokens, padded_rows;
  int width = 0;
  /// If present, each row's token is noted here, for a product to gather by. With more than few slots, that may be all.
  /// A sort by experts is such a step, and must come before one that copies.
  Indices row_tokens;
  /// If the tokens are FP8, their FP32 scales go with them.
  Operand token_scales, row_scales;
  int scale_cols = 0;
  /// If present, each row's weight and slot are noted too.
  Operand weights;
  Ptr<float, Space::global> row_weights;
  Indices row_slots;
};

/// Each token gets the sum of its slots' rows.
struct Combine {
  Routing routing;
  Rows padded_rows;
  Operand weights;  ///< All 1 if absent.
  Rows tokens;
  int width = 0;
  /// What a product with a fused gate has kept. Its rows past the last offset are unwritten, and become zero.
  Rows unfinished;
  int unfinished_width = 0;
};

/// The gate, where the first product cannot apply it.
struct ApplyGate {
  GateShape gate;
  Rows pre_activation, padded_gated;
  int rows = 0;
};

/// A bias's gradient is a product with a column of `padded_factors`. Each column starts a chunk, where TMA can read it.
inline constexpr int kWeightColumn = 0, kOneColumn = 8, kFactorColumns = 16;

/// As in GateGradient.
struct Dots {
  Ptr<float, Space::global> first;
  int parts = 0;
  Indices row_slots;
};

/// All that lies between the backward's products. With h the gate's result and w the slot's weight, it turns
/// dY W_down into w h in place, and writes those of the last three operands that are present.
struct GateBackward {
  Routing routing;
  GateShape gate;
  Rows pre_activation;
  Operand weights;
  Rows down_bias;
  Rows padded_y_gradient;  ///< Gathered, and not weighted.
  int y_width = 0;
  Rows padded_gated;
  Rows pre_gradient;  ///< It may be `pre_activation`: a thread reads its part before it writes it.
  Operand weight_gradient, padded_factors;
  Dots dots;  ///< If it has parts, a product has differentiated the gate. Only the last two operands are left to write.

  /// Then a row needs only a thread, and an item is 32 of them.
  [[nodiscard]] constexpr bool only_adds_dots() const {
    return dots.parts > 0 && !down_bias.present() && !padded_factors.present();
  }
};

inline constexpr int kThreads = kSpanSlots;
inline constexpr int kWarps = kThreads / 32;

/// How a kernel reaches the operands that are not padded.
enum class Access : std::uint8_t { half_chunks, half_elements, float_elements };

/// One of the jobs above, and how a GPU's warps share it.
template <class Job>
struct ByWarps {
  Job job;
  int items = 0;     ///< One for each warp.
  Divisor segments;  ///< Of a row, where an item is a segment: 32 chunks, one for each lane.
  int blocks = 0;
  Access access = Access::half_chunks;
};

struct SortBySpans : ByWarps<Sort> {
  int span_blocks = 0;  ///< Of the launch that ranks each span. The warps then scan the experts.
};

struct GateSlopes {
  float gate, up;
};

/// The derivatives of a gate function, given the sigmoid of its z. A value that equals a limit still has its slope.
PLUMB_HOST_DEVICE GateSlopes slopes_of(const GateFunction& function, GateInputs inputs, float sigmoid) {
  const float limit = function.limit;
  const auto [gate, up, g, u] = inputs;
  const float z = function.z(g);
  // Far out, the second factor overflows long after the first has become zero.
  const float bell = g * sigmoid * (1 - sigmoid);
  const float slope = bell == 0 ? sigmoid : fmaf(bell, fmaf(3 * function.cubic * g, g, function.linear), sigmoid);
  const bool shut = GateFunction::is_shut(z, up);
  return {shut || gate > limit ? 0 : (u + function.up_offset) * slope, shut || fabsf(up) > limit ? 0 : g * sigmoid};
}

}  // namespace plumb::detail::moe
