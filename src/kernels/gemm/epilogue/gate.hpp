#pragma once

#include <cstdint>

#include "plumb/core/aligned_rows.hpp"
#include "plumb/tile/pending.hpp"
#include "problem/gate.hpp"

namespace plumb::detail {

/// A Gate, for a kernel.
struct GateParams {
  Pending<AlignedRows<std::byte>> gated, d;
  GateFunction function;
  GateOrder order = GateOrder::none;
  DType type = DType::none;  ///< Of both.
  bool writes_d = false;
  bool quantizes = false;  ///< Then `gated` holds codes.
  Multiple<8> up_gap;      ///< As in RowBands.
  int pairs = 0;           ///< In a row.
  Pending<Ptr<float, Space::global>> scales;
  std::int64_t scale_pitch = 0;

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool present() const { return order != GateOrder::none; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool interleaved() const { return order == GateOrder::interleaved; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr RowBands bands() const { return {up_gap.value()}; }

  /// The `Count` pairs from `pair` on lie in two runs of `Count` columns. This is where one of those starts.
  template <std::int64_t Count>
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr Multiple<Count> column(Multiple<Count> pair, int run) const {
    if (interleaved()) return 2 * pair + run * Constant<Count>{};
    return pair + run * up_gap;
  }
};

/// For a product that suits_gate(), and has `n` columns.
inline GateParams gate_params(const Gate& gate, const Operand& d, std::int64_t n) {
  if (!gate.present()) return {};
  return {aligned_rows<std::byte>(gate.gated).value(),
          aligned_rows<std::byte>(d).value(),
          gate.function,
          gate.order,
          d.type,
          d.address != 0,
          gate.quantizes(),
          as_multiple<8>(gate.bands(n).up_gap).value(),
          static_cast<int>(n / 2),
          unsafe_assume<float, Space::global>(gate.scales),
          gate.scale_pitch};
}

}  // namespace plumb::detail
