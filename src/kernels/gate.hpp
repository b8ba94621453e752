#pragma once

#include <cstdint>

#include "plan/gate.hpp"
#include "plumb/tile/pending.hpp"

namespace plumb::detail {

/// A Gate, for a kernel.
struct GateParams {
  Pending<Operand> gated, d;
  GateFunction function;
  GateOrder order = GateOrder::none;
  RowBands bands;
  bool writes_d = false;

  GateParams() = default;

  /// For a product that has `n` columns.
  GateParams(const Gate& gate, const Operand& output, std::int64_t n)
      : gated(gate.gated),
        d(output),
        function(gate.function),
        order(gate.order),
        bands(gate.bands(n)),
        writes_d(output.address != 0) {}

  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool present() const { return order != GateOrder::none; }
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr bool interleaved() const { return order == GateOrder::interleaved; }

  /// The `count` pairs from `pair` on lie in two runs of `count` columns. This is where one of those starts.
  [[nodiscard]] PLUMB_HOST_DEVICE constexpr int column(int pair, int run, int count) const {
    return interleaved() ? 2 * pair + run * count : pair + run * bands.up_gap;
  }
};

}  // namespace plumb::detail
